//! The real keeper's core, with a model of the kernel and the disk in place of its shell.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use neap_keeper_core::{
    Effect, Input, Purpose, Spawn, StartFailure,
    protocol::{Kept, Reading, ToKeeper},
    sizing::Lowering,
};
use neap_messages::{
    Attempt, Class, ContainerId, JobId, Moment, NodeName, Resources, Signal, Start, Token, codec, node::Isolation,
    protection::CpuControl,
};

use crate::{
    network::{HOP, Happening, Network},
    process::{Process, Sampling, WaitStatus},
};

/// The guard is given a reading whenever the agent measures, and whenever a test changes what tasks use. Its own pace,
/// down to a few milliseconds, would only slow the simulator.
const SHORTEST_GUARD_INTERVAL: Duration = Duration::from_secs(3600);

/// What the real keeper leaves to its disk thread.
enum Write {
    Record(Box<Kept>),
    LastRecord(Box<Kept>),
    Deletion(ContainerId),
    SizeFile(ContainerId),
}

pub(crate) struct Keeper {
    node: NodeName,
    core: neap_keeper_core::Keeper,
    pub sampling: Sampling,
    answers: VecDeque<Input>,
    /// The earliest tick that has been scheduled.
    next_tick: Option<Moment>,
    processes: BTreeMap<ContainerId, Process>,
    /// The process that has just exited, until the core has asked what it used.
    exited: Option<Process>,
    /// The records on the node's disk.
    records: BTreeMap<ContainerId, Kept>,
    /// The writes that wait for a slow disk, oldest first.
    writes: VecDeque<Write>,
    /// Counts the connections to an agent. What was sent on an earlier one is lost.
    pub link: u32,
    /// What the machine's other programs use.
    pub foreign: Resources,
    /// How long programs have waited for memory.
    pub stalled: Duration,
    /// The machine's size, as the agent last gave it.
    physical: Resources,
    /// Whether every start fails.
    pub broken: bool,
    /// Whether the start of a task that names a working folder fails.
    pub lacks_mount: bool,
    /// Every start that the watchdog has not seen yet.
    pub starts: Vec<Kept>,
    /// The signals that owners have had sent, and when. Simulated tasks ignore them.
    pub signals: Vec<(Attempt, Signal, Moment)>,
}

fn new_core(instance: Token, records: BTreeMap<ContainerId, Kept>, sampling: Sampling) -> neap_keeper_core::Keeper {
    let core = neap_keeper_core::Keeper::new(instance, Isolation::Cgroup2, records)
        .with_shortest_guard_interval(SHORTEST_GUARD_INTERVAL);
    if sampling == Sampling::Sparse { core.following_sample_intervals() } else { core }
}

impl Keeper {
    pub fn new(node: NodeName, sampling: Sampling) -> Self {
        Self {
            node,
            core: new_core(Token::default(), BTreeMap::new(), sampling),
            sampling,
            answers: VecDeque::new(),
            next_tick: None,
            processes: BTreeMap::new(),
            exited: None,
            records: BTreeMap::new(),
            writes: VecDeque::new(),
            link: 0,
            foreign: Resources::default(),
            stalled: Duration::ZERO,
            physical: Resources::default(),
            broken: false,
            lacks_mount: false,
            starts: Vec::new(),
            signals: Vec::new(),
        }
    }

    /// Each running container, with the size that is in force and what it uses.
    pub fn running(&self) -> impl Iterator<Item = (&Kept, Resources)> {
        self.processes.iter().map(|(id, process)| (&self.core.kept()[id], process.used()))
    }

    pub fn frozen(&self) -> Vec<Attempt> {
        let frozen = self.processes.iter().filter(|(_, process)| process.is_paused);
        frozen.map(|(id, _)| self.core.kept()[id].attempt).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.core.kept().is_empty() && self.records.is_empty()
    }

    /// Loses every container without trace.
    pub fn reboot(&mut self, network: &mut Network) {
        self.records.clear();
        self.die(network);
    }

