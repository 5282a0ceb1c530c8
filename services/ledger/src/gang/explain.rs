//! Why a gang is not placed.

use std::collections::BTreeMap;

use neap_messages::{
    Class, Resources,
    gang::GangShortage,
    planner::Misfit,
    view::{MisfitCount, Waiting},
};

use super::{GangNeed, Part};
use crate::{Job, Ledger, Loads, Need, Node};

impl Ledger {
    /// What keeps a waiting gang from being placed in any class that it will take, if anything does.
    pub(crate) fn gang_obstacle(&self, job: &Job, loads: &Loads) -> Option<Waiting> {
        let mut first_obstacle = None;
        for gang in Class::ALL.into_iter().filter_map(|class| self.gang_need(job, class)) {
            let obstacle = self.limit_in_the_way(&gang.whole()).or_else(|| self.shortage(&gang, loads))?;
            first_obstacle.get_or_insert(obstacle);
        }
        first_obstacle
    }

    fn shortage(&self, gang: &GangNeed, loads: &Loads) -> Option<Waiting> {
        let fit = |need: &Need, node: &Node| need.fit(self, loads, node, &Resources::default());
        let suits = |need: &Need, node: &Node| match need.suits(node) {
            Err(misfit) if misfit.is_passing() => Ok(()),
            verdict => verdict,
        };
        let room_now = count(&gang.pack(self.nodes.values(), |need, node| fit(need, node).is_ok()));
        let members = gang.members.len() as u32;
        if room_now == members {
            return None;
        }
        let room_at_most = count(&gang.pack(self.nodes.values(), |need, node| suits(need, node).is_ok()));

        let largest = gang.members.iter().map(|(_, need)| need).max_by_key(|need| (need.size.mem, need.size.cpu))?;
        if !self.nodes.values().any(|node| largest.allows(node)) {
            return Some(self.why_no_node_is_allowed(largest));
        }
        let mut misfits: BTreeMap<Misfit, usize> = BTreeMap::new();
        for node in self.nodes.values().filter(|node| largest.allows(node)) {
            let verdict = if room_at_most < members { suits(largest, node) } else { fit(largest, node) };
            if let Err(misfit) = verdict {
                *misfits.entry(misfit).or_default() += 1;
            }
        }
        let mut shortage = GangShortage::new(members, largest.size.clone(), gang.is_spread());
        shortage.room_now = room_now;
        shortage.room_at_most = room_at_most;
        shortage.nodes = misfits.into_iter().map(|(misfit, count)| MisfitCount { misfit, count }).collect();
        shortage.reserved_nodes = self.reserved_nodes(Some(gang.job.id)).count() as u32;
        if self.is_start_certain(gang.job) {
            shortage.starts_by = self.expected_start(gang.job).filter(|start| Some(*start) > loads.time());
        }
        Some(Waiting::Gang(shortage.into()))
    }
}

fn count(parts: &[Part]) -> u32 {
    parts.iter().map(|part| part.need.tasks).sum()
}
