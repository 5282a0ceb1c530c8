//! The agent's core. Each public method takes one input and the time, and returns the effects that follow from it.

mod acceptance;
mod announce;
mod assignments;
mod controls;
mod fitness;
mod images;
mod lease;
mod lending;
mod opportunistic;
mod protection;
mod session;
mod silence;
mod sizes;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use neap_keeper_core::protocol::{FromKeeper, Inputs, Kept, NodeLimits, ToKeeper};
use neap_messages::{
    Address, Attempt, Code, ContainerId, Moment, Now, Refusal, Token, UserName,
    inbox::{NodeInbox, ToNode, ToScheduler},
    journal::Mark,
    logs::{Read, Streams},
    node::{AssignmentsWithOptions, Grant, Profile, Status},
    upgrade::Build,
};

use self::{
    acceptance::Acceptance, announce::Announced, fitness::Fitness, images::ImageReports, lease::NodeLease,
    protection::Reported, session::Membership, silence::KeeperSilence,
};
use super::{
    Effect,
    containers::{Containers, Local, Phase},
    heartbeats::HeartbeatPacer,
    lender::{Facts, Lender, Saved},
    load::UsageTracker,
    meters::Meters,
    pauses::Pauses,
    promises::Standstill,
    reports::Reports,
};

pub struct Agent {
    profile: Profile,
    keeper_build: Build,
    announced: Option<Announced>,
    address: Option<Address>,
    acceptance: Acceptance,
    image_reports: ImageReports,
    reported: Option<Reported>,
    lender: Lender,
    /// The node's limits, as they were last sent to the keeper.
    sent_limits: Option<NodeLimits>,
    /// The containers that have been warned of their preemption.
    warned: BTreeSet<ContainerId>,
    /// Grants that have yet to be passed on to the keeper.
    grants: BTreeMap<ContainerId, Grant>,
    pauses: Pauses,
    standstill: Standstill,
    lease: NodeLease,
    /// The latest batch of the journal that this node has acted on.
    mark: Option<Mark>,
    /// The request id of the latest registration.
    token: Token,
    now: Now,
    membership: Membership,
    containers: Containers,
    reports: Reports,
    pacer: HeartbeatPacer,
    usage: UsageTracker,
    /// Since when a guaranteed container has waited for opportunistic ones to leave.
    taking_back_since: Option<Moment>,
    meters: Meters,
    silence: KeeperSilence,
    fitness: Fitness,
    /// The GPUs that the node may lend, if they are not simply those from 0 up.
    gpu_devices: Option<Vec<String>>,
    /// The keeper is shutting down.
    closing: bool,
    /// The keeper is to be terminated once it runs no container.
    replaces_keeper: bool,
    effects: Vec<Effect>,
}

impl Agent {
    /// The agent fills in the `isolation` and `lives` of the profile itself.
    pub fn new(mut profile: Profile, saved: Option<Saved>, facts: Facts, seed: Token, now: Now) -> Self {
        profile.lives.machine = facts.life;
        profile.lives.agent = seed;
        Self {
            profile,
            keeper_build: Build::unstated(),
            announced: None,
            address: None,
            acceptance: Acceptance::default(),
            image_reports: ImageReports::default(),
            reported: None,
            lender: Lender::new(saved, facts, now),
            sent_limits: None,
            warned: BTreeSet::new(),
            grants: BTreeMap::new(),
            pauses: Pauses::default(),
            standstill: Standstill::default(),
            lease: NodeLease::default(),
            mark: None,
            token: seed,
            now,
            membership: Membership::Detached,
            containers: Containers::default(),
            reports: Reports::default(),
            pacer: HeartbeatPacer::default(),
            usage: UsageTracker::default(),
            taking_back_since: None,
            meters: Meters::default(),
            silence: KeeperSilence::default(),
            fitness: Fitness::default(),
            gpu_devices: None,
            closing: false,
            replaces_keeper: false,
            effects: Vec::new(),
        }
    }

    /// Lends only these GPUs, each named by its index or its UUID.
    #[must_use]
    pub fn with_gpu_devices(self, gpu_devices: Option<Vec<String>>) -> Self {
        Self { gpu_devices, ..self }
    }

