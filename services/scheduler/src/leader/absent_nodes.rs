//! Nodes that are lost or stopped: how long they are waited for, and when they are forgotten.

use std::time::Duration;

use neap_ledger::{Node, Record};
use neap_messages::{Code, NodeName, Refusal, UserName, command::Caller, limits, upgrade::Level};
use neap_policy::retries;

use super::Leader;

/// A node that has been away for this long is forgotten, unless it is drained: it must come back drained.
const FORGET_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);
/// Beyond this many absent nodes, those that have been away longest are forgotten once nobody expects them back.
const ABSENT_NODES_KEPT: usize = 1_000;

impl Leader {
    /// Whether an absent node has left so recently that it may only be restarting. A new leader begins that time again.
    pub(super) fn is_expected_back(&self, node: &Node) -> bool {
        self.absence_of(node) < retries::NODE_EXPECTED_BACK
    }

    fn absence_of(&self, node: &Node) -> Duration {
        self.now.mono.since(self.links[&node.name].heard)
    }

    pub(super) fn forget_node(&mut self, caller: Caller, name: NodeName) -> Result<(), Refusal> {
        if !caller.operator {
            return Err(Code::Denied.because("only an operator may remove a node"));
        }
        if self.ledger().level() < Level::TWO {
            return Err(Code::Conflict.because("no node can be forgotten before `neap upgrade finish`"));
        }
        if !is_gone(self.ledger().node(&name)?) {
            return Err(Code::Conflict.because(format!("{name} is still in the cluster: drain it and stop it first")));
        }
        self.remove_node(name, Some(caller.name));
        Ok(())
    }

    pub(super) fn forget_absent_nodes(&mut self) {
        if self.ledger().level() < Level::TWO {
            return;
        }
        let mut absent: Vec<&Node> = self.ledger().nodes().values().filter(|node| is_gone(node)).collect();
        absent.sort_by_key(|node| self.absence_of(node));
        let mut forgotten = Vec::new();
        for (position, node) in absent.into_iter().enumerate() {
            let is_one_too_many = position >= ABSENT_NODES_KEPT && !self.is_expected_back(node);
            if is_one_too_many || (self.absence_of(node) >= FORGET_AFTER && node.drain.is_none()) {
                forgotten.push(node.name.clone());
            }
        }
        for name in forgotten.into_iter().take(limits::PAGE_ITEMS) {
            self.remove_node(name, None);
        }
    }

    fn remove_node(&mut self, node: NodeName, by: Option<UserName>) {
        self.links.remove(&node);
        self.write(Record::NodeForgotten { node, by });
    }
}

fn is_gone(node: &Node) -> bool {
    !node.state.is_present() && node.containers.is_empty() && node.reserved.is_none()
}
