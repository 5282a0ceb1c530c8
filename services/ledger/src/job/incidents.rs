//! A job's restarts, and the nodes that could not launch its tasks. Level 1 cannot store these, so it keeps none.

use std::collections::{BTreeMap, BTreeSet};

use neap_journal::LaunchFailure;
use neap_messages::{
    AskId, NodeName, TaskIndex, UserName,
    incidents::{self, Restart},
};

use super::Job;

pub type LaunchFailures = BTreeMap<NodeName, LaunchFailure>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Incidents {
    pub restarts: u64,
    pub latest_restarts: Vec<Restart>,
    /// For each ask, the nodes whose latest launch of one of its tasks has failed.
    pub launch_failures: BTreeMap<AskId, LaunchFailures>,
    pub cancelled_by: Option<UserName>,
}

impl Job {
    /// `None` if there are none.
    pub fn launch_failures(&self, ask: AskId) -> Option<&LaunchFailures> {
        self.progress.incidents.as_ref()?.launch_failures.get(&ask)
    }

    /// The nodes that are passed over for now, for some or all of the ask's tasks.
    pub fn passed_over(&self, ask: AskId) -> impl Iterator<Item = &NodeName> {
        let failures = self.launch_failures(ask).into_iter().flatten();
        failures.filter(|(_, failure)| failure.is_passed_over).map(|(node, _)| node)
    }

    /// The tasks of the ask that some node could not launch, though it may be able to launch the others.
    pub fn tasks_that_failed_to_launch(&self, ask: AskId) -> BTreeSet<TaskIndex> {
        let failures = self.launch_failures(ask).into_iter().flat_map(LaunchFailures::values);
        failures.flat_map(|failure| failure.only_for.iter().flatten()).copied().collect()
    }

    pub(crate) fn note_launch_failure(&mut self, ask: AskId, node: NodeName, failure: LaunchFailure) {
        self.progress.incidents.get_or_insert_default().launch_failures.entry(ask).or_default().insert(node, failure);
    }

    pub(crate) fn try_launch_again(&mut self, ask: AskId, node: &NodeName) {
        let Some(incidents) = &mut self.progress.incidents else { return };
        if let Some(failure) = incidents.launch_failures.get_mut(&ask).and_then(|failures| failures.get_mut(node)) {
            failure.is_passed_over = false;
        }
    }

    /// The node has launched a task of the ask, so its earlier failure no longer counts.
    pub(crate) fn note_launch(&mut self, ask: AskId, node: &NodeName) {
        // A member that only keeps room for a launcher can start where that cannot.
        if self.is_gang() {
            return;
        }
        let Some(incidents) = &mut self.progress.incidents else { return };
        let Some(failures) = incidents.launch_failures.get_mut(&ask) else { return };
        failures.remove(node);
        if failures.is_empty() {
            incidents.launch_failures.remove(&ask);
        }
    }

    /// The task, whose last attempt has ended, is to run again.
    pub(crate) fn note_restart(&mut self, index: TaskIndex) {
        let history = &self.progress.tasks[&index].history;
        let (Some(last), Some(node)) = (&history.last, history.node_of(history.attempts)) else { return };
        let restart = Restart::new(index, history.attempts, node.clone(), &last.exit);
        let incidents = self.progress.incidents.get_or_insert_default();
        incidents.restarts += 1;
        if incidents.latest_restarts.len() >= incidents::Incidents::RESTARTS_KEPT {
            incidents.latest_restarts.remove(0);
        }
        incidents.latest_restarts.push(restart);
    }
}
