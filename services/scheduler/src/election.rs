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
        /// When the leader was last seen to write.
        last_batch: Moment,
        /// The revision at which the replica first caught up. If it is still there, no leader has been seen at work.
        caught_up_at: Option<Revision>,
        /// Batches up to this one were stored before the standby began to read, so they are no sign of a living leader.
        stored_before: Option<Revision>,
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
            stored_before: None,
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
        if let Role::Standby { last_batch, stored_before, .. } = &mut self.role {
            *last_batch = now.mono;
            *stored_before = Some(revision);
        }
    }

    pub fn follow(&mut self, entry: &Entry, now: Now) -> Result<Vec<Effect>, StoreError> {
        let Role::Standby { replica, last_batch, caught_up_at, stored_before, roster } = &mut self.role else {
            return Ok(Vec::new());
        };
        if replica.absorb(entry)?.reset {
            *caught_up_at = None;
        }
        if *entry != Entry::CaughtUp {
            if stored_before.is_none_or(|revision| replica.revision() > revision) {
                *last_batch = now.mono;
            }
            return Ok(Vec::new());
        }
        // Only `CaughtUp` tells a silent leader from a store that is out of reach.
        caught_up_at.get_or_insert(replica.revision());
        *stored_before = None;
        let has_leader = replica.ledger().leader().is_some() && now.mono.since(*last_batch) < TAKEOVER_AFTER;
        if has_leader {
            return Ok(Vec::new());
        }
        let from_storage = *caught_up_at == Some(replica.revision());
        let leader =
            Leader::new(mem::take(replica), mem::take(roster), self.instance.advance(), self.settings.clone(), now);
        self.role = Role::Leader(Box::new(leader));
        let name = self.name.clone();
        let mut effects = vec![Effect::Lead];
        effects.extend(self.lead(now, |leader| leader.take_over(name, from_storage)));
        Ok(effects)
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

    /// Another scheduler has written instead. Nothing of the lost batches was told to anyone, so dropping the whole
    /// state undoes them.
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
