//! Whether a task runs again after an attempt that did not succeed, and how soon.

use std::time::Duration;

use neap_messages::{Millis, Reason, Recovery, master::Setback};

/// A job's own master is started again after this many crashes in quick succession, whatever the job's retries.
const MASTER_CRASHES: u32 = 3;
const LONGEST_BACK_OFF_SECS: u64 = 300;

/// A node is set aside once it has failed to start this many tasks in a row, other than for lack of room.
pub const NODE_STRIKES: u32 = 3;
/// A task that has never run anywhere fails once this many nodes could not launch it, however many more there are.
pub const NODES_TRIED: usize = 32;
/// A node that has failed to launch this many different tasks of an ask in a row is taken to be unable to launch any.
pub const TASKS_TRIED: usize = 8;
/// For this long, a node that is lost, stopped or set aside is expected back. So tasks that have run before wait for it,
/// if no other node can launch them.
pub const NODE_EXPECTED_BACK: Duration = Duration::from_secs(600);
/// A task that has never run waits only this long for a node that is set aside.
pub const NODE_EXPECTED_TO_MEND: Duration = Duration::from_secs(30);
const FIRST_NODE_REST: Duration = Duration::from_secs(5);
const LONGEST_NODE_REST: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The task waits for room again once this time has passed.
    Retry {
        after: Millis,
    },
    GiveUp,
}

/// Whether an attempt was stopped through no fault of its own, and so spends none of the task's retries.
pub fn is_interruption(reason: Reason) -> bool {
    matches!(reason, Reason::Evicted | Reason::Preempted | Reason::NodeLost | Reason::Requeued | Reason::GangStopped)
}

pub fn decide(attempt: &Setback, recovery: Recovery) -> Decision {
    if runs_again(attempt, recovery) { Decision::Retry { after: delay(attempt, recovery) } } else { Decision::GiveUp }
}

fn runs_again(attempt: &Setback, recovery: Recovery) -> bool {
    if recovery.service || attempt.reason == Reason::Requeued {
        return true;
    }
    if is_interruption(attempt.reason) {
        return recovery.requeue || attempt.is_master;
    }
    let master_has_crashed = attempt.is_master && matches!(attempt.reason, Reason::Signalled | Reason::Oom);
    attempt.failures <= recovery.retries || (master_has_crashed && attempt.short_runs <= MASTER_CRASHES)
}

fn delay(attempt: &Setback, recovery: Recovery) -> Millis {
    if attempt.reason == Reason::Evicted {
        let interruptions = attempt.attempt.saturating_sub(attempt.failures);
        return back_off(interruptions);
    }
    let is_long_lived = recovery.service || attempt.is_master;
    if is_long_lived && !is_interruption(attempt.reason) { back_off(attempt.short_runs) } else { Millis(0) }
}

/// A second after the first time, and twice as long after each further one, up to five minutes.
fn back_off(times: u32) -> Millis {
    Millis::secs(2u64.saturating_pow(times.saturating_sub(1)).min(LONGEST_BACK_OFF_SECS))
}

/// How long a node that cannot start tasks is given none. `previous` is its last rest, or zero if it has started a
/// task since.
pub fn node_rest(previous: Duration) -> Duration {
    (2 * previous).clamp(FIRST_NODE_REST, LONGEST_NODE_REST)
}

#[cfg(test)]
mod tests {
    use neap_messages::TaskIndex;

    use super::*;

    const AT_ONCE: Decision = Decision::Retry { after: Millis(0) };

    fn attempt(reason: Reason, number: u32, failures: u32) -> Setback {
        Setback { index: TaskIndex(0), attempt: number, reason, failures, short_runs: number, is_master: false }
    }

    #[test]
    fn a_failure_spends_a_retry_and_an_interruption_does_not() {
        let one_retry = Recovery { retries: 1, ..Recovery::default() };
        assert_eq!(decide(&attempt(Reason::Exited, 1, 1), one_retry), AT_ONCE);
        assert_eq!(decide(&attempt(Reason::Exited, 2, 2), one_retry), Decision::GiveUp);
        assert_eq!(decide(&attempt(Reason::Preempted, 9, 1), one_retry), AT_ONCE);
        let no_requeue = Recovery { requeue: false, ..one_retry };
        assert_eq!(decide(&attempt(Reason::Preempted, 1, 0), no_requeue), Decision::GiveUp);
    }

    #[test]
    fn a_service_that_keeps_failing_backs_off_up_to_five_minutes() {
        let service = Recovery { service: true, ..Recovery::default() };
        for (number, seconds) in [(1, 1), (2, 2), (5, 16), (u32::MAX, 300)] {
            let decision = decide(&attempt(Reason::Exited, number, number), service);
            assert_eq!(decision, Decision::Retry { after: Millis::secs(seconds) });
        }
    }
}
