//! One attempt of one task, from its placement until its node confirms its end.

use neap_messages::{
    AskId, Attempt, Class, ContainerId, Generation, NodeName, Reason, Resources, Start, Timestamp, Version,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub id: ContainerId,
    pub attempt: Attempt,
    pub ask: AskId,
    pub node: NodeName,
    /// The node's generation at the last change that the node must hear of.
    pub generation: Generation,
    pub class: Class,
    pub version: Version,
    pub sizes: Sizes,
    pub start: Option<Start>,
    /// Why it has been told to stop.
    pub stop: Option<Reason>,
    /// When its node will preempt it.
    pub preempt_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    /// What its master asked for.
    pub wanted: Resources,
    /// What the scheduler has told the node to give it.
    pub granted: Resources,
    /// What the node enforces.
    pub applied: Resources,
}

impl Sizes {
    pub fn all(size: &Resources) -> Self {
        Self { wanted: size.clone(), granted: size.clone(), applied: size.clone() }
    }

    /// What the node's books hold for it: the most that the node may be enforcing.
    pub fn charge(&self) -> Resources {
        self.granted.join(&self.applied)
    }
}
