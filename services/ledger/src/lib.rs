//! The state of a cluster, as a fold over the journal.
//!
//! The scheduler decides which [`Record`]s to write, and the `fold` module says what they mean. Every replica that applies the
//! same records has the same ledger and derives the same events. Nothing here reads a clock or does I/O.

mod accounts;
mod alike;
mod container;
mod explain;
mod first_size;
mod fit;
mod fold;
mod gang;
mod history;
mod images;
mod index;
mod job;
mod kinds;
mod largest;
mod level1;
mod loads;
mod node;
mod outcomes;
mod priorities;
mod promises;
mod queues;
mod recent;
mod replica;
mod rollback;
mod sizes;
mod snapshot;
mod usage;
mod user_limits;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use neap_journal::{snapshot::RecentUse, usage::Meters};
use neap_messages::{
    Class, Code, ContainerId, EventSeq, Generation, JobId, KindName, Memory, Millis, NodeName, OnNodeLost, ProfileName,
    QueueName, Refusal, Timestamp, Token, UserName,
    capacity::Tenant,
    codec,
    command::{Caller, Receipt},
    event::Event,
    journal::Mark,
    planner::Waiter,
    queue::Queue,
    queue_rules::QueueRules,
    resize::SizeRange,
    upgrade::Level,
    usage::Consumed,
};
use neap_policy::{sizes::tightest, victims};
use rustc_hash::FxHashSet;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

pub use neap_journal::{LaunchFailure, Outlook, OwnPriority, Record, snapshot::Snapshot};

pub use crate::{
    accounts::{Account, Accounts},
    alike::Likeness,
    container::{Container, Containers},
    fit::Need,
    gang::{GANG_ASK, GangNeed, GangState, Part},
    history::{History, Outcome},
    index::Backlog,
    job::{ForcedEnd, Incidents, Job, Jobs, LaunchFailures, OpenAsk, PackedAsk, PackedLaunch, PackedSpec, Stage, Task},
    kinds::{Kind, Kinds},
    loads::Loads,
    node::{Node, Nodes, Reserved},
    outcomes::capacity_of,
    priorities::Rank,
    promises::Promise,
    queues::Minima,
    replica::{Draft, Replica, StoreError},
    sizes::Sizes,
    usage::UsageBook,
    user_limits::Holding,
};
use crate::{index::Index, usage::Charge};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// Which formats are written. An empty journal is at level 1 until its first record raises that.
    level: Level,
    /// The instance of the scheduler that leads, unless it has resigned.
    leader: Option<Token>,
    /// The first batch of each of the latest leaders, oldest first.
    leader_terms: VecDeque<Mark>,
    /// Leaders of whom the journal is known to have lost batches.
    rolled_back_leaders: BTreeSet<Token>,
    nodes: Nodes,
    /// The highest generation of any node that has been forgotten. A new node begins there, since it may be one of those. Its
    /// session could otherwise get the number of an earlier one, whose late reports would then count.
    forgotten_generation: Generation,
    queues: BTreeMap<QueueName, Queue>,
    /// Only a queue that has rules has an entry.
    rules: BTreeMap<QueueName, QueueRules>,
    recent: Option<RecentUse>,
    profiles: BTreeMap<ProfileName, SizeRange>,
    kinds: Kinds,
    jobs: Jobs,
    containers: Containers,
    meters: Meters,
    /// Finished jobs, in the order in which they finished.
    finished: VecDeque<JobId>,
    /// The answers to the most recent commands, oldest first.
    receipts: VecDeque<(Token, Receipt)>,
    last_job: JobId,
    last_container: ContainerId,
    last_event: EventSeq,
    index: Index,
}

/// What some records touched, so that a reader need not look at anything else.
#[derive(Debug, Default)]
pub struct Changes {
    /// The ledger was replaced, and anything may differ.
    pub reset: bool,
    pub nodes: FxHashSet<NodeName>,
    pub jobs: BTreeSet<JobId>,
    /// Whether any queue has changed.
    pub queues: bool,
    /// Whether what is known of any kind has changed, other than by the end of a task.
    pub kinds: bool,
    /// Kinds about which nothing had been known.
    pub new_kinds: Vec<KindName>,
    /// Containers that have left the ledger.
    pub ended: Vec<ContainerId>,
    /// Only a replica with an archive derives the events.
    pub events: Vec<Event>,
    /// Nodes whose reservation may be out of date. The leader takes them after each record, and reviews each.
    pub reservations_to_review: Vec<NodeName>,
    /// Gangs whose containers have changed. The leader takes them too.
    pub gangs_to_review: BTreeSet<JobId>,
    /// What the replica has yet to enter in its usage.
    charges: Vec<Charge>,
    time: Timestamp,
}

impl Ledger {
    pub fn level(&self) -> Level {
        self.level
    }

    /// Refuses what level 1 has no record for.
    pub fn must_be_upgraded(&self) -> Result<(), Refusal> {
        if self.level < Level::TWO {
            return Err(Code::Conflict.because("an operator must run `neap upgrade finish` first"));
        }
        Ok(())
    }

