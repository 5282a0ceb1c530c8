//! The planner's core: when to plan, and keeping track of what has been proposed.

use std::{iter::successors, mem, time::Duration};

use neap_ledger::{Ledger, Replica, StoreError};
use neap_messages::{
    ByClass, Class, JobId, Moment, NodeName, Now, PeerName, Token,
    inbox::ToPlanner,
    journal::Entry,
    node::Heartbeat,
    planner::{Misfit, Proposals, Rejection},
};

use crate::{
    claims::Claims,
    cohorts::{Cohorts, Position},
    gangs::GangWaits,
    reclaim::Reclaimer,
    reserve::Reserver,
    room::Room,
    round::Round,
};

/// How long to hold opportunistic proposals back when the scheduler's measurements differ from the planner's.
const OPPORTUNISTIC_BACKOFF: Duration = Duration::from_millis(200);

pub struct Planner {
    name: PeerName,
    replica: Replica,
    /// False while the replica replays history, and so shows asks that were met long ago.
    caught_up: bool,
    /// Whether nothing that bears on a class has changed since it was last planned.
    planned: ByClass<bool>,
    /// No opportunistic work is proposed before this.
    backoff_until: Moment,
    room: Room,
    cohorts: Cohorts,
    claims: Claims,
    reserver: Reserver,
    gang_waits: GangWaits,
    reclaimer: Reclaimer,
    /// The token of the last batch of proposals.
    batch: Token,
}

impl Planner {
    pub fn new(name: PeerName, seed: Token) -> Self {
        Self {
            name,
            replica: Replica::default(),
            caught_up: false,
            planned: ByClass::default(),
            backoff_until: Moment::default(),
            room: Room::default(),
            cohorts: Cohorts::default(),
            claims: Claims::default(),
            reserver: Reserver::default(),
            gang_waits: GangWaits::default(),
            reclaimer: Reclaimer::default(),
            batch: seed,
        }
    }

    pub fn follow(&mut self, entry: &Entry, now: Now) -> Result<Vec<Proposals>, StoreError> {
        let mut changes = self.replica.absorb(entry)?;
        if changes.reset {
            changes.nodes.extend(self.replica.ledger().nodes().values().map(|node| node.name.clone()));
            let loads = mem::take(&mut self.room.loads);
            *self = Self { replica: mem::take(&mut self.replica), ..Self::new(self.name.clone(), self.batch) };
            self.room.loads = loads;
            self.cohorts = Cohorts::of(self.replica.ledger());
        }
        self.cohorts.follow(self.replica.ledger(), &changes);
        for node in &changes.nodes {
            self.room.refresh(self.replica.ledger(), node);
        }
        self.reserver.notice(changes.nodes.iter().cloned());
        if *entry == Entry::CaughtUp {
            self.caught_up = true;
        }
        if !changes.nodes.is_empty() || !changes.jobs.is_empty() || changes.queues || changes.kinds {
            self.planned = ByClass::default();
        }
        Ok(self.tick(now))
    }

    pub fn handle(&mut self, ToPlanner::Answer(answer): ToPlanner, now: Now) -> Vec<Proposals> {
        let is_about_load = |reason: &Rejection| {
            matches!(reason, Rejection::Misfit { misfit: Misfit::InUse { .. } | Misfit::Unmeasured })
        };
        if answer.rejected.iter().any(|rejected| is_about_load(&rejected.reason)) {
            self.backoff_until = now.mono + OPPORTUNISTIC_BACKOFF;
        }
        self.claims.decided(answer.batch, answer.revision);
        self.tick(now)
    }

    pub fn overhear(&mut self, node: &NodeName, heartbeat: &Heartbeat, now: Now) -> Vec<Proposals> {
        let changed = self.room.loads.hear(self.replica.ledger(), node, heartbeat, now.mono);
        self.remeasured(&changed);
        self.plan(now)
    }

    pub fn tick(&mut self, now: Now) -> Vec<Proposals> {
        let changed = self.room.loads.expire(now);
        self.remeasured(&changed);
        if self.claims.settle(self.replica.ledger(), self.replica.revision(), now.mono, &mut self.room) {
            self.planned = ByClass::default();
        }
        self.plan(now)
    }

    /// The state as far as this planner has read the journal.
    pub fn ledger(&self) -> &Ledger {
        self.replica.ledger()
    }

    /// The jobs that wait for room of `class`, in the groups that a round skips together.
    pub fn cohorts(&self, class: Class) -> Vec<Vec<JobId>> {
        let members = |front: &Position| successors(Some(*front), |(_, job)| self.cohorts.behind(*job));
        let fronts = self.cohorts.fronts(class).values().flatten();
        fronts.map(|front| members(front).map(|(_, job)| job).collect()).collect()
    }

    fn remeasured(&mut self, nodes: &[NodeName]) {
        for node in nodes {
            self.room.remeasured(node);
            self.planned[Class::Opportunistic] = false;
        }
    }

    fn plan(&mut self, now: Now) -> Vec<Proposals> {
        if !self.caught_up || self.replica.ledger().leader().is_none() {
            return Vec::new();
        }
        let mut round = Round::new(
            &self.name,
            self.replica.ledger(),
            &self.cohorts,
            &mut self.claims,
            &mut self.room,
            &mut self.gang_waits,
            now.mono,
        );
        for class in Class::ALL {
            let is_backing_off = class == Class::Opportunistic && now.mono < self.backoff_until;
            if !self.planned[class] && !is_backing_off {
                self.planned[class] = true;
                round.serve_all(class);
            }
        }
        self.reserver.review(&mut round, now.mono);
        self.reclaimer.review(&mut round, now.mono);
        self.claims.send(&mut self.batch, now.mono)
    }
}
