//! What the keeper's shell tells its core.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{ContainerId, Memory, Reason, Resources, Start, protection::CpuControl};

use crate::{
    protocol::{Reading, ToKeeper},
    sizing::Lowering,
};

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "an input is moved once, into the core")]
pub enum Input {
    /// The time that [`Keeper::next_tick`](crate::Keeper::next_tick) named has come.
    Tick,
    /// An agent has connected. `program` is the path from which this keeper was started.
    AgentConnected {
        program: Option<String>,
    },
    AgentGone,
    FromAgent(ToKeeper),
    /// The machine has woken from a suspend of this length.
    Resumed(Duration),
    /// The keeper is to stop every container, and take no more.
    Close,

    /// The client that sends the container's input has been silent for too long.
    ClientGone(ContainerId),

    /// The init process has become the task's program.
    Started {
        id: ContainerId,
        start: Start,
    },
    /// The start has failed, and has left no process.
    NotStarted {
        id: ContainerId,
        failure: StartFailure,
    },
    /// The init process has been reaped. This never comes before `Started`.
    Exited {
        id: ContainerId,
        code: Option<i32>,
        signal: Option<i32>,
    },
    /// No process of the container is left.
    Emptied {
        id: ContainerId,
        totals: Totals,
    },
    /// The container's logs are complete, and its end is on disk.
    Finished {
        id: ContainerId,
        log_bytes: u64,
    },

    Sampled {
        id: ContainerId,
        sample: Sample,
    },
    /// The kernel is about to kill a process of the container for lack of memory.
    OomAlarm(ContainerId),
    LimitRaised {
        id: ContainerId,
        limit: Memory,
        succeeded: bool,
    },
    LimitLowered {
        id: ContainerId,
        limit: Memory,
        lowering: Lowering,
    },
    SizeAnnounced(ContainerId),

    /// `reading` is `None` if the kernel's figures could not be read.
    MachineRead {
        purpose: Purpose,
        reading: Option<Reading>,
    },
    CandidatesMeasured {
        memory: BTreeMap<ContainerId, Memory>,
        reading: Reading,
    },
    QuotaRefused,
    /// Says how far the class that has been set reaches.
    CpuClassSet(CpuControl),
    FoundWaiting(Vec<ContainerId>),
    /// The limit that was written, or `None` if the limit is as it was.
    CommonLimitLowered(Option<Memory>),
}

/// Who wants a reading of the machine.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Agent,
    Guard,
}

#[derive(Debug)]
pub enum StartFailure {
    /// Any task would fail in this way on this node, so the task should be tried elsewhere.
    Node { note: String },
    /// The code is a shell's: 127 for a program that is not found, 126 for one that cannot be run.
    Task { code: Option<i32>, note: String },
    /// The container was signalled before it had a process.
    GivenUp,
}

/// One container's use at one moment.
#[derive(Debug)]
pub struct Sample {
    pub used: Resources,
    pub peak: Resources,
    /// Since its start.
    pub cpu_time: Duration,
    /// Set if it has run out of memory: `Oom` at its own limit, and `Evicted` at a limit around it.
    pub out_of_memory: Option<Reason>,
    /// It has had no CPU time since its last sample, and any growth would show in the machine's next reading.
    pub is_idle: bool,
    /// The time to the next sample, unless the container needs it sooner.
    pub interval: Duration,
}

/// What a container has used in its whole life.
#[derive(Debug)]
pub struct Totals {
    pub peak: Resources,
    pub cpu_time: Duration,
    /// As in [`Sample`].
    pub out_of_memory: Option<Reason>,
}
