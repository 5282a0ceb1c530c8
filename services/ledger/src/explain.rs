//! Why a job's tasks are not running, or do not have the size that is wanted for them.

use std::collections::BTreeMap;

use neap_messages::{
    AskId, Memory, Resources, TaskIndex,
    planner::Misfit,
    resize::{Holdup, SizeChange},
    view::{MisfitCount, Waiting},
};

use crate::{Container, Job, Ledger, Need};

impl Ledger {
    pub fn why_waiting(&self, job: &Job) -> Option<Waiting> {
        if job.counts().pending == 0 {
            return None;
        }
        let first = job.asks.iter().find_map(|(id, standing)| Some((*id, standing, standing.waiting.iter().next()?)));
        let Some((id, standing, index)) = first else {
            let placed = job.asks.values().any(|standing| standing.placed > 0);
            let unasked = job.unasked.iter().next().map(|index| job.need(AskId(0), &job.spec.work, index));
            let obstacle = unasked.and_then(|need| self.obstacle(&need));
            return Some(obstacle.unwrap_or(if placed { Waiting::Starting } else { Waiting::Master }));
        };
        Some(match standing.ask.max_parallel {
            Some(limit) if standing.placeable() == 0 => Waiting::ParallelLimit { limit: limit.get() },
            _ => self.obstacle(&job.need(id, &standing.ask, index)).unwrap_or(Waiting::Planner),
        })
    }

    /// What keeps a task off every node, if anything does.
    pub fn obstacle(&self, need: &Need) -> Option<Waiting> {
        let mut misfits = BTreeMap::<Misfit, usize>::new();
        let (mut most_free, mut largest) = (Resources::default(), Resources::default());
        for node in self.nodes.values() {
            let misfit = need.fit(node, &Resources::default()).err()?;
            match misfit {
                Misfit::Excluded => continue,
                Misfit::NotReady | Misfit::Draining | Misfit::SetAside | Misfit::Unknown => {}
                Misfit::TooSmall { .. } | Misfit::Full { .. } | Misfit::Reserved => {
                    most_free = most_free.join(&need.room_on(node));
                    largest = largest.join(&node.offered());
                }
            }
            *misfits.entry(misfit).or_default() += 1;
        }
        if misfits.is_empty() {
            return Some(need.node.cloned().map_or(Waiting::NoNodes, |node| Waiting::NoSuchNode { node }));
        }
        let nodes = misfits.into_iter().map(|(misfit, count)| MisfitCount { misfit, count }).collect();
        let reserved = self.reservation_of(need.waiter).map(|node| node.name.clone());
        Some(Waiting::NoRoom { size: need.size.clone(), nodes, most_free, largest, reserved })
    }

    /// `used` is the container's measured memory, which the ledger does not have.
    pub fn holdup(&self, container: &Container, used: Option<Memory>) -> Option<Holdup> {
        let (sizes, node) = (&container.sizes, &self.nodes[&container.node]);
        let need = self.increase(container, &sizes.needed());
        if container.stop.is_some() {
            None
        } else if need.size != Resources::default() {
            let (reserved, pause) = (self.reservation_of(need.waiter).is_some(), sizes.applied().pause);
            Some(Holdup::Room { node: node.name.clone(), free: need.room_on(node), lacks: need.size, reserved, pause })
        } else if sizes.applied().cramped && sizes.applied().version == sizes.version() {
            Some(Holdup::Use { used, target: sizes.granted().mem })
        } else {
            (!sizes.is_settled()).then(|| Holdup::Node { node: node.name.clone() })
        }
    }

    /// The containers, of one task or of all, that were asked to have `size` and do not have it yet.
    pub fn awaiting<'a>(
        &'a self,
        job: &'a Job,
        index: Option<TaskIndex>,
        size: &'a SizeChange,
    ) -> impl Iterator<Item = &'a Container> {
        let waits = |Container { sizes, stop, .. }: &&Container| {
            stop.is_none() && !sizes.is_settled() && sizes.range().with(size) == *sizes.range()
        };
        job.containers(index).map(|id| &self.containers[&id]).filter(waits)
    }
}
