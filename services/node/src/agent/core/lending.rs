//! Where the agent's containers meet its [`Lender`](crate::agent::lender::Lender): local requests, warnings, preemption.

use std::mem;

use neap_keeper_core::protocol::{GivingWay, Reading, ToKeeper};
use neap_messages::{
    Code, ContainerId, Generation, Memory, Now, Reason, Refusal, Resources,
    capacity::{Via, Yielding},
    node::Usage,
};

use super::Agent;
use crate::{
    agent::{
        Effect, Facts, Holder, Peer,
        containers::Local,
        lender::{Deadline, Preemption},
    },
    local::{Answer, Request},
};

/// A change in the node's load is sent at once if it is more than the memory capacity divided by this.
const LOAD_STEP_DIVISOR: u64 = 100;

impl Agent {
    pub fn capacity(&self) -> Resources {
        self.lender.capacity()
    }

    /// The processes whose end also ends a hold.
    pub fn holders(&self) -> Vec<Holder> {
        self.lender.holders().collect()
    }

    pub fn holder_gone(&mut self, holder: Holder, now: Now) -> Vec<Effect> {
        self.step(now, |agent| agent.lender.holder_gone(holder))
    }

    pub fn observe(&mut self, facts: Facts, now: Now) -> Vec<Effect> {
        self.step(now, |agent| agent.lender.observe(facts))
    }

    /// Handles a request from the node's socket. The caller carries out the effects before it gives the answer.
    pub fn request(&mut self, request: &Request, peer: &Peer, now: Now) -> (Result<Answer, Refusal>, Vec<Effect>) {
        let answer = match request {
            Request::Set(change) => {
                let impact = self.lender.set(change, peer, self.containers.victim_candidates(), now);
                impact.map(|mut impact| {
                    for victim in &mut impact.victims {
                        victim.priority = self.containers.priorities(victim.id).own;
                    }
                    Answer::Changed(impact)
                })
            }
            Request::Protect(change) => {
                let (answer, effects) = self.protect(change, Via::Socket, peer.user.clone(), now);
                return (answer.map(Answer::Protected), effects);
            }
            Request::Hold(claim) => {
                let occupied = self.is_attached().then(|| self.containers.taken_by_both_classes());
                self.lender.hold(claim, peer, occupied.as_ref(), now)
            }
            Request::Release { name } => self.lender.release(name, peer),
            Request::Resize { .. } => Err(Code::Invalid.because("a resize is for admin to answer")),
        };
        (answer, self.tick(now))
    }

    pub(super) fn containers_measured(&mut self, usage: Vec<Usage>) {
        self.containers.measured(&usage);
        self.usage.sample(&self.containers, &usage, self.lender.thresholds().warmup.duration(), self.now.mono);
        self.pacer.measured(if self.lender.switches().measure_containers { usage } else { Vec::new() });
    }

    pub(super) fn machine_measured(&mut self, reading: Option<Reading>, yielding: Yielding, giving_way: GivingWay) {
        let foreign_before = self.lender.machine_use().map(|machine| machine.foreign);
        self.lender.measured(reading, yielding, giving_way, self.now);
        if self.lender.machine_use().map(|machine| machine.foreign) != foreign_before {
            self.pacer.beat_now();
        }
        let load = self.load(Generation(0));
        self.pacer.load_measured(load.as_ref(), Memory(self.lender.capacity().mem.0 / LOAD_STEP_DIVISOR));
    }

    /// Keeps the containers within what the node lends. This runs after every input, with or without a session.
    pub(super) fn lend(&mut self) {
        if self.lender.advance(self.now) {
            self.pacer.beat_now();
        }
        if self.is_attached() {
            if self.pacer.has_measured() {
                self.make_room();
            }
            self.break_deadlocks();
            let limits = self.lender.limits(&self.containers.taken(), !self.reaches_scheduler());
            if self.sent_limits.as_ref() != Some(&limits) {
                self.sent_limits = Some(limits.clone());
                self.tell_keeper(ToKeeper::SetLimits(limits));
            }
            if self.pacer.start_measuring_if_due(self.now.mono) {
                self.tell_keeper(ToKeeper::Measure { machine: self.lender.switches().measure_machine });
            }
        }
        if let Some(saved) = self.lender.take_unsaved() {
            // A change is stored before any other effect tells of it.
            self.effects.insert(0, Effect::Save(saved.into()));
        }
    }

    /// Warns the containers that must leave, stops those whose grace is over, and takes back warnings that no longer hold.
    fn make_room(&mut self) {
        let victims = self.lender.victims(
            &self.containers.taken(),
            || (self.containers.victim_candidates(), self.containers.opportunistic()),
            self.now,
        );
        for id in mem::take(&mut self.warned) {
            let stays = self.containers.all().get(&id).is_some_and(Local::is_staying);
            if stays && !victims.contains_key(&id) {
                self.warn(id, None);
            }
        }
        for (id, Preemption { deadline, cause }) in victims {
            if deadline.has_passed(self.now) {
                self.stop(id, Reason::Preempted, Some(cause.to_string()));
            } else {
                self.warned.insert(id);
                self.warn(id, Some(deadline));
            }
        }
    }

    /// Sets or clears the time of a container's preemption, and has a change reported.
    fn warn(&mut self, id: ContainerId, deadline: Option<Deadline>) {
        let wall = deadline.map(|deadline| deadline.wall);
        let before = self.containers.edit(id, |local| mem::replace(&mut local.preempt_at, wall));
        if before != Some(wall) {
            self.reports.changed(id);
            if self.keeper_takes_controls() {
                self.tell_keeper(ToKeeper::ExpectPreemption { id, time: deadline.map(|deadline| deadline.mono) });
            }
        }
    }
}
