//! What the core knows of a container that has not ended.

use std::time::Duration;

use neap_messages::{
    Class, Cpu, Memory, Moment, Reason, Resources, Start, Token,
    node::{Status, Usage},
    resize::ResizeSignal,
};
use serde::{Deserialize, Serialize};

use super::warning::Warning;
use crate::{CpuShare, Priority, consumption::Consumption, protocol::StartOrder, sizing::Sizer};

/// Most very short tasks have ended after this long, and so cost no sample.
const FIRST_SAMPLE_AFTER: Duration = Duration::from_millis(20);
/// A start can hang on a dead file server. This is long enough for one that is merely slow, or is being restarted.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
pub(super) struct Container {
    pub phase: Phase,

    /// When it is killed, unless the lease is renewed.
    pub lease: Option<Moment>,
    pub time_limit_ends: Option<Moment>,
    /// What is left of its time limit while it is being started or is paused, in place of `time_limit_ends`.
    #[serde(default)]
    pub time_left: Option<Duration>,
    /// How long it had run when it was last held still, and since when it has been running again.
    #[serde(default)]
    pub has_run: Duration,
    #[serde(default)]
    pub running_since: Option<Moment>,
    #[serde(default)]
    pub is_suspended: bool,
    #[serde(default)]
    pub warning: Option<Warning>,
    /// The latest requests for a signal that it has had.
    #[serde(default)]
    pub signal_requests: Vec<Token>,
    /// When its start is given up.
    #[serde(default)]
    pub start_ends: Option<Moment>,
    pub stop_timeout: Duration,
    pub stop: Option<Stop>,
    /// When it is sent SIGTERM, if that has been put off for the sake of a warning.
    #[serde(default)]
    pub terminate_at: Option<Moment>,
    /// When it is next sent SIGKILL.
    pub kill_at: Option<Moment>,
    /// It has been sent SIGKILL.
    #[serde(default)]
    pub is_killed: bool,
    /// Until when it goes before the machine's other programs, if it needs a CPU to act on a signal.
    #[serde(default)]
    pub hurry_until: Moment,
    /// It is going before them now.
    #[serde(default)]
    pub is_hurried: bool,
    /// On a node without a CPU cgroup, its processes do not yield.
    #[serde(default)]
    pub is_lifted: bool,
    /// The priority with which its first process is being started. No handover happens during a start.
    #[serde(skip)]
    pub first_priority: Option<Priority>,

    pub share: CpuShare,
    /// Whether its job asked for its CPU size to be a ceiling too.
    pub is_capped_at_size: bool,
    pub resize_signal: Option<ResizeSignal>,
    pub sizer: Sizer,
    /// The memory limit with which its group began. `None` once it has been resized.
    pub first_limit: Option<Memory>,
    /// The memory limit that the kernel has been asked for, until it answers.
    pub pending_limit: Option<Memory>,
    pub may_be_paused: bool,
    /// It is paused because it uses more than its size.
    #[serde(default)]
    pub has_outgrown: bool,
    /// Its size file is being written.
    pub is_announcing: bool,
    /// The size to announce once that write is done.
    pub next_announcement: Option<Resources>,

    /// As of the last sample.
    pub usage: Option<Usage>,
    #[serde(default)]
    pub consumption: Consumption,
    #[serde(skip)]
    pub is_idle: bool,
    pub sample_at: Moment,
    pub sample_interval: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Phase {
    Starting,
    Running {
        start: Start,
    },
    /// The init process has exited, and others may be left.
    Emptying(Emptying),
    /// No process is left. The status is told to the agent once it is on disk.
    Finishing {
        status: Status,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Emptying {
    pub start: Start,
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// Whether the container had been told to stop when its init process exited. A later stop is not why it ended.
    pub was_stopped: bool,
    /// When the processes that are left are killed.
    pub deadline: Moment,
    pub has_killed_leftovers: bool,
    pub check_at: Moment,
    pub check_interval: Duration,
}

/// Why a container was told to stop.
#[derive(Serialize, Deserialize)]
pub(super) struct Stop {
    pub reason: Reason,
    pub note: Option<String>,
}

impl Container {
    pub fn new(order: &StartOrder, sizer: Sizer, now: Moment) -> Self {
        let StartOrder { launch, grant, .. } = order;
        let cap = launch.cpu_cap.then_some(grant.size.cpu);
        Self {
            phase: Phase::Starting,
            lease: order.lease,
            time_limit_ends: None,
            time_left: launch.time_limit.map(|limit| limit.duration()),
            has_run: Duration::ZERO,
            running_since: None,
            is_suspended: order.is_suspended,
            warning: order.warn.map(Warning::new),
            signal_requests: Vec::new(),
            terminate_at: None,
            start_ends: Some(now + START_TIMEOUT),
            stop_timeout: launch.stop_timeout.duration(),
            stop: None,
            kill_at: None,
            is_killed: false,
            hurry_until: Moment::default(),
            is_hurried: false,
            is_lifted: false,
            first_priority: None,
            share: CpuShare { size: grant.size.cpu, class: grant.class, cap },
            is_capped_at_size: launch.cpu_cap,
            resize_signal: launch.on_resize,
            first_limit: Some(sizer.limit()),
            sizer,
            pending_limit: None,
            may_be_paused: false,
            has_outgrown: false,
            is_announcing: false,
            next_announcement: None,
            usage: None,
            consumption: Consumption::default(),
            is_idle: false,
            sample_at: now + FIRST_SAMPLE_AFTER,
            sample_interval: FIRST_SAMPLE_AFTER,
        }
    }

    /// Whether its program has started, and may still have processes.
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. } | Phase::Emptying(_))
    }

