//! Why a job's tasks are not running.

use std::collections::BTreeMap;

use neap_messages::{
    Ask, Resources,
    planner::Misfit,
    view::{MisfitCount, Waiting},
};

use crate::{Job, Ledger, fit};

impl Ledger {
    pub fn why_waiting(&self, job: &Job) -> Option<Waiting> {
        if job.counts().pending == 0 {
            return None;
        }
        let Some(standing) = job.asks.values().find(|standing| !standing.waiting.is_empty()) else {
            let placed = job.asks.values().any(|standing| standing.placed > 0);
            let obstacle = (!job.unasked.is_empty()).then(|| self.obstacle(&job.spec.work)).flatten();
            return Some(obstacle.unwrap_or(if placed { Waiting::Starting } else { Waiting::Master }));
        };
        Some(match standing.ask.max_parallel {
            Some(limit) if standing.placeable() == 0 => Waiting::ParallelLimit { limit: limit.get() },
            _ => self.obstacle(&standing.ask).unwrap_or(Waiting::Planner),
        })
    }

    /// What keeps a container of `ask` off every node, if anything does.
    pub fn obstacle(&self, ask: &Ask) -> Option<Waiting> {
        let mut misfits = BTreeMap::<Misfit, usize>::new();
        let (mut most_free, mut largest) = (Resources::default(), Resources::default());
        for node in self.nodes.values() {
            let misfit = fit(ask, node, &Resources::default()).err()?;
            match misfit {
                Misfit::Excluded => continue,
                Misfit::NotReady | Misfit::Draining | Misfit::SetAside | Misfit::Unknown => {}
                Misfit::TooSmall { .. } | Misfit::Full { .. } => {
                    most_free = most_free.join(&node.free());
                    largest = largest.join(&node.offered());
                }
            }
            *misfits.entry(misfit).or_default() += 1;
        }
        if misfits.is_empty() {
            return Some(ask.node.clone().map_or(Waiting::NoNodes, |node| Waiting::NoSuchNode { node }));
        }
        let nodes = misfits.into_iter().map(|(misfit, count)| MisfitCount { misfit, count }).collect();
        Some(Waiting::NoRoom { size: ask.size.clone(), nodes, most_free, largest })
    }
}
