//! What the keeper's core asks its shell to do.

use std::num::NonZeroU32;

use neap_messages::{
    Class, ContainerId, Cpu, Memory, Resources, logs::Streams, protection::Private, resize::ResizeSignal,
};
use serde::{Deserialize, Serialize};

use crate::{
    input::Purpose,
    protocol::{Device, FromKeeper, Kept, StartOrder},
};

/// Effects are carried out in order. An answer is an [`Input`](crate::Input). It is given before any other input,
/// unless the effect says that it comes later: those effects may wait for a disk, and the core never waits for them.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "an effect is moved once, out of the core")]
pub enum Effect {
    /// Dropped if no agent is connected. The next agent learns everything from its `Hello`.
    ToAgent(FromKeeper),

    /// Make a group, and start the init process in it. `Started` or `NotStarted` comes later.
    Spawn(Box<Spawn>),
    /// Signal every process of the container. If it has none yet, give up its start and answer `NotStarted`.
    Signal {
        id: ContainerId,
        signal: Signal,
    },
    /// Send a signal that the container's owner has chosen, to its init process or to all.
    SendSignal {
        id: ContainerId,
        signal: neap_messages::Signal,
        every_process: bool,
    },
    /// Answer `Emptied` if the container has no process left.
    CheckEmpty(ContainerId),
    /// Send SIGKILL to what is left of the container, and answer `Emptied` if there was no process to send it to.
    KillLeftovers(ContainerId),
    /// Complete the container's logs, remove its group, and write its last record. `Finished` comes later.
    Finish {
        record: Box<Kept>,
        /// The group's memory limit, if the group may pass to another container.
        reusable_with: Option<Memory>,
    },
    SaveRecord(Box<Kept>),
    DeleteRecord(ContainerId),

    /// Answered by `Sampled`.
    Sample(ContainerId),
    SetShare {
        id: ContainerId,
        cpu: Cpu,
        class: Class,
    },
    SetCap {
        id: ContainerId,
        cap: Option<Cpu>,
    },
    SetPriority {
        id: ContainerId,
        priority: Priority,
    },
    SetPaused {
        id: ContainerId,
        paused: bool,
    },
    /// Answered by `LimitRaised`.
    RaiseLimit {
        id: ContainerId,
        limit: Memory,
    },
    /// `LimitLowered` comes later, since the kernel may have to write page cache back first.
    LowerLimit {
        id: ContainerId,
        limit: Memory,
    },
    /// Write the container's size file, and then send the signal. `SizeAnnounced` comes later.
    AnnounceSize {
        id: ContainerId,
        size: Resources,
        signal: Option<ResizeSignal>,
    },
    /// The reader of an attached task is alive, and is done with all output before these offsets.
    ReaderSeen {
        id: ContainerId,
        consumed: Streams<u64>,
    },

    /// Answered by `MachineRead`.
    ReadMachine(Purpose),
    /// Measure the memory of these containers, and then read the machine. Answered by `CandidatesMeasured`.
    MeasureCandidates(Vec<ContainerId>),
    /// Set the CPU quota of all containers together. If the kernel refuses, lift the quota and answer `QuotaRefused`.
    SetQuota(Option<Cpu>),
    /// Set the class of all containers together. Answered by `CpuClassSet`.
    SetCpuClass(CpuClass),
    /// Find out which of these containers have a thread that is running, or could run. Answered by `FoundWaiting`.
    FindWaiting(Vec<ContainerId>),
    /// Raise the limit on the memory of all containers together.
    RaiseCommonLimit(Memory),
    /// Lower that limit as far towards this as can be done without a kill. `CommonLimitLowered` comes later.
    LowerCommonLimit(Memory),
    SetDiskLimit {
        device: Device,
        limit: DiskLimit,
    },
}

/// How the containers together compete with the machine's other programs for the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CpuClass {
    /// They get only what nothing else wants.
    Idle,
    Ordinary,
    /// They have this `cpu.weight`, where an ordinary cgroup has 100.
    Weighted(u64),
}

/// What all containers together may move on one disk in a second. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskLimit {
    pub read: Option<Memory>,
    pub write: Option<Memory>,
}

#[derive(Debug)]
pub struct Spawn {
    pub order: StartOrder,
    /// To be on disk before the process exists. If the keeper dies before it has written a later record, the next keeper
    /// reports this one, and so the attempt is not started a second time.
    pub record: Kept,
    /// The memory at which the kernel kills.
    pub limit: Memory,
    pub share: CpuShare,
    pub priority: Priority,
    /// Whether the node's containers give way to the machine's other programs.
    pub yields: bool,
    /// What the job and the node's settings together give the container to itself.
    pub private: Private,
    /// `None` for the default, which depends on the machine.
    pub max_processes: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// SIGTERM, followed by SIGCONT so that a stopped process sees it. A process that was given a terminal gets SIGHUP too.
    Terminate,
    Kill,
}

/// What one container has of the CPU.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CpuShare {
    pub size: Cpu,
    pub class: Class,
    pub cap: Option<Cpu>,
}

/// What a container's class means for each of its processes, beyond its cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Priority {
    pub class: Class,
    /// Whether the processes give way to all others. `None` where cgroups decide that.
    pub idle: Option<bool>,
    /// The processes may have to stop giving way later, to get their floor.
    pub has_floor: bool,
}
