//! What nodes report of their containers and their capacity, and setting aside a node that cannot start anything.

use std::time::Duration;

use neap_ledger::{Node, Record, capacity_of};
use neap_messages::{
    Class, ContainerId, Exit, Moment, NodeName, PeerName, Reason, Resources, Start, Timestamp,
    capacity::Supply,
    limits,
    master::Warning,
    node::{ContainerReport, NodeState, Status, Unfit},
    shorten,
};
use neap_policy::retries;

use super::Leader;
use crate::Effect;

/// A node that is still broken after its rest is set aside again within this time, if any task is waiting.
const TRIAL_AFTER_REST: Duration = Duration::from_secs(2);

/// How a node has fared at starting tasks.
#[derive(Default)]
pub(super) struct Health {
    /// Starts in a row that have failed, other than for lack of room.
    strikes: u32,
    /// For how long it was last set aside, and until when.
    rest: Duration,
    back_at: Moment,
    /// When it was first set aside since it last started a task.
    failing_since: Option<Moment>,
}

impl Leader {
    pub(super) fn note_supply(&mut self, node: &NodeName, supply: Box<Supply>) {
        let known = &self.ledger().nodes()[node];
        if supply.serial > known.supply.serial && supply.validate().is_ok() {
            let outcome = self.ledger().supply_outcome(node, known.profile.identity, &supply, capacity_of);
            self.write(Record::Supplied { node: node.clone(), supply, outcome });
        }
    }

    /// A report about a container that the ledger does not have on this node is a repeat, or is late.
    pub(super) fn note_container(&mut self, node: &NodeName, report: ContainerReport, number: u64, is_latest: bool) {
        let ContainerReport { id, status, preempt_at, applied, origin } = report;
        // A container that was never started has nothing to keep, and its command may have been lost with the store.
        let was_turned_down = matches!(status, Status::Declined | Status::Faulted { .. });
        if let Some(origin) = origin
            && !was_turned_down
            && self.roll_call.is_some()
            && self.ledger().may_adopt(id, node, &origin)
        {
            self.adopt(id, node, origin);
        }
        let Some(container) = self.ledger().containers().get(&id).filter(|container| container.node == *node) else {
            return self.note_stale_container(node, id, &status);
        };
        match status {
            Status::Running { start } => {
                self.note_start(node, id, start);
                if let Some(applied) = applied {
                    self.note_size(id, applied, number);
                }
                if is_latest {
                    self.note_warning(id, preempt_at);
                }
            }
            Status::Ended { start, exit } => {
                if let Some(start) = start {
                    self.note_start(node, id, start);
                }
                let exit = bounded(exit);
                if exit.reason == Reason::LaunchFailed && self.try_elsewhere(id, &exit) {
                    return self.write(Record::Declined { container: id });
                }
                if let Some(used) = exit.needs {
                    self.note_peak(id, used);
                }
                let container = &self.ledger().containers()[&id];
                let job = container.attempt.job;
                let is_refilled = container.sizes.applied().class == Class::Guaranteed && exit.succeeded();
                self.end(id, self.excuse_idle_member(id, self.resolve_growth(id, exit)));
                if is_refilled {
                    self.refill(job, node);
                }
            }
            Status::Declined | Status::Faulted { .. } if container.start.is_some() => {
                self.end(id, Exit::new(Reason::NodeLost, self.now.wall));
            }
            Status::Declined => {
                // An opportunistic task is admitted by measured use, which may have risen since the node last reported it.
                let went_by_use = container.sizes.applied().class == Class::Opportunistic;
                let had_cause =
                    went_by_use || container.stop.is_some() || has_cause_to_decline(&self.ledger().nodes()[node]);
                self.write(Record::Declined { container: id });
                if !had_cause {
                    self.strike(node, "it declines tasks that it has room for");
                }
            }
            Status::Faulted { note } => {
                self.write(Record::Declined { container: id });
                self.strike(node, &note);
            }
        }
    }

