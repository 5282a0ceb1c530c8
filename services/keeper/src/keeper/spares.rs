//! Cgroups that small, short tasks have left. Making and removing one takes as long as such a task, so the next gets it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use neap_messages::Memory;

use crate::isolation::Group;

const KEPT_FOR: Duration = Duration::from_secs(1);
/// The kernel's record of a group's peak cannot be reset everywhere, so this much may be put down to its next task.
const LARGEST_PEAK: Memory = Memory::mib(8);

#[derive(Default)]
pub struct Spares(Vec<Spare>);

pub struct Spare {
    pub group: Arc<dyn Group>,
    /// What its earlier tasks have used.
    pub cpu_time: Duration,
    limit: Memory,
    since: Instant,
}

impl Spares {
    pub fn take(&mut self, limit: Memory) -> Option<Spare> {
        let position = self.0.iter().rposition(|spare| spare.limit == limit)?;
        Some(self.0.remove(position))
    }

    /// Takes an empty group with this limit, no cap, and no OOM kill on its record. Returns it if it is not fit to keep.
    pub fn offer(&mut self, group: Arc<dyn Group>, limit: Memory) -> Option<Arc<dyn Group>> {
        if group.high_water().is_some_and(|peak| peak <= LARGEST_PEAK)
            && let Some(cpu_time) = group.reusable()
        {
            self.0.push(Spare { group, cpu_time, limit, since: Instant::now() });
            return None;
        }
        Some(group)
    }

    pub fn take_expired(&mut self) -> Vec<Arc<dyn Group>> {
        self.0.extract_if(.., |spare| spare.since.elapsed() >= KEPT_FOR).map(|spare| spare.group).collect()
    }

    pub fn take_all(&mut self) -> Vec<Arc<dyn Group>> {
        self.0.drain(..).map(|spare| spare.group).collect()
    }
}
