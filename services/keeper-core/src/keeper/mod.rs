//! The keeper's core: its containers, and what it does on each input.

mod container;
mod controls;
mod eviction;
mod idle;
mod lifecycle;
mod protection;
mod quota;
mod sizes;
mod table;
mod warning;
mod yielding;

use std::{collections::BTreeMap, mem, time::Duration};

use neap_messages::{ContainerId, Memory, Moment, Now, Reason, Token, logs::Streams, node::Isolation, upgrade::Build};
use serde::{Deserialize, Serialize};

use self::{
    container::Container, idle::IdleWatch, protection::Protection, quota::Quota, sizes::LimitAnswer, table::Table,
    yielding::Yielder,
};
use crate::{
    Effect, Input, Purpose,
    consumption::CpuRemainder,
    guard::Guard,
    protocol::{FromKeeper, GivingWay, Kept, NodeLimits, Reading, ToKeeper},
    sizing::NodeMemory,
};

/// Nothing enforces a lease during a handover, so none begins while a lease has less than this left.
const HANDOVER_LEASE_MARGIN: Duration = Duration::from_secs(5);

/// A keeper passes this to its successor in a handover, as serde writes it. So a field that is added here, or to any
/// type in here, needs a default. Otherwise the successor declines the handover, and starts only on an empty node.
#[derive(Serialize, Deserialize)]
pub struct Keeper {
    instance: Token,
    isolation: Isolation,
    /// Every container, until the agent says that its end is in the journal.
    kept: BTreeMap<ContainerId, Kept>,
    /// The containers whose end is not on disk yet.
    live: Table,
    node: NodeMemory,
    quota: Quota,
    #[serde(default)]
    yielder: Yielder,
    #[serde(default)]
    protection: Protection,
    guard: Guard,
    /// When the guard next reads the machine. `None` while there is no container.
    guard_due: Option<Moment>,
    shortest_guard_interval: Duration,
    /// Whether a container is sampled only as often as its samples themselves say.
    #[serde(default)]
    follows_sample_intervals: bool,
    #[serde(default)]
    cpu_remainder: CpuRemainder,
    is_closing: bool,
    #[serde(default)]
    idle: IdleWatch,
    #[serde(skip)]
    now: Now,
    #[serde(skip)]
    effects: Vec<Effect>,
}

impl Keeper {
    /// `kept` holds the ends that an earlier keeper left on disk.
    pub fn new(instance: Token, isolation: Isolation, kept: BTreeMap<ContainerId, Kept>) -> Self {
        Self {
            instance,
            isolation,
            kept,
            live: Table::default(),
            node: NodeMemory::default(),
            quota: Quota::default(),
            yielder: Yielder::default(),
            protection: Protection::default(),
            guard: Guard::default(),
            guard_due: None,
            shortest_guard_interval: Duration::ZERO,
            follows_sample_intervals: false,
            cpu_remainder: CpuRemainder::default(),
            is_closing: false,
            idle: IdleWatch::default(),
            now: Now::default(),
            effects: Vec::new(),
        }
    }

    /// Spaces out the guard's own readings, for a shell that gives it one whenever the machine's use changes.
    #[must_use]
    pub fn with_shortest_guard_interval(self, shortest_guard_interval: Duration) -> Self {
        Self { shortest_guard_interval, ..self }
    }

    /// Takes no samples between those that the shell asks for, for a shell that knows when a container's use will change.
    #[must_use]
    pub fn following_sample_intervals(self) -> Self {
        Self { follows_sample_intervals: true, ..self }
    }

    pub fn kept(&self) -> &BTreeMap<ContainerId, Kept> {
        &self.kept
    }

    /// Whether every container has ended, and has its end on disk.
    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    pub fn limits(&self) -> &NodeLimits {
        &self.node.limits
    }

    /// The memory at which the kernel kills a container.
    pub fn limit(&self, id: ContainerId) -> Option<Memory> {
        self.live.get(id).map(|container| container.sizer.limit())
    }

    /// When the core wants [`Input::Tick`].
    pub fn next_tick(&self) -> Option<Moment> {
        [self.live.next_due(), self.guard_due].into_iter().flatten().min()
    }

    /// Whether another program could carry on from this state: no effect awaits its answer, and no lease is about to end.
    pub fn can_hand_over(&self, now: Moment) -> bool {
        let awaits_answer = self.protection.is_lowering || self.live.values().any(Container::awaits_answer);
        !self.is_closing && self.leases_are_safe(now) && !awaits_answer
    }

    /// Whether every lease lasts long enough for a handover.
    pub fn leases_are_safe(&self, now: Moment) -> bool {
        let mut leases = self.live.values().filter_map(|container| container.lease);
        leases.all(|lease| lease.since(now) >= HANDOVER_LEASE_MARGIN)
    }

