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
    queue::{Queue, QueueView},
    resize::SizeRange,
};
use neap_policy::shares::division::{self, Claimant};

use super::{Views, page};

/// A planner is shown this many tasks of each job, and this many jobs on a page.
const TASKS_SHOWN: usize = 20;
const JOBS_SHOWN: usize = 10;
const QUEUES_PER_PAGE: usize = limits::PAGE_ITEMS / 2;

impl Views {
    pub fn queues(&self, from: Option<&QueueName>) -> QueuePage {
        let listed = self.queue_views().into_values().filter(|queue| Some(&queue.name) >= from);
        let (queues, next) = page(listed, QUEUES_PER_PAGE);
        QueuePage { queues, next: next.map(|queue| queue.name) }
    }

    pub fn queue_views(&self) -> BTreeMap<QueueName, QueueView> {
        let ledger = self.ledger();
        let mut views = BTreeMap::new();
        for name in ledger.queue_names() {
            let allocated = ledger.charged(&name, Class::Guaranteed);
            let view = QueueView {
                name: name.clone(),
                settings: ledger.queue(&name).clone(),
                share: Resources::default(),
                demand: allocated.clone(),
                allocated,
                opportunistic: ledger.charged(&name, Class::Opportunistic),
                used: Resources::default(),
                jobs: 0,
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
        let ready = ledger.nodes().values().filter(|node| node.state == NodeState::Ready);
        share_out(&mut views, None, &ready.map(|node| node.capacity()).sum());
        views
    }

    /// The tasks that wait in `queue` and in the queues below it, for a planner that keeps no replica.
    pub fn asks(&self, queue: &QueueName, from: JobId) -> AskPage {
        let jobs = self.ledger().jobs().range(from..).map(|(_, job)| job).filter(|job| queue.covers(&job.spec.queue));
        let (jobs, next) = page(jobs.filter(|job| waiting_tasks(self.ledger(), job).next().is_some()), JOBS_SHOWN);
        let tasks = jobs.into_iter().flat_map(|job| waiting_tasks(self.ledger(), job).take(TASKS_SHOWN)).collect();
        AskPage { revision: self.replica().revision(), tasks, next: next.map(|job| job.id) }
    }
}

fn waiting_tasks(ledger: &Ledger, job: &Job) -> impl Iterator<Item = WaitingTask> {
    job.asks.iter().flat_map(move |(id, progress)| {
        progress.waiting.iter().take(progress.placeable() as usize).map(move |index| WaitingTask {
            requires: job.options.requires.clone(),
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

/// The guaranteed room that a job's waiting tasks would take, if all that may run at once were placed.
fn waiting_demand(job: &Job) -> Resources {
    let mut demand = Resources::default();
    for progress in job.asks.values() {
        let range = progress.ask.size.with(&job.resized.sum);
        if range.class.allows(Class::Guaranteed) {
            demand = demand.plus(&range.least.times(progress.placeable()));
        }
    }
    demand
}

/// Divides `whole` among the queues right below `parent`, beside that queue's own jobs, and so on down the tree.
fn share_out(views: &mut BTreeMap<QueueName, QueueView>, parent: Option<&QueueName>, whole: &Resources) {
    let names: Vec<QueueName> = views.keys().filter(|name| name.parent().as_ref() == parent).cloned().collect();
    let mut claimants: Vec<Claimant> =
        names.iter().map(|name| Claimant { queue: &views[name].settings, demand: &views[name].demand }).collect();
    // The parent's own jobs share like one more queue, with the default settings.
    let default_settings = Queue::default();
    let below = claimants.iter().map(|claimant| claimant.demand).sum();
    let own_demand = parent.map(|parent| views[parent].demand.minus(&below));
    if let Some(demand) = &own_demand {
        claimants.push(Claimant { queue: &default_settings, demand });
    }
    for (name, share) in names.iter().zip(division::divide(whole, &claimants)) {
        share_out(views, Some(name), &share);
        if let Some(view) = views.get_mut(name) {
            view.share = share;
        }
    }
}
