//! Nodes' measured loads, and the room that they leave for opportunistic containers.
//!
//! This is soft state. It is never journaled, so each service that needs it keeps one beside its ledger. It also has
//! the time of day, which the rule of what fits needs and a ledger lacks.

use std::{collections::BTreeSet, time::Duration};

use neap_messages::{
    Moment, NodeName, Now, Timestamp,
    harvest::{Headroom, Load},
    node::{Heartbeat, Session},
};
use rustc_hash::FxHashMap;

use crate::{Container, Ledger, Node};

const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// A load is fresh for this many of its node's heartbeats.
const FRESH_FOR: u32 = 3;
/// The heartbeat interval that is assumed for a node which the ledger does not have yet.
const UNKNOWN_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Loads {
    heard: FxHashMap<NodeName, Heard>,
    /// The nodes on each machine. Several agents on one machine share its unused room.
    machines: FxHashMap<u64, BTreeSet<NodeName>>,
    swept: Moment,
    time: Option<Timestamp>,
}

struct Heard {
    session: Session,
    load: Load,
    fresh_until: Moment,
}

impl Loads {
    /// Takes the load from a heartbeat. Returns the nodes whose room may have changed.
    pub fn hear(&mut self, ledger: &Ledger, name: &NodeName, beat: &Heartbeat, now: Moment) -> Vec<NodeName> {
        // A follower may hear of a session before its replica does.
        let node = ledger.nodes.get(name);
        let interval = node.map_or(UNKNOWN_INTERVAL, |node| node.profile.heartbeat.duration());
        let Some(load) = beat.load.clone().filter(|load| load.validate().is_ok()) else { return self.forget(name) };
        let is_late = |heard: &Heard| (heard.session.0, heard.load.serial) > (beat.session.0, load.serial);
        if self.heard.get(name).is_some_and(is_late) {
            return Vec::new();
        }
        let is_on_same_machine = self.heard.get(name).is_some_and(|heard| heard.load.machine == load.machine);
        let changed = if is_on_same_machine {
            vec![name.clone()]
        } else {
            let mut changed = self.forget(name);
            let sharers = self.machines.entry(load.machine).or_default();
            sharers.insert(name.clone());
            changed.extend(sharers.iter().cloned());
            changed
        };
        let fresh_until = now + interval.saturating_mul(FRESH_FOR);
        self.heard.insert(name.clone(), Heard { session: beat.session, load, fresh_until });
        changed
    }

    /// The time of the last [`Self::expire`].
    pub(crate) fn time(&self) -> Option<Timestamp> {
        self.time
    }

    /// Notes the time, and forgets what is no longer fresh. Returns the nodes whose room may have changed.
    pub fn expire(&mut self, Now { mono: now, wall }: Now) -> Vec<NodeName> {
        self.time = Some(wall);
        if now.since(self.swept) < SWEEP_EVERY {
            return Vec::new();
        }
        self.swept = now;
        let stale = self.heard.iter().filter(|(_, heard)| now > heard.fresh_until).map(|(name, _)| name.clone());
        stale.collect::<Vec<_>>().iter().flat_map(|name| self.forget(name)).collect()
    }

    fn forget(&mut self, name: &NodeName) -> Vec<NodeName> {
        let Some(Heard { load: Load { machine, .. }, .. }) = self.heard.remove(name) else { return Vec::new() };
        let mut sharers = self.machines.remove(&machine).unwrap_or_default();
        let changed = sharers.iter().cloned().collect();
        sharers.remove(name);
        if !sharers.is_empty() {
            self.machines.insert(machine, sharers);
        }
        changed
    }

    /// The node's room for opportunistic work, if its load is fresh.
    ///
    /// Whatever was committed after the node measured its load counts as pending launch too. So a heartbeat never resets
    /// that sum: it only moves containers from the ledger's part of it into the node's.
    pub fn headroom(&self, ledger: &Ledger, node: &Node) -> Option<Headroom> {
        let mut load = self.heard.get(&node.name).filter(|heard| node.is_in(heard.session))?.load.clone();
        for (_, id) in node.containers.range(load.generation.next()..) {
            let Container { placed, sizes, .. } = &ledger.containers[id];
            let is_new = *placed > load.generation;
            load.pending += &if is_new { sizes.charge().clone() } else { sizes.charge().minus(&sizes.applied().size) };
        }
        let admit = node.terms.lending.thresholds().admit;
        let agents = self.machines[&load.machine].len() as u32;
        Some(Headroom::new(admit, node.capacity(), &node.supply.physical, &load, agents))
    }
}
