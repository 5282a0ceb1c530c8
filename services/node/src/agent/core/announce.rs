//! Telling the schedulers which builds the agent and its keeper run, and the node's address.

use neap_messages::{
    Address, Moment, Now, Token,
    upgrade::{Announce, Build},
};

use super::Agent;
use crate::agent::Effect;

/// The last announcement.
#[derive(Clone, Copy)]
pub(super) struct Announced {
    time: Moment,
    /// The leader that the node had last heard from by then.
    leader: Option<Token>,
}

impl Agent {
    /// Takes the address at which the node's tasks are reached.
    pub fn set_address(&mut self, address: Address, now: Now) -> Vec<Effect> {
        self.step(now, |agent| {
            agent.address = Some(address);
            agent.announced = None;
        })
    }

    /// A keeper's build changes only with a new `Hello`. That leads to a registration, and so to an announcement.
    pub(super) fn announce(&mut self) {
        self.announced = Some(Announced { time: self.now.mono, leader: self.leader() });
        let mut announce = Announce::of_node(Build::current(), self.keeper_build.clone(), self.profile.lives);
        if let Some(node) = &mut announce.node {
            node.address = self.address.clone();
        }
        self.effects.push(Effect::Announce(announce));
    }

    /// Schedulers keep announcements only in memory, so a new leader may have heard none.
    pub(super) fn announce_if_due(&mut self) {
        let is_due = self.announced.is_none_or(|last| {
            last.leader != self.leader() || self.now.mono.since(last.time) >= Announce::NODE_INTERVAL
        });
        if is_due {
            self.announce();
        }
    }

    fn leader(&self) -> Option<Token> {
        self.mark.map(|mark| mark.leader)
    }
}
