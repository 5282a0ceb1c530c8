//! What a task inherits from its submitter beyond [`Launch`](crate::Launch)'s own fields.
//!
//! `Launch` can gain no field, so these travel as variables in its `env`. The node acts on them, and does not pass them
//! on. A node of 0.1.0 passes them on, and does nothing else.

/// The task's file mode creation mask, in octal.
pub const UMASK: &str = "NEAP_UMASK";
/// A folder that becomes the task's `TMPDIR` if its node has that folder, and the job sets no `TMPDIR` itself.
pub const TMPDIR: &str = "NEAP_TMPDIR";
/// Set if the submitter has stated a CPU size that equals the default. As with any other size, [`THREAD_COUNTS`] then
/// default to it.
pub const CPU_IS_STATED: &str = "NEAP_CPU_IS_STATED";
/// Set if the submitter has stated a range of memory that equals the default. Its low end is then no mere guess.
pub const MEM_IS_STATED: &str = "NEAP_MEM_IS_STATED";

/// The node sets these to the task's CPUs, if its job has stated those. The first is read by the BLAS libraries too.
pub const THREAD_COUNTS: [&str; 4] = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GOMAXPROCS"];

/// The node sets this for every task. It is the login with which the task reaches its own cluster, as its owner.
pub const TASK_LOGIN: &str = "NEAP_TASK_LOGIN";
