//! Describing queues: what each has, wants and is due, and what waits in it.

use std::collections::BTreeMap;

use neap_ledger::{Job, Ledger};
use neap_messages::{
    Class, JobId, QueueName, Resources,
    admin::QueuePage,
    incidents::Incidents,
    limits,
    node::NodeState,
    planner::{AskPage, WaitingTask},
    queue::{QueueView, Weight},
    resize::SizeRange,
};
use neap_policy::shares::turns::{self, Recent};

use super::{
    Views, page,
    shares::{shares, waiting_demand},
};

/// A planner is shown this many tasks of each job, and this many jobs on a page.
const TASKS_SHOWN: usize = 20;
const JOBS_SHOWN: usize = 10;
const QUEUES_PER_PAGE: usize = limits::PAGE_ITEMS / 2;

impl Views {
    pub fn queues(&self, from: Option<&QueueName>) -> QueuePage {
        let names = self.ledger().queue_names().into_iter().filter(|name| Some(name) >= from);
        let (names, next) = page(names, QUEUES_PER_PAGE);
        QueuePage { queues: self.views_of_queues(names).into_values().collect(), next }
    }

    pub fn queue_view(&self, name: &QueueName) -> Option<QueueView> {
        if self.ledger().has_queue(name) { self.views_of_queues(vec![name.clone()]).remove(name) } else { None }
    }

    pub fn queue_views(&self) -> BTreeMap<QueueName, QueueView> {
        self.views_of_queues(self.ledger().queue_names())
    }

    fn views_of_queues(&self, names: Vec<QueueName>) -> BTreeMap<QueueName, QueueView> {
        let ledger = self.ledger();
        let ready = ledger.nodes().values().filter(|node| node.state == NodeState::Ready);
        let whole: Resources = ready.map(|node| node.capacity()).sum();
        let mut shares = shares(ledger, &whole);
        let mut recent_use = recent_use(ledger);
        let mut views = BTreeMap::new();
        for name in names {
            let allocated = ledger.charged(&name, Class::Guaranteed);
            let recent = recent_use.remove(&name).unwrap_or_default();
            let view = QueueView {
                name: name.clone(),
                settings: ledger.queue(&name).clone(),
                share: shares.remove(&name).unwrap_or_default(),
                demand: allocated.clone(),
                allocated,
                opportunistic: ledger.charged(&name, Class::Opportunistic),
                used: Resources::default(),
                jobs: 0,
                recent: turns::weighted_share(&Resources::default(), &recent, &whole, Weight::default()).into(),
                rules: ledger.own_rules(&name),
            };
            views.insert(name, view);
        }
        for job in ledger.jobs().values().filter(|job| job.ended.is_none()) {
            let used = job.containers(None).filter_map(|id| self.container_use.get(&id)).map(|usage| &usage.used).sum();
            let waiting = waiting_demand(job);
            // A job counts in its own queue and in every queue above that.
            for name in job.spec.queue.lineage() {
                if let Some(view) = views.get_mut(&name) {
                    view.used = view.used.plus(&used);
                    view.demand = view.demand.plus(&waiting);
                    view.jobs += 1;
                }
            }
        }
        views
    }

    /// The tasks that wait in `queue` and in the queues below it, for a planner that keeps no replica.
    pub fn asks(&self, queue: &QueueName, from: JobId) -> AskPage {
        let jobs = self.ledger().jobs().listed_from(from).filter(|job| queue.covers(&job.spec.queue));
        let (jobs, next) = page(jobs.filter(|job| waiting_tasks(self.ledger(), job).next().is_some()), JOBS_SHOWN);
        let tasks = jobs.into_iter().flat_map(|job| waiting_tasks(self.ledger(), job).take(TASKS_SHOWN)).collect();
        AskPage { revision: self.replica().revision(), tasks, next: next.map(|job| job.id) }
    }
}

fn waiting_tasks(ledger: &Ledger, job: &Job) -> impl Iterator<Item = WaitingTask> {
    // The built-in planner places the gangs of every queue.
    job.asks.iter().filter(|_| !job.is_gang()).flat_map(move |(id, progress)| {
        progress.waiting.iter().take(progress.placeable() as usize).map(move |index| WaitingTask {
            requires: job.options.requires.clone(),
            nodes: job.options.nodes.clone(),
            not_on: job.passed_over(*id).take(Incidents::NODES_LISTED).cloned().collect(),
            job: job.id,
            master: job.master_generation(),
            ask: *id,
            index,
            turn: job.turn(index),
            owner: job.owner.clone(),
            priority: job.spec.priority,
            size: SizeRange {
                least: ledger.required_size(job, &progress.ask, index),
                ..job.range(&progress.ask, index)
            },
            only_node: progress.ask.node.clone(),
            node_labels: progress.ask.node_labels.clone(),
        })
    })
}

/// What the guaranteed tasks of each queue, and of those below it, have lately had.
fn recent_use(ledger: &Ledger) -> BTreeMap<QueueName, Recent> {
    let mut sums: BTreeMap<QueueName, Recent> = BTreeMap::new();
    for ((queue, _), member) in ledger.members_with_recent_use::<()>(Class::Guaranteed) {
        for name in queue.lineage() {
            sums.entry(name).or_default().add(&member.recent);
        }
    }
    sums
}
