//! Converting between the ledger and its stored form, whose types are in `neap-journal`.

use std::collections::{BTreeMap, BTreeSet};

use neap_journal::{Rows, history as stored_history, snapshot as stored};
use neap_messages::{Millis, codec::DecodeError, gang::Endpoint, upgrade::Level};

use crate::{
    Container, ForcedEnd, GangState, History, Job, Kinds, Ledger, Node, OpenAsk, Outcome, Outlook, Rank, Reserved,
    Sizes, Stage, Task,
    index::{Index, IndexFlags},
    job::{Controls, Exception, Incidents, Resizes},
    level1,
};

impl Ledger {
    pub(crate) fn to_stored(&self) -> stored::Ledger {
        let containers = self.containers.0.iter().map(|(id, container)| (*id, Box::new(store_container(container))));
        let with_outlook = self.containers.values().filter(|container| container.outlook != Outlook::default());
        let endpoint_of = |container: &Container| Some((container.id, *container.endpoint.clone()?));
        stored::Ledger {
            endpoints: self.containers.values().filter_map(endpoint_of).collect(),
            outlooks: with_outlook.map(|container| (container.id, container.outlook)).collect(),
            kinds: self.kinds.to_stored(),
            meters: self.meters.clone(),
            rules: self.rules.clone(),
            recent: self.recent.clone(),
            leader: self.leader,
            leader_terms: self.leader_terms.iter().copied().collect(),
            rolled_back_leaders: self.rolled_back_leaders.clone(),
            nodes: self.nodes.values().map(|node| store_node(node, self.level)).collect(),
            queues: self.queues.clone(),
            profiles: self.profiles.clone(),
            jobs: self.jobs.iter().map(|(id, job)| (*id, Box::new(store_job(job)))).collect(),
            containers: Rows::encode(containers),
            finished: self.finished.iter().copied().collect(),
            receipts: self.receipts.iter().copied().collect(),
            last_job: self.last_job,
            last_container: self.last_container,
            last_event: self.last_event,
        }
    }

    pub(crate) fn from_stored(stored: stored::Ledger, level: Level) -> Result<Self, DecodeError> {
        let mut jobs = BTreeMap::new();
        for (id, job) in stored.jobs {
            let mut job = restore_job(*job)?;
            job.weigh();
            jobs.insert(id, job);
        }
        let mut ledger = Self {
            level,
            leader: stored.leader,
            leader_terms: stored.leader_terms.into(),
            rolled_back_leaders: stored.rolled_back_leaders,
            nodes: stored.nodes.into_iter().map(restore_node).collect(),
            queues: stored.queues,
            profiles: stored.profiles,
            kinds: Kinds::from_stored(stored.kinds),
            jobs,
            containers: Default::default(),
            meters: stored.meters,
            rules: stored.rules,
            recent: stored.recent,
            finished: stored.finished.into(),
            receipts: stored.receipts.into(),
            last_job: stored.last_job,
            last_container: stored.last_container,
            last_event: stored.last_event,
            index: Index::default(),
        };
        let outlook_of = |id| stored.outlooks.get(&id).copied().unwrap_or_default();
        let containers = stored.containers.decode()?.into_iter();
        ledger.reindex(
            containers.map(|(id, container)| restore_container(*container, outlook_of(id), stored.endpoints.get(&id))),
        );
        Ok(ledger)
    }
}

fn store_node(node: &Node, level: Level) -> stored::Node {
    stored::Node {
        name: node.name.clone(),
        state: node.state,
        profile: node.profile.clone(),
        request: node.request,
        session: node.session,
        generation: node.generation,
        supply: node.supply.clone(),
        terms: node.terms.clone(),
        drain: node.drain,
        directed: node.directed,
        set_aside: node.set_aside.clone(),
        reserved: node.reserved.clone().map(Into::into),
        harvest: node.harvest,
        capacity: if level >= Level::TWO { Some(node.capacity.clone()) } else { None },
        capabilities: node.capabilities.clone(),
        protection: node.protection.clone(),
        address: node.address.clone(),
        images: node.images.clone(),
    }
}

/// The node's sums are left empty. They are filled as its containers are booked.
fn restore_node(node: stored::Node) -> Node {
    Node {
        capacity: node.capacity.unwrap_or_else(|| level1::capacity(&node.supply, &node.terms.lending)),
        name: node.name,
        state: node.state,
        profile: node.profile,
        capabilities: node.capabilities,
        protection: node.protection,
        address: node.address,
        images: node.images,
        request: node.request,
        session: node.session,
        generation: node.generation,
        supply: node.supply,
        terms: node.terms,
        drain: node.drain,
        directed: node.directed,
        set_aside: node.set_aside,
        reserved: node.reserved.map(Into::into),
        harvest: node.harvest,
        allocated: Default::default(),
        opportunistic: Default::default(),
        overshoot: Default::default(),
        expected_growth: Default::default(),
        lasting: Default::default(),
        promised_overshoot: Default::default(),
        ordinary: 0,
        promised: 0,
        promised_or_lasting: BTreeSet::new(),
        containers: BTreeMap::new(),
    }
}

