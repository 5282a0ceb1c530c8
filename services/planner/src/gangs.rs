//! Placing a gang, and keeping room for one that must wait.
//!
//! A gang reserves nodes when its turn has come and it does not fit: at once if nobody waits ahead of it, and otherwise just
//! before a later task would take room. So it is not starved, and a line of gangs does not starve those whose turn is earlier.

use std::{collections::BTreeMap, time::Duration};

use neap_ledger::{Container, GangNeed, Job, Ledger, Need, Node, Part};
use neap_messages::{
    Class, ContainerId, JobId, Moment, Resources,
    planner::{PlaceGang, Proposal, ReserveGang},
};

use crate::{claims::Claim, reserve::Wait, round::Round};

/// A search for nodes to reserve looks at all of them, so after one that found too few, the gang waits this long.
const SEARCH_BACKOFF: Duration = Duration::from_millis(500);

/// The gangs that have had a turn, and did not fit.
#[derive(Default)]
pub struct GangWaits(BTreeMap<JobId, GangWait>);

struct GangWait {
    wait: Wait,
    next_search: Moment,
    /// The newest container when the gang last gave its reservations up. It does not count on the end of any up to this.
    outlasted_by: ContainerId,
}

impl GangWaits {
    fn of(&mut self, job: JobId, ledger: &Ledger, now: Moment) -> &mut GangWait {
        let new = || GangWait { wait: Wait::new(ledger, now), next_search: now, outlasted_by: ContainerId::default() };
        self.0.entry(job).or_insert_with(new)
    }
}

impl<'a> Round<'a> {
    /// Proposes a node for each member. Returns the room that this takes.
    pub fn serve_gang(&mut self, job: &'a Job, class: Class) -> Option<Resources> {
        if !job.is_waiting_gang() || self.claims.is_placing_gang(job.id) || self.claims.is_full() {
            return None;
        }
        let gang = self.ledger.gang_need(job, class)?;
        let mut found = self.find_room(&gang, class);
        if found.is_some() && self.reserve_for_passed_gangs() {
            found = self.find_room(&gang, class);
        }
        let Some(parts) = found else {
            if class == Class::Guaranteed {
                self.passed_gangs.push(gang);
                if !self.has_passed_any {
                    self.reserve_for_passed_gangs();
                }
            }
            self.has_passed_any = true;
            return None;
        };
        let nodes = gang.nodes_of(&parts)?;
        let turn = job.turn(job.first_member()?);
        let claim =
            Claim::on_parts(Proposal::PlaceGang(PlaceGang::new(job.id, turn, class, nodes)), job, class, &parts);
        let size = claim.total();
        self.claims.add(claim, self.room);
        Some(size)
    }

