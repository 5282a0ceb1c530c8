//! Which build each service has announced.
//!
//! This is soft state, which every scheduler keeps, standbys too. It is not journaled: at level 1 the journal has no
//! record for it, and the services repeat their announcements anyway.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{
    Address, Moment, NodeName, PeerName, limits,
    node::Lives,
    subject::{Role, Sender},
    upgrade::{Announce, Build, Capabilities, ServiceVersion},
};
use rustc_hash::FxHashMap;

/// An announcement is dropped when two in a row are missing. An older program may have taken the sender's place.
const SERVICE_KEPT: Duration = Announce::SERVICE_INTERVAL.saturating_mul(5).checked_div(2).unwrap();
const NODE_KEPT: Duration = Announce::NODE_INTERVAL.saturating_mul(3);
/// A service that announces nothing is heard only when it has work, so it is remembered for longer.
const UNSTATED_KEPT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Roster {
    services: BTreeMap<Sender, Heard<Build>>,
    nodes: FxHashMap<NodeName, Heard<Announce>>,
}

struct Heard<T> {
    what: T,
    until: Moment,
}

impl Roster {
    pub fn note_announcement(&mut self, from: &Sender, announce: Announce, now: Moment) {
        if !announce.build.is_within_limits() {
            return;
        }
        if from.role != Role::Node {
            self.insert_service(from, Heard { what: announce.build, until: now + SERVICE_KEPT });
        } else if announce.node.as_ref().is_some_and(|node| node.keeper.is_within_limits()) {
            self.nodes.insert(from.name.clone().into(), Heard { what: announce, until: now + NODE_KEPT });
        }
    }

    /// A control service that speaks without having announced itself is taken to be of 0.1.0.
    pub fn note_message(&mut self, from: &Sender, now: Moment) {
        if from.role != Role::Node && !self.services.contains_key(from) {
            self.insert_service(from, Heard { what: Build::unstated(), until: now + UNSTATED_KEPT });
        }
    }

    fn insert_service(&mut self, from: &Sender, heard: Heard<Build>) {
        // Past a page of services, further ones are left out, so that the roster always fits in a reply.
        if self.services.len() < limits::PAGE_ITEMS || self.services.contains_key(from) {
            self.services.insert(from.clone(), heard);
        }
    }

    pub fn expire(&mut self, now: Moment) {
        self.services.retain(|_, heard| now <= heard.until);
        self.nodes.retain(|_, heard| now <= heard.until);
    }

    /// What the node has announced, if that came from the very agent and keeper that `lives` names.
    pub fn capabilities(&self, node: &NodeName, lives: Lives) -> Option<Capabilities> {
        let announce = &self.nodes.get(node)?.what;
        if announce.node.as_ref()?.lives == lives { Some(announce.node_capabilities()) } else { None }
    }

    /// The same for the node's address.
    pub fn address(&self, node: &NodeName, lives: Lives) -> Option<&Address> {
        self.nodes.get(node)?.what.node.as_ref().filter(|node| node.lives == lives)?.address.as_ref()
    }

    /// The answer of the scheduler called `me`, with the announcements of these nodes.
    pub fn answer(&self, me: &PeerName, leads: bool, nodes: &[NodeName]) -> neap_messages::upgrade::Roster {
        let mut scheduler = ServiceVersion::new(Role::Scheduler, Some(me.clone()), &Build::current());
        scheduler.leads = leads;
        let mut services = Vec::new();
        for (sender, heard) in &self.services {
            services.push(ServiceVersion::new(sender.role, Some(sender.name.clone()), &heard.what));
        }
        let mut announced = Vec::new();
        for name in nodes.iter().take(limits::PAGE_ITEMS) {
            if let Some(heard) = self.nodes.get(name) {
                announced.push((name.clone(), heard.what.clone()));
            }
        }
        neap_messages::upgrade::Roster::new(scheduler, services, announced)
    }
}
