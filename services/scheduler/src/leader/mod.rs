//! The leading scheduler: group commit.
//!
//! Handlers call [`Leader::write`] and [`Leader::tell`]. A record changes the ledger at once, so the next check sees it,
//! but what is told is held until the batch is stored. That goes for refusals too: they rest on state that a deposed
//! leader only believes in.

mod absent_nodes;
mod commands;
mod controls;
mod gangs;
mod kinds;
mod launches;
mod masters;
mod meters;
mod nodes;
mod own_masters;
mod proposals;
mod queue_rules;
mod queues;
mod reports;
mod roll_call;
mod sizes;
mod upgrade;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    time::Duration,
};

use neap_ledger::{Draft, Ledger, Loads, Record, Replica};
use neap_messages::{
    JobId, Moment, NodeName, Now, PeerName, Revision, TaskIndex, Token,
    inbox::{Envelope, SchedulerInbox, ToScheduler},
    journal::Mark,
    limits,
    subject::Role,
    upgrade::Level,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::{launches::LaunchRests, nodes::Link, roll_call::RollCall};
use crate::{Effect, Settings, roster::Roster};

/// The pace of housekeeping, and of the batches by which an idle leader shows that it is alive.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(450);
/// A longer gap between two stored batches means that this scheduler may have been cut off meanwhile.
const LONGEST_GAP: Duration = HOUSEKEEPING_INTERVAL.saturating_mul(4);
/// A draft is sealed once past either size: after each input, and after each item of an input that is a list. No item
/// writes more than a message of [`limits::MESSAGE_BYTES`], so a batch always fits in a NATS message.
const BATCH_BYTES: usize = 128 * 1024;
const BATCH_EFFECTS: usize = 4096;
/// With this many batches waiting for the store, input is dropped. Its senders will repeat it.
const BACKLOG: usize = 32;
/// The history also gives up old jobs while it holds more tasks than one job may have, but keeps this many.
const HISTORY_FLOOR: usize = 20;

pub struct Leader {
    settings: Settings,
    instance: Token,
    replica: Replica,
    pub(crate) roster: Roster,
    now: Now,
    draft: Option<Draft>,
    /// What is to be told once the draft is stored.
    held: Vec<Effect>,
    /// Batches that wait for the store. The first is being written.
    sealed: VecDeque<Sealed>,
    writing: bool,
    /// What the current step returns.
    released: Vec<Effect>,
    resigned: bool,
    last_housekeeping: Moment,
    last_stored: Moment,
    /// Since when the journal has answered without a break. Silence from a node counts only from then.
    connected_since: Moment,
    links: FxHashMap<NodeName, Link>,
    roll_call: Option<RollCall>,
    loads: Loads,
    /// When each job's own master was last heard from.
    masters_heard: BTreeMap<JobId, Moment>,
    /// The jobs that have a reusable placement, and the planner that proposed it.
    refills: BTreeMap<JobId, PeerName>,
    /// When each task that rests before a retry is woken.
    wake_ups: BTreeSet<(Moment, JobId, TaskIndex)>,
    launch_rests: LaunchRests,
    gangs_to_review: BTreeSet<JobId>,
    /// The nodes, and the jobs, whose state is sent with the next batch, whether or not it changes.
    due_nodes: FxHashSet<NodeName>,
    due_jobs: BTreeSet<JobId>,
}

struct Sealed {
    revision: Revision,
    bytes: Vec<u8>,
    effects: Vec<Effect>,
}

impl Leader {
    pub fn new(replica: Replica, roster: Roster, instance: Token, settings: Settings, now: Now) -> Self {
        let links = replica.ledger().nodes().values().map(|node| (node.name.clone(), Link::inherited(now.mono)));
        Self {
            settings,
            instance,
            links: links.collect(),
            roll_call: None,
            loads: Loads::default(),
            masters_heard: BTreeMap::new(),
            refills: BTreeMap::new(),
            wake_ups: masters::wake_ups(replica.ledger(), now.mono),
            launch_rests: launches::rests(replica.ledger(), now.mono),
            gangs_to_review: replica.ledger().jobs().values().filter(|job| job.is_gang()).map(|job| job.id).collect(),
            replica,
            roster,
            now,
            draft: None,
            held: Vec::new(),
            sealed: VecDeque::new(),
            writing: false,
            released: Vec::new(),
            resigned: false,
            last_housekeeping: now.mono,
            last_stored: now.mono,
            connected_since: now.mono,
            due_nodes: FxHashSet::default(),
            due_jobs: BTreeSet::new(),
        }
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// Runs one handler, then moves the journal on.
    pub fn step(&mut self, now: Now, act: impl FnOnce(&mut Self)) -> Vec<Effect> {
        self.now = now;
        self.loads.expire(now);
        act(self);
        self.resume_deferred();
        self.wake_rested();
        // Checked at every input, not only at ticks, which a full mailbox would delay.
        if self.sealed.is_empty() && !self.resigned && now.mono.since(self.last_housekeeping) >= HOUSEKEEPING_INTERVAL {
            self.keep_house();
        }
        self.review_gangs();
        if self.sealed.is_empty() {
            if !self.resigned {
                self.open_released_jobs();
            }
            self.seal();
        }
        self.seal_if_full();
        if !self.writing
            && let Some(next) = self.sealed.front_mut()
        {
            self.writing = true;
            self.released.push(Effect::Append(next.revision, mem::take(&mut next.bytes)));
        }
        mem::take(&mut self.released)
    }

    /// `from_storage` means that this scheduler has not seen its predecessor at work, so the store may be an old backup.
    pub fn take_over(&mut self, name: PeerName, from_storage: bool) {
        // Nothing has been written yet, so there is nothing to roll back to.
        if self.replica.revision() == Revision(0) {
            self.write(Record::LevelRaised { level: Level::HIGHEST, by: None });
        }
        self.write(Record::TookOver { leader: name, first: self.next_mark() });
        self.due_nodes = self.expected_nodes();
        // The predecessor may have gone before it had heard every node, so every new leader adopts tasks for a while.
        let unheard = if from_storage { self.due_nodes.clone() } else { FxHashSet::default() };
        self.roll_call = Some(RollCall::new(unheard, self.now.mono));
        self.remind_masters();
    }

    pub fn resign(&mut self) {
        self.write(Record::Resigned);
        self.tell(Effect::Retire);
        self.resigned = true;
    }

    pub fn receive(&mut self, envelope: Envelope<SchedulerInbox>) {
        if self.resigned || self.sealed.len() >= BACKLOG {
            return;
        }
        let Some(Envelope { from, reply, message }) = self.defer(envelope) else { return };
        let message = match message {
            SchedulerInbox::Base(message) => message,
            SchedulerInbox::Command(command) => {
                let result = self.carry_out_extended(command);
                return self.answer(reply, result);
            }
            SchedulerInbox::Announce(_) if from.role == Role::Node => {
                return self.update_capabilities(&from.name.into());
            }
            SchedulerInbox::Protection(report) => return self.note_protection(&from.name.into(), report),
            SchedulerInbox::Meter(readings) => return self.note_readings(&from.name.into(), readings),
            SchedulerInbox::Unfit(unfit) => return self.note_unfit(&from.name.into(), &unfit),
            SchedulerInbox::Accept(accept) => return self.note_acceptances(&from.name.into(), accept),
            SchedulerInbox::Images(report) => return self.note_images(&from.name.into(), report),
            // The rest concern only the roster.
            _ => return,
        };
        match message {
            ToScheduler::Command(command) => {
                let result = self.carry_out(command);
                self.answer(reply, result);
            }
            ToScheduler::Propose(proposals) => self.commit_proposals(from.name, proposals),
            ToScheduler::Order(orders) => self.obey(from.name, orders),
            ToScheduler::Register(register) => self.register(from.name.into(), register),
            ToScheduler::Report(report) => self.report(&from.name.into(), report),
            ToScheduler::Heartbeat(heartbeat) => self.heartbeat(&from.name.into(), &heartbeat),
            ToScheduler::Renew(lease) => self.renew(from.name.into(), lease),
        }
    }

    pub fn stored(&mut self) {
        let batch = self.sealed.pop_front().expect("only a batch that was being written is stored");
        self.writing = false;
        self.released.extend(batch.effects);
        if self.now.mono.since(self.last_stored) > LONGEST_GAP {
            self.connected_since = self.now.mono;
        }
        self.last_stored = self.now.mono;
    }

    fn ledger(&self) -> &Ledger {
        self.replica.ledger()
    }

    /// The mark of the batch that is being drafted.
    fn next_mark(&self) -> Mark {
        Mark { revision: self.replica.revision().next(), leader: self.instance }
    }

    /// Makes sure that there is a next batch.
    fn begin(&mut self) {
        self.draft.get_or_insert_with(|| Draft::new(self.instance, self.now.wall));
    }

    /// Writes a record, and then one for each reservation that it has overtaken.
    fn write(&mut self, record: Record) {
        let draft = self.draft.get_or_insert_with(|| Draft::new(self.instance, self.now.wall));
        self.replica.write(draft, record);
        while let Some(node) = draft.changes.reservations_to_review.pop() {
            if let Some(record) = self.replica.ledger().review_reservation(&node) {
                self.replica.write(draft, record);
            }
        }
        self.gangs_to_review.extend(mem::take(&mut draft.changes.gangs_to_review));
    }

    /// Sends something, but only once the draft is stored.
    fn tell(&mut self, effect: Effect) {
        self.begin();
        self.held.push(effect);
    }

    fn is_draft_full(&self) -> bool {
        self.draft.as_ref().is_some_and(|draft| draft.bytes() >= BATCH_BYTES || self.held.len() >= BATCH_EFFECTS)
    }

    fn seal_if_full(&mut self) {
        if self.is_draft_full() {
            self.seal();
        }
    }

    fn seal(&mut self) {
        let Some(mut draft) = self.draft.take() else { return };
        let bytes = self.replica.seal(&draft);
        let mut effects = mem::take(&mut self.held);
        draft.changes.nodes.extend(mem::take(&mut self.due_nodes));
        draft.changes.jobs.append(&mut self.due_jobs);
        effects.extend(draft.changes.nodes.iter().filter_map(|node| self.assignments(node)));
        effects.extend(draft.changes.jobs.iter().filter_map(|job| self.brief(*job)));
        self.sealed.push_back(Sealed { revision: self.replica.revision(), bytes, effects });
    }

    fn keep_house(&mut self) {
        self.last_housekeeping = self.now.mono;
        self.begin();
        let chores = [
            Self::check_nodes,
            Self::check_masters,
            Self::end_postponements,
            Self::try_rested_nodes,
            Self::try_launches_again,
            Self::forget_absent_nodes,
            Self::remind_masters,
            Self::forget_refills,
            Self::trim_history,
        ];
        for chore in chores {
            self.seal_if_full();
            chore(self);
        }
    }

    fn trim_history(&mut self) {
        for _ in 0..BATCH_EFFECTS {
            let jobs = self.ledger().finished().len();
            let too_many_tasks = jobs > HISTORY_FLOOR && self.ledger().finished_tasks() > limits::TASKS_PER_JOB;
            if jobs <= self.settings.history_jobs && !too_many_tasks {
                break;
            }
            self.write(Record::ForgotOldest);
        }
    }
}