    /// Members that may share nodes get as few as will do.
    fn find_room(&mut self, gang: &GangNeed<'a>, class: Class) -> Option<Vec<Part<'a>>> {
        let ledger = self.ledger;
        if !self.is_within_limits(&gang.whole()) {
            return None;
        }
        let with_image = ledger.nodes_with_image(gang.job);
        if !gang.is_spread()
            && let Some(node) = self.room.find(ledger, &gang.whole(), None, with_image)
        {
            let ranks = (0..gang.members.len()).collect();
            return Some(vec![Part { node: &ledger.nodes()[&node], ranks, need: gang.whole() }]);
        }
        let wants_tight_fit = gang.is_spread() && class == Class::Guaranteed;
        let mut nodes = self.room.nodes_with_room(ledger, class, &gang.smallest(), wants_tight_fit);
        if let Some(with_image) = with_image {
            nodes.sort_by_key(|node| !with_image.contains(&node.name));
        }
        let parts = gang.pack(nodes, |need, node| self.room.fits(ledger, need, node));
        gang.nodes_of(&parts).and(Some(parts))
    }

    /// To be called before a task takes room. Says whether any room has been reserved.
    pub fn reserve_for_passed_gangs(&mut self) -> bool {
        let mut any_has_reserved = false;
        for gang in std::mem::take(&mut self.passed_gangs) {
            any_has_reserved |= self.reserve_for_gang(&gang);
        }
        any_has_reserved
    }

    fn reserve_for_gang(&mut self, gang: &GangNeed<'a>) -> bool {
        let ledger = self.ledger;
        let job = gang.job.id;
        let state = self.gang_waits.of(job, ledger, self.now);
        let has_reserved = ledger.reserved_nodes(Some(job)).next().is_some() || self.claims.is_reserving_for_gang(job);
        if has_reserved || self.now < state.next_search {
            return false;
        }
        let outlasted_by = state.outlasted_by;
        let whole = gang.whole();
        if !self.is_within_limits(&whole) {
            let staying: Vec<_> = ledger.containers().values().filter(|other| stays(other, outlasted_by)).collect();
            if !ledger.is_within_limits_beside(gang.job, &whole, &staying) {
                self.gang_waits.of(job, ledger, self.now).next_search = self.now + SEARCH_BACKOFF;
                return false;
            }
        }
        let smallest = gang.smallest();
        let mut nodes: Vec<&Node> = ledger.nodes().values().collect();
        nodes.retain(|node| !self.claims.is_reserving(&node.name));
        // The nodes that are closest to having room come first.
        nodes.sort_by_cached_key(|node| {
            let lacks = smallest.minus(&node.free());
            (lacks.counted.values().sum::<u64>(), lacks.cpu, lacks.mem, node.allocated.cpu)
        });
        let will_have_room = |need: &Need, node: &Node| {
            need.may_reserve(node).is_ok() && need.for_queue().fits_in(&room_in_the_end(ledger, node, outlasted_by))
        };
        let parts = gang.pack(nodes, will_have_room);
        let reserve = gang.nodes_of(&parts).map(|nodes| ReserveGang::new(job, nodes, None));
        let state = self.gang_waits.of(job, ledger, self.now);
        let Some(reserve) = reserve.filter(|reserve| ledger.check_reserve_gang(reserve).is_ok()) else {
            state.next_search = self.now + SEARCH_BACKOFF;
            return false;
        };
        state.wait.forget_progress();
        self.claims
            .add(Claim::on_parts(Proposal::ReserveGang(reserve), gang.job, Class::Guaranteed, &parts), self.room);
        true
    }

    /// Gives up the reservations of gangs that wait in vain, as [`crate::reserve`] does for a task.
    pub fn review_gang_reservations(&mut self) {
        let ledger = self.ledger;
        self.gang_waits.0.retain(|job, _| ledger.jobs().get(job).is_some_and(Job::is_waiting_gang));
        let mut kept: BTreeMap<JobId, (Resources, &Node)> = BTreeMap::new();
        for node in ledger.reserved_nodes(None) {
            if let Some(reserved) = node.reserved.as_ref().filter(|reserved| reserved.gang.is_some()) {
                kept.entry(reserved.job).or_insert((Resources::default(), node)).0 += &node.kept();
            }
        }
        for (job, (kept, node)) in kept {
            let state = self.gang_waits.of(job, ledger, self.now);
            if state.wait.is_stalled(&kept, self.now)
                && !ledger.is_start_certain(&ledger.jobs()[&job])
                && let Some(reserved) = &node.reserved
            {
                state.outlasted_by = ledger.last_container();
                // The reservations on its other nodes end with this one.
                self.unreserve(reserved.waiter, job, node);
            }
        }
    }
}

/// Whether a gang does not count on the container's end.
fn stays(container: &Container, outlasted_by: ContainerId) -> bool {
    container.stop.is_none() && (container.is_lasting || container.id <= outlasted_by)
}

/// What is free on `node` once all tasks have ended but those that stay.
fn room_in_the_end(ledger: &Ledger, node: &Node, outlasted_by: ContainerId) -> Resources {
    let mut room = node.capacity().clone();
    for container in node.containers.values().map(|id| &ledger.containers()[id]) {
        if stays(container, outlasted_by) && container.sizes.booked() == Class::Guaranteed {
            room = room.minus(container.sizes.charge());
        }
    }
    room
}
