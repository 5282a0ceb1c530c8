//! One pass over all who wait. They take their turns by priority, then by age, and one that does not fit holds up nobody
//! unless it has a reservation. Within a priority, increases come before new tasks.

use std::collections::BTreeSet;

use neap_ledger::{Container, Job, Ledger, Need, Node, Rank, Standing};
use neap_messages::{
    AskId, ContainerId, NodeName, Resources, TaskIndex,
    planner::{Grow, Place, Proposal, Reservation, Waiter},
};

use crate::{
    claims::{Claim, Claims},
    reserve::is_deadlocked,
    room::Room,
};

pub struct Round<'a> {
    pub ledger: &'a Ledger,
    claims: &'a Claims,
    room: &'a mut Room,
    budget: usize,
    /// Sizes that fit on no node. Room only shrinks during a round, so nothing larger will either.
    hopeless: Vec<Resources>,
    grown: BTreeSet<ContainerId>,
    reserving: BTreeSet<NodeName>,
    pub planned: Vec<Claim>,
}

impl<'a> Round<'a> {
    pub fn new(ledger: &'a Ledger, claims: &'a Claims, room: &'a mut Room, budget: usize) -> Self {
        let (hopeless, grown, reserving, planned) = Default::default();
        Self { ledger, claims, room, budget, hopeless, grown, reserving, planned }
    }

    pub fn serve_all(&mut self) {
        let ledger = self.ledger;
        let mut growing = ledger.growing().peekable();
        for job in ledger.placeable() {
            let rank = Rank { paused: false, priority: job.spec.priority };
            while let Some((_, container)) = growing.next_if(|(found, _)| *found >= rank) {
                self.grow(container, false);
            }
            if self.is_spent() || !self.room.any() {
                break;
            }
            job.asks.iter().for_each(|(id, standing)| self.serve(job, *id, standing));
        }
        growing.for_each(|(_, container)| self.grow(container, false));
        // A task that lacks CPU is only slower, so elastic CPU gets what no waiting task can use.
        ledger.growing().for_each(|(_, container)| self.grow(container, true));
    }

    fn is_spent(&self) -> bool {
        self.planned.len() >= self.budget
    }

    fn claim(&mut self, proposal: Proposal, node: &NodeName, size: Resources) {
        self.room.claim(self.ledger, node, &size);
        self.planned.push(Claim { proposal, node: node.clone(), size });
    }

    fn grow(&mut self, container: &Container, with_spare_cpu: bool) {
        let Container { id, sizes, .. } = container;
        if self.is_spent() || self.claims.is_growing(*id) || self.grown.contains(id) {
            return;
        }
        let (node, needed) = (&self.ledger.nodes()[&container.node], sizes.needed());
        let (need, claimed) = (self.ledger.increase(container, &needed), self.room.claimed_on(&node.name));
        if need.fit(node, claimed).is_err() {
            // What is claimed may be a reservation on its way, or be given back.
            if need.fit(node, &Resources::default()).is_err() && !is_deadlocked(self.ledger, &need, node) {
                self.reserve(&need, node);
            }
            return;
        }
        let mut size = sizes.wanted().meet(&sizes.charge().plus(&need.room_on(node).minus(claimed)));
        size.cpu = if with_spare_cpu { size.cpu } else { needed.cpu };
        if size != *sizes.granted() {
            self.grown.insert(*id);
            let more = size.minus(sizes.charge());
            self.claim(Proposal::Grow(Grow { container: *id, version: sizes.version(), size }), &node.name, more);
        }
    }

    pub fn reserve(&mut self, need: &Need, node: &Node) -> bool {
        let reservation = Reservation { node: node.name.clone(), waiter: need.waiter };
        self.ledger.check_reserve(&reservation).is_ok()
            && self.change_reservation(Proposal::Reserve(reservation), node, need.size.clone())
    }

    pub fn unreserve(&mut self, waiter: Waiter, node: &Node) {
        let proposal = Proposal::Unreserve(Reservation { node: node.name.clone(), waiter });
        self.change_reservation(proposal, node, Resources::default());
    }

    fn change_reservation(&mut self, proposal: Proposal, node: &Node, size: Resources) -> bool {
        let may = !self.is_spent() && !self.claims.is_reserving(&node.name) && self.reserving.insert(node.name.clone());
        if may {
            self.claim(proposal, &node.name, size);
        }
        may
    }

    fn serve(&mut self, job: &Job, id: AskId, standing: &Standing) {
        let claimed = self.claims.on(job.id, id);
        let mut slots = standing.placeable().saturating_sub(claimed.map_or(0, |tasks| tasks.len()));
        let is_open = |index: &TaskIndex| {
            standing.waiting.contains(*index) && claimed.is_none_or(|tasks| !tasks.contains(*index))
        };
        // These may fit where their siblings do not, or the other way round, so each is tried by itself.
        let holders = self.ledger.reserved_nodes(Some(job.id)).flat_map(|node| &node.reserved);
        let holders: BTreeSet<TaskIndex> = holders.map(|reserved| reserved.index).collect();
        let exceptions = job.exceptions.keys().filter(|index| !holders.contains(index));
        for index in holders.iter().chain(exceptions).copied().filter(is_open) {
            if slots > 0 && self.place(job, id, standing, index, holders.contains(&index)) {
                slots -= 1;
            }
        }
        let is_plain = |index: &TaskIndex| !holders.contains(index) && !job.exceptions.contains_key(index);
        let plain = standing.waiting.iter().filter(is_open).filter(is_plain);
        plain.take(slots as usize).all(|index| self.place(job, id, standing, index, false));
    }

    fn place(&mut self, job: &Job, ask: AskId, standing: &Standing, index: TaskIndex, is_holder: bool) -> bool {
        let need = job.need(ask, &standing.ask, index);
        if self.is_spent() || (!is_holder && self.hopeless.iter().any(|size| size.fits_in(&need.size))) {
            return false;
        }
        let Some(node) = self.room.find(self.ledger, &need) else {
            self.hopeless.extend(need.node.is_none().then_some(need.size));
            return false;
        };
        let (master, turn) = (job.master_generation(), job.turn(index));
        let place = Place { job: job.id, master, ask, index, turn, node: node.clone() };
        self.claim(Proposal::Place(place), &node, need.size);
        true
    }
}
