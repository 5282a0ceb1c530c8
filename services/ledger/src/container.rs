//! One attempt of one task, from its placement until its node confirms its end.

use neap_messages::{AskId, Attempt, Class, ClassChoice, ContainerId, Generation, NodeName, Reason, Start, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Sizes;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub id: ContainerId,
    pub attempt: Attempt,
    pub ask: AskId,
    pub node: NodeName,
    /// The node's generation at the last change that the node must hear of.
    pub generation: Generation,
    /// And at its placement.
    pub placed: Generation,
    pub sizes: Sizes,
    /// The session and number of the report that `sizes` last took in. An older one may still arrive.
    pub reported: (Generation, u64),
    pub start: Option<Start>,
    /// Why it has been told to stop.
    pub stop: Option<Reason>,
    pub stop_note: Option<String>,
    /// When its node will preempt it.
    pub preempt_at: Option<Timestamp>,
}

impl Container {
    pub(crate) fn new(
        id: ContainerId,
        attempt: Attempt,
        ask: AskId,
        node: NodeName,
        placed: Generation,
        sizes: Sizes,
    ) -> Self {
        let (reported, start, stop, stop_note, preempt_at) = Default::default();
        Self { id, attempt, ask, node, generation: placed, placed, sizes, reported, start, stop, stop_note, preempt_at }
    }

    /// Whether it waits for a planner to grant an increase.
    pub fn is_growing(&self) -> bool {
        self.stop.is_none() && self.sizes.wants_more()
    }

    /// Whether it would take a promotion, without waiting for one.
    pub(crate) fn may_be_promoted(&self) -> bool {
        let sizes = &self.sizes;
        self.stop.is_none() && sizes.range().class == ClassChoice::Any && sizes.booked() == Class::Opportunistic
    }
}
