//! Describing tasks, and finding their logs.

use neap_ledger::{Container, Job};
use neap_messages::{
    Attempt, Code, Indices, NodeName, Reason, Refusal, State, TaskIndex,
    admin::{TaskFilter, TaskPage},
    command::Caller,
    limits,
    view::TaskView,
};

use super::{Books, page};

impl Books {
    /// The tasks' lines are left for the caller to fill in, since they are not in the ledger.
    pub fn tasks(&self, caller: &Caller, job: &Job, filter: &TaskFilter) -> TaskPage {
        let limit = filter.limit.unwrap_or(usize::MAX).min(limits::PAGE_ITEMS);
        let (indices, next) = page(self.select(job, filter).iter_from(filter.from), limit);
        let mut tasks: Vec<TaskView> = indices.into_iter().map(|index| self.task_view(job, index)).collect();
        // Such a note quotes the command or a path.
        let is_private = |task: &&mut TaskView| task.reason == Some(Reason::LaunchFailed) && !caller.owns(&job.owner);
        tasks.iter_mut().filter(is_private).for_each(|task| task.note = None);
        TaskPage { job: self.job_view(caller, job), tasks, next }
    }

    pub fn task_view(&self, job: &Job, index: TaskIndex) -> TaskView {
        let (state, history, ask) = (job.state_of(index), self.replica.history(job, index), job.ask_of(index));
        let exit = history.last.as_ref().map(|last| &last.exit);
        let mut view = TaskView {
            index,
            line: None,
            state,
            attempt: history.attempts,
            node: None,
            pid: None,
            class: job.range(ask, index).class.best(),
            size: job.first_size(ask, index),
            wanted: job.first_size(ask, index),
            range: job.range(ask, index),
            version: None,
            holdup: None,
            used: None,
            peak: None,
            started: None,
            ended: None,
            preempt_at: None,
            exit_code: exit.and_then(|exit| exit.code),
            signal: exit.and_then(|exit| exit.signal),
            reason: exit.map(|exit| exit.reason),
            note: exit.and_then(|exit| exit.note.clone()),
            log_bytes: exit.and_then(|exit| exit.log_bytes),
        };
        if let Some(container) = job.container_of(index).map(|id| &self.ledger().containers()[&id]) {
            let (sizes, used) = (&container.sizes, self.container_use.get(&container.id).map(|usage| usage.used.mem));
            (view.size, view.wanted) = (sizes.applied().size.clone(), sizes.wanted());
            (view.version, view.holdup) = (Some(sizes.version()), self.ledger().holdup(container, used, &self.loads));
        }
        if let Some(container) = self.started(job, index) {
            let usage = self.container_use.get(&container.id);
            (view.attempt, view.node) = (container.attempt.number, Some(container.node.clone()));
            (view.pid, view.started) = container.start.map(|start| (start.pid, start.time)).unzip();
            (view.used, view.peak) = usage.map(|usage| (usage.used.clone(), usage.peak.clone())).unzip();
            (view.class, view.preempt_at) = (container.sizes.applied().class, container.preempt_at);
        } else if let Some(last) = history.last.as_ref().filter(|_| state != State::Pending) {
            view.node = history.node_of(history.attempts).cloned();
            (view.pid, view.started) = last.start.map(|start| (start.pid, start.time)).unzip();
            (view.class, view.size, view.range) = (last.class, last.size.clone(), ask.size.with(&last.range));
            view.wanted = view.range.clamp(&view.size);
            (view.peak, view.ended) = (last.exit.peak.clone(), Some(last.exit.time));
        }
        view
    }

    fn started(&self, job: &Job, index: TaskIndex) -> Option<&Container> {
        self.ledger().containers().get(&job.container_of(index)?).filter(|container| container.start.is_some())
    }

    /// The node that has the logs of an attempt, by default the latest. `None` if the task has not run yet.
    pub fn locate(
        &self,
        job: &Job,
        index: TaskIndex,
        attempt: Option<u32>,
    ) -> Result<Option<(NodeName, Attempt)>, Refusal> {
        if !job.indices().contains(index) {
            return Err(Code::NotFound.because(format!("job {} has no task {index}", job.id)));
        }
        let (running, history) = (self.started(job, index), self.replica.history(job, index));
        let number = attempt.unwrap_or(running.map_or(history.attempts, |container| container.attempt.number));
        let node = running.filter(|container| container.attempt.number == number).map(|container| &container.node);
        match node.or(history.node_of(number)) {
            Some(node) => Ok(Some((node.clone(), Attempt { job: job.id, index, number }))),
            None if attempt.is_none() => Ok(None),
            None => Err(Code::NotFound.because(format!("no logs are known of attempt {number} of {}/{index}", job.id))),
        }
    }

    fn select(&self, job: &Job, filter: &TaskFilter) -> Indices {
        let mut selected = filter.state.map_or_else(|| job.indices().clone(), |state| job.in_state(state).into_owned());
        let held_up = filter.held_up.then(|| self.held_up(job));
        for only in
            [filter.tasks.as_ref(), filter.attempted.then_some(&job.attempted), held_up.as_ref()].into_iter().flatten()
        {
            selected = selected.common(only);
        }
        selected.remove_all(&filter.except);
        selected
    }
}
