//! A model of a node's keeper and kernel, around the real [`Sizer`] and [`Guard`].

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{
    Class, ContainerId, Cpu, Exit, JobId, NodeName, Reason, Resources, Token,
    capacity::Tenant,
    node::{Isolation, Status, Usage},
};
use neap_node::{
    guard::{self, Guard, Guest},
    protocol::{FromKeeper, Kept, Order, Reading, ToKeeper},
    sizing::{Crowd, Sizer},
};

use crate::{
    network::{HOP, Happening, Network},
    process::Process,
};

/// How long a task takes to go when it is told to. One whose memory varies goes at once.
const STOPPING: Duration = Duration::from_millis(300);
const SAMPLE_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Keeper {
    node: NodeName,
    instance: Token,
    /// Counts the connections to an agent. What was sent on an earlier one is lost.
    pub link: u32,
    /// What the machine's other programs use.
    pub foreign: Resources,
    /// How long programs have waited for memory.
    pub stalled: Duration,
    /// It fails to start anything.
    pub broken: bool,
    kept: BTreeMap<ContainerId, Kept>,
    live: BTreeMap<ContainerId, (Process, Sizer)>,
    crowd: Crowd,
    guard: Guard,
    /// Every start that the watchdog has not seen yet.
    pub starts: Vec<Kept>,
}

impl Keeper {
    pub fn new(node: NodeName) -> Self {
        let (link, foreign, stalled, broken, kept, live, crowd, guard, starts) = Default::default();
        Self { node, instance: Token::default(), link, foreign, stalled, broken, kept, live, crowd, guard, starts }
    }

