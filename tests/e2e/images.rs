//! Tasks in OCI images.
