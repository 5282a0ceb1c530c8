//! The agent's core.

mod harvest;
mod lease;
mod lending;
mod sizes;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use neap_messages::{
    Attempt, Class, Code, ContainerId, Exit, Generation, Moment, Now, Reason, Refusal, Resources, Token,
    inbox::{ToNode, ToScheduler},
    journal::Mark,
    node::{
        Assignment, Assignments, Confirm, Grant, Group, Heartbeat, Profile, Register, Report, Session, Status, Welcome,
    },
};

use self::lease::Tenancy;
use super::{
    Effect,
    containers::{Containers, Local, Phase},
    jam::Jam,
    lender::{Facts, Lender, Saved},
    load::Survey,
    pulse::Pulse,
    reports::Reports,
};
use crate::protocol::{FromKeeper, Inputs, Kept, Order, Restraint, ToKeeper};

/// The first wait for an answer to a registration. It doubles, up to the longest.
const REGISTER_AGAIN: Duration = Duration::from_millis(50);
const REGISTER_AGAIN_LONGEST: Duration = Duration::from_secs(1);

pub struct Agent {
    profile: Profile,
    lender: Lender,
    /// What the keeper was last told.
    restraint: Option<Restraint>,
    /// The containers that have been warned.
    warned: BTreeSet<ContainerId>,
    /// Grants that have yet to be passed on to the keeper.
    grants: BTreeMap<ContainerId, Grant>,
    jam: Jam,
    tenancy: Tenancy,
    /// The latest batch that it has acted on.
    mark: Option<Mark>,
    token: Token,
    now: Now,
    membership: Membership,
    containers: Containers,
    reports: Reports,
    pulse: Pulse,
    survey: Survey,
    closing: bool,
    effects: Vec<Effect>,
}

#[derive(Clone, Copy)]
enum Membership {
    /// Without a keeper, the agent does not know what runs here, and keeps silent.
    Detached,
    Joining {
        next_try: Moment,
        wait: Duration,
    },
    Member {
        session: Session,
        generation: Generation,
        /// That of the last page which left nothing out.
        complete_at: Generation,
    },
}

impl Agent {
    /// It fills in the profile's isolation and lives.
    pub fn new(mut profile: Profile, saved: Option<Saved>, facts: Facts, seed: Token, now: Now) -> Self {
        let (restraint, warned, grants, jam, containers, reports, pulse, effects) = Default::default();
        let membership = Membership::Detached;
        (profile.lives.machine, profile.lives.agent) = (facts.life, seed);
        let lender = Lender::new(saved, facts, now);
        Self {
            profile,
            lender,
            restraint,
            warned,
            grants,
            jam,
            tenancy: Tenancy::default(),
            mark: None,
            token: seed,
            now,
            membership,
            containers,
            reports,
            pulse,
            survey: Survey::default(),
            closing: false,
            effects,
        }
    }

    /// The latest batch that it has acted on. An idle node has no other trace of that, so its next agent should be told.
    pub fn mark(&self) -> Option<Mark> {
        self.mark
    }

    pub fn recall(&mut self, mark: Option<Mark>) {
        self.mark = self.mark.max(mark);
    }

    /// Those whose files are still needed. `None` while there is no keeper to say.
    pub fn containers(&self) -> Option<impl Iterator<Item = (ContainerId, Attempt)>> {
        self.is_attached().then(|| self.containers.all().iter().map(|(id, local)| (*id, local.attempt)))
    }

    pub fn handle(&mut self, message: ToNode, now: Now) -> Vec<Effect> {
        self.step(now, |agent| match message {
            ToNode::Welcome(welcome) => agent.welcome(welcome),
            ToNode::Rejoin(rejoin) if agent.is_in(rejoin.session) => agent.join(),
            ToNode::Assign(assignments) => agent.assign(assignments),
            ToNode::Confirm(confirm) if agent.is_in(confirm.session) => agent.confirm(&confirm),
            ToNode::Lease(lease) if agent.is_in(lease.session) => agent.renew(lease),
            ToNode::Rejoin(_) | ToNode::Confirm(_) | ToNode::Lease(_) => {}
            ToNode::Logs(read) if read.cursor.consume => {
                agent.order(ToKeeper::Consumed { attempt: read.attempt, offsets: read.cursor.from });
            }
            ToNode::Logs(_) => {}
            ToNode::Follow(following) => agent.order(ToKeeper::Following { job: following.job }),
        })
    }