    /// The containers die with their keeper, and the next keeper finds their records.
    pub fn die(&mut self, network: &mut Network) {
        self.processes.clear();
        self.writes.clear();
        self.link += 1;
        let mut recovered = self.records.clone();
        for kept in recovered.values_mut() {
            kept.end_if_running("its keeper died", network.now().wall);
        }
        self.core = new_core(network.token(), recovered, self.sampling);
    }

    /// Carries on from the core's encoded state, as a successor would.
    pub fn hand_over(&mut self, network: &Network) {
        if self.writes.is_empty() && self.core.can_hand_over(network.now().mono) {
            self.core = codec::decode(&codec::encode(&self.core)).expect("a keeper can read its own state");
        }
    }

    pub fn resume(&mut self, slept: Duration, network: &mut Network) {
        self.handle(Input::Resumed(slept), network);
    }

    pub fn lose_agent(&mut self, network: &mut Network) {
        self.link += 1;
        self.handle(Input::AgentGone, network);
    }

    pub fn greet(&mut self, network: &mut Network) {
        self.handle(Input::AgentConnected { program: None }, network);
    }

    pub fn obey(&mut self, link: u32, message: ToKeeper, network: &mut Network) {
        if link != self.link {
            return;
        }
        match &message {
            ToKeeper::Forget { id } => {
                assert!(!self.processes.contains_key(id), "{} forgot container {id} while it ran", self.node);
            }
            ToKeeper::SetLimits(limits) => self.physical.clone_from(&limits.physical),
            ToKeeper::Measure { .. } => self.patrol(network),
            _ => {}
        }
        self.handle(Input::FromAgent(message), network);
    }

    pub fn tick(&mut self, network: &mut Network) {
        if self.next_tick == Some(network.now().mono) {
            self.next_tick = None;
            self.handle(Input::Tick, network);
        }
    }

    /// Tells the core if a container's process has ended.
    pub fn look(&mut self, id: ContainerId, network: &mut Network) {
        let now = network.now().mono;
        let Some(process) = self.processes.get_mut(&id).filter(|process| process.next_look == Some(now)) else {
            return;
        };
        process.next_look = None;
        process.advance(now);
        match process.wait_status() {
            Some(WaitStatus { code, signal }) => {
                self.exited = self.processes.remove(&id);
                self.handle(Input::Exited { id, code, signal }, network);
            }
            None => self.change(id, network, |_| {}),
        }
    }

    pub fn set_use(&mut self, job: JobId, used: &Resources, network: &mut Network) {
        let of_job = self.running().filter(|(kept, _)| kept.attempt.job == job);
        let ids: Vec<ContainerId> = of_job.map(|(kept, _)| kept.id).collect();
        for id in ids {
            self.change_use(id, network, |process| process.program.steady.clone_from(used));
        }
    }

    /// Opportunistic containers get the CPU that the others leave, and the guard is shown the result.
    pub fn patrol(&mut self, network: &mut Network) {
        let wanted_by = |class: Class| -> u64 {
            let of_class = self.processes.values().filter(|process| process.class == class);
            of_class.map(|process| process.program.steady.cpu.0).sum()
        };
        let left = self.physical.cpu.0.saturating_sub(self.foreign.cpu.0 + wanted_by(Class::Guaranteed));
        let wanted = wanted_by(Class::Opportunistic);
        let idle_speed = if wanted > left { left as f64 / wanted as f64 } else { 1.0 };
        let mut new_speeds = Vec::new();
        for (id, process) in &self.processes {
            let speed = if process.class == Class::Opportunistic { idle_speed } else { 1.0 };
            if speed != process.speed {
                new_speeds.push((*id, speed));
            }
        }
        for (id, speed) in new_speeds {
            self.change_use(id, network, |process| process.speed = speed);
        }
        self.handle(Input::MachineRead { purpose: Purpose::Guard, reading: Some(self.reading()) }, network);
    }

