//! Between a node's agent and the scheduler.
//!
//! Each change to what a node should run raises the node's generation. The scheduler sends the containers that changed
//! after the generation that the node has reached, and the node reports each container's status until that is
//! confirmed. Both repeat themselves, so any message may be lost, doubled or late.

use std::{fmt, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attempt, Class, ContainerId, Exit, Generation, Launch, Millis, Moment, Reason, Reply, Resources, Start, Timestamp,
    Token, UserName, Version,
    capacity::{Bandwidth, Drain, Supply, Terms},
    harvest::Load,
    journal::Mark,
    resize::{Applied, SizeRange},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    Cgroup2,
    Cgroup1,
    /// Process trees, with a polled memory limit.
    None,
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Ready,
    /// It takes no new work. Only views show this and the next: to the ledger, a drain is apart from being there.
    Draining,
    Drained,
    /// It was shut down in good order.
    Stopped,
    /// It fell silent, and its tasks were given up.
    Lost,
    #[serde(other)]
    Unknown,
}

impl NodeState {
    /// Whether its agent is in touch.
    pub fn is_present(self) -> bool {
        match self {
            Self::Ready | Self::Draining | Self::Drained => true,
            Self::Stopped | Self::Lost | Self::Unknown => false,
        }
    }
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a node says about itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    /// Kept on the node's disk. It tells a node that is back from another that was given the same name.
    pub identity: Token,
    /// The release of neap that it runs.
    pub version: String,
    pub isolation: Isolation,
    #[serde(rename = "heartbeat_ms")]
    pub heartbeat: Millis,
    pub lives: Lives,
}

/// Each of these is new whenever that has been started again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lives {
    pub machine: u64,
    pub keeper: Token,
    pub agent: Token,
}

/// What came before a node's joining.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Comeback {
    /// It is new to the cluster.
    Nothing,
    Reboot,
    KeeperRestart,
    AgentRestart,
    /// It ran on all the while.
    LostContact,
    #[serde(other)]
    Unknown,
}

impl Profile {
    pub fn after(&self, earlier: &Self) -> Comeback {
        match (self.lives, earlier.lives) {
            _ if self.identity != earlier.identity => Comeback::Nothing,
            (now, then) if now.machine != then.machine => Comeback::Reboot,
            (now, then) if now.keeper != then.keeper => Comeback::KeeperRestart,
            (now, then) if now.agent != then.agent => Comeback::AgentRestart,
            _ => Comeback::LostContact,
        }
    }
}

impl fmt::Display for Comeback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Register {
    pub request: Token,
    pub profile: Profile,
    pub supply: Supply,
    /// The latest batch that the node has acted on.
    #[serde(default)]
    pub mark: Option<Mark>,
}

/// One spell of a node's membership. Messages from any other are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Session(pub Generation);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Welcome {
    pub request: Token,
    pub session: Reply<Session>,
    pub mark: Mark,
}

/// The session is over: the node must register again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rejoin {
    pub session: Session,
}

/// The containers that last changed after `base`, up to `generation`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Assignments {
    pub session: Session,
    pub mark: Mark,
    pub base: Generation,
    pub generation: Generation,
    /// No later change exists. From then on, a container that this session never mentioned is stale.
    pub complete: bool,
    /// If they changed after `base`. They hold for the containers on this page.
    #[serde(default)]
    pub directions: Option<Directions>,
    pub groups: Vec<Group>,
}

/// The scheduler's side of a node's capacity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Directions {
    pub terms: Terms,
    pub drain: Option<Drain>,
}

/// Containers of one ask, which share their command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    pub owner: UserName,
    /// When the job was. After a restore from a copy, this tells it from another that has been given its id.
    pub submitted: Timestamp,
    pub launch: Arc<Launch>,
    pub containers: Vec<Assignment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Assignment {
    pub id: ContainerId,
    pub attempt: Attempt,
    pub generation: Generation,
    pub priority: i32,
    pub grant: Grant,
    /// The node has reported its start, so it must not be started again.
    pub started: bool,
    pub stop: Option<Reason>,
}

/// The size that a container is to have, and the range in which the node may move it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub version: Version,
    pub size: Resources,
    pub class: Class,
    pub range: SizeRange,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub session: Session,
    pub number: u64,
    /// The generation that the node has reached.
    pub generation: Generation,
    /// The latest batch that the node has acted on.
    #[serde(default)]
    pub mark: Option<Mark>,
    /// The node is shutting down, and takes no more work.
    #[serde(default)]
    pub closing: bool,
    /// If it has changed. So a node that declines for lack of room has said by then how much it has.
    #[serde(default)]
    pub supply: Option<Box<Supply>>,
    pub containers: Vec<ContainerReport>,
}

