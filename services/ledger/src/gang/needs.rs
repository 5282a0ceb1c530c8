//! What a gang asks of the nodes, and the check of its placement.
//!
//! The members that share a node are held against it as one need. So the rule of what fits is the same as for a single task.

use std::{cmp::Reverse, collections::BTreeMap};

use neap_journal::{Outlook, PlacedMember};
use neap_messages::{
    Class, Indices, Memory, NodeName, Resources, TaskIndex,
    planner::{PlaceGang, Rejection, Waiter},
};

use super::GANG_ASK;
use crate::{Job, Ledger, Loads, Need, Node, Promise, Record};

#[derive(Clone)]
pub struct GangNeed<'a> {
    pub job: &'a Job,
    /// In the order of their ranks.
    pub members: Vec<(TaskIndex, Need<'a>)>,
}

/// The members that one node takes.
pub struct Part<'a> {
    pub node: &'a Node,
    pub ranks: Vec<usize>,
    pub need: Need<'a>,
}

impl Ledger {
    /// What the job's members need in order to be placed in `class`. `None` if it is no gang, or will not take that class.
    pub fn gang_need<'a>(&self, job: &'a Job, class: Class) -> Option<GangNeed<'a>> {
        self.need_of_members(job, job.indices(), class)
    }

    /// The same for some of them.
    pub(super) fn need_of_members<'a>(&self, job: &'a Job, indices: &Indices, class: Class) -> Option<GangNeed<'a>> {
        job.options.gang?;
        let ask = &job.asks.get(&GANG_ASK)?.ask;
        let mut members = Vec::new();
        // Most members have no size of their own, so their need is worked out once.
        let mut usual: Option<Need> = None;
        for index in indices.iter() {
            let is_usual = !job.progress.exceptions.contains_key(&index);
            let need = match &usual {
                Some(usual) if is_usual => {
                    Need { waiter: Waiter::Task { job: job.id, ask: GANG_ASK, index }, ..usual.clone() }
                }
                Some(_) | None => self.task_need(job, GANG_ASK, ask, index, class)?,
            };
            if is_usual && usual.is_none() {
                usual = Some(need.clone());
            }
            members.push((index, need));
        }
        Some(GangNeed { job, members })
    }

    /// Whether a proposal holds against the state of this moment. Returns the record of the placement.
    pub fn check_place_gang(&self, place: &PlaceGang, loads: &Loads) -> Result<Record, Rejection> {
        let job = self.jobs.get(&place.job).filter(|job| job.ended.is_none()).ok_or(Rejection::JobGone)?;
        if !job.is_waiting_gang() || job.first_member().is_none_or(|first| job.turn(first) != place.turn) {
            return Err(Rejection::NotWaiting);
        }
        let gang = self.gang_need(job, place.class).ok_or(Rejection::NotWaiting)?;
        self.check_limit(&gang.whole())?;
        for Part { node, need, .. } in gang.parts_on(self, &place.nodes)? {
            need.fit(self, loads, node, &Resources::default()).map_err(|misfit| Rejection::Misfit { misfit })?;
        }
        let mut members = Vec::new();
        for ((index, need), node) in gang.members.iter().zip(&place.nodes) {
            members.push(PlacedMember {
                index: *index,
                node: node.clone(),
                size: need.size.clone(),
                least: job.guessed_least(&job.asks[&GANG_ASK].ask, *index),
                outlook: Outlook { expected: None, promised: need.top_on(&self.nodes[node]) },
            });
        }
        Ok(Record::GangPlaced { job: job.id, class: place.class, members })
    }
}

impl<'a> GangNeed<'a> {
    pub fn is_spread(&self) -> bool {
        self.job.options.gang.is_some_and(|gang| gang.spread)
    }

    /// The same gang, with the rank that it has once others are preempted for it.
    #[must_use]
    pub fn as_entitled(&self) -> Self {
        let members = self.members.iter().map(|(index, need)| (*index, need.as_entitled())).collect();
        Self { job: self.job, members }
    }

