//! Keeping alive the containers that must stop when their node is lost.
//!
//! A lease is for one session, and is passed on only to the containers that are wanted in it. So a stale container
//! gains nothing from its node's return.

use std::time::Duration;

use neap_messages::{
    Moment,
    inbox::ToScheduler,
    node::{Lease, Session},
};

use super::Agent;
use crate::protocol::ToKeeper;

const ASK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Tenancy {
    pub until: Moment,
    next_ask: Moment,
}

impl Tenancy {
    /// Whether enough is left of it to start something on.
    pub fn is_fresh(&self, now: Moment) -> bool {
        self.until.since(now) > Lease::LENGTH / 2
    }
}

impl Agent {
    pub(super) fn ask_for_lease(&mut self, session: Session) {
        if !self.containers.leased().is_empty() && self.now.mono >= self.tenancy.next_ask {
            self.tenancy.next_ask = self.now.mono + ASK_EVERY;
            self.send(ToScheduler::Renew(Lease { session, sent: self.now.mono }));
        }
    }

    pub(super) fn renew(&mut self, Lease { sent, .. }: Lease) {
        self.tenancy.until = self.tenancy.until.max(sent.min(self.now.mono) + Lease::LENGTH);
        self.order(ToKeeper::Renew {
            ids: self.containers.leased().iter().copied().collect(),
            until: self.tenancy.until,
        });
    }
}
