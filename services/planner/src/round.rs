//! One pass over all who wait, for guaranteed room and then for unused room. One that does not fit holds up nobody unless
//! it has a reservation. An increase comes before the new tasks of any job that does not outrank it.

use neap_ledger::{Container, Job, Ledger, Need, Node, Rank};
use neap_messages::{
    Class, JobId, NodeName, PeerName, Resources,
    planner::{Grow, Place, Proposal, Reclaim, Reservation, Waiter},
};

use crate::{
    claims::{Claim, Claims},
    reserve::is_deadlocked,
    room::Room,
    turns::Line,
    waiters::{Candidate, Waiters},
};

pub struct Round<'a> {
    pub planner: &'a PeerName,
    pub ledger: &'a Ledger,
    claims: &'a mut Claims,
    room: &'a mut Room,
    /// Needs that fit on no node. Room only shrinks during a round, so nothing larger will either.
    hopeless: Vec<Need<'a>>,
}

impl<'a> Round<'a> {
    pub fn new(planner: &'a PeerName, ledger: &'a Ledger, claims: &'a mut Claims, room: &'a mut Room) -> Self {
        Self { planner, ledger, claims, room, hopeless: Vec::new() }
    }

    pub fn serve_all(&mut self, class: Class) {
        let (ledger, total) = (self.ledger, self.room.total.clone());
        let is_concerned = |container: &Container| match class {
            Class::Guaranteed => container.sizes.needed_class() == class,
            Class::Opportunistic => container.sizes.class() == class,
        };
        let growing = || ledger.growing().filter(|(_, container)| is_concerned(container));
        let mut unserved = growing().peekable();
        if ledger.waiting(class).next().is_some() {
            let mut everyone = Line::everyone(ledger, self.claims, class);
            while !self.claims.is_full() && self.room.any(ledger, class) {
                let given = everyone.take_turn(&total, class, &mut |waiters| {
                    let rank = Rank::plain(waiters.job.spec.priority);
                    while let Some((_, container)) = unserved.next_if(|(found, _)| *found >= rank) {
                        self.grow(container, class, false);
                    }
                    self.serve(waiters, class)
                });
                if given.is_none() {
                    break;
                }
            }
        }
        unserved.for_each(|(_, container)| _ = self.grow(container, class, false));
        // A task that lacks CPU is only slower, so elastic CPU gets what no waiting task can use.
        growing().for_each(|(_, container)| _ = self.grow(container, class, true));
    }

    /// Gives one of a job's waiters what it waits for. What runs is promoted before more is started.
    fn serve(&mut self, waiters: &mut Waiters<'a>, class: Class) -> Option<Resources> {
        while let Some(id) = waiters.promotable.next().filter(|_| class == Class::Guaranteed) {
            if let Some(size) = self.grow(&self.ledger.containers()[id], class, false) {
                return Some(size);
            }
        }
        if !self.ledger.is_planned_by(&waiters.job.spec.queue, self.planner) {
            return None;
        }
        loop {
            let candidate = waiters.next_task(self.ledger, self.claims)?;
            match self.place(waiters.job, &candidate, class) {
                Some(size) => return Some(size),
                None => waiters.pass_over(&candidate),
            }
        }
    }

    fn claim(&mut self, proposal: Proposal, job: JobId, node: &NodeName, class: Class, size: Resources) -> Resources {
        self.claims.add(Claim { proposal, job, node: node.clone(), class, size: size.clone() }, self.room);
        size
    }

    fn grow(&mut self, container: &Container, class: Class, with_spare_cpu: bool) -> Option<Resources> {
        let (Container { id, sizes, attempt, node, .. }, ledger) = (container, self.ledger);
        if self.claims.is_full() || self.claims.is_growing(*id) {
            return None;
        }
        let size = self.growth(container, class, with_spare_cpu)?;
        let more = ledger.increase(container, &size, class).size;
        let grow = Grow { container: *id, version: sizes.version(), size, class };
        Some(self.claim(Proposal::Grow(grow), attempt.job, node, class, more))
    }

