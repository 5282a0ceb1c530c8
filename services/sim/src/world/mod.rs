//! A whole cluster, and what a test can do to it.

mod commands;

use std::{collections::BTreeMap, time::Duration};

use neap_admin::Views;
use neap_ledger::{Draft, Ledger, Replica};
use neap_messages::{
    Attempt, Class, JobId, Millis, Moment, NodeName, Refusal, Resources, Signal, Timestamp, Token,
    capacity::Lending,
    command::Caller,
    control::SignalContainers,
    event::Event,
    inbox::ToMaster,
    master::Warning,
    node::{Isolation, NodeState, Profile},
    subject::Role,
};
use neap_node::{
    agent::Facts,
    local::{Answer, Request},
};

use crate::{
    control::{Control, Store},
    machine::Machine,
    network::{Faults, Happening, Network, address},
    process::Sampling,
    watchdog::{self, Watchdog},
};

/// No wait in a test is meant to take this long.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Sim {
    network: Network,
    control: Control,
    machines: BTreeMap<NodeName, Machine>,
    /// For each node whose keeper is frozen, the messages that wait in its socket.
    frozen: BTreeMap<NodeName, Vec<Happening>>,
    watchdog: Watchdog,
    /// The time between the cores' ticks, and so between a node's measurements.
    pub tick: Duration,
    /// The heartbeat interval of nodes that are added from now on.
    pub heartbeat: Millis,
    sampling: Sampling,
    /// Who sends the commands.
    pub caller: Caller,
}

impl Sim {
    /// One scheduler, the built-in master and admin's views. Planners and nodes are for the test to add.
    pub fn new(seed: u64) -> Self {
        Self::with_settings(seed, neap_scheduler::Settings::default())
    }

    /// As [`Self::new`], but the cluster was made by 0.1.0, and its upgrade has not been finished.
    pub fn at_level_1(seed: u64) -> Self {
        let mut sim = Self::new(seed);
        let first_batch = Replica::default().seal(&Draft::new(sim.network.token(), sim.network.now().wall));
        sim.control.restore(Store { batches: vec![first_batch], snapshot: None }, &mut sim.network);
        sim
    }

    pub fn with_settings(seed: u64, settings: neap_scheduler::Settings) -> Self {
        Self::with_control(seed, settings, Control::new(true))
    }

    /// For replaying days of work without faults. It keeps no history, and samples its tasks sparsely.
    pub(crate) fn for_long_run() -> Self {
        let settings = neap_scheduler::Settings { history_jobs: 0, ..Default::default() };
        Self { sampling: Sampling::Sparse, ..Self::with_control(0, settings, Control::new(false)) }
    }

