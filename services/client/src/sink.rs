//! Where an [`OutputReader`](crate::OutputReader) puts what it reads.

use std::{collections::BTreeMap, fmt, io};

use neap_messages::{JobId, Memory, Refusal, TaskIndex, logs::Streams};

/// Takes the output of a job's tasks.
pub trait Sink {
    /// Takes the next bytes of a task's two streams. Both may be empty. The reader waits for this call, and stops if it fails.
    fn write(&mut self, index: TaskIndex, bytes: Streams<Vec<u8>>) -> impl Future<Output = io::Result<()>>;

    /// The task has ended, and all its output has been written.
    fn finish(&mut self, _index: TaskIndex) -> impl Future<Output = io::Result<()>> {
        async { Ok(()) }
    }

    /// Is told of output that could not be read.
    fn gap(&mut self, gap: Gap);

    /// The task was interrupted and runs again, and the sink has got `bytes` of its standard output. Returns true if the
    /// sink wants the new attempt's output from its start, say because it has dropped those bytes. Otherwise the reader
    /// skips them, or reports [`GapCause::Diverged`] if the new attempt does not repeat them.
    fn start_over(&mut self, _index: TaskIndex, _bytes: u64) -> bool {
        false
    }
}

/// Output of a task that could not be read. It displays as a sentence for the user.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gap {
    /// The task's job.
    pub job: JobId,
    /// The task's index.
    pub index: TaskIndex,
    /// What became of the output.
    pub cause: GapCause,
}

/// Why output could not be read.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum GapCause {
    /// The task wrote more than its log keeps.
    Capped {
        /// `stdout` or `stderr`.
        stream: &'static str,
        /// How much was dropped.
        bytes: u64,
    },
    /// The node has deleted the log.
    Deleted {
        /// How much had not been read.
        bytes: u64,
    },
    /// The attempt has ended and its node did not answer, so nobody knows whether there was more.
    Unreachable(Refusal),
    /// The task was interrupted, and its next attempt wrote something else. So the sink has a part of the old attempt's
    /// standard output, and then all of the new one's.
    Diverged,
}

impl Gap {
    /// How many bytes are known to be lost.
    pub fn bytes(&self) -> u64 {
        match self.cause {
            GapCause::Capped { bytes, .. } | GapCause::Deleted { bytes } => bytes,
            GapCause::Unreachable(_) | GapCause::Diverged => 0,
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let task = format!("task {}/{}", self.job, self.index);
        let amount = format!("{} bytes ({})", self.bytes(), Memory(self.bytes()));
        match &self.cause {
            GapCause::Capped { stream, .. } => {
                write!(f, "{task}: {amount} of its {stream} were dropped at the log's cap")
            }
            GapCause::Deleted { .. } => write!(f, "{task}: {amount} of its output are no longer on its node"),
            GapCause::Unreachable(refusal) => write!(f, "some output of {task} may be missing: {refusal}"),
            GapCause::Diverged => write!(
                f,
                "{task} ran again and wrote something else, so its output is mixed with that of the interrupted attempt: \
                 `neap logs {}/{}` has the last attempt alone",
                self.job, self.index
            ),
        }
    }
}

/// A sink that keeps all output in memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Collector {
    /// The output of each task that has been read.
    pub tasks: BTreeMap<TaskIndex, Collected>,
    /// The output that could not be read.
    pub gaps: Vec<Gap>,
}

/// The output of one task.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Collected {
    /// What was read of standard output.
    pub stdout: Vec<u8>,
    /// What was read of standard error.
    pub stderr: Vec<u8>,
    /// How many bytes of the two are known to be lost.
    pub lost_bytes: u64,
}

impl Sink for Collector {
    async fn write(&mut self, index: TaskIndex, bytes: Streams<Vec<u8>>) -> io::Result<()> {
        let task = self.tasks.entry(index).or_default();
        task.stdout.extend(bytes.stdout);
        task.stderr.extend(bytes.stderr);
        Ok(())
    }

    fn gap(&mut self, gap: Gap) {
        self.tasks.entry(gap.index).or_default().lost_bytes += gap.bytes();
        self.gaps.push(gap);
    }

    fn start_over(&mut self, index: TaskIndex, bytes: u64) -> bool {
        let stdout = &mut self.tasks.entry(index).or_default().stdout;
        stdout.truncate(stdout.len().saturating_sub(bytes as usize));
        true
    }
}
