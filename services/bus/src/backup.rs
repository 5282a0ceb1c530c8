//! Copies a cluster's streams out of JetStream, and back into it.
