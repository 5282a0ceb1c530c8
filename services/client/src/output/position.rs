//! A reader's place in the output of one task.

use neap_messages::{Reason, State, incidents::Restart, logs::Streams, view::TaskView};

use crate::repeats::Repeats;

/// How far a task's output has been read.
#[derive(Default)]
pub(super) struct Position {
    pub attempt: u32,
    pub stdout: StreamPosition,
    pub stderr: StreamPosition,
    pub repeats: Repeats,
    /// How many of the earlier attempts are known to have been interrupted.
    pub interruptions: u32,
}

#[derive(Default)]
pub(super) struct StreamPosition {
    pub offset: u64,
    /// The start of a line whose end has not come yet.
    pub partial_line: Vec<u8>,
}

impl Position {
    pub fn start_of(attempt: u32) -> Self {
        Self { attempt, ..Self::default() }
    }

    pub fn offsets(&self) -> Streams<u64> {
        Streams { stdout: self.stdout.offset, stderr: self.stderr.offset }
    }

    pub fn bytes_read(&self) -> u64 {
        self.stdout.offset + self.stderr.offset
    }

    /// Whether the attempt's logs may have bytes that have not been read.
    pub fn may_have_more(&self, task: &TaskView) -> bool {
        self.attempt <= task.attempt && self.final_size(task) != Some(self.bytes_read())
    }

    pub fn has_attempt_ended(&self, task: &TaskView) -> bool {
        self.attempt < task.attempt || task.state != State::Running || task.ended.is_some()
    }

    /// Whether the attempt was interrupted, and the task runs again. `None` if it is too long ago to tell.
    pub fn is_to_be_repeated(&self, task: &TaskView, restarts: &[Restart]) -> Option<bool> {
        if self.attempt == task.attempt {
            return Some(task.reason.is_some_and(Reason::is_interruption) && !task.state.is_final());
        }
        let restart = restarts.iter().find(|restart| restart.index == task.index && restart.attempt == self.attempt)?;
        Some(restart.reason.is_interruption())
    }

    /// Whether the task has had an interruption that is not among the known ones. Any earlier attempt may be that one.
    pub fn may_have_been_interrupted(&self, task: &TaskView) -> bool {
        let latest_has_ended = task.state != State::Running || task.ended.is_some();
        let latest_has_succeeded = task.reason == Some(Reason::Exited) && task.exit_code == Some(0);
        let latest_has_failed =
            latest_has_ended && !task.reason.is_some_and(Reason::is_interruption) && !latest_has_succeeded;
        let earlier_failures = task.failures.saturating_sub(latest_has_failed.into());
        (task.attempt - 1).saturating_sub(earlier_failures) > self.interruptions
    }

    /// How much the attempt wrote in all. Only the latest attempt's figure is known, and only once it has ended.
    pub fn final_size(&self, task: &TaskView) -> Option<u64> {
        if self.attempt == task.attempt && self.has_attempt_ended(task) { task.log_bytes } else { None }
    }
}
