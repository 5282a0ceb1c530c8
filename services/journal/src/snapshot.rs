//! A snapshot: the whole state of a cluster after one batch.
//!
//! The fields mean what those of the ledger do, where they are explained. A field that is marked as level 2 is left
//! out at level 1, so that the snapshot is exactly what neap 0.1.0 would have written.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use neap_messages::{
    Address, Ask, AskId, Attempt, Class, ContainerId, EventSeq, Generation, Indices, JobId, JobSpec, KindName, Memory,
    Millis, NodeName, ProfileName, QueueName, Reason, ResourceName, Resources, Revision, Start, TaskIndex, Timestamp,
    Token, UserName, Version,
    capacity::{Drain, Supply, Terms},
    codec,
    command::Receipt,
    gang::{Endpoint, Peers},
    harvest::Harvest,
    image::NodeImages,
    incidents::Restart,
    journal::Mark,
    master::Tenure,
    node::{NodeState, Profile, Session},
    protection::ProtectionState,
    queue::Queue,
    queue_rules::QueueRules,
    resize::{Applied, SizeChange, SizeRange},
    stored::Unreadable,
    upgrade::{Capabilities, JobOptions, Level},
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_bytes::Bytes;

use crate::{
    Capacity, LaunchFailure, Outlook, Reserved, Rows, format_at,
    history::{Archive, History, HistoryPages},
    usage::{Meters, UsageTables},
};

/// A snapshot that is ready to be stored. Most of a large one is the archive, whose bytes are only shared so far, so
/// the slow part, [`Snapshot::encode`], can be left to another thread.
#[derive(Debug)]
pub struct Snapshot {
    pub revision: Revision,
    level: Level,
    state: Vec<u8>,
    archive: Archive,
    usage: UsageTables,
}

/// About how many bytes a span of usage takes in a snapshot.
const SPAN_BYTES: usize = 64;

impl Snapshot {
    pub fn new(level: Level, state: &State<impl Serialize>, archive: Archive, usage: UsageTables) -> Self {
        Self { revision: state.revision, level, state: codec::encode(state), archive, usage }
    }

    /// Nearly how many bytes it will take.
    pub fn size(&self) -> usize {
        let spans: usize = self.usage.values().flat_map(BTreeMap::values).map(|series| series.spans().count()).sum();
        self.state.len() + self.archive.values().map(HistoryPages::bytes).sum::<usize>() + spans * SPAN_BYTES
    }

    pub fn encode(&self) -> Vec<u8> {
        self.encode_in(Vec::new())
    }

    /// As [`Self::encode`], in a buffer that the caller has allocated.
    pub fn encode_in(&self, buffer: Vec<u8>) -> Vec<u8> {
        let state = Bytes::new(&self.state);
        let (bytes, _) = format_at(self.level).frame_in(buffer, |body| {
            if self.usage.is_empty() {
                return codec::append(body, &(state, &self.archive));
            }
            let mut usage = Vec::new();
            codec::append_row(&mut usage, &self.usage);
            codec::append(body, &(state, &self.archive, Bytes::new(&usage)));
        });
        bytes
    }
}

/// A stored snapshot's state, archive and usage. Level 1 has no usage.
#[derive(Deserialize)]
struct Parts<'a, A>(&'a Bytes, A, #[serde(default, borrow)] Option<&'a Bytes>);

/// A snapshot that has been read.
#[derive(Debug)]
pub struct Restored {
    pub level: Level,
    pub state: State,
    /// `None` if the reader did not want it.
    pub archive: Option<Archive>,
    /// It is read only together with the archive.
    pub usage: UsageTables,
}

impl Restored {
    pub fn decode(bytes: &[u8], wants_archive: bool) -> Result<Self, Unreadable> {
        let frame = format_at(Level::HIGHEST).open(bytes)?;
        let level = Level(frame.format.0).max(Level::ONE);
        if wants_archive {
            let Parts(state, archive, usage) = codec::decode(frame.body)?;
            let usage = usage.map(|usage| codec::decode(usage)).transpose()?.unwrap_or_default();
            Ok(Self { level, state: codec::decode(state)?, archive: Some(archive), usage })
        } else {
            let Parts(state, IgnoredAny, _) = codec::decode(frame.body)?;
            Ok(Self { level, state: codec::decode(state)?, archive: None, usage: UsageTables::new() })
        }
    }
}

