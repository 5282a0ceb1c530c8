//! Where the agent's containers meet its [`Lender`](crate::agent::lender::Lender): local requests, warnings, preemption.

use std::mem;

use neap_messages::{
    Code, ContainerId, Generation, Memory, Now, Reason, Refusal, Resources, Timestamp, capacity::Yielding,
};

use super::{Agent, Membership};
use crate::{
    agent::{Effect, Facts, Holder, Peer, containers::Local},
    local::{Answer, Request},
    protocol::{Reading, ToKeeper},
};

impl Agent {
    pub fn capacity(&self) -> Resources {
        self.lender.capacity()
    }

    /// The processes that holds last as long as.
    pub fn holders(&self) -> Vec<Holder> {
        self.lender.holders().collect()
    }

    pub fn holder_gone(&mut self, holder: Holder, now: Now) -> Vec<Effect> {
        self.step(now, |agent| agent.lender.holder_gone(holder))
    }

    pub fn observe(&mut self, facts: Facts, now: Now) -> Vec<Effect> {
        self.step(now, |agent| agent.lender.observe(facts))
    }

    /// The answer may be given once the effects are done.
    pub fn request(&mut self, request: &Request, peer: &Peer, now: Now) -> (Result<Answer, Refusal>, Vec<Effect>) {
        let occupied = self.is_attached().then(|| self.containers.taken().join(&self.containers.use_with_guests()));
        let answer = match request {
            Request::Set(change) => self.lender.set(change, peer, self.containers.tenants(), now).map(Answer::Changed),
            Request::Hold(claim) => self.lender.hold(claim, peer, occupied.as_ref(), now),
            Request::Release { name } => self.lender.release(name, peer),
            Request::Resize { .. } => Err(Code::Invalid.because("a resize is for admin to answer")),
        };
        (answer, self.tick(now))
    }

    pub(super) fn measured(&mut self, reading: Option<Reading>, yielding: Yielding) {
        let foreign = |agent: &Self| agent.lender.machine_use().map(|machine| machine.foreign);
        let before = foreign(self);
        self.lender.measured(reading, yielding, self.now);
        if foreign(self) != before {
            self.pulse.beat_now();
        }
        let load = self.load(Generation(0));
        self.pulse.loaded(load.as_ref(), Memory(self.lender.capacity().mem.0 / 100));
    }

    pub(super) fn is_attached(&self) -> bool {
        !matches!(self.membership, Membership::Detached)
    }

    /// Runs after every input, in the cluster or out of it.
    pub(super) fn lend(&mut self) {
        if self.lender.advance(self.now) {
            self.pulse.beat_now();
        }
        if self.is_attached() {
            if self.pulse.has_measured() {
                self.make_room();
            }
            self.break_jam();
            let is_heard = matches!(self.membership, Membership::Member { .. }) && !self.reports.is_unanswered();
            let restraint = self.lender.restraint(&self.containers.taken(), !is_heard);
            if self.restraint.as_ref() != Some(&restraint) {
                self.restraint = Some(restraint.clone());
                self.order(ToKeeper::Restrain(restraint));
            }
            if self.pulse.should_measure(self.now.mono) {
                self.order(ToKeeper::Measure { machine: self.lender.switches().measure_machine });
            }
        }
        self.effects.splice(..0, self.lender.unsaved().map(|saved| Effect::Save(saved.into())));
    }

    fn make_room(&mut self) {
        let victims = self.lender.victims(
            &self.containers.taken(),
            || (self.containers.tenants(), self.containers.guests()),
            self.now,
        );
        for id in mem::take(&mut self.warned) {
            let stays = self.containers.all().get(&id).is_some_and(Local::is_staying);
            if stays && !victims.contains_key(&id) {
                self.warn(id, None);
            }
        }
        for (id, (deadline, cause)) in victims {
            if deadline.has_passed(self.now) {
                self.stop(id, Reason::Preempted, Some(cause.to_string()));
            } else {
                self.warned.insert(id);
                self.warn(id, Some(deadline.wall));
            }
        }
    }

    fn warn(&mut self, id: ContainerId, deadline: Option<Timestamp>) {
        if self.containers.edit(id, |local| mem::replace(&mut local.preempt_at, deadline)) != Some(deadline) {
            self.reports.changed(id);
        }
    }
}
