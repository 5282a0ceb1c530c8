//! The messages between agent and keeper. Either may meet an older version of the other, so fields may only be added.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use neap_messages::{
    Attempt, ContainerId, Cpu, Exit, JobId, Launch, Memory, Millis, Moment, OnNodeLost, Reason, Resources, Timestamp,
    Token, UserName,
    capacity::{Bandwidth, Yielding},
    control::{SignalContainers, Warn},
    gang::{Endpoint, Peers},
    harvest::Thresholds,
    image::Image,
    journal::Mark,
    logs::Streams,
    node::{Grant, Isolation, Status, Usage},
    protection::{BackOff, CpuControl, NeighbourName, Private, Protection},
    resize::Applied,
    streams::LiveInput,
    upgrade::Build,
    usage::Consumed,
};
use neap_policy::victims::{GangCost, Priorities};
use serde::{Deserialize, Serialize};

use crate::image::UnpackedImage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "most messages are orders to start, and each is moved once")]
pub enum ToKeeper {
    Start(StartOrder),
    Stop {
        id: ContainerId,
        reason: Reason,
        note: Option<String>,
        /// Send SIGKILL, and give the container no stop timeout.
        #[serde(default)]
        at_once: bool,
    },
    Resize {
        id: ContainerId,
        grant: Grant,
    },
    /// What the container's owner can change while it runs. A repeat changes nothing.
    Control {
        id: ContainerId,
        controls: Controls,
    },
    /// A container that has had this request's signal does not get it again.
    Signal(SignalContainers),
    /// The agent will preempt the container at this time. `None` takes that back.
    ExpectPreemption {
        id: ContainerId,
        time: Option<Moment>,
    },
    /// Extends the leases of these containers.
    Renew {
        ids: Vec<ContainerId>,
        until: Moment,
    },
    /// The container's end is in the journal, so its record can be deleted.
    Forget {
        id: ContainerId,
    },
    /// Asks for `Measured`, with a reading of the whole machine if `machine` is set.
    Measure {
        machine: bool,
    },
    #[serde(rename = "restrain")]
    SetLimits(NodeLimits),
    /// The reader of an attached task is done with everything before these offsets.
    Consumed {
        attempt: Attempt,
        offsets: Streams<u64>,
    },
    /// The reader of the job's attached tasks is still there.
    Following {
        job: JobId,
    },
}

/// All that the keeper needs to start a container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartOrder {
    pub id: ContainerId,
    pub attempt: Attempt,
    pub priority: i32,
    /// Its priority among its owner's tasks, if that is higher than the one that counts against other users'.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_priority: Option<i32>,
    pub grant: Grant,
    pub owner: UserName,
    pub submitted: Timestamp,
    pub mark: Mark,
    pub launch: Arc<Launch>,
    /// When the container is killed, unless its lease is renewed.
    pub lease: Option<Moment>,
    /// `None` until the agent has fetched them.
    pub inputs: Option<Inputs>,
    /// The numbers of the container's GPUs, on a node that has any.
    pub gpus: Option<Vec<u32>>,
    /// What its job has asked to have to itself. The node's settings may add to that.
    #[serde(default)]
    pub private: Private,
    /// Whether the shipped files include its standard input.
    #[serde(default)]
    pub has_stdin: bool,
    /// Whether it repeats an attempt that was interrupted, and so writes its `stdout` file afresh.
    #[serde(default)]
    pub is_rerun: bool,
    /// The GPUs that the node may lend, by index or UUID. The numbers in `gpus` are then positions in this list.
    #[serde(default)]
    pub gpu_devices: Option<Vec<String>>,
    /// The keeper declines the order if it reads it later than this, since the task may be running elsewhere by then.
    #[serde(default)]
    pub expires: Option<Moment>,
    #[serde(default)]
    pub promise: Promise,
    #[serde(default)]
    pub warn: Option<Warn>,
    #[serde(default)]
    pub live_input: Option<LiveInput>,
    /// It is left to end by itself when the kernel has killed one of its processes at its own memory limit.
    #[serde(default)]
    pub outlives_oom: bool,
    /// It is to be frozen as soon as it has started.
    #[serde(default)]
    pub is_suspended: bool,
    /// Only a gang's member, and a task with ports, has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peers: Option<Arc<Peers>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Box<Image>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Controls {
    pub is_suspended: bool,
    pub priority: i32,
    #[serde(default)]
    pub own_priority: Option<i32>,
    /// Takes the place of the time limit with which the container was started. 0 is no limit.
    pub new_time_limit: Option<Millis>,
}

