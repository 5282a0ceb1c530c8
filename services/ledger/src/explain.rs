//! Why a job's tasks are not running, or do not have the size that is wanted for them.

use std::collections::BTreeMap;

use neap_messages::{
    AskId, Class, Memory, Resources, TaskIndex,
    planner::Misfit,
    resize::{Holdup, SizeChange},
    view::{MisfitCount, Unused, Waiting},
};

use crate::{Container, Job, Ledger, Loads, Need, Node};

impl Ledger {
    pub fn why_waiting(&self, job: &Job, loads: &Loads) -> Option<Waiting> {
        if job.counts().pending == 0 {
            return (job.ended.is_none() && job.counts().running == 0).then_some(Waiting::Master);
        }
        if let Some(other) = job.awaited.first() {
            return Some(Waiting::After { job: *other });
        }
        let obstacle = |id, ask, index| {
            let needs: Vec<Need> = Class::ALL.into_iter().filter_map(|class| job.need(id, ask, index, class)).collect();
            let limited = |need: &Need| self.limiting(need, |_| Resources::default());
            let (over, needs): (Vec<Need>, Vec<Need>) = needs.into_iter().partition(|need| limited(need).is_some());
            let Some(need) = over.first().filter(|_| needs.is_empty()) else { return self.obstacle(&needs, loads) };
            let queue = limited(need)?;
            let (max, allocated) = (self.queue(&queue).max.clone(), self.committed(&queue, Some(need.waiter)));
            Some(Waiting::QueueLimit { queue, max, allocated, size: need.size.clone() })
        };
        let first = job.asks.iter().find_map(|(id, standing)| Some((*id, standing, standing.waiting.iter().next()?)));
        let Some((id, standing, index)) = first else {
            let placed = job.asks.values().any(|standing| standing.placed > 0);
            let unasked = job.unasked.iter().next().and_then(|index| obstacle(AskId(0), &job.spec.work, index));
            let resting = (!job.resting.is_empty()).then_some(Waiting::BackOff);
            return Some(unasked.or(resting).unwrap_or(if placed { Waiting::Starting } else { Waiting::Master }));
        };
        Some(match standing.ask.max_parallel {
            Some(limit) if standing.placeable() == 0 => Waiting::ParallelLimit { limit: limit.get() },
            _ => obstacle(id, &standing.ask, index).unwrap_or_else(|| {
                self.planner_of(&job.spec.queue)
                    .cloned()
                    .map_or(Waiting::Planner, |planner| Waiting::OwnPlanner { planner })
            }),
        })
    }

    /// What keeps a task off every node, if anything does. It has a need for each class that it will take.
    fn obstacle(&self, needs: &[Need], loads: &Loads) -> Option<Waiting> {
        let (need, mut misfits) = (needs.first()?, BTreeMap::<Misfit, usize>::new());
        let (mut most_free, mut largest, mut usable) = (Resources::default(), Resources::default(), Vec::new());
        for node in self.nodes.values() {
            let misfit = |need: &Need| need.fit(self, loads, node, &Resources::default()).err();
            let misfit = needs.iter().map(misfit).collect::<Option<Vec<_>>>()?.swap_remove(0);
            if misfit.is_passing() || matches!(misfit, Misfit::TooSmall { .. }) {
                most_free = most_free.join(&need.room(self, loads, node).unwrap_or_default());
                largest = largest.join(&node.most_for(need.class));
                usable.push(node);
            }
            if misfit != Misfit::Excluded {
                *misfits.entry(misfit).or_default() += 1;
            }
        }
        if misfits.is_empty() {
            return Some(match (need.node.filter(|node| self.nodes.get(node).is_none()), need.labels) {
                (Some(node), _) => Waiting::NoSuchNode { node: node.clone() },
                (None, Some(labels)) => Waiting::NoSuchLabels { labels: labels.clone() },
                (None, None) => Waiting::NoNodes,
            });
        }
        usable.retain(|_| needs.iter().any(|need| need.class == Class::Opportunistic));
        let unused = |node: &Node| Some(Unused { node: node.name.clone(), headroom: loads.headroom(self, node)? });
        let lacks = |unused: &Unused| need.size.minus(&unused.headroom.room).dominant_share(&need.size);
        let unused = usable.into_iter().filter_map(unused).min_by(|a, b| lacks(a).total_cmp(&lacks(b))).map(Box::new);
        let nodes = misfits.into_iter().map(|(misfit, count)| MisfitCount { misfit, count }).collect();
        let reserved = self.reservation_of(need.waiter).map(|node| node.name.clone());
        Some(Waiting::NoRoom { size: need.size.clone(), nodes, most_free, largest, reserved, unused })
    }

    /// `used` is the container's measured memory, which the ledger does not have.
    pub fn holdup(&self, container: &Container, used: Option<Memory>, loads: &Loads) -> Option<Holdup> {
        let (sizes, node) = (&container.sizes, &self.nodes[&container.node]);
        let need = self.increase(container, &sizes.needed(), sizes.needed_class());
        if container.stop.is_some() {
            None
        } else if container.is_growing() && need.size != Resources::default() {
            let (reserved, pause) = (self.reservation_of(need.waiter).is_some(), sizes.applied().pause);
            let free = need.room(self, loads, node).unwrap_or_default();
            Some(match self.limiting(&need, |_| Resources::default()) {
                Some(queue) => Holdup::Queue { queue, pause },
                None => Holdup::Room { node: node.name.clone(), free, lacks: need.size, reserved, pause },
            })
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
        let waits = |container: &&Container| container.stop.is_none() && container.sizes.awaits(size);
        job.containers(index).map(|id| &self.containers[&id]).filter(waits)
    }
}
