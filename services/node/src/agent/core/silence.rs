//! What the agent does when its keeper is connected, but does not answer.
//!
//! First the node is set aside, so that it gets no more tasks. If the silence goes on, the agent falls silent too. The
//! node is then lost, and its tasks run elsewhere, by the same rules as when it is cut off. But only the keeper can
//! enforce a lease, so the node stays while the keeper has a task that must not run twice at once.

use std::time::Duration;

use neap_messages::Moment;

use super::{Agent, Membership};

const SET_ASIDE_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(15);
/// A keeper that wakes up must not start a task that has run elsewhere meanwhile. The scheduler places none elsewhere
/// before [`GIVE_UP_AFTER`], and no order is sent after [`SET_ASIDE_AFTER`].
pub(super) const ORDER_LASTS: Duration = GIVE_UP_AFTER.saturating_sub(SET_ASIDE_AFTER);
/// A longer gap between two of the agent's own steps means that it has stood still itself, as in a suspend.
const LONGEST_STEP: Duration = Duration::from_secs(1);

/// A working keeper is never silent for long, since the agent asks it to measure several times a second.
#[derive(Default)]
pub(super) struct KeeperSilence {
    length: Duration,
    last_step: Option<Moment>,
    /// The agent has detached itself, though the keeper is still connected.
    has_given_up: bool,
}

impl Agent {
    pub(super) fn is_keeper_silent(&self) -> bool {
        self.silence.length >= SET_ASIDE_AFTER
    }

    /// Runs after each message from the keeper.
    pub(super) fn note_keeper_spoke(&mut self) {
        if self.silence.has_given_up && !self.is_attached() {
            self.join();
        }
        self.silence = KeeperSilence::default();
    }

    fn keeper_has_leased_task(&self) -> bool {
        let mut with_keeper = self.containers.all().iter().filter(|(id, _)| !self.containers.waiting().contains(id));
        with_keeper.any(|(_, local)| local.leased && !local.is_over())
    }

    pub(super) fn watch_keeper(&mut self) {
        let now = self.now.mono;
        if !self.is_attached() || self.closing {
            return;
        }
        let last_step = self.silence.last_step.replace(now).unwrap_or(now);
        self.silence.length += now.since(last_step).min(LONGEST_STEP);
        if self.silence.length >= GIVE_UP_AFTER && !self.keeper_has_leased_task() {
            self.silence.has_given_up = true;
            self.membership = Membership::Detached;
        }
    }
}