impl StartOrder {
    /// How many members its gang has, if it is in one.
    pub fn gang_size(&self) -> Option<u32> {
        self.peers.as_ref().map(|peers| peers.members.len() as u32)
    }

    pub fn apply(&mut self, controls: Controls) {
        self.is_suspended = controls.is_suspended;
        self.priority = controls.priority;
        self.own_priority = controls.own_priority;
        if let Some(limit) = controls.new_time_limit {
            Arc::make_mut(&mut self.launch).time_limit = Some(limit).filter(|limit| *limit > Millis(0));
        }
    }
}

/// How a container bears on the promises of its node. The keeper stores this for the next agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Promise {
    /// The memory that it has been promised. A demotion ends that for good.
    pub top: Option<Memory>,
    /// It will not end by itself, so its memory will not come back.
    pub is_lasting: bool,
}

impl Promise {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What a launch refers to, once it is on the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub env: BTreeMap<String, String>,
    pub folder: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Box<UnpackedImage>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum FromKeeper {
    /// The first message on every connection.
    Hello {
        instance: Token,
        isolation: Isolation,
        containers: Vec<Kept>,
        /// A keeper of 0.1.0 states none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        build: Option<Build>,
        /// The path from which the keeper was started. It hands over to any new file at that path by itself.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        program: Option<String>,
    },
    Changed {
        id: ContainerId,
        status: Status,
        /// What a container that has ended consumed in all.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        consumed: Option<Consumed>,
    },
    Sized {
        id: ContainerId,
        applied: Applied,
    },
    Measured {
        containers: Vec<Usage>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        consumed: Vec<(ContainerId, Consumed)>,
        machine: Option<Reading>,
        yielding: Yielding,
        #[serde(default)]
        giving_way: GivingWay,
    },
    /// The keeper is stopping every container, and will then exit.
    Closing,
}

/// How the containers are giving way to the machine's other programs at present.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GivingWay {
    pub cpu_control: CpuControl,
    pub back_offs: Vec<BackOff>,
    /// Containers are waiting for CPUs that other programs keep busy.
    pub is_held_back: bool,
    /// Their writes are slowed, to keep a named neighbour's commits fast.
    pub are_writes_slowed: bool,
}

/// The keeper's record of one container, which it writes to disk and tells each new agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub id: ContainerId,
    pub attempt: Attempt,
    pub priority: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_priority: Option<i32>,
    pub owner: UserName,
    pub submitted: Timestamp,
    /// The journal's batch with which the container was assigned.
    pub mark: Mark,
    pub leased: bool,
    /// The latest size that the keeper was granted for it.
    pub grant: Grant,
    pub applied: Applied,
    pub gpus: Vec<u32>,
    /// `None` while the container is starting.
    pub status: Option<Status>,
    #[serde(default, skip_serializing_if = "Promise::is_empty")]
    pub promise: Promise,
    /// What it has consumed in all, once it has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumed: Option<Consumed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gang_size: Option<u32>,
}

impl Kept {
    pub fn new(order: &StartOrder) -> Self {
        let grant = &order.grant;
        Self {
            id: order.id,
            attempt: order.attempt,
            priority: order.priority,
            own_priority: order.own_priority,
            owner: order.owner.clone(),
            submitted: order.submitted,
            mark: order.mark,
            leased: order.launch.on_node_lost == OnNodeLost::Stop,
            grant: grant.clone(),
            applied: Applied::new(grant.version, grant.size.clone(), grant.class),
            gpus: order.gpus.clone().unwrap_or_default(),
            status: None,
            promise: order.promise,
            consumed: None,
            gang_size: order.gang_size(),
        }
    }

    pub fn priorities(&self) -> Priorities<'_> {
        let own = self.own_priority.unwrap_or(self.priority);
        let gang = self.gang_size.and_then(|members| GangCost::of(self.attempt.job, members));
        Priorities { id: self.id, owner: &self.owner, shared: self.priority, own, gang }
    }

    /// For a record that an earlier keeper left. A container that was running went down with that keeper.
    pub fn end_if_running(&mut self, note: &str, time: Timestamp) {
        if let Some(Status::Running { start }) = self.status {
            let exit = Exit::new(Reason::NodeLost, time).noting(note);
            self.status = Some(Status::Ended { start: Some(start), exit });
        }
    }
}

