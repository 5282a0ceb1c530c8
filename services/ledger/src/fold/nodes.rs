//! What the records about nodes do to the ledger.

use std::mem;

use neap_journal::{Capacity, SupplyOutcome};
use neap_messages::{
    ContainerId, Exit, Generation, NodeName, Reason, Token, UserName,
    capacity::{Drain, Grace, Hold, Supply, Terms},
    event::What,
    node::{Comeback, NodeState, Profile, Session},
    upgrade::Capabilities,
};

use super::Fold;
use crate::Node;

impl Fold<'_> {
    pub(super) fn join(
        &mut self,
        name: NodeName,
        request: Token,
        profile: Profile,
        capabilities: Capabilities,
        supply: Supply,
        outcome: SupplyOutcome,
    ) {
        let after = self.ledger.nodes.get(&name).map_or(Comeback::Nothing, |node| profile.after(&node.profile));
        let first_generation = self.ledger.forgotten_generation;
        let node = self.ledger.nodes.get_or_add(&name, || Node {
            name: name.clone(),
            state: NodeState::Ready,
            profile: profile.clone(),
            capabilities: Capabilities::new(),
            protection: None,
            address: None,
            images: Default::default(),
            request,
            session: Session(Generation(0)),
            generation: first_generation,
            supply: supply.clone(),
            terms: supply.terms.clone(),
            drain: None,
            directed: Generation(0),
            set_aside: None,
            reserved: None,
            harvest: Default::default(),
            opportunistic: Default::default(),
            overshoot: Default::default(),
            expected_growth: Default::default(),
            promises: Default::default(),
            capacity: Default::default(),
            allocated: Default::default(),
            containers: Default::default(),
        });
        // Another machine under the same name does not inherit what was set for its predecessor.
        if node.profile.identity != profile.identity {
            node.terms = supply.terms.clone();
            node.address = None;
        }
        node.directed = node.next_generation();
        node.state = NodeState::Ready;
        node.session = Session(node.generation);
        node.set_aside = None;
        node.profile = profile;
        node.request = request;
        node.capabilities = capabilities;
        self.set_images(&name, Default::default());
        self.supply(&name, supply, outcome);
        let node = self.node(&name);
        let capacity = node.capacity().clone();
        let isolation = node.profile.isolation;
        self.emit(What::NodeJoined { node: name, capacity, isolation, after });
    }

    pub(super) fn lose(&mut self, name: &NodeName) {
        let node = self.node(name);
        node.state = NodeState::Lost;
        let containers: Vec<ContainerId> = node.containers.values().copied().collect();
        self.emit(What::NodeLost { node: name.clone() });
        for id in containers {
            self.keep_lost_meter(id);
            self.end(id, Exit::new(Reason::NodeLost, self.changes.time), true);
        }
    }

    pub(super) fn forget_node(&mut self, name: NodeName, by: Option<UserName>) {
        self.set_images(&name, Default::default());
        self.ledger.forgotten_generation = self.ledger.forgotten_generation.max(self.ledger.nodes[&name].generation);
        self.ledger.nodes.remove(&name);
        self.emit(What::NodeForgotten { node: name, by });
    }

    pub(super) fn supply(&mut self, name: &NodeName, supply: Supply, outcome: SupplyOutcome) {
        let node = self.node(name);
        let before = mem::replace(&mut node.supply, supply);
        node.capacity = outcome.capacity;
        for what in describe(node, &before, outcome.has_moved) {
            self.emit(what);
        }
        if let Some(capacity) = outcome.adopted {
            let terms = self.ledger.nodes[name].supply.terms.clone();
            self.replace_terms(name, terms, capacity);
        }
    }

    pub(super) fn set_terms(&mut self, name: &NodeName, terms: Terms, capacity: Capacity) {
        self.node_to_tell(name);
        self.replace_terms(name, terms, capacity);
    }

    fn replace_terms(&mut self, name: &NodeName, terms: Terms, capacity: Capacity) {
        let node = self.node(name);
        let replaced = mem::replace(&mut node.terms, terms.clone());
        node.capacity = capacity;
        let offered = node.offered();
        let capacity = node.capacity().clone();
        if terms.overlook(&replaced) {
            self.emit(change_lost(name, replaced));
        }
        // The settings remember the grace of an earlier change too, and the event is only about this one.
        let grace = if terms.graced == terms.generation { terms.grace.unwrap_or_default() } else { Grace::default() };
        self.emit(What::NodeChanged {
            node: name.clone(),
            author: terms.author,
            settings: terms.lending,
            grace,
            offered,
            capacity,
        });
    }

    /// Raises the generation for a change to the settings or the drain, so that the node is sent those.
    fn node_to_tell(&mut self, name: &NodeName) -> &mut Node {
        let node = self.node(name);
        node.directed = node.next_generation();
        node
    }

    pub(super) fn drain(&mut self, name: NodeName, grace: Grace, by: UserName, why: Option<String>) {
        let node = self.node_to_tell(&name);
        node.drain = Some(Drain { generation: node.generation, grace });
        self.emit(What::NodeDraining { node: name, by, why, grace });
    }

    pub(super) fn resume(&mut self, name: NodeName, by: UserName, why: Option<String>) {
        let node = self.node_to_tell(&name);
        node.drain = None;
        node.set_aside = None;
        self.emit(What::NodeResumed { node: name, by, why });
    }

    pub(super) fn set_aside(&mut self, node: NodeName, why: Option<String>) {
        self.node(&node).set_aside.clone_from(&why);
        self.emit(match why {
            Some(why) => What::NodeSetAside { node, why },
            None => What::NodeTriedAgain { node },
        });
    }
}

fn change_lost(node: &NodeName, terms: Terms) -> What {
    What::NodeChangeLost { node: node.clone(), author: terms.author, settings: terms.lending }
}

/// The events for how a node's supply differs from `before`, apart from its terms.
fn describe(node: &Node, before: &Supply, capacity_moved: bool) -> Vec<What> {
    let now = &node.supply;
    let name = || node.name.clone();
    let capacity = || node.capacity().clone();
    let mut events = Vec::new();
    for Hold { name: hold, size, owner, .. } in holds_only_in(before, now) {
        events.push(What::HoldEnded { node: name(), name: hold, by: owner, size, capacity: capacity() });
    }
    for Hold { name: hold, size, owner, .. } in holds_only_in(now, before) {
        events.push(What::HoldTaken { node: name(), name: hold, by: owner, size, capacity: capacity() });
    }
    let resized = now.physical != before.physical;
    if resized || (capacity_moved && events.is_empty()) {
        let why = if resized { "the machine's size changed" } else { "foreign use changed" }.into();
        events.push(What::CapacityChanged { node: name(), why, physical: now.physical.clone(), capacity: capacity() });
    }
    if now.file_problem != before.file_problem
        && let Some(why) = &now.file_problem
    {
        events.push(What::NodeFileBroken { node: name(), why: why.clone() });
    }
    if now.overridden != before.overridden
        && let Some(terms) = &now.overridden
    {
        events.push(change_lost(&node.name, terms.clone()));
    }
    events
}

/// The holds of `these` that `those` lacks, or has with another size.
fn holds_only_in(these: &Supply, those: &Supply) -> Vec<Hold> {
    let is_in_those = |hold: &Hold| those.holds.iter().any(|other| other.name == hold.name && other.size == hold.size);
    these.holds.iter().filter(|hold| !is_in_those(hold)).cloned().collect()
}
