//! How long tasks wait, and how long nodes take to start them.

use std::collections::BTreeMap;

use neap_ledger::Ledger;
use neap_messages::{
    ContainerId, JobId, Moment, QueueName, TaskIndex,
    event::{Event, What},
};
use rustc_hash::FxHashMap;

use super::histogram::Histogram;

const WAIT_BOUNDS: &[f64] = &[0.01, 0.1, 1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14400.0, 86400.0];
const START_BOUNDS: &[f64] = &[0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

pub struct Delays {
    /// From a job's submission to the start of each task's first attempt.
    waits: BTreeMap<QueueName, Histogram>,
    /// From when admin sees an attempt's placement to when it sees its start.
    pub starts: Histogram,
    /// When the attempts were placed that have not started yet.
    placed: FxHashMap<JobId, FxHashMap<TaskIndex, Moment>>,
    last_container: ContainerId,
}

impl Default for Delays {
    fn default() -> Self {
        Self {
            waits: BTreeMap::new(),
            starts: Histogram::new(START_BOUNDS),
            placed: FxHashMap::default(),
            last_container: ContainerId(0),
        }
    }
}

impl Delays {
    pub fn waits_in(&self, queue: &QueueName) -> Histogram {
        self.waits.get(queue).cloned().unwrap_or_else(|| Histogram::new(WAIT_BOUNDS))
    }

    /// Takes in the ledger after one journal entry, and that entry's events. `is_live` is false while the journal is replayed.
    pub fn observe(&mut self, ledger: &Ledger, events: &[Event], is_live: bool, now: Moment) {
        if is_live {
            for event in events {
                self.observe_event(ledger, event, now);
            }
            self.note_placements(ledger, now);
        } else {
            self.placed.clear();
        }
        self.last_container = ledger.last_container();
    }

    fn observe_event(&mut self, ledger: &Ledger, event: &Event, now: Moment) {
        match &event.what {
            What::TaskStarted { job, index, attempt, .. } => {
                if let Some(placed) = self.forget_placement(*job, *index) {
                    self.starts.observe(now.since(placed));
                }
                if *attempt == 1
                    && let Some(job) = ledger.jobs().get(job)
                {
                    let waits = self.waits.entry(job.spec.queue.clone()).or_insert_with(|| Histogram::new(WAIT_BOUNDS));
                    waits.observe(event.time.since(job.submitted));
                }
            }
            What::TaskEnded { job, index, .. } => _ = self.forget_placement(*job, *index),
            // A placement that its node has declined has no event of its own.
            What::JobEnded { job, .. } => _ = self.placed.remove(job),
            What::QueueChanged { queue, settings: None, .. } => _ = self.waits.remove(queue),
            _ => {}
        }
    }

    fn forget_placement(&mut self, job: JobId, index: TaskIndex) -> Option<Moment> {
        self.placed.get_mut(&job)?.remove(&index)
    }

    /// Container ids rise with each placement, so the new containers are those with the highest ids. The search ends at the
    /// first id that is not in the ledger, since billions are skipped after a restore.
    fn note_placements(&mut self, ledger: &Ledger, now: Moment) {
        for id in (self.last_container.next().0..=ledger.last_container().0).rev() {
            let Some(container) = ledger.containers().get(&ContainerId(id)) else { break };
            self.placed.entry(container.attempt.job).or_default().insert(container.attempt.index, now);
        }
    }
}
