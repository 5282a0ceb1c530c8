//! Describing tasks, and finding their logs.

use neap_ledger::{Container, Job};
use neap_messages::{
    Attempt, Code, Indices, NodeName, Reason, Refusal, State, TaskIndex,
    admin::{TaskFilter, TaskPage},
    command::Caller,
    incidents::{Incidents, LaunchFailure},
    limits,
    view::{AttemptView, TaskView},
};

use super::{Views, page};

impl Views {
    /// One page of a job's tasks. Their `--each-line` lines are not in the ledger, so the handler fills those in.
    pub fn tasks(&self, caller: &Caller, job: &Job, filter: &TaskFilter) -> TaskPage {
        let limit = filter.limit.unwrap_or(usize::MAX).min(limits::PAGE_ITEMS);
        let (indices, next) = page(self.select(job, filter).iter_from(filter.from), limit);
        let mut tasks: Vec<TaskView> = indices.into_iter().map(|index| self.task_view(job, index)).collect();
        if !caller.owns(&job.owner) {
            for task in &mut tasks {
                // The note of a failed launch quotes the command or a path, which only the owner may see.
                if task.reason == Some(Reason::LaunchFailed) {
                    task.note = None;
                }
                for attempt in &mut task.earlier_attempts {
                    if attempt.reason == Reason::LaunchFailed {
                        attempt.note = None;
                    }
                }
            }
        }
        TaskPage { job: self.job_view(caller, job), tasks, next, incidents: incidents(job, caller.owns(&job.owner)) }
    }

    pub fn task_view(&self, job: &Job, index: TaskIndex) -> TaskView {
        let state = job.state_of(index);
        let history = self.replica.history(job, index);
        let ask = job.ask_of(index);
        let exit = history.last.as_ref().map(|last| &last.exit);
        let first_size = self.ledger().first_size(job, ask, index);
        let mut view = TaskView {
            index,
            line: None,
            state,
            attempt: history.attempts,
            node: None,
            pid: None,
            class: job.range(ask, index).class.best(),
            size: first_size.clone(),
            wanted: first_size,
            range: job.range(ask, index),
            version: None,
            holdup: None,
            used: None,
            peak: None,
            cpu_time: None,
            started: None,
            ended: None,
            preempt_at: None,
            exit_code: exit.and_then(|exit| exit.code),
            signal: exit.and_then(|exit| exit.signal),
            reason: exit.map(|exit| exit.reason),
            note: exit.and_then(|exit| exit.note.clone()),
            log_bytes: exit.and_then(|exit| exit.log_bytes),
            failures: history.failures,
            suspended: !state.is_final() && job.is_suspended(index),
            earlier_attempts: Vec::new(),
            endpoint: None,
            pull: None,
        };
        if state == State::Cancelled
            && let Some(cause) = self.ledger().cause_of_skipping(job, &Indices::single(index))
        {
            view.note = Some(format!("it was cancelled because of job {cause}"));
        }
        if let Some(container) = job.container_of(index).map(|id| &self.ledger().containers()[&id]) {
            let used = self.container_use.get(&container.id).map(|usage| usage.used.mem);
            view.size = container.sizes.applied().size.clone();
            view.wanted = container.sizes.wanted();
            view.version = Some(container.sizes.version());
            view.holdup = self.ledger().holdup(container, used, &self.loads);
            view.endpoint = container.endpoint.as_deref().cloned();
            view.pull = self.ledger().pull_for(container).cloned();
        }
        // The rest describes the attempt that runs, or else the last one. A task that waits to run again shows neither.
        if let Some(container) = self.started(job, index) {
            let usage = self.container_use.get(&container.id);
            view.attempt = container.attempt.number;
            view.node = Some(container.node.clone());
            view.pid = container.start.map(|start| start.pid);
            view.started = container.start.map(|start| start.time);
            view.used = usage.map(|usage| usage.used.clone());
            view.peak = usage.map(|usage| usage.peak.clone());
            view.cpu_time = self.ledger().cpu_time_of(container.id);
            view.class = container.sizes.applied().class;
            view.preempt_at = container.preempt_at;
        } else if state != State::Pending
            && let Some(last) = &history.last
        {
            view.node = history.node_of(history.attempts).cloned();
            view.pid = last.start.map(|start| start.pid);
            view.started = last.start.map(|start| start.time);
            view.class = last.class;
            view.size = last.size.clone();
            view.range = ask.size.with(&last.range);
            view.wanted = view.range.clamp(&view.size);
            if job.memory_is_a_guess(ask, index) {
                view.wanted.mem = view.size.mem;
            }
            view.peak = last.exit.peak.clone();
            view.cpu_time = Some(last.exit.cpu_time);
            view.ended = Some(last.exit.time);
        }
        let described = if view.node.is_some() { view.attempt } else { view.attempt + 1 };
        for history in self.replica.histories_before(job, index, described) {
            let node = history.node_of(history.attempts).cloned();
            if let Some(last) = history.last {
                view.earlier_attempts.push(AttemptView::new(history.attempts, node, last.size, last.start, last.exit));
            }
        }
        view
    }

    /// The task's container, if its process has been started.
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
        let running = self.started(job, index);
        let history = self.replica.history(job, index);
        let number = attempt.unwrap_or(running.map_or(history.attempts, |container| container.attempt.number));
        let node = running.filter(|container| container.attempt.number == number).map(|container| &container.node);
        match node.or(history.node_of(number)) {
            Some(node) => Ok(Some((node.clone(), Attempt { job: job.id, index, number }))),
            None if attempt.is_none() => Ok(None),
            None => Err(Code::NotFound.because(format!("no logs are known of attempt {number} of {}/{index}", job.id))),
        }
    }

    fn select(&self, job: &Job, filter: &TaskFilter) -> Indices {
        let mut selected = match filter.state {
            Some(state) => job.in_state(state).into_owned(),
            None => job.indices().clone(),
        };
        if let Some(tasks) = &filter.tasks {
            selected = selected.common(tasks);
        }
        if filter.attempted {
            selected = selected.common(&job.progress.attempted);
        }
        if filter.held_up {
            selected = selected.common(&self.held_up(job));
        }
        selected.remove_all(&filter.except);
        selected
    }
}

fn incidents(job: &Job, is_for_owner: bool) -> Option<Box<Incidents>> {
    let known = job.progress.incidents.as_ref()?;
    let mut view = Incidents::default();
    view.restarts = known.restarts;
    view.cancelled_by = known.cancelled_by.clone();
    view.latest_restarts = known.latest_restarts.clone();
    for restart in &mut view.latest_restarts {
        if restart.reason == Reason::LaunchFailed && !is_for_owner {
            restart.note = None;
        }
    }
    for (node, failure) in known.launch_failures.values().flatten().take(Incidents::NODES_LISTED) {
        let note = is_for_owner.then(|| failure.note.clone());
        view.launch_failures.push(LaunchFailure::new(node.clone(), note, failure.is_passed_over));
    }
    Some(view.into())
}