/// Adds to the end of a container that ran how much output it wrote. That is known only once its logs are complete.
pub fn note_log_bytes(status: &mut Status, log_bytes: u64) {
    if let Status::Ended { start: Some(_), exit } = status {
        exit.log_bytes = Some(log_bytes);
    }
}

/// Limits on all the containers together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeLimits {
    pub physical: Resources,
    pub capacity: Resources,
    pub mem_offered: Memory,
    pub yields: bool,
    /// What the machine's other programs leave.
    pub cpu_left: Cpu,
    pub squeeze: Squeeze,
    pub thresholds: Thresholds,
    /// The node is out of touch with the scheduler, so no grant and no new container can come.
    pub is_cut_off: bool,
    #[serde(default)]
    pub protection: Protection,
    /// What the machine's other programs, their hot files and the margin leave, whether or not the node follows that.
    #[serde(default)]
    pub mem_left: Option<Memory>,
    /// What guaranteed containers keep together while they yield.
    #[serde(default)]
    pub floor_cpu: Cpu,
    /// The containers take more than the node lends, so none may take long to stop.
    #[serde(default)]
    pub wants_room: bool,
}

/// What the node wants back from its elastic containers, as far as they can spare it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Squeeze {
    pub cpu: bool,
    pub mem: bool,
}

/// What the machine and all the containers together use at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub machine: Resources,
    pub containers: Resources,
    pub bandwidth: Bandwidth,
    /// How long programs have waited for memory since the machine started, where the kernel says.
    pub stalled: Duration,
    /// What containers that have ended still hold in tmpfs. It is part of `machine`, and not of `containers`.
    #[serde(default)]
    pub left_behind: Memory,
    #[serde(default)]
    pub neighbours: Neighbours,
}

/// What is known of the machine's other programs. These figures change slowly, and are not taken anew for every reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Neighbours {
    pub taken: Moment,
    /// The CPU that they have used since these figures were last taken. It is rougher than a reading's, but fresher.
    pub cpu: Cpu,
    /// `None` if their page cache cannot be told from that of the containers.
    pub cache: Option<CacheUse>,
    /// What they have in swap, and so may want back in memory.
    pub swapped: Memory,
    /// The memory that holds nothing at all, not even page cache.
    pub free: Memory,
    pub stalls: Vec<Stalls>,
    /// The named neighbours that have no cgroup.
    pub missing: Vec<NeighbourName>,
    #[serde(skip)]
    pub disks: BTreeMap<Device, DiskCounters>,
    /// Whether the kernel can limit the containers' buffered writes.
    pub limits_writes: bool,
    /// The limit on each container's processes, if one can be enforced.
    pub process_limit: Option<u32>,
}

/// The neighbours' page cache, in the words of `memory.stat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheUse {
    /// Changes when the figures begin to be of other cgroups, so that a total cannot be compared with the last.
    pub source: u64,
    pub active: Memory,
    pub inactive: Memory,
    /// The part of those two that some process has mapped.
    pub mapped: Memory,
    /// All that has had to be read again soon after it was evicted.
    pub refaulted: Memory,
}

/// How long some process of one cgroup has waited for each resource, in all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stalls {
    /// `None` for a cgroup that nobody has named. Only its stalls on the disk are measured.
    pub name: Option<NeighbourName>,
    /// The inode of the cgroup, which is new when its unit is restarted.
    pub cgroup: u64,
    pub cpu: Duration,
    pub memory: Duration,
    pub disk: Duration,
}

/// A disk, by its major and minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Device(pub u32, pub u32);

impl Device {
    /// Reads the kernel's form, such as `8:0`.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.split_once(':')?;
        Some(Self(major.parse().ok()?, minor.parse().ok()?))
    }
}

/// A disk's totals from `/proc/diskstats`, for reads and writes together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DiskCounters {
    pub bytes: u64,
    pub bytes_written: u64,
    pub requests: u64,
    /// The time that those requests took, in the queue and on the disk.
    pub waited: Duration,
    /// The part of those two that is writes.
    pub writes: u64,
    pub writes_waited: Duration,
    pub flushes: u64,
    pub in_flight: u64,
    pub containers: DiskUse,
}

/// What the containers have asked of one disk, in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DiskUse {
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub writes: u64,
}
