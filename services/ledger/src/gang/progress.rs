//! What the leader must write next for a gang, after any of its containers has changed.

use std::sync::Arc;

use neap_messages::{JobId, PortName, Reason, TaskIndex, gang::Peers};

use crate::{Container, Job, Ledger, Record};

impl Ledger {
    /// The record that lets the gang start, stops it, or ends it in success. `None` if none is due.
    pub fn review_gang(&self, id: JobId) -> Option<Record> {
        let job = self.jobs.get(&id).filter(|job| job.is_gang() && job.ended.is_none())?;
        let containers: Vec<&Container> = job.containers(None).map(|id| &self.containers[&id]).collect();
        if containers.is_empty() {
            return job.has_gang_succeeded().then_some(Record::GangEnded { job: id, cause: None });
        }
        if containers.iter().all(|container| container.stop.is_some()) {
            return None;
        }
        if let Some((reason, note)) = job.indices().iter().find_map(|index| self.why_member_stops_gang(job, index)) {
            return Some(Record::GangStopped { job: id, reason, note });
        }
        if job.peers().is_some() {
            return None;
        }
        let is_whole = containers.len() as u64 == job.indices().len();
        if is_whole && containers.iter().all(|container| container.start.is_none()) {
            return Some(Record::GangReleased { job: id, peers: Arc::new(peers(job, &containers)?) });
        }
        // A restored journal has lost what the members that have started were told, so no other can join them.
        let is_left_out = |container: &&Container| container.start.is_none() && container.endpoint.is_some();
        let left_out = containers.into_iter().find(is_left_out)?;
        let note = format!("member {} was not started before the store was restored", left_out.attempt.index);
        Some(Record::GangStopped { job: id, reason: Reason::GangStopped, note })
    }

    /// The reason and the note with which the others are stopped, if the gang cannot go on with this member.
    fn why_member_stops_gang(&self, job: &Job, index: TaskIndex) -> Option<(Reason, String)> {
        if let Some(container) = job.container_of(index) {
            // With these two reasons the others get the job's warning too, and so can save their work.
            return match self.containers[&container].stop? {
                reason @ (Reason::Preempted | Reason::Requeued) => Some((reason, format!("so was member {index}"))),
                _ => Some((Reason::GangStopped, format!("member {index} was stopped"))),
            };
        }
        let Some(exit) = job.end_of_member(index) else {
            return Some((Reason::GangStopped, format!("member {index} could not be started")));
        };
        if job.has_member_succeeded(index) && !job.has_launcher_succeeded() {
            return None;
        }
        Some((Reason::GangStopped, format!("member {index} {}", exit.in_words())))
    }
}

/// `None` until every member has been accepted.
fn peers(job: &Job, containers: &[&Container]) -> Option<Peers> {
    let mut members = Vec::new();
    for container in containers {
        members.push((container.attempt.index, container.endpoint.as_ref()?.address.clone()));
    }
    let port = *containers[0].endpoint.as_ref()?.ports.get(&PortName::of_gang())?;
    Some(Peers::new(job.options.gang?, members, port))
}