    pub fn is_finishing(&self) -> bool {
        matches!(self.phase, Phase::Finishing { .. })
    }

    pub fn can_be_evicted(&self) -> bool {
        self.share.class == Class::Opportunistic && !self.is_finishing()
    }

    pub fn awaits_answer(&self) -> bool {
        !self.is_running() || self.pending_limit.is_some() || self.is_announcing
    }

    pub fn cpu_used(&self) -> Cpu {
        self.usage.as_ref().map_or(Cpu(0), |usage| usage.used.cpu)
    }

    /// Shortens its stop timeout to `longest`. If it is stopping already, it has at most that long from now.
    pub fn cap_stop_timeout(&mut self, longest: Duration, now: Moment) {
        self.stop_timeout = self.stop_timeout.min(longest);
        self.kill_at = self.kill_at.map(|time| time.min(now + longest));
    }

    /// Time for which the keeper itself holds the container still does not count against its time limit.
    pub fn pause_time_limit(&mut self, is_paused: bool, now: Moment) {
        if is_paused && let Some(ends) = self.time_limit_ends.take() {
            self.time_left = Some(ends.since(now));
        }
        if !is_paused && let Some(left) = self.time_left.take() {
            self.time_limit_ends = Some(now + left);
        }
        self.has_run = self.run_time(now);
        self.running_since = if is_paused { None } else { Some(now) };
    }

    fn run_time(&self, now: Moment) -> Duration {
        self.has_run + self.running_since.map_or(Duration::ZERO, |since| now.since(since))
    }

    /// The time for which it has run so far counts against the new limit.
    pub fn set_time_limit(&mut self, limit: Option<Duration>, now: Moment) {
        let left = limit.map(|limit| limit.saturating_sub(self.run_time(now)));
        if self.running_since.is_some() {
            self.time_limit_ends = left.map(|left| now + left);
        } else {
            self.time_left = left;
        }
        if let Some(warning) = &mut self.warning {
            warning.note_time_limit(left);
        }
    }

    /// Whether its owner wants it frozen. One that has been told to stop must run, to do that.
    pub fn is_to_be_frozen(&self) -> bool {
        self.is_suspended && self.stop.is_none() && matches!(self.phase, Phase::Running { .. })
    }

    /// A suspended container could not use the time that a warning gives it.
    pub fn can_be_warned(&self) -> bool {
        !self.is_suspended && self.stop.is_none() && matches!(self.phase, Phase::Running { .. })
    }

    /// Whether its start has been given up for taking too long.
    pub fn has_hung(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.reason == Reason::LaunchFailed)
    }

    /// The earliest of its deadlines.
    pub fn next_due(&self) -> Option<Moment> {
        let next_look = match &self.phase {
            Phase::Starting => self.start_ends,
            Phase::Running { .. } => Some(self.sample_at),
            Phase::Emptying(emptying) => Some(self.sample_at.min(emptying.check_at)),
            Phase::Finishing { .. } => return None,
        };
        let warn_at = match &self.warning {
            Some(warning) if self.can_be_warned() => warning.due(self.time_limit_ends),
            _ => None,
        };
        [self.lease, self.time_limit_ends, warn_at, self.terminate_at, self.kill_at, next_look]
            .into_iter()
            .flatten()
            .min()
    }
}
