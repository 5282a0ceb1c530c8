//! A simulated node: the real agent and the real keeper's core.

use std::collections::{BTreeSet, VecDeque};

use neap_keeper_core::protocol::{FromKeeper, ToKeeper};
use neap_messages::{
    Class, ContainerId, NodeName, Now, Reason, Refusal, Resources,
    control::SignalContainers,
    inbox::{NodeInbox, SchedulerInbox, ToNode},
    node::Profile,
    subject::{Role, Sender},
};
use neap_node::{
    agent::{Agent, Effect, Facts, Holder, Peer, Saved},
    local::{Answer, Request},
};

use crate::{
    images::Images,
    keeper::Keeper,
    network::{Address, HOP, Happening, Network},
    process::Sampling,
    watchdog::{Booking, can_reach_every_top},
};

const FIRST_PORT: u16 = 20_000;

pub(crate) struct Machine {
    pub name: NodeName,
    profile: Profile,
    pub facts: Facts,
    saved: Option<Saved>,
    agent: Option<Agent>,
    pub keeper: Keeper,
    images: Images,
    /// The containers that the scheduler has ordered to stop.
    told_to_stop: BTreeSet<ContainerId>,
}

impl Machine {
    pub fn new(name: NodeName, profile: Profile, facts: Facts, sampling: Sampling) -> Self {
        Self {
            keeper: Keeper::new(name.clone(), sampling),
            name,
            profile,
            facts,
            saved: None,
            agent: None,
            images: Images::default(),
            told_to_stop: BTreeSet::new(),
        }
    }

    pub fn address(&self) -> Address {
        Sender { role: Role::Node, name: self.name.clone().into() }
    }

    pub fn kill_agent(&mut self, network: &mut Network) {
        self.agent = None;
        self.keeper.lose_agent(network);
    }

    /// As in an upgrade, the keeper hands over to a successor when its agent is restarted.
    pub fn start_agent(&mut self, network: &mut Network) {
        self.kill_agent(network);
        self.keeper.hand_over(network);
        let token = network.token();
        let now = network.now_at(self.name.clone());
        self.agent = Some(Agent::new(self.profile.clone(), self.saved.clone(), self.facts.clone(), token, now));
        let address = self.name.as_str().parse().expect("a simulated node's name is a host name");
        self.drive(network, |agent, now| agent.set_address(address, now));
        self.keeper.greet(network);
    }

    pub fn reboot(&mut self, network: &mut Network) {
        self.facts.life += 1;
        self.keeper.reboot(network);
        self.start_agent(network);
    }

    pub fn kill_keeper(&mut self, network: &mut Network) {
        self.keeper.die(network);
        self.drive(network, Agent::keeper_gone);
        self.keeper.link += 1;
        self.keeper.greet(network);
    }

    pub fn is_empty(&self) -> bool {
        self.keeper.is_empty() && self.agent.iter().flat_map(Agent::containers).flatten().next().is_none()
    }

    pub fn receive(&mut self, message: NodeInbox, network: &mut Network) {
        let page = match &message {
            NodeInbox::Base(ToNode::Assign(page)) => Some(page),
            NodeInbox::Assign(with_options) => Some(&with_options.page),
            _ => None,
        };
        for assignment in page.iter().flat_map(|page| &page.groups).flat_map(|group| &group.containers) {
            if assignment.stop.is_some() {
                self.told_to_stop.insert(assignment.id);
            }
        }
        self.drive(network, |agent, now| agent.handle(message, now));
    }

    pub fn tick(&mut self, network: &mut Network) {
        let (images, fetched) = self.images.advance(network.now_at(self.name.clone()).mono);
        self.drive(network, |agent, now| agent.images_changed(images, now));
        for id in fetched {
            self.drive(network, |agent, now| agent.fetched(id, Ok(Default::default()), now));
        }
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
        let (answer, effects) = self.agent.as_mut()?.request(request, &peer, network.now_at(self.name.clone()));
        self.drive(network, |_, _| effects);
        Some(answer)
    }

    pub fn signal(&mut self, request: SignalContainers, network: &mut Network) {
        self.drive(network, |agent, now| agent.signal(request, now).1);
    }

    pub fn check_health(&mut self, result: Result<(), String>, network: &mut Network) {
        self.drive(network, |agent, now| agent.health_checked(result, now));
    }