    pub fn hear_keeper(&mut self, message: FromKeeper, now: Now) -> Vec<Effect> {
        self.step(now, |agent| match message {
            FromKeeper::Hello { instance, isolation, containers } => {
                (agent.profile.lives.keeper, agent.profile.isolation) = (instance, isolation);
                agent.adopt(containers);
            }
            FromKeeper::Changed { id, status } => agent.settle(id, status),
            FromKeeper::Sized { id, applied } => agent.sized(id, applied),
            FromKeeper::Measured { containers, machine, yielding } => {
                agent.containers.measured(&containers);
                agent.survey.sample(
                    &agent.containers,
                    &containers,
                    agent.lender.thresholds().warmup.duration(),
                    now.mono,
                );
                agent.pulse.measured(if agent.lender.switches().measure_containers { containers } else { Vec::new() });
                agent.measured(machine, yielding);
            }
            FromKeeper::Closing => {
                agent.closing = true;
                agent.containers.held().clone().into_iter().for_each(|id| agent.settle(id, Status::Declined));
            }
        })
    }

    pub fn keeper_gone(&mut self, now: Now) -> Vec<Effect> {
        self.step(now, |agent| {
            if !agent.closing {
                agent.membership = Membership::Detached;
            }
        })
    }

    pub fn fetched(&mut self, id: ContainerId, inputs: Result<Inputs, Refusal>, now: Now) -> Vec<Effect> {
        self.step(now, |agent| match inputs {
            _ if agent.containers.all().get(&id).is_none_or(Local::is_over) => agent.effects.push(Effect::Discard(id)),
            _ if !agent.containers.held().contains(&id) => {}
            Ok(inputs) => {
                agent.containers.edit(id, |local| {
                    if let Phase::Held(order) = &mut local.phase {
                        order.inputs = Some(inputs);
                    }
                });
            }
            Err(Refusal { code: Code::Unavailable, message, .. }) => {
                agent.settle(id, Status::Faulted { note: message })
            }
            Err(refusal) => {
                let exit = Exit::new(Reason::LaunchFailed, now.wall).noting(&refusal.message);
                agent.settle(id, Status::Ended { start: None, exit });
            }
        })
    }

    pub fn tick(&mut self, now: Now) -> Vec<Effect> {
        self.step(now, |_| ())
    }

    /// Runs one handler, then does whatever has become due.
    fn step(&mut self, now: Now, act: impl FnOnce(&mut Self)) -> Vec<Effect> {
        self.now = now;
        act(self);
        self.lend();
        match self.membership {
            Membership::Detached => {}
            // Until it has measured foreign use, a node that follows would claim more capacity than it has.
            Membership::Joining { next_try, wait } if now.mono >= next_try && self.pulse.has_measured() => {
                self.send(Register {
                    request: self.token,
                    profile: self.profile.clone(),
                    supply: self.lender.published().clone(),
                    mark: self.mark,
                });
                self.membership =
                    Membership::Joining { next_try: now.mono + wait, wait: REGISTER_AGAIN_LONGEST.min(2 * wait) };
            }
            Membership::Joining { .. } => {}
            Membership::Member { session, generation, complete_at } => {
                self.stop_stale(complete_at);
                self.ask_for_lease(session);
                self.keep_up(session, generation);
            }
        }
        mem::take(&mut self.effects)
    }

