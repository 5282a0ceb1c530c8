//! A node: the real agent, and a model of its keeper.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{
    Attempt, ContainerId, Exit, JobSpec, Launch, NodeName, Now, Reason, Refusal, Resources, Start,
    inbox::ToNode,
    node::{Isolation, Profile, Status},
    subject::{Role, Sender},
};
use neap_node::{
    agent::{Agent, Effect, Facts, Holder, Peer, Saved},
    local::{Answer, Request},
    protocol::{FromKeeper, Kept, Order, Reading, ToKeeper},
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
    profile: Profile,
    pub facts: Facts,
    /// What the machine's other programs use.
    pub foreign: Resources,
    /// It fails to start anything.
    pub broken: bool,
    saved: Option<Saved>,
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
    pub fn new(name: NodeName, profile: Profile, facts: Facts) -> Self {
        let (foreign, saved, kept, fates, occupied, starts) = Default::default();
        Self {
            name,
            profile,
            facts,
            foreign,
            broken: false,
            saved,
            agent: None,
            link: 0,
            kept,
            fates,
            occupied,
            starts,
        }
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
        self.agent = Some(Agent::new(
            self.profile.clone(),
            self.saved.clone(),
            self.facts.clone(),
            network.token(),
            network.now(),
        ));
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

    /// The agent looks at its machine and its file.
    pub fn look(&mut self, network: &mut Network) {
        let facts = self.facts.clone();
        self.drive(network, |agent, now| agent.observe(facts, now));
    }

    /// `None` while there is no agent.
    pub fn request(&mut self, request: &Request, network: &mut Network) -> Option<Result<Answer, Refusal>> {
        let peer =
            Peer { user: self.address().name.into(), privileged: true, process: Some(Holder { pid: 1, started: 0 }) };
        let (answer, effects) = self.agent.as_mut()?.request(request, &peer, network.now());
        self.drive(network, |_, _| effects);
        Some(answer)
    }

    pub fn capacity(&self) -> Option<Resources> {
        self.agent.as_ref().map(Agent::capacity)
    }

    pub fn hear_keeper(&mut self, link: u32, message: FromKeeper, network: &mut Network) {
        if link == self.link {
            self.drive(network, |agent, now| agent.hear_keeper(message, now));
        }
    }

    fn drive(&mut self, network: &mut Network, act: impl FnOnce(&mut Agent, Now) -> Vec<Effect>) {
        for effect in self.agent.as_mut().map(|agent| act(agent, network.now())).unwrap_or_default() {
            match effect {
                Effect::Save(saved) => self.saved = Some(*saved),
                Effect::ToScheduler(message) => network.send(&self.address(), None, &message, None),
                Effect::ToKeeper(message) => {
                    self.check_start(&message);
                    network.schedule(HOP, Happening::ToKeeper { node: self.name.clone(), link: self.link, message });
                }
                Effect::FetchLine(..) => unreachable!("a job from `task` has no lines"),
                Effect::Welcomed(_) | Effect::Done => {}
            }
        }
    }

    /// Checked when the agent decides, since its capacity may fall before the keeper acts.
    fn check_start(&self, message: &ToKeeper) {
        if let (ToKeeper::Start(order), Some(capacity)) = (message, self.capacity()) {
            assert!(
                self.occupied.plus(&order.size).fits_in(&capacity),
                "{} was given more than its capacity",
                self.name
            );
        }
    }

    pub fn obey(&mut self, link: u32, message: ToKeeper, network: &mut Network) {
        match message {
            _ if link != self.link => {}
            ToKeeper::Start(Order { id, .. }) if self.broken => {
                self.tell_agent(
                    FromKeeper::Changed { id, status: Status::Faulted { note: "cannot fork".into() } },
                    network,
                );
            }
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
            ToKeeper::Measure { machine } => {
                let reading = Reading {
                    machine: self.foreign.plus(&self.occupied),
                    containers: self.occupied.clone(),
                    ..Reading::default()
                };
                self.tell_agent(
                    FromKeeper::Measured {
                        containers: Vec::new(),
                        machine: machine.then_some(reading),
                        yielding: Default::default(),
                    },
                    network,
                );
            }
            ToKeeper::Start(_) | ToKeeper::Restrain(_) | ToKeeper::Consumed { .. } | ToKeeper::Following { .. } => {}
        }
    }

    fn start(&mut self, Order { id, attempt, priority, size, launch, .. }: Order, network: &mut Network) {
        let script: Vec<i32> =
            launch.command.iter().map(|word| word.parse().expect("the job is from `task`")).collect();
        self.occupied += &size;

        self.starts.push((id, attempt));
        self.fates.insert(id, (Reason::Exited, script[1..].iter().take(attempt.number as usize).next_back().copied()));
        self.kept.insert(id, Kept { id, attempt, priority, size, status: None });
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
