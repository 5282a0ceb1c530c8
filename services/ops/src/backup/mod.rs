//! Backups: a consistent copy of a running cluster in one file, and bringing that back into an empty cluster.
//!
//! The file has a snapshot, the batches after it, the inputs that the jobs of the resulting ledger need, and the events.
//! All else that a cluster knows, such as learnt sizes and usage, is part of that ledger.

mod check;
mod file;
mod following;
mod logins;
mod restore;
mod take;
mod vacancy;

use neap_ledger::Replica;
use neap_messages::{Revision, Timestamp};
use serde::Serialize;

pub use self::{check::Backup, restore::restore, take::take};
pub(crate) use self::{logins::Logins, restore::fill, vacancy::must_be_empty};

/// What a backup holds.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub taken: Timestamp,
    /// The last batch of the journal.
    pub revision: Revision,
    pub jobs: u64,
    pub unfinished_jobs: u64,
    /// The size of the file.
    pub bytes: u64,
    /// The inputs that jobs need, but that the cluster had lost already.
    pub lost_inputs: Vec<String>,
}

impl Summary {
    fn of(replica: &Replica, taken: Timestamp, bytes: u64, lost_inputs: Vec<String>) -> Self {
        let jobs = replica.ledger().jobs();
        Self {
            taken,
            revision: replica.revision(),
            jobs: jobs.len() as u64,
            unfinished_jobs: jobs.values().filter(|job| job.ended.is_none()).count() as u64,
            bytes,
            lost_inputs,
        }
    }
}
