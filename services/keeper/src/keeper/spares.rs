//! Groups that small, short tasks have left. Making and removing one takes as long as such a task, so the next gets it.

use std::{rc::Rc, time::Duration};

use neap_messages::Memory;
use tokio::time::Instant;

use crate::isolation::Group;

const KEPT_FOR: Duration = Duration::from_secs(1);
/// The kernel's record of a group's peak cannot be reset everywhere, so this much may be put down to its next task.
const SMALL: Memory = Memory::mib(8);

#[derive(Default)]
pub struct Spares(Vec<(Instant, Memory, Seat)>);

pub struct Seat {
    pub group: Rc<dyn Group>,
    /// What its earlier tasks have used.
    pub cpu_time: Duration,
}

impl Spares {
    pub fn take(&mut self, limit: Memory) -> Option<Seat> {
        let position = self.0.iter().rposition(|(_, found, _)| *found == limit)?;
        Some(self.0.remove(position).2)
    }

    /// For an empty group with this limit, no cap, and no kill on its record. Any that is not kept is removed.
    pub fn offer(&mut self, group: Rc<dyn Group>, limit: Memory) {
        let cpu_time = group.high_water().filter(|peak| *peak <= SMALL).and_then(|_| group.reusable());
        self.0.extend(cpu_time.map(|cpu_time| (Instant::now(), limit, Seat { group, cpu_time })));
    }

    pub fn expire(&mut self) {
        self.0.retain(|(left, ..)| left.elapsed() < KEPT_FOR);
    }
}