    /// The size to grant, if any. Where what it needs does not fit, that is reserved.
    fn growth(&mut self, container: &Container, class: Class, with_spare_cpu: bool) -> Option<Resources> {
        let (Container { sizes, attempt, .. }, ledger) = (container, self.ledger);
        let (node, needed, granted) = (&ledger.nodes()[&container.node], sizes.needed(), sizes.granted());
        let (need, is_promotion) = (ledger.increase(container, &needed, class), class != sizes.class());
        let is_allowed = |size: &Resources| self.is_within_limits(&ledger.increase(container, size, class));
        if self.room.fits(ledger, &need, node) && is_allowed(&needed) {
            let room = need.room(ledger, &self.room.loads, node)?.minus(self.room.claimed_on(&node.name, class));
            let most = sizes.wanted().meet(&need.has.plus(&room));
            let size = Resources { cpu: if with_spare_cpu { most.cpu } else { needed.cpu }, ..most };
            return [size, needed].into_iter().find(is_allowed).filter(|size| size != granted || is_promotion);
        }
        let axes = [Resources { cpu: needed.cpu, ..granted.clone() }, Resources { mem: needed.mem, ..granted.clone() }];
        let fits = |size: &Resources| self.room.fits(ledger, &ledger.increase(container, size, class), node);
        let alone = axes.into_iter().find(|size| !is_promotion && size != granted && fits(size) && is_allowed(size));
        // What is claimed may be a reservation on its way, or be given back.
        let is_short = || need.fit(ledger, &self.room.loads, node, &Resources::default()).is_err();
        let may_wait = class == Class::Guaranteed && sizes.needed_class() == class;
        if alone.is_none() && may_wait && is_short() && !is_deadlocked(ledger, &need, node) {
            self.reserve(&need, attempt.job, node);
        }
        alone
    }

    pub fn reserve(&mut self, need: &Need, job: JobId, node: &Node) -> bool {
        let reservation = Reservation { node: node.name.clone(), waiter: need.waiter };
        self.ledger.check_reserve(&reservation).is_ok()
            && self.is_within_limits(need)
            && self.change_reservation(Proposal::Reserve(reservation), job, node, need.size.clone())
    }

    /// Whether some node has room for it now.
    pub fn could_place(&mut self, need: &Need) -> bool {
        self.room.find(self.ledger, need, None).is_some()
    }

    pub fn reclaim(&mut self, reclaim: Reclaim, job: JobId, node: &Node, size: Resources) -> bool {
        self.ledger.check_reclaim(&reclaim).is_ok()
            && self.change_reservation(Proposal::Reclaim(reclaim), job, node, size)
    }

    /// Whether the ledger shows every reservation that this planner has proposed, and all that it could place for
    /// queues with a minimum.
    pub fn is_settled(&self) -> bool {
        let is_served = |(name, _)| self.claims.in_queue(self.ledger, name) != Resources::default();
        !self.claims.is_rearranging() && !self.ledger.queues_with_min().any(is_served)
    }

    fn is_within_limits(&self, need: &Need) -> bool {
        self.ledger.limiting(need, |queue| self.claims.in_queue(self.ledger, queue)).is_none()
    }

    pub fn unreserve(&mut self, waiter: Waiter, job: JobId, node: &Node) {
        let proposal = Proposal::Unreserve(Reservation { node: node.name.clone(), waiter });
        self.change_reservation(proposal, job, node, Resources::default());
    }

    fn change_reservation(&mut self, proposal: Proposal, job: JobId, node: &Node, size: Resources) -> bool {
        let may = !self.claims.is_full() && !self.claims.is_reserving(&node.name);
        may.then(|| self.claim(proposal, job, &node.name, Class::Guaranteed, size)).is_some()
    }

    fn place(&mut self, job: &Job, candidate: &Candidate<'a>, class: Class) -> Option<Resources> {
        let &Candidate { ask, standing, index, has_reservation, .. } = candidate;
        let need = job.need(ask, &standing.ask, index, class)?;
        let is_no_harder =
            |other: &Need| other.class == class && other.rank >= need.rank && other.size.fits_in(&need.size);
        if self.claims.is_full() || (!has_reservation && self.hopeless.iter().any(is_no_harder)) {
            return None;
        }
        if !self.is_within_limits(&need) {
            return None;
        }
        let Some(node) = self.room.find(self.ledger, &need, job.evicted_from(index)) else {
            self.hopeless.extend((need.node.is_none() && need.labels.is_none()).then_some(need));
            return None;
        };
        let (master, turn, refill) = (job.master_generation(), job.turn(index), class == Class::Guaranteed);
        let place = Place { job: job.id, master, ask, index, turn, node: node.clone(), class, refill };
        Some(self.claim(Proposal::Place(place), job.id, &node, class, need.size))
    }
}
