//! The latest peaks of memory of each kind of job. They outlast the jobs themselves.
//!
//! The methods that change the table are what the records mean, so they and their limits must not change within a format.

use std::collections::{BTreeMap, VecDeque};

use neap_journal::snapshot as stored;
use neap_messages::{JobId, KindName, Memory, Millis, TaskIndex, Timestamp, UserName};
use neap_policy::sizes::learnt::{self, Estimate, Peak};

use crate::Job;

const PEAKS_PER_KIND: usize = 16;
/// A user's further kind takes the place of the one that was updated longest ago.
const KINDS_PER_USER: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kinds(BTreeMap<UserName, BTreeMap<KindName, Kind>>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kind {
    /// Oldest first. There is at least one.
    peaks: VecDeque<TaskPeak>,
    /// How many of its tasks have succeeded.
    pub tasks: u64,
    /// How long they take. Each success moves this halfway to its own time.
    run_time: Millis,
    pub updated: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct TaskPeak {
    memory: Memory,
    /// The task, while it is unfinished.
    task: Option<(JobId, TaskIndex)>,
}

impl Kind {
    pub fn estimate(&self) -> Estimate {
        let peaks = self.peaks.iter().map(|peak| Peak { memory: peak.memory, is_final: peak.task.is_none() });
        learnt::estimate(peaks, self.run_time.duration()).expect("a kind has a peak")
    }

    fn remove_peak_of(&mut self, job: JobId, index: TaskIndex) {
        self.peaks.retain(|peak| peak.task != Some((job, index)));
    }
}

impl Kinds {
    pub fn by_owner(&self) -> &BTreeMap<UserName, BTreeMap<KindName, Kind>> {
        &self.0
    }

    pub fn get(&self, owner: &UserName, name: &KindName) -> Option<&Kind> {
        self.0.get(owner)?.get(name)
    }

    /// What is known of the task's kind, if anything is.
    pub fn of(&self, job: &Job, index: TaskIndex) -> Option<&Kind> {
        self.get(&job.owner, job.kind_of(index)?)
    }

    /// Whether any task of this one's kind is known to have succeeded.
    pub fn has_succeeded(&self, job: &Job, index: TaskIndex) -> bool {
        self.of(job, index).is_some_and(|kind| kind.tasks > 0)
    }

    /// Notes the peak of a task, in place of any earlier one of that task. A task that has succeeded has a `run_time`.
    pub(crate) fn note(
        &mut self,
        job: &Job,
        index: TaskIndex,
        memory: Memory,
        run_time: Option<Millis>,
        time: Timestamp,
    ) {
        let Some(name) = job.kind_of(index) else { return };
        let kinds = self.0.entry(job.owner.clone()).or_default();
        if kinds.len() >= KINDS_PER_USER && !kinds.contains_key(name) {
            let oldest = kinds.iter().min_by_key(|(_, kind)| kind.updated).map(|(name, _)| name.clone());
            kinds.remove(&oldest.expect("the table is full"));
        }
        let kind = kinds.entry(name.clone()).or_default();
        kind.remove_peak_of(job.id, index);
        if kind.peaks.len() == PEAKS_PER_KIND {
            kind.peaks.pop_front();
        }
        kind.peaks.push_back(TaskPeak { memory, task: if run_time.is_some() { None } else { Some((job.id, index)) } });
        if let Some(run_time) = run_time {
            kind.run_time = if kind.tasks == 0 { run_time } else { Millis(kind.run_time.0.midpoint(run_time.0)) };
            kind.tasks += 1;
        }
        kind.updated = time;
    }

    /// Takes back what an unfinished task has shown. One that fails or is cancelled may have had a leak.
    pub(crate) fn retract(&mut self, job: &Job, index: TaskIndex) {
        let Some(name) = job.kind_of(index) else { return };
        let Some(kind) = self.0.get_mut(&job.owner).and_then(|kinds| kinds.get_mut(name)) else { return };
        kind.remove_peak_of(job.id, index);
        if kind.peaks.is_empty() {
            self.forget(&job.owner, name);
        }
    }

    pub(crate) fn forget(&mut self, owner: &UserName, name: &KindName) {
        if let Some(kinds) = self.0.get_mut(owner) {
            kinds.remove(name);
            if kinds.is_empty() {
                self.0.remove(owner);
            }
        }
    }

    pub(crate) fn to_stored(&self) -> BTreeMap<UserName, BTreeMap<KindName, stored::Kind>> {
        let mut all: BTreeMap<UserName, BTreeMap<_, _>> = BTreeMap::new();
        for (owner, kinds) in &self.0 {
            for (name, kind) in kinds {
                let peaks = kind.peaks.iter().map(|peak| (peak.memory, peak.task)).collect();
                let kind = stored::Kind { peaks, tasks: kind.tasks, run_time: kind.run_time, updated: kind.updated };
                all.entry(owner.clone()).or_default().insert(name.clone(), kind);
            }
        }
        all
    }

    pub(crate) fn from_stored(stored: BTreeMap<UserName, BTreeMap<KindName, stored::Kind>>) -> Self {
        let mut all = Self::default();
        for (owner, kinds) in stored {
            for (name, stored::Kind { peaks, tasks, run_time, updated }) in kinds {
                let peaks = peaks.into_iter().map(|(memory, task)| TaskPeak { memory, task }).collect();
                all.0.entry(owner.clone()).or_default().insert(name, Kind { peaks, tasks, run_time, updated });
            }
        }
        all
    }
}