    fn keep_up(&mut self, session: Session, generation: Generation) {
        self.pass_grants_on();
        self.start_held();
        for id in self.reports.forgettable(generation) {
            self.containers.remove(id);
            self.order(ToKeeper::Forget { id });
            self.effects.push(Effect::Discard(id));
        }
        // Before the report, so that whoever learns of an end or a refusal has the load that goes with it.
        self.beat(session, generation);
        if let Some(report) = self.reports.due(
            Report { closing: self.closing, ..self.blank(session, generation) },
            &self.containers,
            self.lender.published(),
            self.now.mono,
        ) {
            self.send(report);
        }
        if self.reports.all_confirmed(generation) && self.containers.all().values().all(Local::is_over) {
            self.effects.push(Effect::Done);
        }
    }

    fn beat(&mut self, session: Session, generation: Generation) {
        let interval = self.profile.heartbeat.duration();
        if self.pulse.is_due(interval, self.now.mono) {
            let blank = Heartbeat {
                session,
                capacity: self.lender.capacity(),
                used: self.lender.switches().measure_containers.then(Resources::default),
                machine: self.lender.machine_use(),
                load: self.load(generation),
                containers: Vec::new(),
            };
            self.pulse.beat(blank, interval, self.now.mono).into_iter().for_each(|beat| self.send(beat));
        }
    }

    /// A report that only says how far the node has got.
    fn blank(&self, session: Session, generation: Generation) -> Report {
        Report { session, number: 0, generation, mark: self.mark, closing: false, supply: None, containers: Vec::new() }
    }

    fn confirm(&mut self, confirm: &Confirm) {
        self.mark = self.mark.max(Some(confirm.mark));
        self.reports.confirm(confirm);
    }

    fn send(&mut self, message: impl Into<ToScheduler>) {
        self.effects.push(Effect::ToScheduler(message.into()));
    }

    fn order(&mut self, message: ToKeeper) {
        self.effects.push(Effect::ToKeeper(message));
    }

    fn is_in(&self, named: Session) -> bool {
        matches!(self.membership, Membership::Member { session, .. } if session == named)
    }

    fn adopt(&mut self, kept: Vec<Kept>) {
        (self.containers, self.pulse, self.closing, self.restraint, self.warned, self.jam) = Default::default();
        (self.survey, self.mark) = (Survey::default(), kept.iter().map(|kept| kept.mark).max().max(self.mark));
        for kept in kept {
            self.jam.note(kept.id, &kept.applied, self.now);
            self.containers.insert(kept.id, Local::adopted(kept));
        }
        self.join();
    }

    /// Begins a new session, in which both sides say everything again.
    fn join(&mut self) {
        self.token.advance();
        self.membership = Membership::Joining { next_try: self.now.mono, wait: REGISTER_AGAIN };
        (self.tenancy, self.grants) = Default::default();
        self.containers.held().clone().into_iter().for_each(|id| _ = self.containers.remove(id));
        let all: BTreeSet<ContainerId> = self.containers.all().keys().copied().collect();
        all.iter().for_each(|id| _ = self.containers.edit(*id, |local| local.wanted = false));
        self.reports = Reports::new(all);
    }

    fn welcome(&mut self, Welcome { request, session, mark }: Welcome) {
        if request == self.token && matches!(self.membership, Membership::Joining { .. }) {
            let joined = Result::from(session).map(|session| {
                self.membership = Membership::Member { session, generation: Generation(0), complete_at: Generation(0) };
                self.mark = Some(mark);
                self.pulse.beat_now();
            });
            self.effects.push(Effect::Welcomed(joined));
        }
    }

