//! A node: the real agent, and a model of its keeper.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{
    Attempt, ContainerId, Exit, JobSpec, Launch, NodeName, Now, Reason, Resources, Start,
    inbox::ToNode,
    node::{Isolation, Profile, Status},
    subject::{Role, Sender},
};
use neap_node::{
    agent::{Agent, Effect},
    protocol::{FromKeeper, Kept, Order, ToKeeper},
};

use crate::network::{Address, HOP, Happening, Network};

/// How long a simulated task takes to go when it is told to.
const STOPPING: Duration = Duration::from_millis(300);

/// A job whose tasks each run for `time`, and exit with the code for their attempt. The last code repeats.
pub fn task(size: Resources, time: Duration, codes: &[i32]) -> JobSpec {
    let mut job =
        JobSpec::new(Launch::new([time.as_millis().to_string()].into_iter().chain(codes.iter().map(i32::to_string))));
    job.work.size = size;
    job
}

pub(crate) struct Machine {
    pub name: NodeName,
    pub profile: Profile,
    agent: Option<Agent>,
    /// Counts the connections between agent and keeper. What was sent on an earlier one is lost.
    link: u32,
    kept: BTreeMap<ContainerId, Kept>,
    /// How each running container will end.
    fates: BTreeMap<ContainerId, (Reason, Option<i32>)>,
    occupied: Resources,
    /// Every start that the watchdog has not seen yet.
    pub starts: Vec<(ContainerId, Attempt)>,
}

impl Machine {
    pub fn new(name: NodeName, profile: Profile) -> Self {
        let (kept, fates, occupied, starts) = Default::default();
        Self { name, profile, agent: None, link: 0, kept, fates, occupied, starts }
    }

    pub fn address(&self) -> Address {
        Sender { role: Role::Node, name: self.name.clone().into() }
    }

    pub fn running(&self) -> Vec<Attempt> {
        self.fates.keys().map(|id| self.kept[id].attempt).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn kill_agent(&mut self) {
        (self.agent, self.link) = (None, self.link + 1);
    }

    pub fn start_agent(&mut self, network: &mut Network) {
        self.kill_agent();
        self.agent = Some(Agent::new(self.profile.clone(), network.token()));
        let containers = self.kept.values().cloned().collect();
        self.tell_agent(FromKeeper::Hello { isolation: Isolation::Cgroup2, containers }, network);
    }

    /// Loses every container without trace.
    pub fn reboot(&mut self, network: &mut Network) {
        (self.kept, self.fates, self.occupied) = Default::default();
        self.start_agent(network);
    }

    pub fn receive(&mut self, message: ToNode, network: &mut Network) {
        self.drive(network, |agent, now| agent.handle(message, now));
    }

    pub fn tick(&mut self, network: &mut Network) {
        self.drive(network, Agent::tick);
    }

    pub fn hear_keeper(&mut self, link: u32, message: FromKeeper, network: &mut Network) {
        if link == self.link {
            self.drive(network, |agent, now| agent.hear_keeper(message, now));
        }
    }

    fn drive(&mut self, network: &mut Network, act: impl FnOnce(&mut Agent, Now) -> Vec<Effect>) {
        for effect in self.agent.as_mut().map(|agent| act(agent, network.now())).unwrap_or_default() {
            match effect {
                Effect::ToScheduler(message) => network.send(&self.address(), None, &message, None),
                Effect::ToKeeper(message) => {
                    network.schedule(HOP, Happening::ToKeeper { node: self.name.clone(), link: self.link, message });
                }
                Effect::FetchLine(..) => unreachable!("a job from `task` has no lines"),
                Effect::Welcomed(_) | Effect::Done => {}
            }
        }
    }

    pub fn obey(&mut self, link: u32, message: ToKeeper, network: &mut Network) {
        match message {
            _ if link != self.link => {}
            ToKeeper::Start(order) if !self.kept.contains_key(&order.id) => self.start(order, network),
            ToKeeper::Stop { id, reason } => {
                if let Some(fate) = self.fates.get_mut(&id).filter(|(reason, _)| *reason == Reason::Exited) {
                    *fate = (reason, None);
                    network.schedule(STOPPING, Happening::Exit { node: self.name.clone(), id });
                }
            }
            ToKeeper::Forget { id } => {
                assert!(!self.fates.contains_key(&id), "{} forgot container {id} while it ran", self.name);
                self.kept.remove(&id);
            }
            ToKeeper::Measure => self.tell_agent(FromKeeper::Measured { containers: Vec::new() }, network),
            ToKeeper::Start(_) | ToKeeper::Consumed { .. } | ToKeeper::Following { .. } => {}
        }
    }

    fn start(&mut self, Order { id, attempt, size, launch, .. }: Order, network: &mut Network) {
        let script: Vec<i32> =
            launch.command.iter().map(|word| word.parse().expect("the job is from `task`")).collect();
        self.occupied += &size;
        assert!(self.occupied.fits_in(&self.profile.offered), "{} was given more than it offers", self.name);
        self.starts.push((id, attempt));
        self.fates.insert(id, (Reason::Exited, script[1..].iter().take(attempt.number as usize).next_back().copied()));
        self.kept.insert(id, Kept { id, attempt, size, status: None });
        self.update(id, Status::Running { start: Start { pid: id.0 as u32, time: network.now().wall } }, network);
        network.schedule(Duration::from_millis(script[0] as u64), Happening::Exit { node: self.name.clone(), id });
    }

    pub fn exit(&mut self, id: ContainerId, network: &mut Network) {
        if let Some((reason, code)) = self.fates.remove(&id)
            && let Kept { status: Some(Status::Running { start }), size, .. } = &self.kept[&id]
        {
            self.occupied -= size;
            let exit = Exit { code, ..Exit::new(reason, network.now().wall) };
            self.update(id, Status::Ended { start: Some(*start), exit }, network);
        }
    }

    fn update(&mut self, id: ContainerId, status: Status, network: &mut Network) {
        self.kept.entry(id).and_modify(|kept| kept.status = Some(status.clone()));
        self.tell_agent(FromKeeper::Changed { id, status }, network);
    }

    fn tell_agent(&self, message: FromKeeper, network: &mut Network) {
        network.schedule(HOP, Happening::FromKeeper { node: self.name.clone(), link: self.link, message });
    }
}
