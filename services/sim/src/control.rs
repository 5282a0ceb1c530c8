//! The control services, and a model of the store between them.

use std::collections::BTreeMap;

use neap_admin::Books;
use neap_master::Master;
use neap_messages::{
    Now, PeerName, Refusal, Revision,
    command::Receipt,
    event::Event,
    inbox::{ToMaster, ToPlanner, ToScheduler},
    journal::Entry,
    master::Warning,
    planner::{Answer, Proposals},
    subject::Role,
};
use neap_planner::Planner;
use neap_scheduler::{Effect, Scheduler, Settings};

use crate::network::{Address, Happening, Network, Packet, address};

pub(crate) struct Control {
    pub settings: Settings,
    store: Store,
    schedulers: Vec<Process<Scheduler>>,
    planners: Vec<Process<Planner>>,
    pub master: Master,
    /// Admin's core. It is fed each batch as it is stored, so it always shows the acknowledged state.
    pub books: Books,
    pub events: Vec<Event>,
    pub replies: BTreeMap<String, Result<Receipt, Refusal>>,
    pub answers: Vec<Answer>,
    pub warnings: Vec<Warning>,
    pub told_master: Vec<ToMaster>,
}

#[derive(Default)]
struct Store {
    batches: Vec<Vec<u8>>,
    snapshot: Option<(Revision, Vec<u8>)>,
}

struct Process<T> {
    core: T,
    address: Address,
    life: u32,
    reading: Reading,
}

#[derive(Clone, Copy)]
enum Reading {
    No,
    FromSnapshot,
    After(Revision),
}

impl Store {
    fn read(&self, reading: &mut Reading) -> Vec<Entry> {
        let (mut entries, after) = match (*reading, self.snapshot.clone().unzip()) {
            (Reading::No, _) => return Vec::new(),
            (Reading::FromSnapshot, (revision, bytes)) => (vec![Entry::Reset(bytes)], revision.unwrap_or_default()),
            (Reading::After(revision), _) => (Vec::new(), revision),
        };
        let unread = (after.0 + 1..).zip(&self.batches[after.0 as usize..]);
        entries.extend(unread.map(|(revision, batch)| Entry::Batch(Revision(revision), batch.clone())));
        entries.push(Entry::CaughtUp);
        *reading = Reading::After(Revision(self.batches.len() as u64));
        entries
    }
}

impl Control {
    pub fn new(network: &mut Network) -> Self {
        let mut books = Books::new(neap_admin::Settings { snapshot_every: 50 });
        books.follow(&Entry::CaughtUp).expect("nothing has been read yet");
        let (settings, store, schedulers, planners, events, replies, answers, warnings, told_master) =
            Default::default();
        Self {
            settings,
            store,
            schedulers,
            planners,
            master: Master::new(network.token()),
            books,
            events,
            replies,
            answers,
            warnings,
            told_master,
        }
    }

    /// Starts the scheduler with this number, in place of the one that had it.
    pub fn start_scheduler(&mut self, number: usize, network: &mut Network) {
        let address = address(Role::Scheduler, &format!("scheduler-{number}"));
        let core = Scheduler::new(address.name.clone(), network.token(), self.settings.clone());
        start(&mut self.schedulers, number, core, address);
    }

    pub fn start_planner(&mut self, number: usize, network: &mut Network) {
        let address = address(Role::Planner, &format!("planner-{number}"));
        start(&mut self.planners, number, Planner::new(address.name.clone(), network.token()), address);
    }

