//! The control services, and a model of the store between them.

use std::collections::BTreeMap;

use neap_admin::Views;
use neap_ledger::Replica;
use neap_messages::{
    Now, PeerName, Refusal, Revision,
    command::Receipt,
    event::Event,
    inbox::{NodeInbox, ToMaster, ToPlanner, ToScheduler},
    journal::Entry,
    master::Warning,
    planner::{Answer, Proposals},
    subject::Role,
};
use neap_planner::Planner;
use neap_scheduler::{Effect, Scheduler, Settings};

use crate::{
    network::{Address, HOP, Happening, MAX_PAYLOAD, Network, Packet, address},
    watchdog,
};

const SNAPSHOT_EVERY: u64 = 50;
/// No follower that keeps running is ever this many batches behind.
const BATCHES_IN_USE: usize = 1000;

pub(crate) struct Control {
    pub settings: Settings,
    pub store: Store,
    /// If false, old batches are emptied, so no service can be started later.
    pub keeps_journal: bool,
    schedulers: Vec<Process<Scheduler>>,
    planners: Vec<Process<Planner>>,
    /// Admin's core. It is fed each batch as it is stored, so it always shows the acknowledged state.
    pub views: Views,
    pub events: Vec<Event>,
    pub replies: BTreeMap<String, Result<Receipt, Refusal>>,
    pub answers: Vec<Answer>,
    pub warnings: Vec<Warning>,
    pub told_master: Vec<ToMaster>,
    pub alarms: Vec<String>,
    /// How many messages a paused scheduler had no room for.
    pub dropped: usize,
}

/// A copy of the store.
#[derive(Clone, Default)]
pub struct Store {
    pub batches: Vec<Vec<u8>>,
    pub snapshot: Option<(Revision, Vec<u8>)>,
}

struct Process<T> {
    core: T,
    address: Address,
    /// How often a process of this name has been started before.
    life: u32,
    reading: Reading,
    /// Set while the process is paused.
    mailbox: Option<Mailbox>,
}

/// The messages that wait for a paused process. Those past the limit are dropped.
#[derive(Default)]
struct Mailbox {
    waiting: Vec<Packet>,
    limit: usize,
}

/// Where a process reads the journal next.
#[derive(Clone, Copy)]
enum Reading {
    No,
    FromSnapshot,
    After(Revision),
}

impl Store {
    fn read(&self, reading: &mut Reading) -> Vec<Entry> {
        let mut entries = Vec::new();
        let after = match *reading {
            Reading::No => return entries,
            Reading::FromSnapshot => {
                let (revision, bytes) = self.snapshot.clone().unzip();
                entries.push(Entry::Reset(bytes));
                revision.unwrap_or_default()
            }
            Reading::After(revision) => revision,
        };
        let unread = (after.0 + 1..).zip(&self.batches[after.0 as usize..]);
        entries.extend(unread.map(|(revision, batch)| Entry::Batch(Revision(revision), batch.clone())));
        entries.push(Entry::CaughtUp);
        *reading = Reading::After(Revision(self.batches.len() as u64));
        entries
    }
}

