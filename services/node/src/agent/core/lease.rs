//! Keeping alive the containers that must stop when their node is lost.
//!
//! A lease is for one session, and is passed on only to the containers that are wanted in it. So a stale container
//! gains nothing from its node's return.

use std::time::Duration;

use neap_keeper_core::protocol::ToKeeper;
use neap_messages::{
    Moment,
    inbox::ToScheduler,
    node::{Lease, Session},
};

use super::Agent;

const ASK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct NodeLease {
    /// When the keeper kills the leased containers, unless the lease is renewed before.
    pub until: Moment,
    next_ask: Moment,
}

impl NodeLease {
    /// Whether enough of the lease is left to start a container under it.
    pub fn is_fresh(&self, now: Moment) -> bool {
        self.until.since(now) > Lease::LENGTH / 2
    }
}

impl Agent {
    pub(super) fn ask_for_lease(&mut self, session: Session) {
        if !self.containers.leased().is_empty() && self.now.mono >= self.lease.next_ask {
            self.lease.next_ask = self.now.mono + ASK_EVERY;
            self.tell_scheduler(ToScheduler::Renew(Lease { session, sent: self.now.mono }));
        }
    }

    pub(super) fn renew(&mut self, Lease { sent, .. }: Lease) {
        // The lease runs from when the node asked, so a delayed answer cannot lengthen it.
        let asked = sent.min(self.now.mono);
        self.lease.until = self.lease.until.max(asked + Lease::LENGTH);
        self.tell_keeper(ToKeeper::Renew {
            ids: self.containers.leased().iter().copied().collect(),
            until: self.lease.until,
        });
    }
}
