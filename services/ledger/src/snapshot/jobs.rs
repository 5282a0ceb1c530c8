//! Converting between a job and its stored form.

use std::collections::{BTreeMap, BTreeSet, hash_map::Entry};

use internment::ArcIntern;
use litemap::LiteMap;
use neap_journal::{Rows, history as stored_history, snapshot as stored};
use neap_messages::{Ask, Millis, codec::DecodeError, upgrade::Level};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use crate::{
    ForcedEnd, GangState, History, Job, Jobs, OpenAsk, Outcome, PackedAsk, PackedSpec, Stage, Task,
    index::IndexFlags,
    job::{Controls, Environment, Exception, Incidents, Progress, Resizes},
};

/// The jobs of a snapshot that is being written. Each is converted as it is encoded, since all at once would take more memory
/// than the ledger does.
pub struct JobWriter<'a> {
    jobs: &'a Jobs,
    /// Level 1 has each environment with its ask, and so none here.
    environments: Vec<&'a Environment>,
    positions: FxHashMap<&'a Environment, usize>,
    level: Level,
}

impl Serialize for JobWriter<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.jobs.values().map(|job| (job.id, self.store(job))))
    }
}

impl<'a> JobWriter<'a> {
    pub fn new(jobs: &'a Jobs, level: Level) -> Self {
        let mut environments = Vec::new();
        let mut positions = FxHashMap::default();
        if level >= Level::TWO {
            for ask in jobs.values().flat_map(Job::all_asks) {
                if let Entry::Vacant(entry) = positions.entry(&ask.launch.env) {
                    entry.insert(environments.len());
                    environments.push(&ask.launch.env);
                }
            }
        }
        Self { jobs, environments, positions, level }
    }

    pub fn environments(&self) -> Vec<BTreeMap<String, String>> {
        self.environments.iter().map(|environment| BTreeMap::clone(environment)).collect()
    }

    fn store(&self, job: &Job) -> stored::Job {
        let store_exception =
            |exception: &Exception| stored::Exception { resized: exception.resized.into(), needs: exception.needs };
        let store_gang =
            |gang: Box<GangState>| stored::Gang { peers: gang.peers, failures: gang.failures, cause: gang.cause };
        let (work, environment) = self.store_ask(&job.spec.work);
        let progress = &*job.progress;
        stored::Job {
            id: job.id,
            owner: job.owner.clone(),
            spec: job.spec.unpack_with(work),
            environment,
            options: (*job.options).clone(),
            submitted: job.submitted,
            ended: job.ended,
            awaited: job.awaited.clone(),
            tenure: job.tenure,
            sealed: job.sealed,
            unasked: job.unasked.clone(),
            asks: job.asks.iter().map(|(id, open)| (*id, self.store_open_ask(job, open))).collect(),
            indices: job.indices.clone(),
            controls: job.controls.clone().map(|controls| Box::new((*controls).into())),
            own_tenure: progress.own_tenure,
            forced_end: progress.forced_end.clone().map(|end| stored::ForcedEnd { state: end.state, note: end.note }),
            tasks: Rows::encode(progress.tasks.iter().map(|(index, task)| (*index, store_task(task)))),
            undecided: progress.undecided.clone(),
            resting: progress.resting.clone(),
            attempted: progress.attempted.clone(),
            resized: progress.resized.into(),
            exceptions: progress
                .exceptions
                .iter()
                .map(|(index, exception)| (*index, store_exception(exception)))
                .collect(),
            peak: progress.peak.clone(),
            cpu_time: if progress.cpu_time > Millis(0) { Some(progress.cpu_time) } else { None },
            cut_short: progress.cut_short,
            running: progress.running.clone(),
            succeeded: progress.succeeded.clone(),
            failed: progress.failed.clone(),
            cancelled: progress.cancelled.clone(),
            failures: progress.failures.clone(),
            gang: progress.gang.clone().map(store_gang),
            incidents: progress.incidents.clone().map(|incidents| Box::new((*incidents).into())),
        }
    }

    fn store_open_ask(&self, job: &Job, open: &OpenAsk) -> stored::OpenAsk {
        let is_implied = self.level >= Level::TWO && open.ask == job.spec.work;
        let (ask, environment) = if is_implied { None } else { Some(self.store_ask(&open.ask)) }.unzip();
        stored::OpenAsk {
            ask,
            environment: environment.flatten(),
            waiting: open.waiting.clone(),
            placed: open.placed,
            kept_back: open.kept_back.clone(),
        }
    }

    /// Returns the ask, and the position of its environment if that is stored apart from it.
    fn store_ask(&self, ask: &PackedAsk) -> (Ask, Option<usize>) {
        match self.positions.get(&ask.launch.env) {
            Some(position) => (ask.unpack_with(ask.launch.without_env()), Some(*position)),
            None => (ask.unpack(), None),
        }
    }
}

/// Restores the jobs of one snapshot.
pub struct JobReader {
    environments: Vec<Environment>,
}

impl JobReader {
    pub fn new(environments: Vec<BTreeMap<String, String>>) -> Self {
        Self { environments: environments.into_iter().map(ArcIntern::new).collect() }
    }

    pub fn restore(&self, job: stored::Job) -> Result<Job, DecodeError> {
        let restore_exception =
            |exception: stored::Exception| Exception { resized: exception.resized.into(), needs: exception.needs };
        let spec = PackedSpec::packed_by(job.spec, |work| self.restore_ask(work, job.environment));
        let mut asks = LiteMap::with_capacity(job.asks.len());
        for (id, open) in job.asks {
            let ask = open.ask.map_or_else(|| spec.work.clone(), |ask| self.restore_ask(ask, open.environment));
            asks.insert(id, OpenAsk { ask, waiting: open.waiting, placed: open.placed, kept_back: open.kept_back });
        }
        let progress = Progress {
            own_tenure: job.own_tenure,
            forced_end: job.forced_end.map(|end| ForcedEnd { state: end.state, note: end.note }),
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
            incidents: job.incidents.map(|incidents| Box::new((*incidents).into())),
            gang: job.gang.map(|stored::Gang { peers, failures, cause }| GangState { peers, failures, cause }.into()),
            running: job.running,
            succeeded: job.succeeded,
            failed: job.failed,
            cancelled: job.cancelled,
            failures: job.failures,
        };
        let mut job = Job {
            id: job.id,
            owner: job.owner,
            spec,
            options: ArcIntern::new(job.options),
            submitted: job.submitted,
            ended: job.ended,
            awaited: job.awaited,
            tenure: job.tenure,
            sealed: job.sealed,
            unasked: job.unasked,
            asks,
            progress: progress.into(),
            controls: job.controls.map(|controls| Box::new((*controls).into())),
            weight: 0,
            indices: job.indices,
            index_flags: IndexFlags::default(),
        };
        job.weigh();
        Ok(job)
    }

    fn restore_ask(&self, ask: Ask, environment: Option<usize>) -> ArcIntern<PackedAsk> {
        match environment {
            Some(position) => PackedAsk::with_env(ask, self.environments[position].clone()),
            None => PackedAsk::new(ask),
        }
    }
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