fn store_job(job: &Job) -> stored::Job {
    let store_ask = |open: &OpenAsk| stored::OpenAsk {
        ask: open.ask.clone(),
        waiting: open.waiting.clone(),
        placed: open.placed,
        kept_back: open.kept_back.clone(),
    };
    let store_exception =
        |exception: &Exception| stored::Exception { resized: exception.resized.into(), needs: exception.needs };
    stored::Job {
        id: job.id,
        owner: job.owner.clone(),
        spec: job.spec.clone(),
        submitted: job.submitted,
        ended: job.ended,
        awaited: job.awaited.clone(),
        tenure: job.tenure,
        own_tenure: job.own_tenure,
        forced_end: job.forced_end.clone().map(|end| stored::ForcedEnd { state: end.state, note: end.note }),
        sealed: job.sealed,
        unasked: job.unasked.clone(),
        asks: job.asks.iter().map(|(id, open)| (*id, store_ask(open))).collect(),
        tasks: Rows::encode(job.tasks.iter().map(|(index, task)| (*index, store_task(task)))),
        undecided: job.undecided.clone(),
        resting: job.resting.clone(),
        attempted: job.attempted.clone(),
        resized: job.resized.into(),
        exceptions: job.exceptions.iter().map(|(index, exception)| (*index, store_exception(exception))).collect(),
        peak: job.peak.clone(),
        cpu_time: if job.cpu_time > Millis(0) { Some(job.cpu_time) } else { None },
        cut_short: job.cut_short,
        indices: job.indices.clone(),
        running: job.running.clone(),
        succeeded: job.succeeded.clone(),
        failed: job.failed.clone(),
        cancelled: job.cancelled.clone(),
        failures: job.failures.clone(),
        options: job.options.clone(),
        gang: job.gang.clone().map(|gang| stored::Gang {
            peers: gang.peers,
            failures: gang.failures,
            cause: gang.cause,
        }),
        controls: job.controls.clone().map(|controls| Box::new((*controls).into())),
        incidents: job.incidents.clone().map(|incidents| Box::new((*incidents).into())),
    }
}

fn restore_job(job: stored::Job) -> Result<Job, DecodeError> {
    let restore_ask = |open: stored::OpenAsk| OpenAsk {
        ask: open.ask,
        waiting: open.waiting,
        placed: open.placed,
        kept_back: open.kept_back,
    };
    let restore_exception =
        |exception: stored::Exception| Exception { resized: exception.resized.into(), needs: exception.needs };
    Ok(Job {
        id: job.id,
        owner: job.owner,
        weight: 0,
        incidents: job.incidents.map(|incidents| Box::new((*incidents).into())),
        controls: job.controls.map(|controls| Box::new((*controls).into())),
        spec: job.spec,
        options: job.options,
        gang: job.gang.map(|stored::Gang { peers, failures, cause }| GangState { peers, failures, cause }.into()),
        submitted: job.submitted,
        ended: job.ended,
        awaited: job.awaited,
        tenure: job.tenure,
        own_tenure: job.own_tenure,
        forced_end: job.forced_end.map(|end| ForcedEnd { state: end.state, note: end.note }),
        sealed: job.sealed,
        unasked: job.unasked,
        asks: job.asks.into_iter().map(|(id, open)| (id, restore_ask(open))).collect(),
        tasks: job.tasks.decode()?.into_iter().map(|(index, task)| (index, restore_task(task))).collect(),
        undecided: job.undecided,
        resting: job.resting,
        promotable: BTreeSet::new(),
        attempted: job.attempted,
        resized: job.resized.into(),
        exceptions: job
            .exceptions
            .into_iter()
            .map(|(index, exception)| (index, restore_exception(exception)))
            .collect(),
        peak: job.peak,
        cpu_time: job.cpu_time.unwrap_or_default(),
        cut_short: job.cut_short,
        indices: job.indices,
        running: job.running,
        succeeded: job.succeeded,
        failed: job.failed,
        cancelled: job.cancelled,
        failures: job.failures,
        index_flags: IndexFlags::default(),
    })
}

fn store_task(task: &Task) -> stored::Task {
    let stage = match task.stage {
        Stage::Waiting => stored::Stage::Waiting,
        Stage::Placed(container) => stored::Stage::Placed(container),
        Stage::Undecided => stored::Stage::Undecided,
        Stage::Resting => stored::Stage::Resting,
    };
    stored::Task { ask: task.ask, stage, history: task.history.clone().into() }
}

