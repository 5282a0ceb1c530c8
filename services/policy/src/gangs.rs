//! Which member's end stands for the end of a whole gang.

use neap_messages::{Exit, Reason, TaskIndex};

/// The member whose end decides whether the gang runs again, and is what its owner is told.
///
/// When a member is lost, the others often exit with an error before neap has heard of the loss. So an end that neap has
/// caused or seen goes before a program's own exit, whichever was reported first. Of equal ends, the earliest counts.
pub fn cause<'a>(ends: impl Iterator<Item = (TaskIndex, &'a Exit)>) -> Option<TaskIndex> {
    ends.min_by_key(|(_, exit)| (precedence(exit), exit.time)).map(|(index, _)| index)
}

fn precedence(exit: &Exit) -> u8 {
    match exit.reason {
        Reason::Requeued => 0,
        Reason::Evicted | Reason::Preempted | Reason::NodeLost => 1,
        Reason::Oom | Reason::TimeLimit | Reason::LaunchFailed => 2,
        Reason::Exited if exit.succeeded() => 5,
        Reason::Exited | Reason::Signalled | Reason::Cancelled | Reason::Unknown => 3,
        Reason::GangStopped => 4,
    }
}