    /// Each running container, with the size that is in force and what it uses.
    pub fn running(&self) -> impl Iterator<Item = (&Kept, Resources)> {
        self.live.iter().map(|(id, (process, _))| (&self.kept[id], process.used()))
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Loses every container without trace.
    pub fn reboot(&mut self, network: &mut Network) {
        self.die(network);
        self.kept.clear();
    }

    /// Its containers die with it, and the next one finds their records.
    pub fn die(&mut self, network: &mut Network) {
        (self.instance, self.link, self.crowd) = (network.token(), self.link + 1, Crowd::default());
        for (id, (process, _)) in std::mem::take(&mut self.live) {
            let status =
                Status::Ended { start: Some(process.start), exit: Exit::new(Reason::NodeLost, network.now().wall) };
            self.kept.entry(id).and_modify(|kept| kept.status = Some(status));
        }
    }

    pub fn lose_agent(&mut self) {
        self.crowd.restraint.is_cut_off = true;
    }

    pub fn greet(&self, network: &mut Network) {
        let containers = self.kept.values().cloned().collect();
        self.tell(FromKeeper::Hello { instance: self.instance, isolation: Isolation::Cgroup2, containers }, network);
    }

    pub fn obey(&mut self, link: u32, message: ToKeeper, network: &mut Network) {
        match message {
            _ if link != self.link => {}
            ToKeeper::Start(Order { id, .. }) if self.broken => {
                self.tell(FromKeeper::Changed { id, status: Status::Faulted { note: "cannot fork".into() } }, network);
            }
            ToKeeper::Start(order) if !self.kept.contains_key(&order.id) => self.start(&order, network),
            ToKeeper::Stop { id, reason, .. } => self.stop(id, reason, false, network),
            ToKeeper::Resize { id, grant } => {
                self.kept.entry(id).and_modify(|kept| kept.grant.clone_from(&grant));
                self.nudge(id, network, |_, sizer| sizer.retarget(grant));
            }
            ToKeeper::Renew { ids, until } => {
                let renewed = self.live.iter_mut().filter(|(id, _)| ids.contains(id));
                renewed.for_each(|(_, (process, _))| process.lease = process.lease.map(|lease| lease.max(until)));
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

    pub fn set_use(&mut self, job: JobId, used: &Resources, network: &Network) {
        for (_, (process, _)) in self.live.iter_mut().filter(|(id, _)| self.kept[*id].attempt.job == job) {
            process.advance(network.now().mono);
            process.program.steady.clone_from(used);
        }
    }

    fn reading(&self) -> Reading {
        let used = self.live.values().fold(Resources::default(), |sum, (process, _)| sum.plus(&process.used()));
        Reading { machine: self.foreign.plus(&used), containers: used, stalled: self.stalled, ..Reading::default() }
    }

    fn measure(&mut self, machine: bool, network: &mut Network) {
        self.patrol(network);
        let usage = |(id, (process, _)): (&ContainerId, &(Process, Sizer))| Usage {
            id: *id,
            used: process.used(),
            peak: Resources::new(Cpu(0), process.peak),
        };
        let (containers, machine) = (self.live.iter().map(usage).collect(), machine.then(|| self.reading()));
        self.tell(FromKeeper::Measured { containers, machine, yielding: Default::default() }, network);
    }

    /// Opportunistic containers get the CPU that the others leave, and the guard looks at the result.
    pub fn patrol(&mut self, network: &mut Network) {
        let is_guest = |sizer: &Sizer| sizer.applied().class == Class::Opportunistic;
        let wanted = |guests: bool| -> u64 {
            let class = self.live.values().filter(|(_, sizer)| is_guest(sizer) == guests);
            class.map(|(process, _)| process.program.steady.cpu.0).sum()
        };
        let left = self.crowd.restraint.physical.cpu.0.saturating_sub(self.foreign.cpu.0 + wanted(false));
        let idle_speed = if wanted(true) > left { left as f64 / wanted(true) as f64 } else { 1.0 };
        let speed = |sizer: &Sizer| if is_guest(sizer) { idle_speed } else { 1.0 };
        let changed = self.live.iter().filter(|(_, (process, sizer))| process.speed != speed(sizer));
        for id in changed.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.nudge(id, network, |process, sizer| process.speed = speed(sizer));
        }

        let (reading, restraint) = (self.reading(), self.crowd.restraint.clone());
        self.crowd.is_short = guard::is_short(&reading, &restraint);
        if self.guard.observe(&reading, &restraint, network.now().mono) {
            let guests = self.live.iter().filter(|(_, (_, sizer))| is_guest(sizer)).map(|(&id, (process, _))| {
                let Kept { attempt, priority, .. } = self.kept[&id];
                let tenant = Tenant { id, attempt, priority, size: process.used(), least: process.used() };
                Guest { tenant, is_leaving: process.stop.is_some() }
            });
            for eviction in self.guard.choose(guests.collect(), &reading, &restraint) {
                self.stop(eviction.id, Reason::Evicted, eviction.at_once, network);
            }
        }
    }

    fn start(&mut self, order: &Order, network: &mut Network) {
        let (id, sizer) = (order.id, Sizer::new(order, &mut self.crowd, network.now().mono));
        let process = Process::new(order, sizer.limit(), network.now_at(self.node.clone()));
        self.starts.push(Kept::new(order));
        self.kept.insert(id, Kept::new(order));
        self.update(id, Status::Running { start: process.start }, network);
        self.live.insert(id, (process, sizer));
        self.look(id, network);
    }

    fn stop(&mut self, id: ContainerId, reason: Reason, at_once: bool, network: &mut Network) {
        let now = network.now().mono;
        self.nudge(id, network, |process, sizer| {
            let time = now + if at_once || process.program.varies() { HOP } else { STOPPING };
            process.stop = Some(process.stop.map_or((reason, time), |(first, earlier)| (first, earlier.min(time))));
            sizer.part();
        });
    }

    fn nudge(&mut self, id: ContainerId, network: &mut Network, change: impl FnOnce(&mut Process, &mut Sizer)) {
        if let Some((process, sizer)) = self.live.get_mut(&id) {
            process.advance(network.now().mono);
            change(process, sizer);
            process.next_look = network.now().mono;
            self.look(id, network);
        }
    }

    /// Brings one container up to the present, if that is due.
    pub fn look(&mut self, id: ContainerId, network: &mut Network) {
        let now = network.now_at(self.node.clone());
        let Some((process, sizer)) = self.live.get_mut(&id).filter(|(process, _)| process.next_look == now.mono) else {
            return;
        };
        process.advance(now.mono);
        let used = process.used();
        match process.stop {
            Some((reason, time)) if now.mono >= time || process.is_done() => return self.end(id, reason, network),
            _ if process.lease.is_some_and(|lease| now.mono >= lease) => {
                return self.end(id, Reason::NodeLost, network);
            }
            _ if used.mem > process.limit.get() => return self.end(id, Reason::Oom, network),
            _ if process.is_done() => return self.end(id, Reason::Exited, network),
            _ => {}
        }
        let waits = [
            sizer.step(&used, process, &mut self.crowd, now),
            process.program.varies().then_some(SAMPLE_EVERY),
            process.stop.map(|(_, time)| time.since(now.mono)),
            process.lease.map(|lease| lease.since(now.mono)),
            process.time_left(),
        ];
        if let Some(wait) = waits.into_iter().flatten().min() {
            process.next_look = now.mono + wait;
            network.schedule(wait, Happening::Look { node: self.node.clone(), id });
        }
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
        let exit = Exit {
            code,
            peak: Some(peak),
            cpu_time: process.cpu_time.into(),
            ..Exit::new(reason, network.now_at(self.node.clone()).wall)
        };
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
