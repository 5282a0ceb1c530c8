//! Keeping room for a gang, and lending that room to tasks which will end in time.
//!
//! A gang has reservations for all its members or for none, and a node has only one. So two gangs cannot hold half each.

use std::time::Duration;

use neap_journal::GangPart;
use neap_messages::{
    Class, ContainerId, Launch, QueueName, Timestamp,
    planner::{Rejection, ReserveGang},
};

use super::{GangNeed, Part};
use crate::{Container, Job, Ledger, Loads, Need, Node, Record, Reserved};

impl Ledger {
    /// Returns the record of the reservations, and of the preemptions that they come with.
    pub fn check_reserve_gang(&self, reserve: &ReserveGang) -> Result<Record, Rejection> {
        let job = self.jobs.get(&reserve.job).filter(|job| job.is_waiting_gang()).ok_or(Rejection::NotWaiting)?;
        let mut gang = self.gang_need(job, Class::Guaranteed).ok_or(Rejection::NotWaiting)?;
        // Only reservations for the sake of a queue's minimum may take the place of others, and only once.
        let earlier = self.reserved_nodes(Some(job.id)).flat_map(|node| &node.reserved).next();
        if earlier.is_some_and(|earlier| earlier.rank.entitled || reserve.victims.is_none()) {
            return Err(Rejection::ReservationChanged);
        }
        let mut reclaimed = None;
        if let Some(victims) = &reserve.victims {
            let is_in_the_way = |victim: &Container| reserve.nodes.contains(&victim.node);
            reclaimed = Some((victims.clone(), self.check_victims(&gang.whole(), victims, is_in_the_way)?));
            gang = gang.as_entitled();
        } else {
            self.check_limit(&gang.whole())?;
        }
        let mut reservations = Vec::new();
        for part in gang.parts_on(self, &reserve.nodes)? {
            part.need.may_reserve(part.node).map_err(|misfit| Rejection::Misfit { misfit })?;
            reservations.push((part.node.name.clone(), self.reservation_for_part(&gang, part).into()));
        }
        let (victims, queue): (Option<Vec<ContainerId>>, Option<QueueName>) = reclaimed.unzip();
        Ok(Record::GangReserved { reservations, victims: victims.unwrap_or_default(), queue })
    }

    fn reservation_for_part(&self, gang: &GangNeed, Part { node, ranks, need }: Part) -> Reserved {
        let members = ranks.iter().map(|rank| gang.members[*rank].0).collect();
        let part = GangPart { members, free_by: self.free_by(node, &need) };
        Reserved { gang: Some(part), ..self.reservation_for(need) }
    }

    /// What the reservation on one of a gang's nodes should be now. `None` ends those on all of them.
    pub(crate) fn renewed_gang_reservation(&self, node: &Node, before: &Reserved) -> Option<Reserved> {
        let job = self.jobs.get(&before.job).filter(|job| job.is_waiting_gang())?;
        let mut gang = self.gang_need(job, Class::Guaranteed)?;
        if before.rank.entitled {
            gang = gang.as_entitled();
        }
        let members = &before.gang.as_ref()?.members;
        let ranks: Vec<usize> =
            (0..gang.members.len()).filter(|rank| members.contains(gang.members[*rank].0)).collect();
        let need = gang.together(ranks.iter().copied());
        if self.is_over_maximum(&gang.whole()) || need.may_reserve(node).is_err() {
            return None;
        }
        Some(self.reservation_for_part(&gang, Part { node, ranks, need }))
    }

    /// When the time limits of the node's tasks will have freed room for `need`. `None` if they will not.
    fn free_by(&self, node: &Node, need: &Need) -> Option<Timestamp> {
        let mut ends = Vec::new();
        for container in node.containers.values().map(|id| &self.containers[id]) {
            if container.sizes.booked() == Class::Guaranteed
                && let Some(end) = self.latest_end(container)
            {
                ends.push((end, container.sizes.charge()));
            }
        }
        ends.sort_by_key(|(end, _)| *end);
        let mut allocated = node.allocated.clone();
        let mut time = Timestamp::default();
        for (end, size) in ends {
            if allocated.plus(&need.size).fits_in(node.capacity()) {
                break;
            }
            allocated -= size;
            time = end;
        }
        allocated.plus(&need.size).fits_in(node.capacity()).then_some(time)
    }

    fn latest_end(&self, container: &Container) -> Option<Timestamp> {
        let job = &self.jobs[&container.attempt.job];
        if container.stop.is_some() {
            return Some(Timestamp::default());
        }
        if job.is_suspended(container.attempt.index) {
            return None;
        }
        // A task that is still being started counts as ending early, which lends no room that it should not.
        let start = container.start.map_or(Timestamp::default(), |start| start.time);
        start.checked_add(longest_run(&job.asks[&container.ask].ask.launch)?)
    }

    /// The time before which a gang cannot count on its reserved room, going by the time limits of the tasks in its way.
    pub fn expected_start(&self, job: &Job) -> Option<Timestamp> {
        let parts = self.reserved_nodes(Some(job.id)).filter_map(|node| node.reserved.as_ref()?.gang.as_ref());
        parts.filter_map(|part| part.free_by).max()
    }

    /// Whether time limits will free the room on every node that is reserved for the gang.
    pub fn is_start_certain(&self, job: &Job) -> bool {
        let mut parts = self.reserved_nodes(Some(job.id)).filter_map(|node| node.reserved.as_ref()?.gang.as_ref());
        parts.all(|part| part.free_by.is_some())
    }
}

/// The longest that a task can keep its room, if it has a time limit.
pub(crate) fn longest_run(launch: &Launch) -> Option<Duration> {
    Some(launch.time_limit?.duration().saturating_add(launch.stop_timeout.duration()))
}

impl Need<'_> {
    /// Whether `node` is reserved for a gang that could not start before this has ended.
    pub(crate) fn ends_in_time(&self, ledger: &Ledger, loads: &Loads, node: &Node) -> bool {
        let (Some(run), Some(now), Some(reserved)) = (self.longest_run, loads.time(), self.reservation_ahead(node))
        else {
            return false;
        };
        ledger.expected_start(&ledger.jobs[&reserved.job]).is_some_and(|start| run <= start.since(now))
    }
}
