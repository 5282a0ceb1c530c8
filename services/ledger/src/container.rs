//! One attempt of one task, from its placement until its node confirms its end.

use std::{ops::Index, sync::Arc};

use neap_messages::{
    AskId, Attempt, Class, ClassChoice, ContainerId, Generation, Memory, NodeName, Reason, Resources, Start, Timestamp,
    gang::Endpoint,
};
use rustc_hash::FxHashMap;

use crate::{Outlook, Sizes};

/// All containers, in no order. Each is boxed, since up to half of a hash table is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Containers(pub(crate) FxHashMap<ContainerId, Box<Container>>);

impl Containers {
    pub fn get(&self, id: &ContainerId) -> Option<&Container> {
        self.0.get(id).map(Box::as_ref)
    }

    pub fn values(&self) -> impl Iterator<Item = &Container> {
        self.0.values().map(Box::as_ref)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Index<&ContainerId> for Containers {
    type Output = Container;

    fn index(&self, id: &ContainerId) -> &Container {
        &self.0[id]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub id: ContainerId,
    pub attempt: Attempt,
    pub ask: AskId,
    pub node: NodeName,
    /// The node's generation at the last change that the node must hear of.
    pub generation: Generation,
    /// The node's generation at the container's placement.
    pub placed: Generation,
    /// The sizes are most of a container's memory, so the containers of a job share them for as long as they are equal.
    pub sizes: Arc<Sizes>,
    pub outlook: Outlook,
    /// Whether it will not end by itself. This follows from its job, and is set when the container is booked.
    pub is_lasting: bool,
    /// Whether it is a member of a gang. This too is set when it is booked.
    pub is_in_gang: bool,
    /// Set once its node has accepted it, if its job needs that.
    pub endpoint: Option<Box<Endpoint>>,
    /// The session and number of the report that `sizes` last took in. An older report may still arrive, and is ignored.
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
        sizes: Arc<Sizes>,
    ) -> Box<Self> {
        Box::new(Self {
            id,
            attempt,
            ask,
            node,
            generation: placed,
            placed,
            sizes,
            outlook: Outlook::default(),
            is_lasting: false,
            is_in_gang: false,
            endpoint: None,
            reported: (Generation(0), 0),
            start: None,
            stop: None,
            stop_note: None,
            preempt_at: None,
        })
    }

    /// Whether no promise may count on its end. A gang's member ends only if the others can reach their tops too.
    pub fn keeps_its_memory(&self) -> bool {
        self.is_lasting || self.is_in_gang
    }

    pub(crate) fn sizes_mut(&mut self) -> &mut Sizes {
        Arc::make_mut(&mut self.sizes)
    }

    /// What it waits for, and cannot do without. To go on after a pause within its promise, it needs no more than that.
    pub fn needed(&self) -> Resources {
        let mut needed = self.sizes.needed();
        if let Some(top) = self.promise_in_pause() {
            needed.mem = needed.mem.min(top).max(self.sizes.granted().mem);
        }
        needed
    }

    /// Its promised top, if it is paused and uses no more than that.
    pub(crate) fn promise_in_pause(&self) -> Option<Memory> {
        let pause = self.sizes.applied().pause?;
        self.outlook.promised.filter(|top| pause.used <= *top)
    }

    /// The memory that it has been promised beyond its charge.
    pub fn owed(&self) -> Memory {
        self.beyond_charge(self.outlook.promised)
    }

    /// The memory that it is expected to take beyond its charge.
    pub(crate) fn expected_growth(&self) -> Memory {
        self.beyond_charge(self.outlook.expected)
    }

    fn beyond_charge(&self, memory: Option<Memory>) -> Memory {
        Memory(memory.unwrap_or_default().0.saturating_sub(self.sizes.charge().mem.0))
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