    fn end(&mut self, container: ContainerId, exit: Exit) {
        let interrupted = retries::is_interruption(exit.reason);
        self.write(Record::Ended { container, exit, interrupted });
    }

    fn note_start(&mut self, node: &NodeName, id: ContainerId, start: Start) {
        if self.ledger().containers()[&id].start.is_none() {
            self.write(Record::Started { container: id, start });
            let health = self.health(node);
            health.strikes = 0;
            health.rest = Duration::ZERO;
            health.failing_since = None;
        }
    }

    fn note_warning(&mut self, id: ContainerId, deadline: Option<Timestamp>) {
        let container = &self.ledger().containers()[&id];
        if container.preempt_at != deadline && container.stop.is_none() {
            let attempt = container.attempt;
            let warning = Warning { job: attempt.job, index: attempt.index, attempt: attempt.number, deadline };
            self.write(Record::Warned { container: id, deadline });
            self.tell(Effect::ToMaster(PeerName::builtin(), warning.into()));
        }
    }

    fn health(&mut self, node: &NodeName) -> &mut Health {
        &mut self.links.get_mut(node).expect("every node has a link").health
    }

    fn strike(&mut self, node: &NodeName, why: &str) {
        let is_in_use = self.ledger().nodes()[node].set_aside.is_none();
        let health = self.health(node);
        health.strikes = health.strikes.saturating_add(1);
        if is_in_use && health.strikes >= retries::NODE_STRIKES {
            health.rest = retries::node_rest(health.rest);
            let rest = health.rest;
            self.set_aside(node, why, rest);
        }
    }

    /// The node stays set aside until a little after its agent has stopped saying this.
    pub(super) fn note_unfit(&mut self, node: &NodeName, unfit: &Unfit) {
        if self.hear(node, unfit.session).is_some() {
            self.set_aside(node, &unfit.why, retries::node_rest(Duration::ZERO));
        }
    }

    fn set_aside(&mut self, node: &NodeName, why: &str, rest: Duration) {
        let now = self.now.mono;
        let health = self.health(node);
        health.back_at = now + rest;
        health.failing_since.get_or_insert(now);
        let why = Some(shorten(why, limits::NOTE_BYTES));
        if self.ledger().nodes()[node].set_aside != why {
            self.write(Record::SetAside { node: node.clone(), why });
        }
    }

    /// For how long the node has been set aside, or has been let back only to be set aside again.
    pub(super) fn time_failing(&self, node: &Node) -> Duration {
        let health = &self.links[&node.name].health;
        let is_failing = node.set_aside.is_some() || self.now.mono < health.back_at + TRIAL_AFTER_REST;
        match health.failing_since {
            Some(since) if is_failing => self.now.mono.since(since),
            _ => Duration::ZERO,
        }
    }

    pub(super) fn try_rested_nodes(&mut self) {
        let resting = self.ledger().nodes().values().filter(|node| node.set_aside.is_some());
        // A node that has been silent since it was set aside has not mended, so it keeps the reason.
        let rested = resting.filter(|node| self.links[&node.name].health.back_at <= self.links[&node.name].heard);
        let rested: Vec<NodeName> = rested.map(|node| node.name.clone()).take(limits::PAGE_ITEMS).collect();
        for node in rested {
            self.write(Record::SetAside { node, why: None });
        }
    }
}

fn has_cause_to_decline(node: &Node) -> bool {
    node.state != NodeState::Ready || node.drain.is_some() || !node.allocated.fits_in(node.capacity())
}

/// Keeps a faulty node from filling the journal.
fn bounded(exit: Exit) -> Exit {
    let note = exit.note.map(|note| shorten(&note, limits::NOTE_BYTES));
    Exit { note, peak: exit.peak.map(|peak| Resources::new(peak.cpu, peak.mem)), ..exit }
}
