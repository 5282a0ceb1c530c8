//! How a resize is getting on, and what size a job could have had.

use neap_ledger::Job;
use neap_messages::{Code, Indices, Refusal, Resources, State, TaskIndex, admin::Resized, resize::Resizing};
use neap_policy::sizes::enough_for;

use super::Views;

impl Views {
    /// Reports how far a resize has got, with one of its tasks as an example. A refusal means that the size will never be applied.
    pub fn resized(
        &self,
        job: &Job,
        index: Option<TaskIndex>,
        Resizing { size, withdraw, .. }: &Resizing,
        tasks: u64,
    ) -> Result<Resized, Refusal> {
        let mut waiting = self.ledger().awaiting(job, index, size).map(|container| container.attempt.index).peekable();
        let shown = waiting
            .peek()
            .copied()
            .or(index)
            .or_else(|| job.unfinished().iter().next())
            .or_else(|| job.indices().iter().next());
        let task = self.task_view(job, shown.unwrap_or_default());
        let name = format!("task {}/{}", job.id, task.index);
        let size = self.ledger().with_tops_of(&job.spec.queue, size, &task.range);
        if !withdraw && task.range.with(&size) != task.range {
            return Err(Code::Conflict.because(format!("a newer request for {name} has replaced this one")));
        }
        let is_in_range = task.range.clamp(&task.size) == task.size && task.range.class.allows(task.class);
        if task.state.is_final() && !is_in_range {
            return Err(Code::Conflict.because(format!("{name} ended before it had that size")));
        }
        Ok(Resized { id: job.id, tasks, unapplied: waiting.count() as u64, task, warnings: self.warnings(job) })
    }

    /// The running tasks of `job` that wait for a change of size or class.
    pub(super) fn held_up(&self, job: &Job) -> Indices {
        let containers = job.containers(None).map(|id| &self.ledger().containers()[&id]);
        let held_up = containers.filter(|container| self.ledger().holdup(container, None, &self.loads).is_some());
        held_up.map(|container| container.attempt.index).collect()
    }
}

/// The size to advise for a job. Only one that has succeeded has shown what it needs.
pub(super) fn enough(job: &Job) -> Option<Resources> {
    if job.state() != State::Succeeded || job.progress.cut_short {
        return None;
    }
    job.progress.peak.as_ref().map(enough_for)
}
