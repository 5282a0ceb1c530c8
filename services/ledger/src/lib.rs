//! The state of a cluster, as a fold over the journal.
//!
//! The scheduler decides which [`Record`]s to write; [`Ledger::apply`] is what they mean. Every replica that applies the
//! same records has the same ledger and derives the same events. Nothing here reads a clock or does I/O.

mod accounts;
mod container;
mod explain;
mod fit;
mod fold;
mod history;
mod job;
mod level1;
mod loads;
mod node;
mod outcomes;
mod queues;
mod replica;
mod rollback;
mod sizes;
mod snapshot;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use neap_messages::{
    Class, Code, ContainerId, EventSeq, JobId, Memory, NodeName, OnNodeLost, ProfileName, QueueName, Refusal,
    Timestamp, Token,
    capacity::Tenant,
    codec,
    command::{Caller, Receipt},
    event::Event,
    journal::Mark,
    planner::Waiter,
    queue::Queue,
    resize::SizeRange,
    upgrade::Level,
};
use rustc_hash::FxHashSet;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

pub use neap_journal::{Record, snapshot::Snapshot};

pub use crate::{
    accounts::Account,
    container::{Container, Containers},
    fit::{Need, Rank},
    history::{History, Outcome},
    job::{Job, Stage, Standing, Task, Verdict},
    loads::Loads,
    node::{Node, Nodes, Reserved},
    outcomes::capacity_of,
    queues::Keeping,
    replica::{Draft, Replica, StoreError},
    sizes::Sizes,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// Which formats are written. An empty journal is at level 1 until its first record raises that.
    level: Level,
    /// The instance of the scheduler that leads, unless it has resigned.
    leader: Option<Token>,
    /// The latest leaders, oldest first, each with its first batch.
    reigns: VecDeque<Mark>,
    /// Leaders of whom the journal is known to have lost batches.
    cut_short: BTreeSet<Token>,
    nodes: Nodes,
    queues: BTreeMap<QueueName, Queue>,
    profiles: BTreeMap<ProfileName, SizeRange>,
    jobs: BTreeMap<JobId, Job>,
    containers: Containers,
    /// Finished jobs, in the order in which they finished.
    finished: VecDeque<JobId>,
    /// The most recent commands, oldest first.
    receipts: VecDeque<(Token, Receipt)>,
    last_job: JobId,
    last_container: ContainerId,
    last_event: EventSeq,
    index: Index,
}

/// Derived from the rest of the ledger, and not stored.
#[derive(Clone, Debug, Default, PartialEq)]
struct Index {
    accounts: accounts::Accounts,
    /// Jobs that wait for no other, and whose submitted tasks are not an ask yet.
    unopened: BTreeSet<JobId>,
    need_master: BTreeSet<JobId>,
    /// Jobs that are ended if their own master stays away.
    watched: BTreeSet<JobId>,
    /// The unfinished jobs that start after each.
    dependents: BTreeMap<JobId, BTreeSet<JobId>>,
    stopping: BTreeSet<ContainerId>,
    /// Containers that wait for an increase: highest rank first, then oldest.
    growing: BTreeSet<(Reverse<Rank>, ContainerId)>,
    reservations: BTreeSet<(JobId, Option<NodeName>)>,
    receipts: BTreeMap<Token, Receipt>,
    finished_tasks: u64,
}

/// In which of the indexes a job is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Filed {
    guaranteed: bool,
    opportunistic: bool,
    is_unopened: bool,
    needs_master: bool,
    is_watched: bool,
}

/// What some records touched, so that a reader need not look at anything else.
#[derive(Debug, Default)]
pub struct Changes {
    /// The ledger was replaced, and anything may differ.
    pub reset: bool,
    pub nodes: FxHashSet<NodeName>,
    pub jobs: BTreeSet<JobId>,
    pub queues: bool,
    pub ended: Vec<ContainerId>,
    /// Only a replica with an archive derives them.
    pub events: Vec<Event>,
    /// Nodes whose reservation may be out of date. The leader takes them after each record, and reviews each.
    pub reservations_to_review: Vec<NodeName>,
    time: Timestamp,
}