    fn reading(&self) -> Reading {
        let used = self.processes.values().fold(Resources::default(), |sum, process| sum.plus(&process.used()));
        Reading { machine: self.foreign.plus(&used), containers: used, stalled: self.stalled, ..Reading::default() }
    }

    /// Brings a process up to the present, changes it, and sees to it that its end is noticed.
    fn change(&mut self, id: ContainerId, network: &mut Network, change: impl FnOnce(&mut Process)) {
        let now = network.now().mono;
        let Some(process) = self.processes.get_mut(&id) else { return };
        process.advance(now);
        change(process);
        if let Some(end) = process.expected_end()
            && process.next_look.is_none_or(|look| end < look)
        {
            process.next_look = Some(end.max(now));
            network.schedule(end.since(now), Happening::Look { node: self.node.clone(), id });
        }
    }

    /// As [`Self::change`], and gives the core a sample.
    fn change_use(&mut self, id: ContainerId, network: &mut Network, change: impl FnOnce(&mut Process)) {
        self.change(id, network, change);
        self.handle(Input::Sampled { id, sample: self.processes[&id].sample() }, network);
    }

    fn handle(&mut self, input: Input, network: &mut Network) {
        let now = network.now_at(self.node.clone());
        self.answers.push_back(input);
        while let Some(input) = self.answers.pop_front() {
            for effect in self.core.handle(input, now) {
                if let Some(answer) = self.perform(effect, network) {
                    self.answers.push_back(answer);
                }
            }
        }
        if let Some(due) = self.core.next_tick()
            && self.next_tick.is_none_or(|scheduled| due < scheduled)
        {
            self.next_tick = Some(due.max(now.mono));
            network.schedule(due.since(now.mono), Happening::KeeperTick { node: self.node.clone() });
        }
    }

    /// The simulated kernel takes no time, so its answers come at once.
    fn perform(&mut self, effect: Effect, network: &mut Network) -> Option<Input> {
        let now = network.now().mono;
        match effect {
            Effect::ToAgent(message) => {
                network.schedule(HOP, Happening::FromKeeper { node: self.node.clone(), link: self.link, message });
            }
            Effect::Spawn(spawn) => return Some(self.spawn(&spawn, network)),
            Effect::Signal { id, signal } => self.change(id, network, |process| process.signal(signal, now)),
            Effect::SendSignal { id, signal, .. } => self.signals.push((self.core.kept()[&id].attempt, signal, now)),
            Effect::CheckEmpty(id) | Effect::KillLeftovers(id) => {
                return Some(Input::Emptied { id, totals: self.exited.take()?.totals() });
            }
            Effect::Finish { record, .. } => return self.begin_write(Write::LastRecord(record), network),
            Effect::SaveRecord(record) => return self.begin_write(Write::Record(record), network),
            Effect::DeleteRecord(id) => return self.begin_write(Write::Deletion(id), network),

            Effect::Sample(id) => {
                let process = self.processes.get_mut(&id)?;
                process.advance(now);
                process.size = self.core.kept()[&id].applied.size.mem;
                return Some(Input::Sampled { id, sample: process.sample() });
            }
            Effect::SetPriority { id, priority } => self.processes.get_mut(&id)?.class = priority.class,
            Effect::SetPaused { id, paused } => {
                let wakes = self.processes.get(&id)?.is_paused && !paused;
                self.change(id, network, |process| process.is_paused = paused);
                // The last sample was of a paused process, and so asked for the next one only much later.
                if wakes && self.sampling == Sampling::Sparse {
                    return Some(Input::Sampled { id, sample: self.processes[&id].sample() });
                }
            }
            Effect::RaiseLimit { id, limit } => {
                self.processes.get_mut(&id)?.limit = limit;
                return Some(Input::LimitRaised { id, limit, succeeded: true });
            }
            Effect::LowerLimit { id, limit } => {
                let process = self.processes.get_mut(&id)?;
                assert!(process.used().mem <= limit, "a shrink would have killed");
                let is_untold = self.writes.iter().any(|write| matches!(write, Write::SizeFile(of) if *of == id));
                assert!(!is_untold, "a limit fell before its task was told");
                process.limit = limit;
                return Some(Input::LimitLowered { id, limit, lowering: Lowering::Done });
            }
            Effect::AnnounceSize { id, .. } => return self.begin_write(Write::SizeFile(id), network),

            Effect::ReadMachine(purpose) => return Some(Input::MachineRead { purpose, reading: Some(self.reading()) }),
            Effect::MeasureCandidates(ids) => {
                let memory = ids.into_iter().map(|id| (id, self.processes[&id].used().mem)).collect();
                return Some(Input::CandidatesMeasured { memory, reading: self.reading() });
            }
            Effect::SetCpuClass(_) => return Some(Input::CpuClassSet(CpuControl::TopLevelGroup)),
            // Guaranteed processes always get their CPU here.
            Effect::FindWaiting(_) => return Some(Input::FoundWaiting(Vec::new())),
            Effect::LowerCommonLimit(limit) => return Some(Input::CommonLimitLowered(Some(limit))),
            Effect::RaiseCommonLimit(_) | Effect::SetDiskLimit { .. } => {}
            Effect::SetShare { .. } | Effect::SetCap { .. } | Effect::SetQuota(_) | Effect::ReaderSeen { .. } => {}
        }
        None
    }

