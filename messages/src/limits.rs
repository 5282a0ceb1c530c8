//! The limits that senders must keep to. Input that passes a limit is refused, and the refusal names the limit.

/// One message to a service. NATS allows twice this, which leaves room for what a service adds to a message that it
/// passes on.
pub const MESSAGE_BYTES: usize = 512 * 1024;
/// One encoded job or ask: command, environment and task indices together.
pub const JOB_BYTES: usize = 256 * 1024;
pub const TASKS_PER_JOB: u64 = 2_000_000;
/// The indices that the ranges with a step in one message, such as `1-99:2`, stand for together. A range also counts 16 for
/// each further block of 65,536 numbers in which it has an index.
pub const STEPPED_INDICES: u64 = 5_000_000;
pub const ASKS_PER_JOB: usize = 1_000;
/// The tasks of a job that is a gang.
pub const GANG_MEMBERS: usize = 500;
/// The tasks that are preempted for one gang.
pub const GANG_VICTIMS: usize = 5_000;
/// The ports that a job names for each of its tasks.
pub const PORTS: usize = 16;
/// Entries in one list: a page of a reply, a batch of proposals, a node's report.
pub const PAGE_ITEMS: usize = 500;
/// The text in one page of lines or of logs.
pub const PAGE_BYTES: usize = 128 * 1024;
/// One line of an `--each-line` file.
pub const LINE_BYTES: usize = 64 * 1024;
/// A whole `--each-line` file.
pub const LINES_BYTES: usize = 128 * 1024 * 1024;
/// An explanation that is kept with an exit.
pub const NOTE_BYTES: usize = 400;
/// Holds on one node.
pub const HOLDS: usize = 32;
/// Kinds of counted resource in one amount.
pub const RESOURCE_KINDS: usize = 8;
pub const QUEUES: usize = 1_000;
/// The users that one queue names as its only ones.
pub const USERS_OF_A_QUEUE: usize = 1_000;
pub const PROFILES: usize = 200;
/// Labels of one node or one ask.
pub const LABELS: usize = 32;
/// The nodes that one job is kept to or kept off.
pub const NODES_NAMED: usize = 1_000;
/// The keys and texts of one job's annotations together.
pub const ANNOTATION_BYTES: usize = 16 * 1024;
/// Jobs that one job waits for.
pub const DEPENDENCIES: usize = 1_000;
/// Unfinished jobs that follow one job task by task. The end of each of its tasks costs time for each of them.
pub const FOLLOWERS: usize = 1_000;
/// The files that a job ships, as an archive.
pub const SHIPMENT_BYTES: usize = 256 * 1024 * 1024;
/// The files and folders that a job ships. It is as many as the largest archive has room to name.
pub const SHIPPED_FILES: usize = SHIPMENT_BYTES / 512;
/// The lines and shipped files of all jobs together.
pub const UPLOADS_BYTES: u64 = 4 << 30;
/// The lines and shipped files of one user's jobs together.
pub const UPLOADS_BYTES_PER_USER: u64 = 3 << 30;
/// The users, the queues, the kinds and the nodes that each have usage of their own. The smallest of the rest are summed up.
pub const USAGE_KEYS: usize = 10_000;
/// How deeply a message may nest.
pub const DEPTH: usize = 32;
