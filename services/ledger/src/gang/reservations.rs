//! Keeping room for a gang, and lending that room to tasks which will end in time.
//!
//! A gang has reservations for all its members or for none, and a node has only one. So two gangs cannot hold half each.

use std::time::Duration;

use neap_journal::GangPart;
use neap_messages::{
    Class, ContainerId, JobId, QueueName, Timestamp,
    planner::{Rejection, ReserveGang},
};

use super::{GangNeed, Part};
use crate::{Container, Job, Ledger, Loads, Need, Node, PackedLaunch, Record, Reserved};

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
        } else if !self.is_within_limits_beside(job, &gang.whole(), &[]) {
            return Err(Rejection::QueueLimit { queue: job.spec.queue.clone() });
        }
        let mut reservations = Vec::new();
        for part in gang.parts_on(self, &reserve.nodes)? {
            part.need.may_reserve(part.node).map_err(|misfit| Rejection::Misfit { misfit })?;
            reservations
                .push((part.node.name.clone(), self.reservation_for_part(&gang, part, self.last_container).into()));
        }
        let (victims, queue): (Option<Vec<ContainerId>>, Option<QueueName>) = reclaimed.unzip();
        Ok(Record::GangReserved { reservations, victims: victims.unwrap_or_default(), queue })
    }

    fn reservation_for_part(
        &self,
        gang: &GangNeed,
        Part { node, ranks, need }: Part,
        made_after: ContainerId,
    ) -> Reserved {
        let members = ranks.iter().map(|rank| gang.members[*rank].0).collect();
        let part = GangPart { members, made_after, free_by: self.free_by(node, &need) };
        Reserved { gang: Some(part), ..self.reservation_for(need) }
    }

    /// What the reservation on one of a gang's nodes should be now. `None` ends those on all of them.
    pub(crate) fn renewed_gang_reservation(&self, node: &Node, before: &Reserved) -> Option<Reserved> {
        let job = self.jobs.get(&before.job).filter(|job| job.is_waiting_gang())?;
        let GangPart { members, made_after, .. } = before.gang.as_ref()?;
        let mut here = self.need_of_members(job, members, Class::Guaranteed)?;
        if before.rank.entitled {
            here = here.as_entitled();
        }
        let need = here.whole();
        if need.may_reserve(node).is_err() || !self.may_keep_reservations(job, before.rank.entitled) {
            return None;
        }
        let ranks = (0..here.members.len()).collect();
        Some(self.reservation_for_part(&here, Part { node, ranks, need }, *made_after))
    }

    fn may_keep_reservations(&self, job: &Job, is_entitled: bool) -> bool {
        if self.queues.is_empty() && self.rules.is_empty() {
            return true;
        }
        let Some(gang) = self.gang_need(job, Class::Guaranteed) else { return false };
        if is_entitled {
            !self.is_over_maximum(&gang.whole().as_entitled())
        } else {
            self.is_within_limits_beside(job, &gang.whole(), &[])
        }
    }

    /// The gang whose reserved room one of the job's tasks has been lent, because of its time limit.
    pub fn lender_to(&self, job: &Job) -> Option<JobId> {
        job.containers(None).map(|id| &self.containers[&id]).find_map(|container| {
            let node = &self.nodes[&container.node];
            let reserved = node.reserved.as_ref()?;
            let came_later = container.id > reserved.gang.as_ref()?.made_after;
            let is_in_the_way = container.sizes.booked() == Class::Guaranteed && !reserved.wants.fits_in(&node.free());
            let outranks = self.outranks(job, &self.jobs[&reserved.job], reserved.rank);
            if came_later && is_in_the_way && !outranks { Some(reserved.job) } else { None }
        })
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

    /// Whether time limits will free the room on every node that is reserved for the gang, and it waits for nothing else.
    pub fn is_start_certain(&self, job: &Job) -> bool {
        let mut parts = self.reserved_nodes(Some(job.id)).filter_map(|node| node.reserved.as_ref()?.gang.as_ref());
        parts.all(|part| part.free_by.is_some())
            && self.gang_need(job, Class::Guaranteed).is_some_and(|gang| !self.is_over_maximum(&gang.whole()))
    }
}

/// The longest that a task can keep its room, if it has a time limit.
pub(crate) fn longest_run(launch: &PackedLaunch) -> Option<Duration> {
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
