//! Between a node's agent and the scheduler.
//!
//! Each change to what a node should run raises the node's generation. The scheduler sends the containers that changed
//! after the generation that the node has reached, and the node reports each container's status until that is
//! confirmed. Both repeat themselves, so any message may be lost, doubled or late.

use std::{fmt, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attempt, Class, ContainerId, Exit, Generation, JobId, Launch, Memory, Millis, Moment, PortName, Reason, Reply,
    Resources, Start, Timestamp, Token, UserName, Version,
    capacity::{Bandwidth, Drain, Supply, Terms},
    gang::{Endpoint, Peers},
    harvest::Load,
    journal::Mark,
    resize::{Applied, SizeRange},
    upgrade::JobOptions,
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
    /// The node takes no new work, and still runs tasks. Only views show this state and `drained`: in the ledger such a
    /// node is ready, and has a drain.
    Draining,
    Drained,
    /// The node was shut down in good order.
    Stopped,
    /// The node fell silent, and its tasks were given up.
    Lost,
    #[serde(other)]
    Unknown,
}

impl NodeState {
    /// Whether the node's agent is in touch.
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
    /// A random id that is kept on the node's disk. It tells a returning node from another one with the same name.
    pub identity: Token,
    /// The release of neap that the agent runs.
    pub version: String,
    pub isolation: Isolation,
    #[serde(rename = "heartbeat_ms")]
    pub heartbeat: Millis,
    pub lives: Lives,
}

/// Identifies the present run of the machine, of the keeper and of the agent. A restart changes the value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Lives {
    pub machine: u64,
    pub keeper: Token,
    pub agent: Token,
}

/// Why a node is joining the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Comeback {
    /// The node is new to the cluster.
    Nothing,
    Reboot,
    KeeperRestart,
    AgentRestart,
    /// Nothing was restarted: the node had only lost contact.
    LostContact,
    #[serde(other)]
    Unknown,
}

impl Profile {
    pub fn after(&self, earlier: &Self) -> Comeback {
        if self.identity != earlier.identity {
            Comeback::Nothing
        } else if self.lives.machine != earlier.lives.machine {
            Comeback::Reboot
        } else if self.lives.keeper != earlier.lives.keeper {
            Comeback::KeeperRestart
        } else if self.lives.agent != earlier.lives.agent {
            Comeback::AgentRestart
        } else {
            Comeback::LostContact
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

/// The time from one registration of a node to its next. Messages from another session are ignored.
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
    /// This page has the latest change. After such a page, a container that the session has not mentioned is stale.
    pub complete: bool,
    /// The node's settings and drain, if they changed after `base`. They apply to the containers on this page.
    #[serde(default)]
    pub directions: Option<Directions>,
    pub groups: Vec<Group>,
}

/// A page of [`Assignments`] with more that its node must honour. It is sent only to a node that has the capabilities for
/// that, and any other page goes as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AssignmentsWithOptions {
    pub page: Assignments,
    /// The jobs on the page whose options concern the node.
    pub options: Vec<(JobId, JobOptions)>,
    /// The containers on the page that repeat an interrupted attempt, and so write their `stdout` file afresh.
    pub reruns: Vec<ContainerId>,
    /// The containers on the page that are promised memory, and how much.
    #[serde(default)]
    pub promised: Vec<(ContainerId, Memory)>,
    /// The containers on the page that will not end by themselves, such as services.
    #[serde(default)]
    pub lasting: Vec<ContainerId>,
    /// The containers on the page that are suspended. The others are not.
    #[serde(default)]
    pub suspended: Vec<ContainerId>,
    /// The jobs on the page whose time limit has been changed. The one in their launch holds for running containers too.
    #[serde(default)]
    pub with_new_time_limit: Vec<JobId>,
    /// The containers on the page that have a higher priority among their owner's tasks than their assignment gives them
    /// against other users', and that priority.
    #[serde(default)]
    pub own_priorities: Vec<(ContainerId, i32)>,
    /// The containers on the page that must not start yet, and the ports that each needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<(ContainerId, Vec<PortName>)>,
    /// The containers on the page that the node has accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<(ContainerId, Endpoint)>,
    /// The gangs on the page whose members have all been accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<(JobId, Arc<Peers>)>,
}

impl AssignmentsWithOptions {
    /// A page that has nothing more so far.
    pub fn new(page: Assignments) -> Self {
        Self {
            page,
            options: Vec::new(),
            reruns: Vec::new(),
            promised: Vec::new(),
            lasting: Vec::new(),
            suspended: Vec::new(),
            with_new_time_limit: Vec::new(),
            own_priorities: Vec::new(),
            held: Vec::new(),
            endpoints: Vec::new(),
            peers: Vec::new(),
        }
    }
}

/// An agent says that its node can start no task at present. It repeats this for as long as that holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Unfit {
    pub session: Session,
    pub why: String,
}

impl Unfit {
    pub fn new(session: Session, why: String) -> Self {
        Self { session, why }
    }
}

/// Admin asks a node to kill containers that have been cancelled, without waiting for their stop timeouts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KillContainers {
    pub containers: Vec<ContainerId>,
}

impl KillContainers {
    pub fn new(containers: Vec<ContainerId>) -> Self {
        Self { containers }
    }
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
    /// When the job was submitted. A restored backup can give a job id out twice, and this time tells the two jobs apart.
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
    /// The node has reported the container's start, so it must not start the container again.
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
    /// The node's side of its capacity, if that has changed. So a report that declines a container for lack of room also
    /// says how much room there is.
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
    /// When the node will preempt the container, unless the room comes back first.
    #[serde(default)]
    pub preempt_at: Option<Timestamp>,
    /// The size that is in force, while the container runs.
    #[serde(default)]
    pub applied: Option<Applied>,
    /// Given in a session's first report of a container that was placed in an earlier session.
    #[serde(default)]
    pub origin: Option<Box<Origin>>,
}

/// Enough to enter a container in the ledger again, if the journal has lost its placement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// The batch of the journal with which the container came to the node.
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
    /// The container has ended, and none of its processes is left on the node.
    Ended {
        start: Option<Start>,
        exit: Exit,
    },
    /// The node had no room for the container, and did not start it.
    Declined,
    /// The node could not start the container, through a fault of the node's own.
    Faulted {
        note: String,
    },
}

/// [`Status`] as a plain struct, for decoding. Serde decodes a tagged enum by first copying all its fields, which would
/// take a tenth of a busy scheduler's time.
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
    /// The generation at which the report took effect. No later assignment mentions a container that the report ended.
    /// Every container in the report that is to go on running is mentioned at this generation or before.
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
    /// A lease lasts longer than a failover takes.
    pub const LENGTH: Duration = Duration::from_secs(15);
    /// After a node has been silent for this long, its leased containers are certainly gone. The keeper has had time to
    /// kill them, even if its clock runs slow.
    pub const OVER_AFTER: Duration = Duration::from_secs(17);
}

/// Proves that the node is alive, and carries measurements. Placement never waits for a heartbeat, because a node sends
/// one at once when its load changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Heartbeat {
    pub session: Session,
    pub capacity: Resources,
    /// What all the node's containers use together. This measurement and that of the machine can each be switched off.
    #[serde(default, rename = "use")]
    pub used: Option<Resources>,
    #[serde(default)]
    pub machine: Option<MachineUse>,
    /// Without a load, the node has no room for opportunistic work.
    #[serde(default)]
    pub load: Option<Load>,
    /// A node with more than a page of containers sends several heartbeats at once. A heartbeat that is only
    /// sent for a change in load lists no containers.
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