    fn assign(&mut self, page: Assignments) {
        let Membership::Member { session, generation: reached, complete_at } = self.membership else { return };
        if page.session != session || page.base > reached || page.generation <= reached {
            // A gap or a repeat. Either way, the scheduler does not know where this node is, and may be new.
            self.pulse.send_load();
            return self.send(self.blank(session, reached));
        }
        page.directions.into_iter().for_each(|directions| self.lender.direct(directions, self.now));
        self.mark = self.mark.max(Some(page.mark));
        let all = page.groups.iter().flat_map(|group| group.containers.iter().map(move |one| (one, group)));
        let mut news: Vec<_> = all.filter(|(assignment, _)| assignment.generation > reached).collect();
        news.sort_by_key(|(assignment, _)| assignment.id);
        news.into_iter().for_each(|(assignment, group)| self.ensure(assignment.clone(), group, page.mark));
        let complete_at = if page.complete { page.generation } else { complete_at };
        self.membership = Membership::Member { session, generation: page.generation, complete_at };
        if !page.complete {
            self.send(self.blank(session, page.generation));
        }
    }

    fn ensure(&mut self, assignment: Assignment, Group { owner, submitted, launch, .. }: &Group, mark: Mark) {
        let Assignment { id, attempt, priority, grant, started, stop, .. } = assignment;
        if self.containers.edit(id, |local| local.wanted = true).is_some() {
            self.regrant(id, grant);
            return stop.into_iter().for_each(|reason| self.stop(id, reason, None));
        }
        let fits = match grant.class {
            Class::Guaranteed => self.containers.promised().plus(&grant.size).fits_in(&self.lender.room()),
            Class::Opportunistic => self.has_unused(&grant.size),
        };
        let is_whole = launch.lines.is_none() && launch.ship.is_none() && launch.login.is_none();
        let order = Order {
            id,
            attempt,
            priority,
            grant,
            owner: owner.clone(),
            submitted: *submitted,
            mark,
            launch: launch.clone(),
            lease: None,
            inputs: is_whole.then(Inputs::default),
            gpus: None,
        };
        self.containers.insert(id, Local::held(order.clone()));
        if started {
            let exit = Exit::new(Reason::NodeLost, self.now.wall).noting("its node has no trace of it");
            self.settle(id, Status::Ended { start: None, exit });
        } else if stop.is_some() || self.closing || !fits {
            self.settle(id, Status::Declined);
        } else if !is_whole {
            self.effects.push(Effect::Fetch(order));
        }
    }

    /// The scheduler gave these up while the node was away, and their tasks may be running elsewhere.
    fn stop_stale(&mut self, complete_at: Generation) {
        for id in self.reports.judged(complete_at) {
            if self.containers.all().get(&id).is_some_and(|local| !local.wanted && !local.is_over()) {
                self.stop(id, Reason::NodeLost, None);
            }
        }
    }

    fn stop(&mut self, id: ContainerId, reason: Reason, note: Option<String>) {
        if self.containers.held().contains(&id) {
            self.settle(id, Status::Declined);
        } else {
            self.containers.edit(id, |local| local.stopping = true);
            self.order(ToKeeper::Stop { id, reason, note });
        }
    }

    fn settle(&mut self, id: ContainerId, status: Status) {
        if status.is_over() {
            self.vacated(id, &status);
        }
        self.containers.edit(id, |local| local.phase = Phase::Known(status));
        self.reports.changed(id);
    }

    fn start_held(&mut self) {
        for id in self.containers.held().clone() {
            let Local { charge, leased, phase: Phase::Held(order), .. } = &self.containers.all()[&id] else { continue };
            let (room, is_booked) = (self.lender.room(), order.grant.class == Class::Guaranteed);
            if is_booked && !self.containers.promised().fits_in(&room) {
                self.settle(id, Status::Declined);
            } else if order.inputs.is_some()
                && (!leased || self.tenancy.is_fresh(self.now.mono))
                && (!is_booked
                    || self.containers.occupied().plus(charge).plus(&self.containers.unbooked).fits_in(&room))
            {
                let order = Order {
                    gpus: self.containers.free_gpus(charge, &self.lender.capacity()),
                    lease: leased.then_some(self.tenancy.until),
                    ..order.clone()
                };
                self.containers.edit(id, |local| {
                    (local.phase, local.gpus) = (Phase::Starting, order.gpus.clone().unwrap_or_default())
                });
                self.order(ToKeeper::Start(order));
            }
        }
    }
}
