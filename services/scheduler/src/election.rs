//! The scheduler's core, and who leads. The journal is the election: whoever's batch is stored next is the leader.

use std::{mem, time::Duration};

use neap_ledger::{Replica, StoreError};
use neap_messages::{
    Moment, Now, PeerName, Revision, Token,
    inbox::{Envelope, SchedulerInbox},
    journal::Entry,
};

use crate::{Effect, Settings, leader::Leader, roster::Roster};

/// A leader writes about twice a second, so this much silence means that it is gone.
const TAKEOVER_AFTER: Duration = Duration::from_secs(2);

pub struct Scheduler {
    name: PeerName,
    instance: Token,
    settings: Settings,
    role: Role,
}

enum Role {
    Standby {
        replica: Box<Replica>,
        last_batch: Moment,
        caught_up_at: Option<Revision>,
        /// Batches up to this one were there by `last_batch`.
        old: Option<Revision>,
        roster: Roster,
    },
    Leader(Box<Leader>),
}

impl Role {
    fn standby() -> Self {
        Self::Standby {
            replica: Box::default(),
            last_batch: Moment::default(),
            caught_up_at: None,
            old: None,
            roster: Roster::default(),
        }
    }
}

impl Scheduler {
    pub fn new(name: PeerName, instance: Token, settings: Settings) -> Self {
        Self { name, instance, settings, role: Role::standby() }
    }

    /// A leader's replica is ahead of the journal by the batches that it has yet to store.
    pub fn replica(&self) -> &Replica {
        match &self.role {
            Role::Standby { replica, .. } => replica,
            Role::Leader(leader) => leader.replica(),
        }
    }

    /// The journal ends at `revision` now. Silence then counts from here, and not from the end of a long replay.
    pub fn found(&mut self, revision: Revision, now: Now) {
        if let Role::Standby { last_batch, old, .. } = &mut self.role {
            (*last_batch, *old) = (now.mono, Some(revision));
        }
    }

    pub fn follow(&mut self, entry: &Entry, now: Now) -> Result<Vec<Effect>, StoreError> {
        let Role::Standby { replica, last_batch, caught_up_at, old, roster } = &mut self.role else {
            return Ok(Vec::new());
        };
        if replica.absorb(entry)?.reset {
            *caught_up_at = None;
        } else if *entry == Entry::CaughtUp {
            caught_up_at.get_or_insert(replica.revision());
            *old = None;
        }
        // Only `CaughtUp` tells a silent leader from a store that is out of reach.
        if *entry != Entry::CaughtUp {
            if old.is_none_or(|old| replica.revision() > old) {
                *last_batch = now.mono;
            }
        } else if replica.ledger().leader().is_none() || now.mono.since(*last_batch) >= TAKEOVER_AFTER {
            let from_storage = *caught_up_at == Some(replica.revision());
            let leader =
                Leader::new(mem::take(replica), mem::take(roster), self.instance.advance(), self.settings.clone(), now);
            self.role = Role::Leader(Box::new(leader));
            let name = self.name.clone();
            return Ok([vec![Effect::Lead], self.lead(now, |leader| leader.take_over(name, from_storage))].concat());
        }
        Ok(Vec::new())
    }

    /// A standby only keeps its roster. It ignores all else, since every sender repeats itself.
    pub fn handle(&mut self, envelope: Envelope<SchedulerInbox>, now: Now) -> Vec<Effect> {
        match &envelope.message {
            SchedulerInbox::Announce(announce) => {
                self.roster().note_announcement(&envelope.from, announce.clone(), now.mono);
            }
            SchedulerInbox::Roster(ask) => {
                let Some(reply) = envelope.reply else { return Vec::new() };
                let name = self.name.clone();
                let leads = matches!(self.role, Role::Leader(_));
                return vec![Effect::Roster(reply, self.roster().answer(&name, leads, &ask.nodes))];
            }
            SchedulerInbox::Base(_) => self.roster().note_message(&envelope.from, now.mono),
            _ => {}
        }
        self.lead(now, |leader| leader.receive(envelope))
    }

    fn roster(&mut self) -> &mut Roster {
        match &mut self.role {
            Role::Standby { roster, .. } => roster,
            Role::Leader(leader) => &mut leader.roster,
        }
    }

    pub fn tick(&mut self, now: Now) -> Vec<Effect> {
        self.roster().expire(now.mono);
        self.lead(now, |_| ())
    }

    pub fn stored(&mut self, now: Now) -> Vec<Effect> {
        self.lead(now, Leader::stored)
    }

    /// Nothing of the lost batches was told to anyone, so dropping the whole state undoes them.
    pub fn fenced(&mut self) -> Vec<Effect> {
        let roster = mem::take(self.roster());
        self.role = Role::standby();
        *self.roster() = roster;
        vec![Effect::Follow]
    }

    pub fn resign(&mut self, now: Now) -> Vec<Effect> {
        match self.role {
            Role::Standby { .. } => vec![Effect::Retire],
            Role::Leader(_) => self.lead(now, Leader::resign),
        }
    }

    fn lead(&mut self, now: Now, act: impl FnOnce(&mut Leader)) -> Vec<Effect> {
        match &mut self.role {
            Role::Standby { .. } => Vec::new(),
            Role::Leader(leader) => leader.step(now, act),
        }
    }
}
