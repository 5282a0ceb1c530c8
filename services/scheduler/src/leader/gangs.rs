//! Starting, stopping and retrying a gang as a whole, and nodes' acceptances of the containers that are held back.

use neap_ledger::{Container, Job, Record};
use neap_messages::{
    Code, ContainerId, Exit, Indices, JobId, Millis, NodeName, PortName, Reason, Refusal, TaskIndex,
    gang::{Accept, Endpoint},
    limits,
    master::Setback,
};
use neap_policy::retries::{self, Decision};

use super::Leader;

impl Leader {
    /// Writes what has become due for the gangs whose containers have changed.
    pub(super) fn review_gangs(&mut self) {
        // After a restore, a gang's members are adopted one by one, and those that are missing may yet be reported.
        if self.resigned || self.roll_call.as_ref().is_some_and(|call| call.is_adopting(self.now.mono)) {
            return;
        }
        while let Some(job) = self.gangs_to_review.pop_first() {
            if let Some(record) = self.ledger().review_gang(job) {
                self.write(record);
                self.seal_if_full();
            }
        }
    }

    /// An acceptance is ignored if it is late, or comes during the roll call or before the node's address is known. The node
    /// repeats it.
    pub(super) fn note_acceptances(&mut self, node: &NodeName, accept: Accept) {
        if self.hear(node, accept.session).is_none() || self.awaits_roll_call() {
            return;
        }
        let Some(address) = self.ledger().nodes()[node].address.clone() else { return };
        for (id, ports) in accept.containers.into_iter().take(limits::PAGE_ITEMS) {
            let Some(container) = self.ledger().containers().get(&id) else { continue };
            let job = &self.ledger().jobs()[&container.attempt.job];
            let is_awaited = container.node == *node && container.endpoint.is_none() && is_held(job, container);
            if is_awaited && ports.keys().eq(&port_names(job, container.attempt.index)) {
                self.write(Record::Accepted { container: id, endpoint: Endpoint::new(address.clone(), ports) });
                self.seal_if_full();
            }
        }
    }

    /// A member that has only kept room for a launcher has done its work when that has succeeded.
    pub(super) fn excuse_idle_member(&self, id: ContainerId, exit: Exit) -> Exit {
        let job = &self.ledger().jobs()[&self.ledger().containers()[&id].attempt.job];
        if exit.reason == Reason::GangStopped && job.has_launcher_succeeded() {
            return Exit { reason: Reason::Exited, code: Some(0), signal: None, note: None, ..exit };
        }
        exit
    }

    /// Carries out the master's decision on the attempt that its [`setback`] named.
    pub(super) fn decide_for_gang(&mut self, id: JobId, index: TaskIndex, attempt: u32, decision: Decision) {
        let job = &self.ledger().jobs()[&id];
        let Some(setback) = setback(job).filter(|setback| setback.index == index && setback.attempt == attempt) else {
            return;
        };
        let Decision::Retry { after } = decision else {
            return self.write(Record::GangEnded { job: id, cause: Some(index) });
        };
        if after > Millis(0) {
            for member in job.progress.undecided.clone().iter() {
                self.wake_ups.insert((self.now.mono + after.duration(), id, member));
            }
        }
        let has_failed = !retries::is_interruption(setback.reason);
        self.write(Record::GangRetried { job: id, cause: index, after, has_failed });
    }
}

/// The one setback that stands for the gang's whole run, once that is over. Its failures are the gang's.
pub(super) fn setback(job: &Job) -> Option<Setback> {
    let (index, exit) = job.cause_of_setback()?;
    // If every member that has run has succeeded, another was declined by its node.
    let reason = if exit.succeeded() && !job.spec.recovery.service { Reason::GangStopped } else { exit.reason };
    let earlier_failures = job.progress.gang.as_ref().map_or(0, |gang| gang.failures);
    let failures = earlier_failures + u32::from(!retries::is_interruption(reason));
    let history = job.history(index);
    Some(Setback {
        index,
        attempt: history.attempts,
        reason,
        failures,
        short_runs: history.short_runs,
        is_master: false,
    })
}

/// Whether the container's node must not start it yet.
pub(super) fn is_held(job: &Job, container: &Container) -> bool {
    let is_released = if job.is_gang() { job.peers().is_some() } else { container.endpoint.is_some() };
    job.options.need_acceptance() && container.start.is_none() && !is_released
}

/// The ports that a task needs, in the order of their names.
pub(super) fn port_names(job: &Job, index: TaskIndex) -> Vec<PortName> {
    let mut names = job.options.ports.clone();
    if job.first_member() == Some(index) {
        names.insert(PortName::of_gang());
    }
    names.into_iter().collect()
}

/// Refuses a `command` that is for only some members of a gang.
pub(super) fn must_name_all_members(job: &Job, tasks: Option<&Indices>, command: &str) -> Result<(), Refusal> {
    if job.is_gang() && tasks.is_some_and(|tasks| !job.indices().is_subset(tasks)) {
        let id = job.id;
        return Err(Code::Conflict.because(format!("job {id} is a gang, so name the whole job: `neap {command} {id}`")));
    }
    Ok(())
}