impl Control {
    pub fn new(keeps_journal: bool) -> Self {
        let snapshot_every = if keeps_journal { SNAPSHOT_EVERY } else { u32::MAX.into() };
        let mut views = Views::new(neap_admin::Settings { snapshot_every, ..Default::default() });
        views.follow(&Entry::CaughtUp).expect("nothing has been read yet");
        Self {
            settings: Settings::default(),
            store: Store::default(),
            keeps_journal,
            schedulers: Vec::new(),
            planners: Vec::new(),
            views,
            events: Vec::new(),
            replies: BTreeMap::new(),
            answers: Vec::new(),
            warnings: Vec::new(),
            told_master: Vec::new(),
            alarms: Vec::new(),
            dropped: 0,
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
                self.deliver_to_schedulers(packet, network);
                if packet.verb == "heartbeat" {
                    self.overhear(packet, network);
                }
            }
            Role::Planner => {
                let message: ToPlanner = packet.open().message;
                let is_recipient =
                    |planner: &&mut Process<Planner>| Some(&planner.address.name) == packet.recipient.as_ref();
                if let Some(planner) = self.planners.iter_mut().find(is_recipient) {
                    propose(&planner.address, planner.core.handle(message, network.now()), network);
                } else {
                    // The test itself has acted as the planner.
                    let ToPlanner::Answer(answer) = message;
                    self.answers.push(answer);
                }
            }
            Role::Master => match packet.open().message {
                ToMaster::Brief(brief) => {
                    let master = address(Role::Master, PeerName::builtin().as_str());
                    network.send(&master, None, &ToScheduler::from(neap_master::decide(brief)), None);
                }
                ToMaster::Warn(warning) => self.warnings.push(warning),
                other @ (ToMaster::Resized(_) | ToMaster::Refuse(_)) => self.told_master.push(other),
            },
            Role::User | Role::Operator | Role::Monitor | Role::Admin | Role::Node => {
                unreachable!("that is not for a control service")
            }
        }
    }

    fn deliver_to_schedulers(&mut self, packet: &Packet, network: &mut Network) {
        for number in 0..self.schedulers.len() {
            let Process { address, mailbox, .. } = &mut self.schedulers[number];
            if !network.reaches(address) {
                continue;
            }
            match mailbox {
                Some(Mailbox { waiting, limit }) if waiting.len() < *limit => waiting.push(packet.clone()),
                Some(_) => self.dropped += 1,
                None => self.drive(number, network, |core, now| core.handle(packet.open(), now)),
            }
        }
    }

    /// Planners and admin listen to the heartbeats too.
    fn overhear(&mut self, packet: &Packet, network: &mut Network) {
        let ToScheduler::Heartbeat(heartbeat) = packet.open().message else { return };
        let node = packet.from.name.clone().into();
        for Process { core, address, .. } in &mut self.planners {
            if network.reaches(address) {
                propose(address, core.overhear(&node, &heartbeat, network.now()), network);
            }
        }
        self.views.measure(node, heartbeat, network.now().mono);
    }

    pub fn tick(&mut self, network: &mut Network) {
        self.views.tick(network.now());
        self.read_journal(network);
        for number in 0..self.schedulers.len() {
            if self.schedulers[number].mailbox.is_none() {
                self.drive(number, network, Scheduler::tick);
            }
        }
    }

    pub fn read_journal(&mut self, network: &mut Network) {
        for number in 0..self.schedulers.len() {
            let scheduler = &mut self.schedulers[number];
            if network.reaches(&scheduler.address) && scheduler.mailbox.is_none() {
                for entry in self.store.read(&mut scheduler.reading) {
                    self.drive(number, network, |core, now| core.follow(&entry, now).expect("the journal is sound"));
                }
            }
        }
        for planner in &mut self.planners {
            if !network.reaches(&planner.address) {
                continue;
            }
            for entry in self.store.read(&mut planner.reading) {
                let proposals = planner.core.follow(&entry, network.now()).expect("the journal is sound");
                if self.keeps_journal && entry != Entry::CaughtUp {
                    watchdog::check_cohorts(&planner.core);
                }
                propose(&planner.address, proposals, network);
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
            let to_store = self.views.follow(&Entry::Batch(revision, batch.clone())).expect("the journal is sound");
            self.events.extend(to_store.events);
            if let Some(taken) = to_store.snapshot {
                self.store.snapshot = Some((taken.revision, taken.encode()));
            }
            self.store.batches.push(batch);
            if !self.keeps_journal
                && let Some(old) = self.store.batches.len().checked_sub(BATCHES_IN_USE)
            {
                self.store.batches[old] = Vec::new();
            }
            let latency = network.latency();
            network.schedule(latency, Happening::ReadJournal);
        }
        let latency = network.latency() - HOP;
        network.schedule(latency, Happening::Appended { scheduler, life, is_stored: is_next });
    }

    pub fn appended(&mut self, scheduler: usize, life: u32, is_stored: bool, network: &mut Network) {
        let process = &self.schedulers[scheduler];
        if process.life != life {
            return;
        }
        if process.mailbox.is_some() || !network.reaches(&process.address) {
            network.schedule(neap_scheduler::TICK, Happening::Appended { scheduler, life, is_stored });
        } else {
            self.drive(scheduler, network, |core, now| if is_stored { core.stored(now) } else { core.fenced() });
        }
    }

    pub fn pause(&mut self, scheduler: usize, mailbox: usize) {
        self.schedulers[scheduler].mailbox.get_or_insert(Mailbox { waiting: Vec::new(), limit: mailbox });
    }

    pub fn resume(&mut self, scheduler: usize, network: &mut Network) {
        for packet in self.schedulers[scheduler].mailbox.take().unwrap_or_default().waiting {
            self.drive(scheduler, network, |core, now| core.handle(packet.open(), now));
        }
    }

    pub fn planners(&self) -> impl Iterator<Item = &Planner> {
        self.planners.iter().map(|planner| &planner.core)
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.schedulers.iter().map(|scheduler| scheduler.core.replica())
    }

    /// Every control service starts again from the copy.
    pub fn restore(&mut self, store: Store, network: &mut Network) {
        self.store = store;
        for entry in self.store.read(&mut Reading::FromSnapshot) {
            self.views.follow(&entry).expect("the journal is sound");
        }
        self.events.truncate(self.views.ledger().last_event().0 as usize);
        for number in 0..self.schedulers.len() {
            self.start_scheduler(number, network);
        }
        for number in 0..self.planners.len() {
            self.start_planner(number, network);
        }
    }

    fn drive(&mut self, number: usize, network: &mut Network, act: impl FnOnce(&mut Scheduler, Now) -> Vec<Effect>) {
        let Process { core, address, life, reading, .. } = &mut self.schedulers[number];
        for effect in act(core, network.now_at(address.name.clone())) {
            match effect {
                Effect::Append(revision, batch) => {
                    assert!(batch.len() <= MAX_PAYLOAD, "NATS would refuse a batch of {} bytes", batch.len());
                    let latency = network.latency();
                    network.schedule(latency, Happening::Append { scheduler: number, life: *life, revision, batch });
                }
                Effect::Lead | Effect::Retire => *reading = Reading::No,
                Effect::Follow => *reading = Reading::FromSnapshot,
                Effect::Alarm(text) => self.alarms.push(text),
                Effect::ToNode(node, message) => network.send(address, Some(node.into()), &message, None),
                Effect::ToPlanner(planner, message) => network.send(address, Some(planner), &message, None),
                Effect::ToMaster(master, message) => network.send(address, Some(master), &message, None),
                Effect::AssignWithOptions(node, page) => {
                    network.send(address, Some(node.into()), &NodeInbox::from(page), None);
                }
                Effect::Roster(..) => unreachable!("no admin asks for the roster here"),
                Effect::Reply(to, result) => {
                    self.replies.insert(to.subject, result);
                }
            }
        }
    }
}

fn start<T>(processes: &mut Vec<Process<T>>, number: usize, core: T, address: Address) {
    let life = processes.get(number).map_or(0, |earlier| earlier.life + 1);
    let process = Process { core, address, life, reading: Reading::FromSnapshot, mailbox: None };
    match processes.get_mut(number) {
        Some(earlier) => *earlier = process,
        None => processes.push(process),
    }
}

fn propose(planner: &Address, batches: Vec<Proposals>, network: &mut Network) {
    for batch in batches {
        network.send(planner, None, &ToScheduler::from(batch), None);
    }
}