impl Report {
    /// A report that only states the generation gets no [`Confirm`].
    pub fn needs_confirming(&self) -> bool {
        self.closing || self.supply.is_some() || !self.containers.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerReport {
    pub id: ContainerId,
    pub status: Status,
    /// When the node will preempt it, unless the room comes back first.
    #[serde(default)]
    pub preempt_at: Option<Timestamp>,
    /// While it runs.
    #[serde(default)]
    pub applied: Option<Applied>,
    /// In its first report of a session, if it is from an earlier one.
    #[serde(default)]
    pub origin: Option<Box<Origin>>,
}

/// Enough to put a container on the books again, if the journal has lost its placement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// The batch with which it came to the node.
    pub mark: Mark,
    pub owner: UserName,
    pub submitted: Timestamp,
    pub attempt: Attempt,
    pub grant: Grant,
    pub leased: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", try_from = "FlatStatus")]
#[schemars(!try_from)]
pub enum Status {
    Running {
        start: Start,
    },
    /// Nothing of it is left on the node.
    Ended {
        start: Option<Start>,
        exit: Exit,
    },
    /// The node had no room for it, and did not start it.
    Declined,
    /// The node could not start it, through a fault of the node's own.
    Faulted {
        note: String,
    },
}

/// Serde reads a tagged enum by way of a copy of all its fields, which took a tenth of a busy scheduler's time.
#[derive(Deserialize)]
struct FlatStatus {
    kind: StatusKind,
    start: Option<Start>,
    exit: Option<Exit>,
    note: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum StatusKind {
    Running,
    Ended,
    Declined,
    Faulted,
}

impl TryFrom<FlatStatus> for Status {
    type Error = &'static str;

    fn try_from(FlatStatus { kind, start, exit, note }: FlatStatus) -> Result<Self, Self::Error> {
        Ok(match kind {
            StatusKind::Running => Self::Running { start: start.ok_or("missing field `start`")? },
            StatusKind::Ended => Self::Ended { start, exit: exit.ok_or("missing field `exit`")? },
            StatusKind::Declined => Self::Declined,
            StatusKind::Faulted => Self::Faulted { note: note.ok_or("missing field `note`")? },
        })
    }
}

impl Status {
    pub fn is_over(&self) -> bool {
        match self {
            Self::Running { .. } => false,
            Self::Ended { .. } | Self::Declined | Self::Faulted { .. } => true,
        }
    }
}

/// The report is in the journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Confirm {
    pub session: Session,
    pub number: u64,
    /// No assignment past this generation mentions a container that the report ended, and those up to it mention every
    /// container of the report that is to run on.
    pub generation: Generation,
    pub mark: Mark,
}

/// A node with containers that must stop when it is lost sends this every second, and the leader sends it back once it
/// has proved that it still leads. Those containers may then run until [`Lease::LENGTH`] after `sent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    pub session: Session,
    pub sent: Moment,
}

impl Lease {
    /// Longer than a failover takes.
    pub const LENGTH: Duration = Duration::from_secs(15);
    /// The silence after which they are certainly gone: the keeper has had time to kill, on a clock that runs slow.
    pub const OVER_AFTER: Duration = Duration::from_secs(17);
}

/// Proves that the node is alive, and carries measurements. Placement never waits for one: a change in its load is sent at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Heartbeat {
    pub session: Session,
    pub capacity: Resources,
    /// What all its containers use together. Either measurement can be switched off.
    #[serde(default, rename = "use")]
    pub used: Option<Resources>,
    #[serde(default)]
    pub machine: Option<MachineUse>,
    /// Without it, the node has no room for opportunistic work.
    #[serde(default)]
    pub load: Option<Load>,
    /// A node with more than a page of containers sends several heartbeats at once. One for a change in load has none.
    pub containers: Vec<Usage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub id: ContainerId,
    #[serde(rename = "use")]
    pub used: Resources,
    pub peak: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MachineUse {
    #[serde(rename = "use")]
    pub used: Resources,
    /// The machine's use less the containers', as a recent peak.
    pub foreign: Resources,
    pub bandwidth: Bandwidth,
}

/// Asks admin for the page of a job's lines that holds the line of a container's task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FetchLines {
    pub container: ContainerId,
}

/// Asks admin for a piece of the archive that a container's task ships.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FetchPiece {
    pub container: ContainerId,
    pub number: u32,
}