    /// The latest batch of the journal that this node has acted on.
    ///
    /// A node without containers has no other trace of that batch. So the caller should store the mark, and give it to
    /// the next agent with [`Self::recall`].
    pub fn mark(&self) -> Option<Mark> {
        self.mark
    }

    /// Takes note that this node has acted on the batch `mark`.
    pub fn recall(&mut self, mark: Option<Mark>) {
        self.mark = self.mark.max(mark);
    }

    /// The containers whose files are still needed. `None` while no keeper is connected, since only the keeper knows.
    pub fn containers(&self) -> Option<impl Iterator<Item = (ContainerId, Attempt)>> {
        self.is_attached().then(|| self.containers.all().iter().map(|(id, local)| (*id, local.attempt)))
    }

    /// Who owns a container that has not ended.
    pub fn owner_of(&self, id: ContainerId) -> Result<UserName, Refusal> {
        match self.containers.all().get(&id) {
            Some(local) if !local.is_over() => Ok(local.owner.clone()),
            None if !self.is_attached() => Err(Code::Unavailable.because("the node does not know its tasks yet")),
            Some(_) | None => Err(Code::Denied.because("the task has ended")),
        }
    }

    /// Requests that have an answer go to [`Self::protect`], [`Self::kill`] and [`Self::signal`] instead.
    pub fn handle(&mut self, message: NodeInbox, now: Now) -> Vec<Effect> {
        let message = match message {
            NodeInbox::Base(message) => message,
            NodeInbox::Assign(assign) => return self.step(now, |agent| agent.assign(assign)),
            NodeInbox::ReadLogs(request) => {
                return self.step(now, |agent| {
                    for read in &request.reads {
                        agent.note_read(read);
                    }
                });
            }
            _ => return Vec::new(),
        };
        self.step(now, |agent| match message {
            ToNode::Welcome(welcome) => agent.welcome(welcome),
            ToNode::Rejoin(rejoin) if agent.is_in(rejoin.session) => agent.join(),
            ToNode::Assign(assignments) => agent.assign(AssignmentsWithOptions::new(assignments)),
            ToNode::Confirm(confirm) if agent.is_in(confirm.session) => agent.confirm(&confirm),
            ToNode::Lease(lease) if agent.is_in(lease.session) => agent.renew(lease),
            ToNode::Rejoin(_) | ToNode::Confirm(_) | ToNode::Lease(_) => {}
            ToNode::Logs(read) => agent.note_read(&read),
            ToNode::Follow(following) => agent.tell_keeper(ToKeeper::Following { job: following.job }),
        })
    }

    fn note_read(&mut self, Read { attempt, cursor }: &Read) {
        // The first read of each of many small logs has consumed nothing.
        if cursor.consume && cursor.from != Streams::default() {
            self.tell_keeper(ToKeeper::Consumed { attempt: *attempt, offsets: cursor.from });
        }
    }

    pub fn hear_keeper(&mut self, message: FromKeeper, now: Now) -> Vec<Effect> {
        self.step(now, |agent| {
            agent.take_from_keeper(message);
            agent.note_keeper_spoke();
        })
    }

    fn take_from_keeper(&mut self, message: FromKeeper) {
        match message {
            FromKeeper::Hello { instance, isolation, containers, build, .. } => {
                self.keeper_build = build.unwrap_or_else(Build::unstated);
                self.profile.lives.keeper = instance;
                self.profile.isolation = isolation;
                self.adopt(containers);
            }
            FromKeeper::Changed { id, status, consumed } => {
                if let Some(consumed) = consumed {
                    self.meters.note(id, &consumed);
                }
                self.set_status(id, status);
            }
            FromKeeper::Sized { id, applied } => self.sized(id, applied),
            FromKeeper::Measured { containers, consumed, machine, yielding, giving_way } => {
                for (id, consumed) in consumed {
                    self.meters.note(id, &consumed);
                }
                self.send_due_readings();
                self.containers_measured(containers);
                self.machine_measured(machine, yielding, giving_way);
            }
            FromKeeper::Closing => {
                self.closing = true;
                for id in self.containers.waiting().clone() {
                    self.set_status(id, Status::Declined);
                }
            }
        }
    }

