//! The one rule for what may go where. The planner plans by it, the scheduler commits by it, and `neap why` explains by
//! it, so the three cannot disagree.

use neap_messages::{
    Ask, Resources,
    node::NodeState,
    planner::{Misfit, Place, Rejection},
};

use crate::{Ledger, Node};

/// Whether one container of `ask` fits on `node`, beside `claimed`: what the caller means to put there first.
pub fn fit(ask: &Ask, node: &Node, claimed: &Resources) -> Result<(), Misfit> {
    if ask.node.as_ref().is_some_and(|wanted| *wanted != node.name) {
        return Err(Misfit::Excluded);
    }
    if node.state != NodeState::Ready {
        return Err(Misfit::NotReady);
    }
    if node.drain.is_some() {
        return Err(Misfit::Draining);
    }
    if node.set_aside.is_some() {
        return Err(Misfit::SetAside);
    }
    // A hold or a neighbour will give its room back, so only the offer says what can never fit.
    if let Some(resource) = ask.size.exceeds(&node.offered()) {
        return Err(Misfit::TooSmall { resource: resource.to_string() });
    }
    match ask.size.exceeds(&node.free().minus(claimed)) {
        Some(resource) => Err(Misfit::Full { resource: resource.to_string() }),
        None => Ok(()),
    }
}

impl Ledger {
    /// Whether a proposal holds against the state of this moment.
    pub fn check(&self, place: &Place) -> Result<(), Rejection> {
        let job = self.jobs.get(&place.job).filter(|job| job.ended.is_none()).ok_or(Rejection::JobGone)?;
        if job.master_generation() != place.master {
            return Err(Rejection::MasterReplaced);
        }
        if !job.awaits(place.ask, place.index, place.turn) {
            return Err(Rejection::NotWaiting);
        }
        let standing = &job.asks[&place.ask];
        if standing.placeable() == 0 {
            return Err(Rejection::ParallelLimit);
        }
        let node = self.nodes.get(&place.node).ok_or(Rejection::UnknownNode)?;
        fit(&standing.ask, node, &Resources::default()).map_err(|misfit| Rejection::Misfit { misfit })
    }
}