fn restore_task(task: stored::Task) -> Task {
    let stage = match task.stage {
        stored::Stage::Waiting => Stage::Waiting,
        stored::Stage::Placed(container) => Stage::Placed(container),
        stored::Stage::Undecided => Stage::Undecided,
        stored::Stage::Resting => Stage::Resting,
    };
    Task { ask: task.ask, stage, history: task.history.into() }
}

fn store_container(container: &Container) -> stored::Container {
    let Sizes { range, settled, version, granted, applied, charge, class, booked } = Sizes::clone(&container.sizes);
    stored::Container {
        id: container.id,
        attempt: container.attempt,
        ask: container.ask,
        node: container.node.clone(),
        generation: container.generation,
        placed: container.placed,
        sizes: stored::Sizes { range, settled, version, granted, applied, charge, class, booked },
        reported: container.reported,
        start: container.start,
        stop: container.stop,
        stop_note: container.stop_note.clone(),
        preempt_at: container.preempt_at,
    }
}

fn restore_container(container: stored::Container, outlook: Outlook, endpoint: Option<&Endpoint>) -> Box<Container> {
    let stored::Sizes { range, settled, version, granted, applied, charge, class, booked } = container.sizes;
    Box::new(Container {
        id: container.id,
        attempt: container.attempt,
        ask: container.ask,
        node: container.node,
        generation: container.generation,
        placed: container.placed,
        sizes: Sizes { range, settled, version, granted, applied, charge, class, booked }.into(),
        outlook,
        is_lasting: false,
        is_in_gang: false,
        endpoint: endpoint.cloned().map(Box::new),
        reported: container.reported,
        start: container.start,
        stop: container.stop,
        stop_note: container.stop_note,
        preempt_at: container.preempt_at,
    })
}

impl From<History> for stored_history::History {
    fn from(History { turns, attempts, failures, stays, last, short_runs }: History) -> Self {
        let last = last.map(|last| {
            let Outcome { class, size, start, exit, range } = *last;
            stored_history::Outcome { class, size, start, exit, range }
        });
        Self { turns, attempts, failures, stays, last, short_runs }
    }
}

impl From<stored_history::History> for History {
    fn from(history: stored_history::History) -> Self {
        let stored_history::History { turns, attempts, failures, stays, last, short_runs } = history;
        let last = last.map(|last| {
            let stored_history::Outcome { class, size, start, exit, range } = last;
            Box::new(Outcome { class, size, start, exit, range })
        });
        Self { turns, attempts, failures, stays, last, short_runs }
    }
}

impl From<Incidents> for stored::Incidents {
    fn from(Incidents { restarts, latest_restarts, launch_failures, cancelled_by }: Incidents) -> Self {
        Self { restarts, latest_restarts, launch_failures, cancelled_by }
    }
}

impl From<stored::Incidents> for Incidents {
    fn from(stored::Incidents { restarts, latest_restarts, launch_failures, cancelled_by }: stored::Incidents) -> Self {
        Self { restarts, latest_restarts, launch_failures, cancelled_by }
    }
}

impl From<Controls> for stored::Controls {
    fn from(controls: Controls) -> Self {
        Self {
            not_before: controls.not_before,
            is_suspended: controls.is_suspended,
            suspension_exceptions: controls.suspension_exceptions,
            awaited_tasks: controls.awaited_tasks,
            skipped: controls.skipped,
            unmet: controls.unmet,
            has_new_time_limit: controls.has_new_time_limit,
        }
    }
}

impl From<stored::Controls> for Controls {
    fn from(stored: stored::Controls) -> Self {
        Self {
            not_before: stored.not_before,
            is_suspended: stored.is_suspended,
            suspension_exceptions: stored.suspension_exceptions,
            awaited_tasks: stored.awaited_tasks,
            skipped: stored.skipped,
            unmet: stored.unmet,
            has_new_time_limit: stored.has_new_time_limit,
        }
    }
}

impl From<Resizes> for stored::Resizes {
    fn from(Resizes { sum, before }: Resizes) -> Self {
        Self { sum, before }
    }
}

impl From<stored::Resizes> for Resizes {
    fn from(stored::Resizes { sum, before }: stored::Resizes) -> Self {
        Self { sum, before }
    }
}

impl From<Reserved> for neap_journal::Reserved {
    fn from(Reserved { waiter, job, index, rank, wants, own, gang }: Reserved) -> Self {
        let Rank { paused, entitled, priority } = rank;
        Self { waiter, job, index, rank: neap_journal::Rank { paused, entitled, priority }, wants, own, gang }
    }
}

impl From<neap_journal::Reserved> for Reserved {
    fn from(neap_journal::Reserved { waiter, job, index, rank, wants, own, gang }: neap_journal::Reserved) -> Self {
        let neap_journal::Rank { paused, entitled, priority } = rank;
        Self { waiter, job, index, rank: Rank { paused, entitled, priority }, wants, own, gang }
    }
}
