//! A model of a node's keeper and kernel, around the real [`Sizer`].

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use neap_messages::{
    Attempt, ContainerId, Cpu, Exit, Memory, Moment, NodeName, Reason, Resources, Start,
    node::{Isolation, Status, Usage},
};
use neap_node::{
    protocol::{FromKeeper, Kept, Order, Reading, ToKeeper},
    sizing::{Body, Crowd, Lowering, Sizer},
};

use crate::{
    network::{HOP, Happening, Network},
    program::Program,
};

/// How long a task takes to go when it is told to. One that uses memory goes at once.
const STOPPING: Duration = Duration::from_millis(300);
const SAMPLE_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Keeper {
    node: NodeName,
    /// Counts the connections to an agent. What was sent on an earlier one is lost.
    pub link: u32,
    /// What the machine's other programs use.
    pub foreign: Resources,
    /// It fails to start anything.
    pub broken: bool,
    kept: BTreeMap<ContainerId, Kept>,
    live: BTreeMap<ContainerId, (Process, Sizer)>,
    crowd: Crowd,
    /// Every start that the watchdog has not seen yet.
    pub starts: Vec<(ContainerId, Attempt)>,
}

struct Process {
    program: Program,
    start: Start,
    progress: Duration,
    looked_at: Moment,
    next_look: Moment,
    stop: Option<(Reason, Moment)>,
    peak: Memory,
    limit: Cell<Memory>,
    paused: Cell<bool>,
}

impl Process {
    fn used(&self) -> Resources {
        Resources::new(Cpu(0), self.program.use_at(self.progress))
    }
}

impl Body for Process {
    fn set_cpu(&self, _: Cpu) {}

    fn raise_limit(&self, limit: Memory) -> bool {
        self.limit.set(limit);
        true
    }

    fn lower_limit(&self, limit: Memory) -> Lowering {
        assert!(self.used().mem <= limit, "a shrink would have killed");
        self.limit.set(limit);
        Lowering::Done
    }

    fn set_paused(&self, paused: bool) {
        self.paused.set(paused);
    }

    fn announce(&self, _: &Resources) {}
}

impl Keeper {
    pub fn new(node: NodeName) -> Self {
        let (link, foreign, broken, kept, live, crowd, starts) = Default::default();
        Self { node, link, foreign, broken, kept, live, crowd, starts }
    }