    pub fn keeper_gone(&mut self, now: Now) -> Vec<Effect> {
        self.step(now, |agent| {
            agent.silence = KeeperSilence::default();
            // After an orderly shutdown the agent stays in its session, to report how the containers ended.
            if !agent.closing {
                agent.membership = Membership::Detached;
            }
        })
    }

    /// The keeper that is connected cannot hand over to the installed program, so it must make way once it is empty.
    pub fn replace_keeper(&mut self, now: Now) -> Vec<Effect> {
        self.step(now, |agent| agent.replaces_keeper = true)
    }

    /// Takes the outcome of an [`Effect::Fetch`].
    pub fn fetched(&mut self, id: ContainerId, inputs: Result<Inputs, Refusal>, now: Now) -> Vec<Effect> {
        self.step(now, |agent| agent.take_inputs(id, inputs))
    }

    pub fn tick(&mut self, now: Now) -> Vec<Effect> {
        self.step(now, |_| ())
    }

    /// Runs one handler, then does whatever has become due.
    fn step(&mut self, now: Now, handler: impl FnOnce(&mut Self)) -> Vec<Effect> {
        self.now = now;
        handler(self);
        self.watch_keeper();
        self.replace_keeper_if_empty();
        self.lend();
        match self.membership {
            Membership::Detached => {}
            Membership::Joining { next_try, wait } => self.register_if_due(next_try, wait),
            Membership::Member { session, generation, complete_at } => {
                self.report_unfit_if_due(session);
                self.announce_if_due();
                self.report_protection_if_due(session);
                self.stop_stale(complete_at);
                self.ask_for_lease(session);
                self.pass_grants_on();
                self.start_waiting();
                self.send_acceptances_if_due(session);
                self.report_images_if_due(session);
                self.forget_confirmed(generation);
                // The heartbeat goes first, so that whoever learns of an end or a refusal has the load that goes with it.
                self.send_heartbeat_if_due(session, generation);
                self.send_report_if_due(session, generation);
                if self.reports.is_closing_confirmed(generation) && self.containers.all().values().all(Local::is_over) {
                    self.effects.push(Effect::Done);
                }
            }
        }
        mem::take(&mut self.effects)
    }

    /// Only this agent gives the keeper work, and it gives none while it is detached. So no start can race with the
    /// keeper's end. The next keeper finds the unreported ends on disk, and the scheduler sends waiting containers again.
    fn replace_keeper_if_empty(&mut self) {
        if !self.replaces_keeper || self.closing || !self.is_attached() {
            return;
        }
        let is_with_keeper = |local: &Local| !local.is_over() && !matches!(local.phase, Phase::Waiting(_));
        if !self.containers.all().values().any(is_with_keeper) {
            self.replaces_keeper = false;
            self.membership = Membership::Detached;
            self.effects.push(Effect::TerminateKeeper);
        }
    }

    /// Starts afresh from the containers that a newly connected keeper has.
    fn adopt(&mut self, containers: Vec<Kept>) {
        self.containers = Containers::default();
        self.acceptance = Acceptance::default();
        self.pacer = HeartbeatPacer::default();
        self.usage = UsageTracker::default();
        self.pauses = Pauses::default();
        self.warned.clear();
        self.sent_limits = None;
        self.closing = false;
        self.replaces_keeper = false;
        for kept in containers {
            self.recall(Some(kept.mark));
            self.pauses.note(kept.id, &kept.applied, self.now);
            if let Some(consumed) = &kept.consumed {
                self.meters.note(kept.id, consumed);
            }
            self.containers.insert(kept.id, Local::adopted(kept));
        }
        self.meters.retain(|id| self.containers.all().contains_key(&id));
        self.join();
    }

    fn tell_scheduler(&mut self, message: impl Into<ToScheduler>) {
        self.effects.push(Effect::ToScheduler(message.into()));
    }

    fn tell_keeper(&mut self, message: ToKeeper) {
        self.effects.push(Effect::ToKeeper(message));
    }
}
