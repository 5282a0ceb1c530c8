//! A node's books.

use std::collections::BTreeMap;

use neap_messages::{
    ContainerId, Generation, NodeName, Resources, Token,
    node::{NodeState, Profile, Session},
};
use serde::{Deserialize, Serialize};

use crate::Container;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub state: NodeState,
    pub profile: Profile,
    /// The registration that began the session.
    pub request: Token,
    pub session: Session,
    pub generation: Generation,
    #[serde(skip)]
    pub allocated: Resources,
    /// Its containers, by the generation at which each last changed.
    #[serde(skip)]
    pub containers: BTreeMap<Generation, ContainerId>,
}

impl Node {
    pub fn capacity(&self) -> &Resources {
        &self.profile.offered
    }

    pub fn free(&self) -> Resources {
        self.capacity().minus(&self.allocated)
    }

    /// Whether messages of `session` speak for this node.
    pub fn is_in(&self, session: Session) -> bool {
        self.session == session && self.state != NodeState::Lost
    }

    pub(crate) fn next_generation(&mut self) -> Generation {
        self.generation = self.generation.next();
        self.generation
    }

    pub(crate) fn host(&mut self, container: &Container) {
        self.allocated += &container.sizes.charge();
        self.containers.insert(container.generation, container.id);
    }

    pub(crate) fn release(&mut self, container: &Container) {
        self.allocated -= &container.sizes.charge();
        self.containers.remove(&container.generation);
    }
}
