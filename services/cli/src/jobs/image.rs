//! The flags that name a job's image.
