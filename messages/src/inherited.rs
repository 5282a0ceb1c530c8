//! What a task inherits from its submitter beyond [`Launch`](crate::Launch)'s own fields.
//!
//! `Launch` can gain no field, so these travel as variables in its `env`. The node acts on them, and does not pass them
//! on. A node of 0.1.0 passes them on, and does nothing else.

/// The task's file mode creation mask, in octal.
pub const UMASK: &str = "NEAP_UMASK";
/// A folder that becomes the task's `TMPDIR` if its node has that folder, and the job sets no `TMPDIR` itself.
pub const TMPDIR: &str = "NEAP_TMPDIR";

/// The node sets this for every task. It is the login with which the task reaches its own cluster, as its owner.
pub const TASK_LOGIN: &str = "NEAP_TASK_LOGIN";