    pub fn receive(&mut self, packet: &Packet, network: &mut Network) {
        match packet.to {
            Role::Scheduler => {
                for number in 0..self.schedulers.len() {
                    if network.reaches(&self.schedulers[number].address) {
                        self.drive(number, network, |core, now| core.handle(packet.open(), now));
                    }
                }
                if let (name, ToScheduler::Heartbeat(heartbeat)) = (packet.from.name.clone(), packet.open().message) {
                    for Process { core, address, .. } in &mut self.planners {
                        propose(address, core.overhear(&name.clone().into(), &heartbeat, network.now()), network);
                    }
                    self.books.measure(name.into(), heartbeat, network.now().mono);
                }
            }
            Role::Planner => {
                let message: ToPlanner = packet.open().message;
                match self.planners.iter_mut().find(|planner| Some(&planner.address.name) == packet.recipient.as_ref())
                {
                    Some(planner) => propose(&planner.address, planner.core.handle(message, network.now()), network),
                    None => self.answers.push(match message {
                        ToPlanner::Answer(answer) => answer,
                    }),
                }
            }
            Role::Master => match packet.open().message {
                ToMaster::Brief(brief) => {
                    let master = address(Role::Master, PeerName::builtin().as_str());
                    network.send(&master, None, &ToScheduler::from(self.master.handle(brief)), None);
                }
                ToMaster::Warn(warning) => self.warnings.push(warning),
                other @ (ToMaster::Resized(_) | ToMaster::Refuse(_)) => self.told_master.push(other),
            },
            Role::User | Role::Operator | Role::Admin | Role::Node => unreachable!("that is not for a control service"),
        }
    }

    pub fn tick(&mut self, network: &mut Network) {
        self.books.tick(network.now().mono);
        self.read_journal(network);
        for number in 0..self.schedulers.len() {
            self.drive(number, network, Scheduler::tick);
        }
    }

    pub fn read_journal(&mut self, network: &mut Network) {
        for number in 0..self.schedulers.len() {
            let scheduler = &mut self.schedulers[number];
            if network.reaches(&scheduler.address) {
                for entry in self.store.read(&mut scheduler.reading) {
                    self.drive(number, network, |core, now| core.follow(&entry, now).expect("the journal is sound"));
                }
            }
        }
        for planner in &mut self.planners {
            for entry in self.store.read(&mut planner.reading) {
                propose(
                    &planner.address,
                    planner.core.follow(&entry, network.now()).expect("the journal is sound"),
                    network,
                );
            }
        }
    }

    /// A write arrives. It is stored even if its scheduler has died since.
    pub fn append(&mut self, scheduler: usize, life: u32, revision: Revision, batch: Vec<u8>, network: &mut Network) {
        if !network.reaches(&self.schedulers[scheduler].address) {
            return network.schedule(neap_scheduler::TICK, Happening::Append { scheduler, life, revision, batch });
        }
        let is_next = revision.0 == self.store.batches.len() as u64 + 1;
        if is_next {
            let filing = self.books.follow(&Entry::Batch(revision, batch.clone())).expect("the journal is sound");
            self.events.extend(filing.events);
            self.store.snapshot = filing.snapshot.or(self.store.snapshot.take());
            self.store.batches.push(batch);
            let latency = network.latency();
            network.schedule(latency, Happening::Announce);
        }
        if self.schedulers[scheduler].life == life {
            self.drive(scheduler, network, |core, now| if is_next { core.stored(now) } else { core.fenced() });
        }
    }

    fn drive(&mut self, number: usize, network: &mut Network, act: impl FnOnce(&mut Scheduler, Now) -> Vec<Effect>) {
        let Process { core, address, life, reading } = &mut self.schedulers[number];
        for effect in act(core, network.now()) {
            match effect {
                Effect::Append(revision, batch) => {
                    let latency = network.latency();
                    network.schedule(latency, Happening::Append { scheduler: number, life: *life, revision, batch });
                }
                Effect::Lead | Effect::Retire => *reading = Reading::No,
                Effect::Follow => *reading = Reading::FromSnapshot,
                Effect::ToNode(node, message) => network.send(address, Some(node.into()), &message, None),
                Effect::ToPlanner(planner, message) => network.send(address, Some(planner), &message, None),
                Effect::ToMaster(master, message) => network.send(address, Some(master), &message, None),
                Effect::Reply(to, result) => _ = self.replies.insert(to.subject, result),
            }
        }
    }
}

fn start<T>(processes: &mut Vec<Process<T>>, number: usize, core: T, address: Address) {
    let life = processes.get(number).map_or(0, |earlier| earlier.life + 1);
    let process = Process { core, address, life, reading: Reading::FromSnapshot };
    match processes.get_mut(number) {
        Some(earlier) => *earlier = process,
        None => processes.push(process),
    }
}

fn propose(planner: &Address, batches: Vec<Proposals>, network: &mut Network) {
    batches.into_iter().for_each(|batch| network.send(planner, None, &ToScheduler::from(batch), None));
}
