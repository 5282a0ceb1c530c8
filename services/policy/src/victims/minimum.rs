//! Victims that make room for a task of a queue that is below its minimum.

use std::collections::BTreeSet;

use neap_messages::{ContainerId, QueueName, Resources};

use super::{GangCost, Priorities, leaving_order};

/// A guaranteed task on the node in question that has not been told to stop.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub id: ContainerId,
    pub priority: i32,
    pub size: &'a Resources,
    pub queue: &'a QueueName,
}

/// What preempting a set of victims costs. Of the nodes that could be cleared, the one with the least harm is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    highest_priority: Option<i32>,
    victims: usize,
}

impl Harm {
    pub fn of(victims: &[Priorities]) -> Self {
        let gangs: BTreeSet<GangCost> = victims.iter().filter_map(|victim| victim.gang).collect();
        let members: usize = gangs.iter().map(|gang| gang.members as usize).sum();
        let single = victims.iter().filter(|victim| victim.gang.is_none()).count();
        Self { highest_priority: victims.iter().map(|victim| victim.shared).max(), victims: single + members }
    }
}

/// Just enough of one node's `candidates` for a waiting task to start there, or `None` if the node cannot be cleared.
///
/// Two things can be in the task's way: the node is short of `lacking`, or a queue above the task is at its maximum.
/// The rules of queues are the ledger's, so the caller answers for them:
///
/// - `full_queue` names a queue that would still be at its maximum once the given victims have gone.
/// - `take_from_queue` says whether a candidate's queue can spare it, and if so counts the candidate as gone.
pub fn for_minimum<'a>(
    mut candidates: Vec<Candidate<'a>>,
    lacking: &Resources,
    full_queue: impl Fn(&[ContainerId]) -> Option<QueueName>,
    mut take_from_queue: impl FnMut(&Candidate) -> bool,
) -> Option<Vec<Candidate<'a>>> {
    let obstacles_after = |victims: &[Candidate]| {
        let freed: Resources = victims.iter().map(|victim| victim.size).sum();
        let ids: Vec<ContainerId> = victims.iter().map(|victim| victim.id).collect();
        Obstacles { lacking: lacking.minus(&freed), full_queue: full_queue(&ids) }
    };

    candidates.sort_by_key(|candidate| leaving_order(candidate.priority, candidate.id));
    let mut victims = Vec::new();
    let mut obstacles = obstacles_after(&victims);
    for candidate in candidates {
        if obstacles.are_eased_by(&candidate) && take_from_queue(&candidate) {
            victims.push(candidate);
            obstacles = obstacles_after(&victims);
        }
    }
    if !obstacles.are_cleared() {
        return None;
    }
    Some(without_needless(victims, |victims| obstacles_after(victims).are_cleared()))
}

/// A large victim may have made those before it needless. The last, which are the most important, are spared first.
pub fn without_needless<'a>(
    mut victims: Vec<Candidate<'a>>,
    are_enough: impl Fn(&[Candidate]) -> bool,
) -> Vec<Candidate<'a>> {
    for position in (0..victims.len()).rev() {
        let mut others = victims.clone();
        others.remove(position);
        if are_enough(&others) {
            victims = others;
        }
    }
    victims
}

/// What still keeps the waiting task off the node.
struct Obstacles {
    lacking: Resources,
    full_queue: Option<QueueName>,
}

impl Obstacles {
    fn are_cleared(&self) -> bool {
        self.lacking == Resources::default() && self.full_queue.is_none()
    }

    fn are_eased_by(&self, candidate: &Candidate) -> bool {
        let frees_what_lacks = self.lacking.meet(candidate.size) != Resources::default();
        frees_what_lacks || self.full_queue.as_ref().is_some_and(|full| full.covers(candidate.queue))
    }
}
