//! Slurm's states and reasons, for neap's.

use std::time::Duration;

use neap_messages::{
    Millis, Reason, State,
    view::{TaskView, Waiting},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobState {
    Pending,
    Running,
    Suspended,
    Completed,
    Cancelled,
    Failed,
    Timeout,
    OutOfMemory,
    NodeFail,
    Preempted,
}

const NAMES: [(JobState, &str, &str); 10] = [
    (JobState::Pending, "PENDING", "PD"),
    (JobState::Running, "RUNNING", "R"),
    (JobState::Suspended, "SUSPENDED", "S"),
    (JobState::Completed, "COMPLETED", "CD"),
    (JobState::Cancelled, "CANCELLED", "CA"),
    (JobState::Failed, "FAILED", "F"),
    (JobState::Timeout, "TIMEOUT", "TO"),
    (JobState::OutOfMemory, "OUT_OF_MEMORY", "OOM"),
    (JobState::NodeFail, "NODE_FAIL", "NF"),
    (JobState::Preempted, "PREEMPTED", "PR"),
];

/// A filter may name these states of Slurm's, in which no job here ever is.
const NEVER_SHOWN: &str = "BF BOOT_FAIL CF CONFIGURING CG COMPLETING DL DEADLINE RD RESV_DEL_HOLD RF REQUEUE_FED RH \
    REQUEUE_HOLD RQ REQUEUED RS RESIZING RV REVOKED SE SPECIAL_EXIT SI SIGNALING SO STAGE_OUT ST STOPPED";

impl JobState {
    /// A task that is to run again is pending, however its last attempt ended. Tools would give up on any other state.
    pub fn of(state: State, task: Option<&TaskView>, time_limit: Option<Millis>) -> Self {
        match (state, task.and_then(|task| task.reason)) {
            (State::Pending, _) => Self::Pending,
            (State::Running, _) if task.is_some_and(|task| task.suspended) => Self::Suspended,
            (State::Running, _) => Self::Running,
            (State::Succeeded, _) => Self::Completed,
            (State::Cancelled, _) => Self::Cancelled,
            // neap also blames the time limit for a failure that follows its warning.
            (State::Failed, Some(Reason::TimeLimit)) if task.is_some_and(|task| has_ended_before(task, time_limit)) => {
                Self::Failed
            }
            (State::Failed, Some(Reason::TimeLimit)) => Self::Timeout,
            (State::Failed, Some(Reason::Oom)) => Self::OutOfMemory,
            (State::Failed, Some(Reason::NodeLost)) => Self::NodeFail,
            (State::Failed, Some(Reason::Preempted | Reason::Evicted)) => Self::Preempted,
            (State::Failed, _) => Self::Failed,
        }
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Suspended)
    }

    pub fn has_failed(self) -> bool {
        self.is_final() && !matches!(self, Self::Completed | Self::Cancelled)
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub fn short_name(self) -> &'static str {
        NAMES[self as usize].2
    }
}

fn has_ended_before(task: &TaskView, time_limit: Option<Millis>) -> bool {
    /// The limit is not timed by the clock that gives a task's start and end.
    const SLACK: Duration = Duration::from_millis(500);
    let (Some(started), Some(ended), Some(limit)) = (task.started, task.ended, time_limit) else { return false };
    ended.since(started) + SLACK < limit.duration()
}

/// The states that an option such as `--states PD,running` or `--states all` names.
#[derive(Clone)]
pub struct States(pub Vec<JobState>);

impl std::str::FromStr for States {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut states = Vec::new();
        for word in text.to_ascii_uppercase().split(',') {
            let named = NAMES.iter().filter(|(_, name, short_name)| [*name, *short_name, "ALL"].contains(&word));
            let before = states.len();
            states.extend(named.map(|(state, ..)| *state));
            if states.len() == before && !NEVER_SHOWN.split(' ').any(|name| name == word) {
                return Err(format!("Invalid job state specified: {word}"));
            }
        }
        Ok(Self(states))
    }
}

/// Why a job is pending, as one of Slurm's own words. `neap why` says more.
pub fn pending_reason(waiting: Option<&Waiting>) -> &'static str {
    match waiting {
        Some(Waiting::After { .. } | Waiting::AfterAny { .. }) => "Dependency",
        Some(Waiting::AfterFailure { .. } | Waiting::AfterEach { .. }) => "Dependency",
        Some(Waiting::NotBefore { .. } | Waiting::BackOff) => "BeginTime",
        Some(Waiting::Suspended) => "JobHeldUser",
        Some(Waiting::ParallelLimit { .. }) => "JobArrayTaskLimit",
        Some(Waiting::NoRoom { .. } | Waiting::Gang(_)) => "Resources",
        Some(Waiting::NoNodes | Waiting::NoSuchNode { .. } | Waiting::NoSuchLabels { .. }) => "ReqNodeNotAvail",
        Some(Waiting::QueueLimit { .. } | Waiting::UserLimit { .. }) => "AssociationResourceLimit",
        Some(Waiting::UserTaskLimit { .. } | Waiting::GangPastUserLimit { .. }) => "AssociationJobLimit",
        Some(Waiting::UserLimitAhead { .. }) => "Priority",
        Some(Waiting::Master | Waiting::Planner | Waiting::OwnPlanner { .. } | Waiting::Starting) => "None",
        Some(Waiting::Pulling { .. } | Waiting::Unknown) | None => "None",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_state_is_read_from_both_of_its_names() {
        for (state, ..) in NAMES {
            let both = format!("{},{}", state.name().to_lowercase(), state.short_name());
            assert_eq!(both.parse::<States>().unwrap().0, [state, state]);
        }
        assert!("CG,RQ".parse::<States>().unwrap().0.is_empty());
        assert!("waiting".parse::<States>().is_err());
    }
}
