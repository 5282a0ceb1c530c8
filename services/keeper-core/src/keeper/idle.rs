//! Watching elastic containers that sleep, without sampling each of them many times a second.
//!
//! A container that gets no CPU time takes no memory. So while it is idle it is sampled only rarely,
//! and the guard watches the memory of all containers together. When that rises, every idle container is sampled.

use std::{collections::BTreeSet, mem, time::Duration};

use neap_messages::{ContainerId, Memory, Moment};
use neap_policy::sizes::elastic::Pressure;
use serde::{Deserialize, Serialize};

use super::{Keeper, sizes::spacing_for};
use crate::{protocol::Reading, sizing::SAMPLE_STEADY_AFTER};

/// A smaller rise of the containers' memory is left for their next samples to find.
const SMALLEST_RISE: Memory = Memory::mib(1);
/// The samples of idle containers are put off until a multiple of this, so that the keeper wakes once for many.
const SAMPLE_GRID: Duration = Duration::from_millis(100);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct IdleWatch {
    /// The elastic containers that are idle, and within their sizes.
    pub containers: BTreeSet<ContainerId>,
    /// The least memory that all containers together have used since the idle ones were last woken.
    least_used: Memory,
    /// The pressure on the node then. Under pressure, idle containers are trimmed sooner.
    #[serde(skip)]
    pressure: Pressure,
    last_reading: Moment,
    next_waking: Moment,
}

/// The first time from `earliest` on at which idle containers are sampled.
pub(super) fn on_sample_grid(earliest: Moment) -> Moment {
    let nanos = earliest.0.as_nanos().next_multiple_of(SAMPLE_GRID.as_nanos());
    Moment(Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX)))
}

impl Keeper {
    /// Has the idle containers sampled if one of them may have grown. Returns how soon the next reading is needed.
    pub(super) fn watch_idle(&mut self, reading: &Reading) -> Option<Duration> {
        let used = reading.containers.mem;
        let pressure = self.node.pressure();
        let watch = &mut self.idle;
        let last_reading = mem::replace(&mut watch.last_reading, self.now.mono);
        if watch.containers.is_empty() {
            watch.least_used = used;
            watch.pressure = pressure;
            return None;
        }
        watch.least_used = watch.least_used.min(used);
        let has_risen = used.0 - watch.least_used.0 >= SMALLEST_RISE.0;
        if (has_risen || pressure != watch.pressure) && self.now.mono >= watch.next_waking {
            watch.least_used = used;
            watch.pressure = pressure;
            watch.next_waking = self.now.mono + spacing_for(watch.containers.len());
            for id in &watch.containers {
                if let Some(container) = self.live.get_mut(*id) {
                    container.sample_at = self.now.mono;
                    container.sizer.note_steady_until(last_reading);
                }
            }
        }
        Some(SAMPLE_STEADY_AFTER)
    }
}