    pub fn capacity(&self) -> Option<Resources> {
        self.agent.as_ref().map(Agent::capacity)
    }

    pub fn hear_keeper(&mut self, link: u32, message: FromKeeper, network: &mut Network) {
        if link == self.keeper.link {
            self.drive(network, |agent, now| agent.hear_keeper(message, now));
        }
    }

    fn drive(&mut self, network: &mut Network, act: impl FnOnce(&mut Agent, Now) -> Vec<Effect>) {
        let now = network.now_at(self.name.clone());
        let mut effects = VecDeque::from(self.agent.as_mut().map(|agent| act(agent, now)).unwrap_or_default());
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Save(saved) => self.saved = Some(*saved),
                Effect::ToScheduler(message) => network.send(&self.address(), None, &message, None),
                Effect::Announce(announce) => {
                    network.send(&self.address(), None, &SchedulerInbox::from(announce), None);
                }
                Effect::ReportProtection(report) => {
                    network.send(&self.address(), None, &SchedulerInbox::from(report), None);
                }
                // No replay reads the usage, and its records would be most of the journal.
                Effect::ReportMeters(_) if self.keeper.sampling == Sampling::Sparse => {}
                Effect::ReportMeters(readings) => {
                    network.send(&self.address(), None, &SchedulerInbox::from(readings), None);
                }
                Effect::ReportUnfit(unfit) => network.send(&self.address(), None, &SchedulerInbox::from(unfit), None),
                Effect::ReportImages(report) => {
                    network.send(&self.address(), None, &SchedulerInbox::from(report), None);
                }
                Effect::Accept(accept) => network.send(&self.address(), None, &SchedulerInbox::from(accept), None),
                Effect::FindPorts { id, names } => {
                    let agent = self.agent.as_mut().expect("only an agent has effects");
                    let in_use = agent.ports_in_use();
                    let free = (FIRST_PORT..).filter(|port| !in_use.contains(port));
                    effects.extend(agent.ports_found(id, Ok(names.into_iter().zip(free).collect()), now));
                }
                Effect::ToKeeper(message) => {
                    self.check_start(&message);
                    self.check_stop(&message);
                    network.schedule(
                        HOP,
                        Happening::ToKeeper { node: self.name.clone(), link: self.keeper.link, message },
                    );
                }
                Effect::Fetch(order) => {
                    let image = order.image.expect("a job from `task` has no other input than an image");
                    self.images.fetch(order.id, (order.owner, image.digest), now.mono);
                }
                Effect::TerminateKeeper => unreachable!("no simulated keeper is outdated"),
                Effect::Discard(_) | Effect::Welcomed(_) | Effect::Done => {}
            }
        }
    }

    /// A task that is paused within its promised top is stopped only if the node has become too small for its promises.
    fn check_stop(&self, message: &ToKeeper) {
        // A preemption for any other cause has a note.
        let (ToKeeper::Stop { id, reason: Reason::Preempted, note: None, .. }, Some(agent)) = (message, &self.agent)
        else {
            return;
        };
        let Some((victim, used)) = self.keeper.running().find(|(kept, _)| kept.id == *id) else { return };
        let is_promised = victim.promise.top.is_some_and(|top| used.mem <= top);
        if !is_promised || victim.applied.pause.is_none() || self.told_to_stop.contains(id) {
            return;
        }
        let guaranteed = self.keeper.running().filter(|(kept, _)| kept.applied.class == Class::Guaranteed);
        let bookings: Vec<_> = guaranteed
            .map(|(kept, _)| Booking {
                held: kept.applied.size.mem,
                top: kept.promise.top,
                is_lasting: kept.promise.is_lasting,
            })
            .collect();
        assert!(!can_reach_every_top(&bookings, agent.capacity().mem), "{} has broken its promise to {id}", self.name);
    }

    /// Checked when the agent decides, since its capacity may fall before the keeper acts.
    fn check_start(&self, message: &ToKeeper) {
        if let (ToKeeper::Start(order), Some(capacity)) = (message, self.capacity())
            && order.grant.class == Class::Guaranteed
        {
            let booked = self.keeper.running().filter(|(kept, _)| kept.applied.class == Class::Guaranteed);
            let occupied: Resources = booked.map(|(kept, _)| &kept.applied.size).sum();
            assert!(
                occupied.plus(&order.grant.size).fits_in(&capacity),
                "{} was given more than its capacity",
                self.name
            );
        }
    }
}
