//! What the records about gangs, and about tasks that their nodes must accept, do to the ledger.

use std::sync::Arc;

use neap_journal::PlacedMember;
use neap_messages::{
    Class, ContainerId, JobId, Millis, Reason, State, TaskIndex,
    gang::{Endpoint, Peers},
    planner::Waiter,
};

use super::Fold;
use crate::{GANG_ASK, GangState};

impl Fold<'_> {
    fn update_gang(&mut self, id: JobId, change: impl FnOnce(&mut GangState)) {
        self.update(id, |job| change(job.progress.gang.get_or_insert_default()));
    }

    fn containers_of(&self, job: JobId) -> Vec<ContainerId> {
        self.ledger.jobs[&job].containers(None).collect()
    }

    pub(super) fn place_gang(&mut self, job: JobId, class: Class, members: Vec<PlacedMember>) {
        self.unreserve_for(Waiter::Task { job, ask: GANG_ASK, index: members[0].index });
        self.update_gang(job, |gang| gang.peers = None);
        for PlacedMember { index, node, size, least, outlook } in members {
            let sizes = self.first_sizes(job, GANG_ASK, index, size, class, least);
            self.place(job, GANG_ASK, index, &node, sizes, outlook);
        }
    }

    pub(super) fn accept(&mut self, container: ContainerId, endpoint: Endpoint) {
        self.amend(container, |container| container.endpoint = Some(endpoint.into()));
    }

    pub(super) fn release_gang(&mut self, job: JobId, peers: Arc<Peers>) {
        self.update_gang(job, |gang| gang.peers = Some(peers));
        for container in self.containers_of(job) {
            // The container itself is as it was, but its node is sent it again.
            self.amend(container, |_| ());
        }
    }

    pub(super) fn stop_gang(&mut self, job: JobId, reason: Reason, note: &str) {
        for container in self.containers_of(job) {
            if self.ledger.containers[&container].stop.is_none() {
                self.order_stop(container, reason, note.into());
            }
        }
    }

    /// A member that its node declined is waiting already.
    pub(super) fn retry_gang(&mut self, id: JobId, cause: TaskIndex, after: Millis, has_failed: bool) {
        self.update_gang(id, |gang| gang.failures += u32::from(has_failed));
        let mut members: Vec<TaskIndex> = self.ledger.jobs[&id].progress.undecided.iter().collect();
        // A job keeps only its latest restarts, and that of the cause must be among them.
        members.sort_by_key(|index| *index == cause);
        for index in members {
            self.retry(id, index, after);
        }
    }

    pub(super) fn end_gang(&mut self, id: JobId, cause: Option<TaskIndex>) {
        self.update_gang(id, |gang| *gang = GangState { cause, ..GangState::default() });
        let state = if cause.is_some() { State::Failed } else { State::Succeeded };
        for index in self.ledger.jobs[&id].unfinished().iter() {
            self.update(id, |job| job.take_out_of_line(index));
            self.finish_task(id, index, state);
        }
    }
}