    /// Returns the answer, if there is one at once.
    fn begin_write(&mut self, write: Write, network: &mut Network) -> Option<Input> {
        if network.faults.disk_delay.is_zero() && self.writes.is_empty() {
            return self.complete_write(write);
        }
        self.writes.push_back(write);
        let delay = network.faults.disk_delay.mul_f64(network.random.f64());
        network.schedule(delay, Happening::DiskDone { node: self.node.clone() });
        None
    }

    pub fn disk_done(&mut self, network: &mut Network) {
        if let Some(write) = self.writes.pop_front()
            && let Some(answer) = self.complete_write(write)
        {
            self.handle(answer, network);
        }
    }

    fn complete_write(&mut self, write: Write) -> Option<Input> {
        match write {
            Write::Record(record) => _ = self.records.insert(record.id, *record),
            Write::LastRecord(record) => {
                let id = record.id;
                self.records.insert(id, *record);
                return Some(Input::Finished { id, log_bytes: 0 });
            }
            Write::Deletion(id) => _ = self.records.remove(&id),
            Write::SizeFile(id) => return Some(Input::SizeAnnounced(id)),
        }
        None
    }

    fn spawn(&mut self, Spawn { order, record, limit, .. }: &Spawn, network: &mut Network) -> Input {
        let id = order.id;
        if self.broken {
            return Input::NotStarted { id, failure: StartFailure::Node { note: "cannot fork".into() } };
        }
        if self.lacks_mount && order.launch.cwd.is_some() {
            let failure = StartFailure::Task { code: None, note: "cannot enter the folder".into() };
            return Input::NotStarted { id, failure };
        }
        // A job can name one of its tasks that no node can launch.
        if order.launch.env.get("BAD_TASK").is_some_and(|index| *index == order.attempt.index.to_string()) {
            let failure = StartFailure::Task { code: None, note: "cannot write to the file".into() };
            return Input::NotStarted { id, failure };
        }
        if order.launch.command[0].parse::<u64>().is_err() {
            let failure = StartFailure::Task { code: Some(127), note: "no such program".into() };
            return Input::NotStarted { id, failure };
        }
        let now = network.now_at(self.node.clone());
        self.records.insert(id, record.clone());
        self.starts.push(Kept::new(order));
        self.processes.insert(id, Process::new(order, *limit, self.sampling, now.mono));
        self.change(id, network, |_| {});
        Input::Started { id, start: Start { pid: id.0 as u32, time: now.wall } }
    }
}