    pub fn handle(&mut self, input: Input, now: Now) -> Vec<Effect> {
        self.now = now;
        match input {
            Input::Tick => self.tick(),
            Input::AgentConnected { program } => self.greet(program),
            Input::AgentGone => self.node.limits.is_cut_off = true,
            Input::FromAgent(message) => self.obey(message),
            Input::Resumed(slept) => self.resumed(slept),
            Input::Close => self.close(),
            Input::ClientGone(id) => self.stop(id, Reason::Cancelled, Some(lifecycle::CLIENT_GONE_NOTE)),
            Input::Started { id, start } => self.started(id, start),
            Input::NotStarted { id, failure } => self.not_started(id, failure),
            Input::Exited { id, code, signal } => self.exited(id, code, signal),
            Input::Emptied { id, totals } => self.emptied(id, totals),
            Input::Finished { id, log_bytes } => self.finished(id, log_bytes),
            Input::Sampled { id, sample } => self.sampled(id, sample),
            Input::OomAlarm(id) => self.oom_alarm(id),
            Input::LimitRaised { id, limit, succeeded } => {
                self.limit_answered(id, limit, LimitAnswer::Raised(succeeded))
            }
            Input::LimitLowered { id, limit, lowering } => {
                self.limit_answered(id, limit, LimitAnswer::Lowered(lowering))
            }
            Input::SizeAnnounced(id) => self.size_announced(id),
            Input::MachineRead { purpose: Purpose::Agent, reading } => {
                if let Some(reading) = &reading {
                    self.protect_neighbours(reading);
                }
                self.report_use(reading);
            }
            Input::MachineRead { purpose: Purpose::Guard, reading } => self.guard_observes(reading),
            Input::CandidatesMeasured { memory, reading } => self.choose_victims(&memory, &reading),
            Input::QuotaRefused => self.quota.refused(),
            Input::CpuClassSet(control) => self.cpu_class_set(control),
            Input::FoundWaiting(waiting) => self.found_waiting(&waiting),
            Input::CommonLimitLowered(limit) => self.common_limit_lowered(limit),
        }
        self.live.reschedule();
        mem::take(&mut self.effects)
    }

    fn tick(&mut self) {
        for id in self.live.due(self.now.mono) {
            self.meet_deadlines(id);
            self.sample_if_due(id);
        }
        if self.guard_due.is_some_and(|due| due <= self.now.mono) {
            self.run_guard();
        }
    }

    fn greet(&mut self, program: Option<String>) {
        // The new agent says which preemptions are still planned.
        for id in self.live.ids() {
            self.expect_preemption(id, None);
        }
        self.tell_agent(FromKeeper::Hello {
            instance: self.instance,
            isolation: self.isolation,
            containers: self.kept.values().cloned().collect(),
            build: Some(Build::current()),
            program,
        });
    }

    fn obey(&mut self, message: ToKeeper) {
        match message {
            ToKeeper::Start(order) => self.start(order),
            ToKeeper::Stop { id, reason, note, at_once: false } => self.stop(id, reason, note.as_deref()),
            ToKeeper::Stop { id, reason, note, at_once: true } => self.kill(id, reason, note.as_deref()),
            ToKeeper::Resize { id, grant } => self.resize(id, grant),
            ToKeeper::Control { id, controls } => self.control(id, controls),
            ToKeeper::Signal(request) => self.signal(&request),
            ToKeeper::ExpectPreemption { id, time } => self.expect_preemption(id, time),
            ToKeeper::Renew { ids, until } => self.renew_leases(&ids, until),
            ToKeeper::Forget { id } => {
                if self.live.get(id).is_none() && self.kept.remove(&id).is_some() {
                    self.effects.push(Effect::DeleteRecord(id));
                }
            }
            ToKeeper::Measure { machine } => {
                // A quota that the kernel has refused is tried again here.
                self.update_yielding();
                if machine {
                    self.effects.push(Effect::ReadMachine(Purpose::Agent));
                } else {
                    self.report_use(None);
                }
            }
            ToKeeper::SetLimits(limits) => self.set_node_limits(limits),
            ToKeeper::Consumed { attempt, offsets } => self.reader_seen(offsets, |kept| kept.attempt == attempt),
            ToKeeper::Following { job } => self.reader_seen(Streams::default(), |kept| kept.attempt.job == job),
        }
    }

    fn set_node_limits(&mut self, limits: NodeLimits) {
        self.node.limits = limits;
        self.wake_guard();
        self.update_yielding();
        self.update_memory_limit(true);
        self.update_disk_limits();
        if self.node.limits.wants_room {
            self.cap_stop_timeouts();
        }
    }

    fn reader_seen(&mut self, consumed: Streams<u64>, is_read: impl Fn(&Kept) -> bool) {
        for id in self.live.ids() {
            if is_read(&self.kept[&id]) {
                self.effects.push(Effect::ReaderSeen { id, consumed });
            }
        }
    }

    fn report_use(&mut self, machine: Option<Reading>) {
        let containers = self.live.values().filter_map(|container| container.usage.clone()).collect();
        let consumed = self.live.iter().map(|(id, container)| (id, container.consumption.total())).collect();
        let giving_way = GivingWay {
            cpu_control: self.yielder.control,
            back_offs: self.protection.feedback.back_offs(),
            is_held_back: self.is_held_back(),
            are_writes_slowed: self.protection.feedback.slows_writes(&self.node.limits, self.now.mono),
        };
        self.tell_agent(FromKeeper::Measured { containers, consumed, machine, yielding: self.yielding(), giving_way });
    }

    fn close(&mut self) {
        if self.is_closing {
            return;
        }
        self.is_closing = true;
        self.tell_agent(FromKeeper::Closing);
        for id in self.live.ids() {
            self.stop(id, Reason::NodeLost, Some("the node was shut down"));
        }
    }

    fn tell_agent(&mut self, message: FromKeeper) {
        self.effects.push(Effect::ToAgent(message));
    }
}
