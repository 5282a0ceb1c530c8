//! Level 1, whose records name a decision but not its outcome.
//!
//! neap 0.1.0 works each outcome out again when it replays a record. To reach the same ledger and the same events, this
//! module does so too, by its own copy of the rules of 0.1.0. **These rules must never change,** whatever becomes of
//! the ones that the scheduler decides by. The fixtures in `tests/fixtures` hold them to that.

mod read;
mod reservations;
mod write;

use neap_journal::{Capacity, format1, history::Archive};
use neap_messages::{
    Reason, Resources, TaskIndex,
    capacity::{Lending, Supply},
    resize::SizeRange,
};

pub(crate) use self::write::without_outcomes;
use crate::{Changes, Job, Ledger};

/// Applies a record, and then ends or updates the reservations that it has overtaken. Level 2 has records for that.
pub(crate) fn apply(
    ledger: &mut Ledger,
    record: format1::Record,
    changes: &mut Changes,
    mut archive: Option<&mut Archive>,
) {
    let record = read::with_outcomes(ledger, record);
    ledger.apply(record, changes, archive.as_deref_mut());
    for node in std::mem::take(&mut changes.reservations_to_review) {
        if let Some(record) = reservations::review(ledger, &node) {
            ledger.apply(record, changes, archive.as_deref_mut());
        }
    }
    changes.reservations_to_review.clear();
}

/// The formulas are released functions of `neap-messages`, and so stay as they are.
pub(crate) fn capacity(supply: &Supply, lending: &Lending) -> Capacity {
    Capacity { offered: lending.offered(&supply.physical), available: supply.capacity(lending) }
}

/// A task starts at the low end of its range, or at the memory that an earlier attempt turned out to need.
fn first_size(job: &Job, range: &SizeRange, index: TaskIndex) -> Resources {
    let mem = job.progress.exceptions.get(&index).map(|exception| exception.needs).unwrap_or_default();
    range.clamp(&Resources { mem, ..Resources::default() })
}

fn is_interruption(reason: Reason) -> bool {
    matches!(reason, Reason::Evicted | Reason::Preempted | Reason::NodeLost)
}