impl Ledger {
    pub fn level(&self) -> Level {
        self.level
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

    pub fn jobs(&self) -> &BTreeMap<JobId, Job> {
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

    /// The guaranteed containers on a node that have not been told to stop. `used` gives their measured memory.
    pub fn tenants(&self, node: &Node, used: impl Fn(ContainerId) -> Option<Memory>) -> Vec<Tenant> {
        let staying = node
            .containers
            .values()
            .map(|id| &self.containers[id])
            .filter(|container| container.stop.is_none() && container.sizes.booked() == Class::Guaranteed);
        let tenant = |container: &Container| Tenant {
            id: container.id,
            attempt: container.attempt,
            priority: self.priority_of(container),
            size: container.sizes.charge().clone(),
            least: neap_policy::sizes::tightest(container.sizes.range(), container.sizes.charge(), used(container.id)),
        };
        staying.map(tenant).collect()
    }

    /// Whether any of the node's containers must be gone before its task runs elsewhere.
    pub fn has_leases(&self, node: &Node) -> bool {
        node.containers.values().map(|id| &self.containers[id]).any(|Container { attempt, ask, .. }| {
            self.jobs[&attempt.job].asks[ask].ask.launch.on_node_lost == OnNodeLost::Stop
        })
    }

    /// As a victim. A job's own master goes last.
    pub fn priority_of(&self, Container { attempt, .. }: &Container) -> i32 {
        let job = &self.jobs[&attempt.job];
        if job.is_master(attempt.index) { i32::MAX } else { job.spec.priority }
    }

    /// The jobs that are ended if their own master stays away.
    pub fn watched(&self) -> &BTreeSet<JobId> {
        &self.index.watched
    }

    /// The containers that wait for an increase: highest rank first, then oldest.
    pub fn growing(&self) -> impl Iterator<Item = (Rank, &Container)> {
        self.index.growing.iter().map(|(rank, id)| (rank.0, &self.containers[id]))
    }

    /// The nodes that have a reservation: for one job, or for any.
    pub fn reserved_nodes(&self, job: Option<JobId>) -> impl Iterator<Item = &Node> {
        let from = self.index.reservations.range((job.unwrap_or_default(), None)..);
        let of_job = from.take_while(move |(found, _)| job.is_none_or(|job| job == *found));
        of_job.flat_map(|(_, node)| node).map(|node| &self.nodes[node])
    }

    pub fn reservation_of(&self, waiter: Waiter) -> Option<&Node> {
        let is_its = |node: &&Node| node.reserved.as_ref().is_some_and(|reserved| reserved.waiter == waiter);
        match waiter {
            Waiter::Task { job, .. } => self.reserved_nodes(Some(job)).find(is_its),
            Waiter::Increase { container } => Some(&self.nodes[&self.containers.get(&container)?.node]).filter(is_its),
        }
    }

    /// The jobs that wait for no other, and whose submitted tasks are not an ask yet.
    pub fn unopened(&self) -> &BTreeSet<JobId> {
        &self.index.unopened
    }

    /// The jobs that wait for a decision from their master.
    pub fn need_master(&self) -> &BTreeSet<JobId> {
        &self.index.need_master
    }

    /// A request's id makes it a repeat only of the same kind of command from the same caller.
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

    /// How many tasks the finished jobs have together.
    pub fn finished_tasks(&self) -> u64 {
        self.index.finished_tasks
    }

    /// Builds everything that a snapshot does not hold, and books its `containers`, which come in the order of their ids.
    fn reindex(&mut self, containers: impl Iterator<Item = Box<Container>>) {
        self.index = Index {
            receipts: self.receipts.iter().copied().collect(),
            finished_tasks: self.finished.iter().map(|id| self.jobs[id].counts().total()).sum(),
            ..Index::default()
        };
        let mut latest = BTreeMap::new();
        for mut container in containers {
            match latest.get(&container.attempt.job) {
                Some(alike) if *alike == container.sizes => container.sizes = Arc::clone(alike),
                _ => _ = latest.insert(container.attempt.job, container.sizes.clone()),
            }
            self.book(container);
        }
        for job in self.jobs.values_mut() {
            self.index.file(job);
            self.index.depend(job);
        }
        let reserved =
            self.nodes.values().filter_map(|node| Some((node.reserved.as_ref()?.job, Some(node.name.clone()))));
        self.index.reservations = reserved.collect();
    }

    /// Enters a container in the sums of its node and its account, and in the indexes.
    fn book(&mut self, container: Box<Container>) {
        let job = self.jobs.get_mut(&container.attempt.job).expect("a container's job is in the ledger");
        let (class, charge) = (container.sizes.booked(), container.sizes.charge());
        self.nodes.get_mut(&container.node).host(&container);
        self.index.accounts.edit(job, |account| account.charged[class] += charge);
        self.index.growing.extend(Index::growth_key(&container, job));
        self.index.stopping.extend(container.stop.map(|_| container.id));
        if container.may_be_promoted() {
            job.promotable.insert(container.id);
            self.index.file(job);
        }
        self.containers.0.insert(container.id, container);
    }

    fn unbook(&mut self, id: ContainerId) -> Box<Container> {
        let container = self.containers.0.remove(&id).expect("a record's container is in the ledger");
        let job = self.jobs.get_mut(&container.attempt.job).expect("a container's job is in the ledger");
        let (class, charge) = (container.sizes.booked(), container.sizes.charge());
        self.nodes.get_mut(&container.node).release(&container);
        self.index.accounts.edit(job, |account| account.charged[class] -= charge);
        Index::growth_key(&container, job).map(|key| self.index.growing.remove(&key));
        self.index.stopping.remove(&id);
        if job.promotable.remove(&id) {
            self.index.file(job);
        }
        container
    }
}

impl Index {
    fn growth_key(container: &Container, job: &Job) -> Option<(Reverse<Rank>, ContainerId)> {
        container.is_growing().then(|| (Reverse(Rank::of(container, job)), container.id))
    }

    /// It is called for every record, and nearly always finds nothing to do.
    fn file(&mut self, job: &mut Job) {
        let [guaranteed, opportunistic] = [Class::Guaranteed, Class::Opportunistic].map(|class| job.could_use(class));
        let is_unopened = job.is_unopened();
        let filed = Filed {
            guaranteed,
            opportunistic,
            is_unopened,
            needs_master: job.needs_master(),
            is_watched: job.is_watched(),
        };
        if std::mem::replace(&mut job.filed, filed) != filed {
            self.accounts.file(job);
            if is_unopened {
                self.unopened.insert(job.id);
            } else {
                self.unopened.remove(&job.id);
            }
            _ = if filed.needs_master { self.need_master.insert(job.id) } else { self.need_master.remove(&job.id) };
            _ = if filed.is_watched { self.watched.insert(job.id) } else { self.watched.remove(&job.id) };
        }
    }

    fn depend(&mut self, job: &Job) {
        job.awaited.iter().for_each(|other| _ = self.dependents.entry(*other).or_default().insert(job.id));
    }

    fn forget_dependence(&mut self, job: JobId, awaited: &BTreeSet<JobId>) {
        for other in awaited {
            if self.dependents.get_mut(other).is_some_and(|jobs| jobs.remove(&job) && jobs.is_empty()) {
                self.dependents.remove(other);
            }
        }
    }
}
