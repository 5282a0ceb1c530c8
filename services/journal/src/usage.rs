//! Who has used what, for all time. Only level 2 has this.

use std::{collections::BTreeMap, sync::Arc};

use neap_messages::{
    ContainerId, JobId, KindName, Millis, NodeName, QueueName, Timestamp, UserName,
    usage::{Consumed, UsageBy},
};
use serde::{Deserialize, Serialize};

/// A snapshot shares each key's spans with the replica, until they change.
pub type UsageTables = BTreeMap<UsageBy, BTreeMap<Key, Arc<Series>>>;

/// One key's usage over time. It is stored as a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// Sums by minute, hour, day or month.
    pub periods: Vec<Span>,
    /// These are still as they were counted.
    pub latest: Vec<Span>,
}

impl Series {
    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.periods.iter().chain(&self.latest)
    }
}

/// The default key stands for all that has none of its own. It is stored as a row.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    /// Only a kind has an owner.
    pub owner: Option<UserName>,
}

/// Amounts that are spread evenly from `start` up to `end`, in microseconds since 1970. It is stored as a row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub amounts: Amounts,
}

/// One figure for each [`Measure`].
pub type Amounts = [u64; 13];

/// A position in [`Amounts`].
#[derive(Clone, Copy, Debug)]
pub enum Measure {
    RunMs = 0,
    CpuMs = 1,
    CpuBookedMs = 2,
    MemBookedMibMs = 3,
    MemUsedMibMs = 4,
    GpuMs = 5,
    HarvestedCpuMs = 6,
    LostCpuMs = 7,
    Attempts = 8,
    Jobs = 9,
    JobsSucceeded = 10,
    JobsFailed = 11,
    JobsCancelled = 12,
}

/// How much of each container's consumption has been counted, so that the next reading adds only the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meters {
    /// The containers in the ledger of which there has been a reading.
    pub running: BTreeMap<ContainerId, Meter>,
    /// The latest containers that were given up with their node. They may have run on, and the node may come back to say so.
    pub lost: BTreeMap<ContainerId, LostMeter>,
}

impl Meters {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.lost.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub counted: Consumed,
    /// The node has given its last reading.
    pub is_final: bool,
    /// The part of the counted CPU time that it has used while it was opportunistic.
    pub opportunistic_cpu: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LostMeter {
    pub payer: Payer,
    pub gpus: u64,
    pub counted: Consumed,
}

/// Whom something is counted for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Payer {
    pub job: JobId,
    pub submitted: Timestamp,
    pub user: UserName,
    pub queue: QueueName,
    pub kind: Option<KindName>,
    /// `None` for what concerns a whole job.
    pub node: Option<NodeName>,
}
