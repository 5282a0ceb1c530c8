//! What a cluster stores: the batches of its journal, and its snapshots.
//!
//! These types are the formats, and hold no logic. The ledger converts to and from them, so its own types are free to
//! change. The number of a format is the cluster [`Level`] at which it is written:
//!
//! | level | records | snapshot |
//! |---|---|---|
//! | 1 | [`format1::Record`], which names a decision and leaves the reader to work out its effects | [`snapshot::State`], without the fields that are marked as level 2 |
//! | 2 | [`Record`], which states the effects too | [`snapshot::State`] |
//!
//! A format that has been released never changes. That includes the values from `neap-messages` inside it, such as
//! `Exit` and `JobSpec`, which may gain no field. The fixtures in `tests/fixtures` hold both to that.

pub mod format1;
pub mod history;
pub mod snapshot;
pub mod usage;

mod batch;
mod record;
mod rows;

use neap_messages::{stored::Format, upgrade::Level};

pub use crate::{
    batch::{Batch, BatchWriter, Records},
    record::{
        Capacity, GangPart, LaunchFailure, Outlook, OwnPriority, PlacedMember, Rank, Record, Reserved, SupplyOutcome,
    },
    rows::Rows,
};

fn format_at(level: Level) -> Format {
    Format(level.0)
}
