//! Raising the cluster's level, and keeping the nodes' capabilities and addresses in the ledger.

use neap_ledger::Record;
use neap_messages::{
    Code, ContainerId, NodeName, Reason, Refusal,
    command::Caller,
    node::Lives,
    upgrade::{Capabilities, Level},
};

use super::Leader;

impl Leader {
    /// A level is never lowered, so a repeat changes nothing.
    pub(super) fn raise_level(&mut self, caller: Caller, level: Level) -> Result<(), Refusal> {
        if !caller.operator {
            return Err(Code::Denied.because("only an operator may finish an upgrade"));
        }
        if level > Level::HIGHEST {
            let problem = format!("the leading scheduler knows levels up to {}: upgrade it first", Level::HIGHEST);
            return Err(Code::Conflict.because(problem));
        }
        if level <= self.ledger().level() {
            return Ok(());
        }
        // A batch has one format, so the records of the old level go out in a batch of their own.
        self.seal();
        self.write(Record::LevelRaised { level, by: Some(caller.name) });
        let nodes: Vec<NodeName> = self.ledger().nodes().values().map(|node| node.name.clone()).collect();
        for node in nodes {
            self.update_capabilities(&node);
            self.seal_if_full();
        }
        Ok(())
    }

    /// The capabilities that the ledger is to have for a node whose agent and keeper are these `lives`.
    pub(super) fn capabilities_of(&self, name: &NodeName, lives: Lives) -> Capabilities {
        if self.ledger().level() < Level::TWO {
            return Capabilities::new();
        }
        if let Some(announced) = self.roster.capabilities(name, lives) {
            return announced;
        }
        match self.ledger().nodes().get(name) {
            // The same programs have announced them to an earlier leader.
            Some(node) if node.profile.lives == lives => node.capabilities.clone(),
            Some(_) | None => Capabilities::new(),
        }
    }

    /// Journals what the node has announced, if the ledger has something else.
    pub(super) fn update_capabilities(&mut self, name: &NodeName) {
        let Some(node) = self.ledger().nodes().get(name) else { return };
        let capabilities = self.capabilities_of(name, node.profile.lives);
        if capabilities != node.capabilities {
            self.write(Record::CapabilitiesSet { node: name.clone(), capabilities });
            self.recall_unservable(name);
        }
        self.update_address(name);
    }

    pub(super) fn update_address(&mut self, name: &NodeName) {
        let node = &self.ledger().nodes()[name];
        let Some(address) = self.roster.address(name, node.profile.lives) else { return };
        if self.ledger().level() >= Level::TWO && node.address.as_ref() != Some(address) {
            self.write(Record::AddressSet { node: name.clone(), address: address.clone() });
        }
    }

    /// A node can lose a capability, as when its agent is rolled back. It would then start a task that requires the
    /// capability all the same, and ignore what it does not understand. So it is told not to start those, and they are
    /// placed again. A task whose start is in the ledger runs on. One whose start has yet to be reported is stopped.
    pub(super) fn recall_unservable(&mut self, name: &NodeName) {
        let ledger = self.ledger();
        let node = &ledger.nodes()[name];
        let mut recalled: Vec<(ContainerId, String)> = Vec::new();
        for id in node.containers.values() {
            let container = &ledger.containers()[id];
            let requires = &ledger.jobs()[&container.attempt.job].options.requires;
            if container.start.is_none()
                && container.stop.is_none()
                && let Some(capability) = requires.difference(&node.capabilities).next()
            {
                recalled.push((*id, format!("its node no longer has {capability}")));
            }
        }
        for (container, note) in recalled {
            self.write(Record::StopOrdered { container, reason: Reason::Preempted, note });
        }
    }
}