    pub fn leader(&self) -> Option<Token> {
        self.leader
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn node(&self, name: &NodeName) -> Result<&Node, Refusal> {
        let unknown = || Code::NotFound.because(format!("there is no node named {name}: `neap nodes` lists them"));
        self.nodes.get(name).ok_or_else(unknown)
    }

    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    pub fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub fn job(&self, id: JobId) -> Result<&Job, Refusal> {
        self.jobs.get(&id).ok_or_else(|| {
            let gone = id > JobId(0) && id <= self.last_job;
            let problem = if gone { "is too old to be in the history" } else { "does not exist" };
            Code::NotFound.because(format!("job {id} {problem}: `neap ps --all` lists the jobs"))
        })
    }

    pub fn containers(&self) -> &Containers {
        &self.containers
    }

    /// What has been counted of a container of `node`, which may have been given up with that node. `None` if no
    /// further reading of it counts.
    pub fn open_meter(&self, id: ContainerId, node: &NodeName) -> Option<Consumed> {
        if let Some(container) = self.containers.get(&id) {
            let meter = self.meters.running.get(&id).copied().unwrap_or_default();
            return if container.node == *node && !meter.is_final { Some(meter.counted) } else { None };
        }
        let lost = self.meters.lost.get(&id)?;
        if lost.payer.node.as_ref() == Some(node) { Some(lost.counted) } else { None }
    }

    /// A running container's CPU time, as of its last reading.
    pub fn cpu_time_of(&self, id: ContainerId) -> Option<Millis> {
        self.meters.running.get(&id).map(|meter| meter.counted.cpu_time)
    }

    /// The guaranteed containers on a node that have not been told to stop. `used` gives their measured memory. In
    /// place of a priority, each has its place in the order of leaving.
    pub fn victim_candidates(&self, node: &Node, used: impl Fn(ContainerId) -> Option<Memory>) -> Vec<Tenant> {
        let mut candidates = Vec::new();
        for id in node.containers.values() {
            let container = &self.containers[id];
            let sizes = &container.sizes;
            if container.stop.is_none() && sizes.booked() == Class::Guaranteed {
                candidates.push(Tenant {
                    id: container.id,
                    attempt: container.attempt,
                    priority: 0,
                    size: sizes.charge().clone(),
                    least: tightest(sizes.range(), sizes.charge(), used(container.id)),
                });
            }
        }
        victims::give_places(&mut candidates, |id| self.priorities_of(&self.containers[&id]));
        candidates
    }

    /// Whether any of the node's containers must be gone before its task runs elsewhere.
    pub fn has_leases(&self, node: &Node) -> bool {
        node.containers.values().map(|id| &self.containers[id]).any(|Container { attempt, ask, .. }| {
            self.jobs[&attempt.job].asks[ask].ask.launch.on_node_lost == OnNodeLost::Stop
        })
    }

    /// The jobs that are ended if their own master stays away.
    pub fn watched(&self) -> &BTreeSet<JobId> {
        &self.index.watched
    }

    /// The nodes that have a reservation: for one job, or for any.
    pub fn reserved_nodes(&self, job: Option<JobId>) -> impl Iterator<Item = &Node> {
        let from = self.index.reservations.range((job.unwrap_or_default(), None)..);
        let of_job = from.take_while(move |(found, _)| job.is_none_or(|job| job == *found));
        of_job.flat_map(|(_, node)| node).map(|node| &self.nodes[node])
    }

    /// The node that is reserved for `waiter`.
    pub fn reservation_of(&self, waiter: Waiter) -> Option<&Node> {
        let is_for_waiter = |node: &&Node| node.reserved.as_ref().is_some_and(|reserved| reserved.is_for(waiter));
        match waiter {
            Waiter::Task { job, .. } => self.reserved_nodes(Some(job)).find(is_for_waiter),
            Waiter::Increase { container } => {
                Some(&self.nodes[&self.containers.get(&container)?.node]).filter(is_for_waiter)
            }
        }
    }

    /// The jobs that wait for no other, and whose submitted tasks are not an ask yet.
    pub fn unopened(&self) -> &BTreeSet<JobId> {
        &self.index.unopened
    }

    /// A job that waits for a time which is no later than `now`.
    pub fn job_whose_time_has_come(&self, now: Timestamp) -> Option<JobId> {
        self.index.postponed.first().filter(|(time, _)| *time <= now).map(|(_, job)| *job)
    }

    /// The jobs that wait for a decision from their master.
    pub fn need_master(&self) -> &BTreeSet<JobId> {
        &self.index.need_master
    }

    /// The key under which a command's receipt is kept. A command counts as a repeat only if its request id, its caller
    /// and its kind are all the same.
    pub fn receipt_key(request: Token, caller: &Caller, kind: &str) -> Token {
        let identity = codec::encode(&(request, &caller.name, kind));
        Token(Uuid::from_u128(xxh3_128(&identity)))
    }

    /// The answer that a command got, if it has taken effect already.
    pub fn receipt(&self, request: Token) -> Option<Receipt> {
        self.index.receipts.get(&request).copied()
    }

    pub fn last_job(&self) -> JobId {
        self.last_job
    }

    pub fn last_container(&self) -> ContainerId {
        self.last_container
    }

    pub fn last_event(&self) -> EventSeq {
        self.last_event
    }

    /// Finished jobs, in the order in which they finished.
    pub fn finished(&self) -> &VecDeque<JobId> {
        &self.finished
    }

    /// What the user's unfinished jobs come to.
    pub fn backlog_of(&self, user: &UserName) -> Backlog {
        self.index.backlogs.get(user).copied().unwrap_or_default()
    }

    /// How many tasks the finished jobs have together.
    pub fn finished_tasks(&self) -> u64 {
        self.index.finished_tasks
    }
}
