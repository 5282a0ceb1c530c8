//! Whose fault it is that a node could not launch a task.
//!
//! A node cannot tell: a missing folder, account or program may be a mistake in the job, or a mount that only this node
//! lacks. So the task is tried on other nodes, and fails only when none is left. Meanwhile the node is *passed over* for
//! that task, for longer each time. Once it has failed several tasks of the ask in a row, that holds for all of them, so
//! that it does not draw the whole queue.

use std::{collections::BTreeMap, time::Duration};

use neap_ledger::{Container, Job, LaunchFailure, Ledger, Need, Node, Record};
use neap_messages::{
    AskId, ContainerId, Exit, JobId, Moment, NodeName, State, TaskIndex, limits, node::NodeState, upgrade::Level,
};
use neap_policy::retries;

use super::Leader;

/// For each node that has been passed over for an ask: for how long that last was, and until when.
pub(super) type LaunchRests = BTreeMap<(JobId, AskId, NodeName), Rest>;

#[derive(Clone, Copy, Default)]
pub(super) struct Rest {
    length: Duration,
    ends: Moment,
}

impl Rest {
    fn after(earlier: Self, now: Moment) -> Self {
        let length = retries::node_rest(earlier.length);
        Self { length, ends: now + length }
    }
}

/// A new leader cannot know how much of a rest has passed, so each begins again.
pub(super) fn rests(ledger: &Ledger, now: Moment) -> LaunchRests {
    let mut rests = LaunchRests::new();
    for job in ledger.jobs().values().filter(|job| job.progress.incidents.is_some()) {
        for ask in job.asks.keys() {
            for node in job.passed_over(*ask) {
                rests.insert((job.id, *ask, node.clone()), Rest::after(Rest::default(), now));
            }
        }
    }
    rests
}

impl Leader {
    /// Notes a launch that has failed. Returns true if the task is to be placed again, and false if this counts as its attempt.
    pub(super) fn try_elsewhere(&mut self, id: ContainerId, exit: &Exit) -> bool {
        let container = &self.ledger().containers()[&id];
        if self.ledger().level() < Level::TWO || container.start.is_some() {
            return false;
        }
        let job = &self.ledger().jobs()[&container.attempt.job];
        let index = container.attempt.index;
        let earlier = job.launch_failures(container.ask).and_then(|failures| failures.get(&container.node));
        // A queue's own planner may never choose another node. It has had its chance if it chooses this one again.
        let was_chosen_again = earlier.is_some_and(|failure| !failure.is_passed_over && failure.holds_for(index))
            && !job.is_gang()
            && self.ledger().planner_of(&job.spec.queue).is_some();
        let is_passed_over = !was_chosen_again && self.has_untried_node(job, container);

        let was_passed_over = earlier.is_some_and(|failure| failure.is_passed_over);
        if is_passed_over != was_passed_over || !earlier.is_some_and(|failure| failure.holds_for(index)) {
            let tasks_of_ask = job.asks[&container.ask].ask.tasks.len();
            let only_for = if job.is_gang() { None } else { failed_tasks(earlier, index, tasks_of_ask) };
            let (job, ask, node) = (job.id, container.ask, container.node.clone());
            if is_passed_over && !was_passed_over {
                let rest = self.launch_rests.entry((job, ask, node.clone())).or_default();
                *rest = Rest::after(*rest, self.now.mono);
            }
            let failure = LaunchFailure { note: exit.note.clone().unwrap_or_default(), only_for, is_passed_over };
            self.write(Record::LaunchFailed { job, ask, node, failure });
        }
        is_passed_over
    }

    /// Whether some other node could run the container's task, and has not failed to launch it. For a gang there must be enough
    /// of those for all its members.
    fn has_untried_node(&self, job: &Job, container: &Container) -> bool {
        let failures = job.launch_failures(container.ask);
        let has_run = has_run(job, container);
        let has_tried_enough = failures.is_some_and(|failures| failures.len() + 1 >= retries::NODES_TRIED);
        if has_tried_enough && !has_run {
            return false;
        }
        let ask = &job.asks[&container.ask].ask;
        let index = container.attempt.index;
        let class = job.range(ask, index).class.best();
        let is_worth_trying = |need: &Need, node: &Node| {
            let failure = failures.and_then(|failures| failures.get(&node.name));
            let was_tried = node.name == container.node || failure.is_some_and(|failure| failure.holds_for(index));
            // After a power cut, the node that lacks a mount may well be the first that is back.
            let is_available = node.state == NodeState::Ready || (has_run && self.is_expected_back(node));
            let patience = if has_run { retries::NODE_EXPECTED_BACK } else { retries::NODE_EXPECTED_TO_MEND };
            !was_tried
                && is_available
                && self.time_failing(node) < patience
                && node.drain.is_none()
                && need.could_ever_use(node)
        };
        let mut nodes = self.ledger().nodes().values();
        if let Some(gang) = self.ledger().gang_need(job, class) {
            return gang.nodes_of(&gang.pack(nodes, is_worth_trying)).is_some();
        }
        let Some(need) = self.ledger().task_need(job, container.ask, ask, index, class) else { return false };
        nodes.any(|node| is_worth_trying(&need, node))
    }

    /// Gives the nodes whose rest is over another chance.
    pub(super) fn try_launches_again(&mut self) {
        let ledger = self.replica.ledger();
        let mut due = Vec::new();
        self.launch_rests.retain(|(job, ask, node), rest| {
            let unfinished = ledger.jobs().get(job).filter(|job| job.ended.is_none());
            let Some(failure) = unfinished.and_then(|job| job.launch_failures(*ask)?.get(node)) else { return false };
            if failure.is_passed_over && rest.ends <= self.now.mono && due.len() < limits::PAGE_ITEMS {
                due.push(Record::LaunchTriedAgain { job: *job, ask: *ask, node: node.clone() });
            }
            true
        });
        for record in due {
            self.write(record);
        }
    }
}

/// The tasks that a node has failed to launch in a row, now that `index` is one of them. `None` if that is enough to
/// stand for all `tasks_of_ask`.
fn failed_tasks(earlier: Option<&LaunchFailure>, index: TaskIndex, tasks_of_ask: u64) -> Option<Vec<TaskIndex>> {
    let mut tasks = match earlier {
        Some(failure) => failure.only_for.clone()?,
        None => Vec::new(),
    };
    if !tasks.contains(&index) {
        tasks.push(index);
    }
    let is_enough = tasks.len() >= retries::TASKS_TRIED || tasks.len() as u64 >= tasks_of_ask;
    if is_enough { None } else { Some(tasks) }
}

/// Whether this task, or another of its ask, is known to have been launched somewhere.
fn has_run(job: &Job, container: &Container) -> bool {
    let tasks = &job.asks[&container.ask].ask.tasks;
    let has_run_itself = job.history(container.attempt.index).last.as_ref().is_some_and(|last| last.start.is_some());
    // A member that only keeps room for a launcher runs anywhere, and says nothing about the job's command.
    if job.options.gang.is_some_and(|gang| gang.launcher) {
        return has_run_itself;
    }
    let any_is_in = |state| !job.in_state(state).common(tasks).is_empty();
    has_run_itself || any_is_in(State::Running) || any_is_in(State::Succeeded)
}