    /// Returns the events so far, and forgets them.
    pub(crate) fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.control.events)
    }

    fn with_control(seed: u64, settings: neap_scheduler::Settings, mut control: Control) -> Self {
        let mut network = Network::new(seed);
        control.settings = settings;
        control.start_scheduler(0, &mut network);
        network.schedule(Duration::ZERO, Happening::Tick);
        let caller = Caller { name: address(Role::User, "user").name.into(), operator: false };
        Self {
            network,
            control,
            machines: BTreeMap::new(),
            frozen: BTreeMap::new(),
            watchdog: Watchdog::default(),
            tick: neap_node::agent::TICK,
            heartbeat: Millis::secs(1),
            sampling: Sampling::Dense,
            caller,
        }
    }

    /// The acknowledged state.
    pub fn ledger(&self) -> &Ledger {
        self.control.views.ledger()
    }

    pub fn views(&self) -> &Views {
        &self.control.views
    }

    pub fn events(&self) -> &[Event] {
        &self.control.events
    }

    /// The jobs that wait for guaranteed room, as the planners have grouped them.
    pub fn cohorts(&self) -> Vec<Vec<JobId>> {
        self.control.planners().flat_map(|planner| planner.cohorts(Class::Guaranteed)).collect()
    }

    /// What the master has been warned of.
    pub fn warnings(&self) -> &[Warning] {
        &self.control.warnings
    }

    /// The sizes and the refusals that the master has been sent.
    pub fn told_master(&self) -> &[ToMaster] {
        &self.control.told_master
    }

    pub fn elapsed(&self) -> Duration {
        self.network.now().mono.0
    }

    /// Every process that was ever started, in order.
    pub fn starts(&self) -> &[Attempt] {
        &self.watchdog.starts
    }

    /// What really runs on a node, whatever the ledger says.
    pub fn running_on(&self, node: &NodeName) -> Vec<Attempt> {
        self.machines[node].keeper.running().map(|(kept, _)| kept.attempt).collect()
    }

    /// The size that is really in force for each of those, and what it uses.
    pub fn sizes_on(&self, node: &NodeName) -> Vec<(Resources, Resources)> {
        self.machines[node].keeper.running().map(|(kept, used)| (kept.applied.size.clone(), used)).collect()
    }

    pub fn use_on(&self, node: &NodeName, class: Class) -> Resources {
        let of_class = self.machines[node].keeper.running().filter(|(kept, _)| kept.applied.class == class);
        of_class.fold(Resources::default(), |sum, (_, used)| sum.plus(&used))
    }

    /// Every job has ended, and no node holds on to anything.
    pub fn is_at_rest(&self) -> bool {
        self.ledger().jobs().values().all(|job| job.ended.is_some()) && self.machines.values().all(Machine::is_empty)
    }

    pub fn faults(&mut self) -> &mut Faults {
        &mut self.network.faults
    }

    pub fn cut_off(&mut self, role: Role, name: &str) {
        self.faults().cut_off.insert(address(role, name));
    }

    /// Starts `scheduler-<number>`, killing the one that had the name.
    pub fn start_scheduler(&mut self, number: usize) {
        self.control.start_scheduler(number, &mut self.network);
    }

    pub fn start_planner(&mut self, number: usize) {
        self.control.start_planner(number, &mut self.network);
    }

    /// Pauses a scheduler as SIGSTOP would. Messages past `mailbox` are dropped.
    pub fn pause_scheduler(&mut self, number: usize, mailbox: usize) {
        self.control.pause(number, mailbox);
    }

    pub fn resume_scheduler(&mut self, number: usize) {
        self.control.resume(number, &mut self.network);
    }

    /// How many messages paused schedulers had no room for.
    pub fn dropped(&self) -> usize {
        self.control.dropped
    }

    pub fn alarms(&self) -> &[String] {
        &self.control.alarms
    }

    pub fn store(&self) -> &Store {
        &self.control.store
    }

    pub fn restore(&mut self, store: Store) {
        self.watchdog.is_restored = true;
        self.control.restore(store, &mut self.network);
    }

    /// Tells the node's keeper that its machine was suspended for the last `slept`.
    pub fn resume_from_suspend(&mut self, node: &NodeName, slept: Duration) {
        self.on(node, |machine, network| machine.keeper.resume(slept, network));
    }

    pub fn kill_keeper(&mut self, node: &NodeName) {
        self.on(node, Machine::kill_keeper);
    }

    /// Whether every scheduler has the acknowledged ledger, and every agent the capacity that this says.
    pub fn all_agree(&self) -> bool {
        let capacity = |name| self.ledger().nodes().get(name).map(|node| node.capacity().clone());
        self.control.replicas().all(|replica| replica.ledger() == self.ledger())
            && self.machines.iter().all(|(name, machine)| machine.capacity() == capacity(name))
    }

    /// Adds a node that offers all of its `size`, whatever other programs use. Returns once it has joined.
    pub fn add_node(&mut self, name: &str, size: Resources) -> NodeName {
        let name: NodeName = address(Role::Node, name).name.into();
        let profile = Profile {
            identity: self.network.token(),
            version: "sim".into(),
            isolation: Isolation::Unknown,
            heartbeat: self.heartbeat,
            lives: Default::default(),
        };
        let configured = Lending {
            cpu: Some(size.cpu),
            mem: Some(size.mem),
            counted: (*size.counted).clone(),
            follow: Some(false),
            ..Lending::default()
        };
        let facts = Facts { physical: size, machine: self.network.random.u64(..), configured, ..Facts::default() };
        self.machines.insert(name.clone(), Machine::new(name.clone(), profile, facts, self.sampling));
        self.start_agent(&name);
        self.run_until(|sim| sim.ledger().nodes().get(&name).is_some_and(|node| node.state == NodeState::Ready));
        name
    }

    pub fn kill_agent(&mut self, node: &NodeName) {
        self.on(node, Machine::kill_agent);
    }

    /// Starts an agent, and kills the one that is running, if any.
    pub fn start_agent(&mut self, node: &NodeName) {
        self.on(node, Machine::start_agent);
    }

    /// Changes a node's physical size or its file.
    pub fn alter(&mut self, node: &NodeName, change: impl FnOnce(&mut Facts)) {
        self.on(node, |machine, network| {
            change(&mut machine.facts);
            machine.look(network);
        });
    }

    pub fn set_foreign_use(&mut self, node: &NodeName, used: Resources) {
        self.on(node, |machine, _| machine.keeper.foreign = used);
    }

    /// Programs on the node wait for memory for this much longer.
    pub fn stall(&mut self, node: &NodeName, time: Duration) {
        self.on(node, |machine, _| machine.keeper.stalled += time);
    }

    /// Changes what the running tasks of some jobs use on a node.
    pub fn set_use(&mut self, node: &NodeName, uses: impl IntoIterator<Item = (JobId, Resources)>) {
        self.on(node, |machine, network| {
            for (job, used) in uses {
                machine.keeper.set_use(job, &used, network);
            }
            machine.keeper.patrol(network);
        });
    }

    /// A broken node fails to start anything.
    pub fn set_broken(&mut self, node: &NodeName, broken: bool) {
        self.on(node, |machine, _| machine.keeper.broken = broken);
    }

    /// A node that lacks the mount fails to launch each task that names a working folder.
    pub fn set_lacks_mount(&mut self, node: &NodeName, lacks_mount: bool) {
        self.on(node, |machine, _| machine.keeper.lacks_mount = lacks_mount);
    }

    /// Nothing passes between the node's agent and its keeper until [`Self::thaw_keepers`].
    pub fn freeze_keeper(&mut self, node: &NodeName) {
        self.frozen.entry(node.clone()).or_default();
    }

    pub fn thaw_keepers(&mut self) {
        for happening in std::mem::take(&mut self.frozen).into_values().flatten() {
            self.step(happening);
        }
    }

    /// Gives the node's agent the result of a health check.
    pub fn check_health(&mut self, node: &NodeName, result: Result<(), String>) {
        self.on(node, |machine, network| machine.check_health(result, network));
    }

    /// Makes a request on the node's socket. `None` while it has no agent.
    pub fn ask_node(&mut self, node: &NodeName, request: &Request) -> Option<Result<Answer, Refusal>> {
        self.machines.get_mut(node)?.request(request, &mut self.network)
    }

    /// The capacity as the node itself sees it.
    pub fn capacity_on(&self, node: &NodeName) -> Option<Resources> {
        self.machines[node].capacity()
    }

    pub fn reboot(&mut self, node: &NodeName) {
        self.watchdog.pardon_unreported(self.control.views.ledger(), node);
        self.on(node, Machine::reboot);
    }

    /// Asks the job's nodes to signal its tasks, as admin would. The same `request` may be made again.
    pub fn signal(&mut self, job: JobId, signal: Signal, request: Token) {
        for (node, containers) in self.views().containers_by_node(&self.ledger().jobs()[&job], None) {
            let request = SignalContainers::new(request, containers, signal, false);
            self.on(&node, |machine, network| machine.signal(request, network));
        }
    }

    /// Every signal that an owner has had sent on a node, and when.
    pub fn signals_on(&self, node: &NodeName) -> &[(Attempt, Signal, Moment)] {
        &self.machines[node].keeper.signals
    }

    /// Those of the node's processes that stand still, for whatever reason.
    pub fn frozen_on(&self, node: &NodeName) -> Vec<Attempt> {
        self.machines[node].keeper.frozen()
    }

    /// The time by a clock that is right.
    pub fn wall_time(&self) -> Timestamp {
        self.network.now().wall
    }

    pub fn run_for(&mut self, time: Duration) {
        self.run(time, |_| false);
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn run_until(&mut self, condition: impl Fn(&Self) -> bool) -> Duration {
        let began = self.elapsed();
        self.run(PATIENCE, &condition);
        assert!(condition(self), "it did not come about within {PATIENCE:?}");
        self.elapsed() - began
    }

    pub(crate) fn run(&mut self, time: Duration, until: impl Fn(&Self) -> bool) {
        let deadline = self.elapsed() + time;
        while !until(self)
            && let Some(happening) = self.network.next(deadline)
        {
            self.step(happening);
        }
    }

    fn step(&mut self, happening: Happening) {
        if let Happening::ToKeeper { node, .. } | Happening::FromKeeper { node, .. } = &happening
            && let Some(waiting) = self.frozen.get_mut(node)
        {
            return waiting.push(happening);
        }
        match happening {
            Happening::Packet(packet) => match packet.recipient.clone() {
                Some(node) if packet.to == Role::Node => self.on(&node.into(), |machine, network| {
                    if network.reaches(&machine.address()) {
                        machine.receive(packet.open().message, network);
                    }
                }),
                Some(_) | None => self.control.receive(&packet, &mut self.network),
            },
            Happening::Tick => {
                self.control.tick(&mut self.network);
                for machine in self.machines.values_mut() {
                    machine.tick(&mut self.network);
                }
                self.network.schedule(self.tick, Happening::Tick);
            }
            Happening::Append { scheduler, life, revision, batch } => {
                let earlier = self.control.events.len();
                self.control.append(scheduler, life, revision, batch, &mut self.network);
                if self.watchdog.is_restored {
                    return;
                }
                self.watchdog.check(self.control.views.ledger(), &self.control.events[earlier..]);
                let running = self.machines.values().flat_map(|machine| machine.keeper.running());
                for (kept, _) in running {
                    watchdog::check_charge(self.control.views.ledger(), kept);
                }
            }
            Happening::Appended { scheduler, life, is_stored } => {
                self.control.appended(scheduler, life, is_stored, &mut self.network)
            }
            Happening::ReadJournal => self.control.read_journal(&mut self.network),
            Happening::ToKeeper { node, link, message } => {
                self.on(&node, |machine, network| machine.keeper.obey(link, message, network))
            }
            Happening::FromKeeper { node, link, message } => {
                self.on(&node, |machine, network| machine.hear_keeper(link, message, network));
            }
            Happening::KeeperTick { node } => self.on(&node, |machine, network| machine.keeper.tick(network)),
            Happening::DiskDone { node } => self.on(&node, |machine, network| machine.keeper.disk_done(network)),
            Happening::Look { node, id } => self.on(&node, |machine, network| machine.keeper.look(id, network)),
        }
    }

    fn on(&mut self, node: &NodeName, act: impl FnOnce(&mut Machine, &mut Network)) {
        if let Some(machine) = self.machines.get_mut(node) {
            act(machine, &mut self.network);
            for kept in std::mem::take(&mut machine.keeper.starts) {
                let running = self.machines.values().flat_map(|machine| machine.keeper.running());
                self.watchdog.saw_start(self.control.views.ledger(), &kept, running.map(|(kept, _)| kept));
            }
        }
    }
}