/// `Jobs` is a map from each id to its [`Job`]. A writer gives one that makes each job only as it is encoded.
#[derive(Debug, Serialize, Deserialize)]
pub struct State<Jobs = BTreeMap<JobId, Box<Job>>> {
    pub revision: Revision,
    /// The checksum of the batch at `revision`.
    pub checksum: u64,
    pub ledger: Ledger<Jobs>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ledger<Jobs = BTreeMap<JobId, Box<Job>>> {
    pub leader: Option<Token>,
    #[serde(rename = "reigns")]
    pub leader_terms: Vec<Mark>,
    #[serde(rename = "cut_short")]
    pub rolled_back_leaders: BTreeSet<Token>,
    pub nodes: Vec<Node>,
    pub queues: BTreeMap<QueueName, Queue>,
    pub profiles: BTreeMap<ProfileName, SizeRange>,
    pub jobs: Jobs,
    pub containers: Rows<ContainerId, Box<Container>>,
    pub finished: Vec<JobId>,
    pub receipts: Vec<(Token, Receipt)>,
    pub last_job: JobId,
    pub last_container: ContainerId,
    pub last_event: EventSeq,
    /// Level 2. It has only the containers whose outlook is not empty.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outlooks: BTreeMap<ContainerId, Outlook>,
    /// Level 2.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kinds: BTreeMap<UserName, BTreeMap<KindName, Kind>>,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Meters::is_empty")]
    pub meters: Meters,
    /// Level 2.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<QueueName, QueueRules>,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recent: Option<RecentUse>,
    /// Level 2. It has only the containers that have one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub endpoints: BTreeMap<ContainerId, Endpoint>,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forgotten_generation: Option<Generation>,
    /// Level 2. Each environment is stored once, and jobs and asks name it by its position here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub environments: Vec<BTreeMap<String, String>>,
}

/// What each user has lately had in each queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentUse {
    /// The time of the latest record.
    pub time: Timestamp,
    pub accounts: BTreeMap<(QueueName, UserName), Averages>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Averages {
    /// When they were last brought up to date. The account's charges have not changed since.
    pub time: Timestamp,
    pub guaranteed: Average,
    pub opportunistic: Average,
}

/// In the units of [`Resources`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Average {
    pub cpu: f64,
    pub mem: f64,
    pub counted: BTreeMap<ResourceName, f64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Kind {
    /// Each peak, with its task if that is unfinished.
    pub peaks: Vec<(Memory, Option<(JobId, TaskIndex)>)>,
    pub tasks: u64,
    pub run_time: Millis,
    pub updated: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub state: NodeState,
    pub profile: Profile,
    pub request: Token,
    pub session: Session,
    pub generation: Generation,
    pub supply: Supply,
    pub terms: Terms,
    pub drain: Option<Drain>,
    pub directed: Generation,
    pub set_aside: Option<String>,
    pub reserved: Option<Reserved>,
    pub harvest: Harvest,
    /// Level 2. At level 1 the reader works it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Capacity>,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Capabilities::is_empty")]
    pub capabilities: Capabilities,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protection: Option<Box<ProtectionState>>,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    /// Level 2.
    #[serde(default, skip_serializing_if = "NodeImages::is_empty")]
    pub images: NodeImages,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub owner: UserName,
    pub spec: JobSpec,
    pub submitted: Timestamp,
    pub ended: Option<Timestamp>,
    pub awaited: BTreeSet<JobId>,
    pub tenure: Option<Tenure>,
    pub own_tenure: Option<Tenure>,
    #[serde(rename = "verdict")]
    pub forced_end: Option<ForcedEnd>,
    pub sealed: bool,
    pub unasked: Indices,
    pub asks: BTreeMap<AskId, OpenAsk>,
    pub tasks: Rows<TaskIndex, Task>,
    pub undecided: Indices,
    pub resting: BTreeMap<TaskIndex, Millis>,
    pub attempted: Indices,
    pub resized: Resizes,
    pub exceptions: BTreeMap<TaskIndex, Exception>,
    pub peak: Option<Resources>,
    pub cut_short: bool,
    pub indices: Indices,
    pub running: Indices,
    pub succeeded: Indices,
    pub failed: Indices,
    pub cancelled: Indices,
    pub failures: HistoryPages,
    /// Level 2.
    #[serde(default, skip_serializing_if = "JobOptions::is_empty")]
    pub options: JobOptions,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incidents: Option<Box<Incidents>>,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controls: Option<Box<Controls>>,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_time: Option<Millis>,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gang: Option<Gang>,
    /// Level 2. It takes the place of the environment in `spec`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Gang {
    pub peers: Option<Arc<Peers>>,
    pub failures: u32,
    pub cause: Option<TaskIndex>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Controls {
    pub not_before: Option<Timestamp>,
    pub is_suspended: bool,
    pub suspension_exceptions: Indices,
    pub awaited_tasks: BTreeMap<JobId, Indices>,
    pub skipped: Indices,
    pub unmet: BTreeSet<JobId>,
    pub has_new_time_limit: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Incidents {
    pub restarts: u64,
    pub latest_restarts: Vec<Restart>,
    pub launch_failures: BTreeMap<AskId, BTreeMap<NodeName, LaunchFailure>>,
    pub cancelled_by: Option<UserName>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ForcedEnd {
    pub state: neap_messages::State,
    pub note: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenAsk {
    /// At level 2 it is left out if it is the work that was submitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ask: Option<Ask>,
    pub waiting: Indices,
    pub placed: u32,
    /// Level 2.
    #[serde(default, skip_serializing_if = "Indices::is_empty")]
    pub kept_back: Indices,
    /// Level 2. It takes the place of the environment in `ask`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Resizes {
    pub sum: SizeChange,
    pub before: SizeChange,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Exception {
    pub resized: Resizes,
    pub needs: Memory,
}

/// It is stored as a row.
#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    pub ask: AskId,
    pub stage: Stage,
    pub history: History,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Waiting,
    Placed(ContainerId),
    Undecided,
    Resting,
}

/// It is stored as a row.
#[derive(Debug, Serialize, Deserialize)]
pub struct Container {
    pub id: ContainerId,
    pub attempt: Attempt,
    pub ask: AskId,
    pub node: NodeName,
    pub generation: Generation,
    pub placed: Generation,
    pub sizes: Sizes,
    pub reported: (Generation, u64),
    pub start: Option<Start>,
    pub stop: Option<Reason>,
    pub stop_note: Option<String>,
    pub preempt_at: Option<Timestamp>,
}

/// It is stored as a row.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sizes {
    pub range: SizeRange,
    pub settled: SizeRange,
    pub version: Version,
    pub granted: Resources,
    pub applied: Applied,
    pub charge: Resources,
    pub class: Class,
    pub booked: Class,
}