    /// Each running container, with the size that is in force and what it uses.
    pub fn running(&self) -> impl Iterator<Item = (&Kept, Resources)> {
        self.live.iter().map(|(id, (process, _))| (&self.kept[id], process.used()))
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Loses every container without trace.
    pub fn reboot(&mut self) {
        (self.kept, self.live, self.crowd) = Default::default();
    }

    pub fn greet(&self, network: &mut Network) {
        let containers = self.kept.values().cloned().collect();
        self.tell(FromKeeper::Hello { isolation: Isolation::Cgroup2, containers }, network);
    }

    pub fn obey(&mut self, link: u32, message: ToKeeper, network: &mut Network) {
        let now = network.now().mono;
        match message {
            _ if link != self.link => {}
            ToKeeper::Start(Order { id, .. }) if self.broken => {
                self.tell(FromKeeper::Changed { id, status: Status::Faulted { note: "cannot fork".into() } }, network);
            }
            ToKeeper::Start(order) if !self.kept.contains_key(&order.id) => self.start(&order, network),
            ToKeeper::Stop { id, reason, .. } => self.nudge(id, network, |process, sizer| {
                let delay = if process.program.uses_memory() { HOP } else { STOPPING };
                process.stop.get_or_insert((reason, now + delay));
                sizer.part();
            }),
            ToKeeper::Resize { id, grant } => {
                self.kept.entry(id).and_modify(|kept| kept.grant.clone_from(&grant));
                self.nudge(id, network, |_, sizer| sizer.retarget(grant));
            }
            ToKeeper::Forget { id } => {
                assert!(!self.live.contains_key(&id), "{} forgot container {id} while it ran", self.node);
                self.kept.remove(&id);
            }
            ToKeeper::Measure { machine } => self.measure(machine, network),
            ToKeeper::Restrain(restraint) => self.crowd.restraint = restraint,
            ToKeeper::Start(_) | ToKeeper::Consumed { .. } | ToKeeper::Following { .. } => {}
        }
    }

    fn measure(&self, machine: bool, network: &mut Network) {
        let usage = |(id, (process, _)): (&ContainerId, &(Process, Sizer))| Usage {
            id: *id,
            used: process.used(),
            peak: Resources::new(Cpu(0), process.peak),
        };
        let containers: Vec<Usage> = self.live.iter().map(usage).collect();
        let used: Resources = containers.iter().map(|usage| &usage.used).sum();
        let reading = Reading { machine: self.foreign.plus(&used), containers: used, ..Reading::default() };
        let machine = machine.then_some(reading);
        self.tell(FromKeeper::Measured { containers, machine, yielding: Default::default() }, network);
    }

    fn start(&mut self, order: &Order, network: &mut Network) {
        let (id, now) = (order.id, network.now());
        let (sizer, start) = (Sizer::new(order, &mut self.crowd, now.mono), Start { pid: id.0 as u32, time: now.wall });
        let process = Process {
            program: Program::of(order),
            start,
            progress: Duration::ZERO,
            looked_at: now.mono,
            next_look: now.mono,
            stop: None,
            peak: Memory(0),
            limit: sizer.limit().into(),
            paused: false.into(),
        };
        self.starts.push((id, order.attempt));
        self.kept.insert(id, Kept::new(order));
        self.live.insert(id, (process, sizer));
        self.update(id, Status::Running { start }, network);
        self.look(id, network);
    }

    fn nudge(&mut self, id: ContainerId, network: &mut Network, change: impl FnOnce(&mut Process, &mut Sizer)) {
        if let Some((process, sizer)) = self.live.get_mut(&id) {
            change(process, sizer);
            process.next_look = network.now().mono;
            self.look(id, network);
        }
    }

    /// Brings one container up to the present, if that is due.
    pub fn look(&mut self, id: ContainerId, network: &mut Network) {
        let now = network.now();
        let Some((process, sizer)) = self.live.get_mut(&id).filter(|(process, _)| process.next_look == now.mono) else {
            return;
        };
        let ran = if process.paused.get() { Duration::ZERO } else { now.mono.since(process.looked_at) };
        (process.progress, process.looked_at) = (process.progress + ran, now.mono);
        let (used, left) = (process.used(), process.program.time.saturating_sub(process.progress));
        process.peak = process.peak.max(used.mem);
        match process.stop {
            Some((reason, time)) if now.mono >= time || left.is_zero() => return self.end(id, reason, network),
            _ if used.mem > process.limit.get() => return self.end(id, Reason::Oom, network),
            _ if left.is_zero() => return self.end(id, Reason::Exited, network),
            _ => {}
        }
        let waits = [
            sizer.step(&used, process, &mut self.crowd, now),
            process.program.uses_memory().then_some(SAMPLE_EVERY),
            process.stop.map(|(_, time)| time.since(now.mono)),
        ];
        let wait =
            waits.into_iter().flatten().fold(if process.paused.get() { SAMPLE_EVERY } else { left }, Duration::min);
        process.next_look = now.mono + wait;
        network.schedule(wait, Happening::Look { node: self.node.clone(), id });
        let applied = sizer.applied().clone();
        if let Some(kept) = self.kept.get_mut(&id).filter(|kept| kept.applied != applied) {
            kept.applied.clone_from(&applied);
            self.tell(FromKeeper::Sized { id, applied }, network);
        }
    }

    fn end(&mut self, id: ContainerId, reason: Reason, network: &mut Network) {
        let (process, sizer) = self.live.remove(&id).expect("it is running");
        let (code, peak) =
            (process.program.code.filter(|_| reason == Reason::Exited), Resources::new(Cpu(0), process.peak));
        let exit = Exit { code, peak: Some(peak), ..Exit::new(reason, network.now().wall) };
        let mut status = Status::Ended { start: Some(process.start), exit };
        sizer.end(&mut status, &mut self.crowd);
        self.update(id, status, network);
    }

    fn update(&mut self, id: ContainerId, status: Status, network: &mut Network) {
        self.kept.entry(id).and_modify(|kept| kept.status = Some(status.clone()));
        self.tell(FromKeeper::Changed { id, status }, network);
    }

    fn tell(&self, message: FromKeeper, network: &mut Network) {
        network.schedule(HOP, Happening::FromKeeper { node: self.node.clone(), link: self.link, message });
    }
}
