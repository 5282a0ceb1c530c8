//! What each container has consumed, and when the scheduler is told of it.
//!
//! Each reading becomes a record in the journal. So a running container is read ever more rarely, and those of one node
//! together. The last reading travels with the container's end, and is exact.

use std::collections::BTreeMap;

use neap_messages::{
    ContainerId, Millis,
    node::{Report, Status},
    usage::Consumed,
};

/// The time between two readings of a container is its run time divided by this, within the two bounds.
const INTERVAL_DIVISOR: u64 = 10;
const SHORTEST_INTERVAL: Millis = Millis::secs(1);
const LONGEST_INTERVAL: Millis = Millis::secs(60);
/// A shorter attempt gets no reading, since its exit says nearly as much, and thousands can end in a second.
const SHORTEST_METERED: Millis = Millis(100);

#[derive(Default)]
pub struct Meters(BTreeMap<ContainerId, Meter>);

#[derive(Default)]
struct Meter {
    consumed: Consumed,
    /// The container's run time in the last reading that was sent.
    told: Millis,
}

impl Meter {
    /// How much of its interval has passed since its last reading. At 1 the next is due.
    fn ripeness(&self) -> f64 {
        let interval = Millis(self.told.0 / INTERVAL_DIVISOR).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        (self.consumed.run_time.0 - self.told.0) as f64 / interval.0 as f64
    }
}

impl Meters {
    pub fn note(&mut self, id: ContainerId, consumed: &Consumed) {
        if consumed.run_time >= SHORTEST_METERED {
            let meter = self.0.entry(id).or_default();
            meter.consumed = meter.consumed.join(consumed);
        }
    }

    pub fn forget(&mut self, id: ContainerId) {
        self.0.remove(&id);
    }

    /// A keeper that dies takes its figures with it, so the agent keeps its own for the next keeper's containers.
    pub fn retain(&mut self, is_kept: impl Fn(ContainerId) -> bool) {
        self.0.retain(|id, _| is_kept(*id));
    }

    /// If any reading is due, all that are at least half due. They count as sent.
    pub fn take_due(&mut self) -> Vec<(ContainerId, Consumed)> {
        let mut readings = Vec::new();
        if self.0.values().any(|meter| meter.ripeness() >= 1.0) {
            for (id, meter) in &mut self.0 {
                if meter.ripeness() >= 0.5 {
                    meter.told = meter.consumed.run_time;
                    readings.push((*id, meter.consumed));
                }
            }
        }
        readings
    }

    /// The last readings of the containers whose end is in `report`.
    pub fn last_readings(&self, report: &Report) -> Vec<(ContainerId, Consumed)> {
        let mut readings = Vec::new();
        for container in report.containers.iter().filter(|container| container.status.is_over()) {
            let Some(&Meter { mut consumed, .. }) = self.0.get(&container.id) else { continue };
            // If the keeper was killed, its successor has found out the CPU time, and nothing else.
            if let Status::Ended { exit, .. } = &container.status {
                consumed.cpu_time = consumed.cpu_time.max(exit.cpu_time);
            }
            readings.push((container.id, consumed));
        }
        readings
    }
}