    /// All members as one need, which is what counts against the limits of its queue and its owner.
    pub fn whole(&self) -> Need<'a> {
        self.together(0..self.members.len())
    }

    /// What these members need of a node that they share.
    pub fn together(&self, ranks: impl IntoIterator<Item = usize>) -> Need<'a> {
        let needs = ranks.into_iter().map(|rank| self.members[rank].1.clone());
        needs.reduce(|sum, next| sum.with_member(&next)).expect("a part of a gang has a member")
    }

    /// The least of each resource that any member needs.
    pub fn smallest(&self) -> Resources {
        let sizes = self.members.iter().map(|(_, need)| need.size.clone());
        sizes.reduce(|least, size| least.meet(&size)).unwrap_or_default()
    }

    /// Fills `nodes` one after the other with as many members as `fits` allows, the largest first. It stops once all have a
    /// node, and otherwise returns as many as have one.
    pub fn pack(
        &self,
        nodes: impl IntoIterator<Item = &'a Node>,
        mut fits: impl FnMut(&Need<'a>, &'a Node) -> bool,
    ) -> Vec<Part<'a>> {
        let mut left: Vec<usize> = (0..self.members.len()).collect();
        left.sort_by_key(|rank| {
            let size = self.members[*rank].1.for_queue();
            Reverse((size.counted.values().sum::<u64>(), size.mem, size.cpu))
        });
        let mut parts = Vec::new();
        for node in nodes {
            if let Some(part) = self.fill(node, &left, &mut fits) {
                left.retain(|rank| !part.ranks.contains(rank));
                parts.push(part);
            }
            if left.is_empty() {
                break;
            }
        }
        parts
    }

    fn fill(
        &self,
        node: &'a Node,
        ranks: &[usize],
        fits: &mut impl FnMut(&Need<'a>, &'a Node) -> bool,
    ) -> Option<Part<'a>> {
        let mut part: Option<Part> = None;
        let mut too_large: Option<&Need> = None;
        for &rank in ranks {
            let member = &self.members[rank].1;
            if too_large.is_some_and(|other| other.size == member.size && other.promise == member.promise) {
                continue;
            }
            let need = match &part {
                Some(part) => part.need.with_member(member),
                None => member.clone(),
            };
            if !fits(&need, node) {
                too_large = Some(member);
                continue;
            }
            let mut ranks = part.map(|part| part.ranks).unwrap_or_default();
            ranks.push(rank);
            part = Some(Part { node, ranks, need });
            if self.is_spread() {
                break;
            }
        }
        part
    }

    /// The node of each member, in the order of their ranks. `None` if some member is in none of the `parts`.
    pub fn nodes_of(&self, parts: &[Part]) -> Option<Vec<NodeName>> {
        let mut nodes = vec![None; self.members.len()];
        for part in parts {
            for rank in &part.ranks {
                nodes[*rank] = Some(part.node.name.clone());
            }
        }
        nodes.into_iter().collect()
    }

    /// The reverse of [`Self::nodes_of`], for the nodes that a proposal names.
    pub(super) fn parts_on(&self, ledger: &'a Ledger, nodes: &[NodeName]) -> Result<Vec<Part<'a>>, Rejection> {
        let mut ranks_on: BTreeMap<&NodeName, Vec<usize>> = BTreeMap::new();
        for (rank, name) in nodes.iter().enumerate() {
            ranks_on.entry(name).or_default().push(rank);
        }
        if nodes.len() != self.members.len() || (self.is_spread() && ranks_on.len() != nodes.len()) {
            return Err(Rejection::NotWholeGang);
        }
        let mut parts = Vec::new();
        for (name, ranks) in ranks_on {
            let node = ledger.nodes.get(name).ok_or(Rejection::UnknownNode)?;
            parts.push(Part { node, need: self.together(ranks.iter().copied()), ranks });
        }
        Ok(parts)
    }
}

impl Need<'_> {
    /// No member ends before the others have done their work, so their promised tops must fit together.
    fn with_member(&self, member: &Self) -> Self {
        let promise = self.promise.or(member.promise).map(|promise| {
            let top = Memory(self.for_queue().mem.0 + member.for_queue().mem.0);
            Promise { top, least_offer: top, ..promise }
        });
        Self { size: self.size.plus(&member.size), promise, tasks: self.tasks + member.tasks, ..self.clone() }
    }
}
