//! One pass over all that waits, first for guaranteed room and then for unused room.
//!
//! A task that does not fit holds up no other, unless it has a reservation. An increase comes before the new tasks of
//! any job that does not outrank it.

use neap_ledger::{Container, GangNeed, Job, Ledger, Need, Node, Rank};
use neap_messages::{
    Class, JobId, Moment, NodeName, PeerName, Resources,
    planner::{Place, Proposal, Reclaim, Reservation, Waiter},
};

use crate::{
    claims::{Claim, Claims},
    cohorts::Cohorts,
    gangs::GangWaits,
    growth::CpuGrant,
    room::Room,
    turns,
    waiters::{Candidate, Waiters},
};

pub struct Round<'a> {
    pub planner: &'a PeerName,
    pub ledger: &'a Ledger,
    pub cohorts: &'a Cohorts,
    pub claims: &'a mut Claims,
    pub room: &'a mut Room,
    pub gang_waits: &'a mut GangWaits,
    pub now: Moment,
    /// The gangs that have had their turn in this round without fitting, and have yet to look for nodes to reserve.
    pub passed_gangs: Vec<GangNeed<'a>>,
    /// Whether any task or gang has had its turn in this round without fitting.
    pub has_passed_any: bool,
    /// Needs that fit on no node. Room only shrinks during a round, so no larger need will fit either.
    hopeless: Vec<Need<'a>>,
}

impl<'a> Round<'a> {
    pub fn new(
        planner: &'a PeerName,
        ledger: &'a Ledger,
        cohorts: &'a Cohorts,
        claims: &'a mut Claims,
        room: &'a mut Room,
        gang_waits: &'a mut GangWaits,
        now: Moment,
    ) -> Self {
        Self {
            planner,
            ledger,
            cohorts,
            claims,
            room,
            gang_waits,
            now,
            passed_gangs: Vec::new(),
            has_passed_any: false,
            hopeless: Vec::new(),
        }
    }

    pub fn serve_all(&mut self, class: Class) {
        let ledger = self.ledger;
        let total = self.room.total.clone();
        let is_concerned = |container: &Container| match class {
            Class::Guaranteed => container.sizes.needed_class() == class,
            Class::Opportunistic => container.sizes.class() == class,
        };
        let mut growing = ledger.growing();
        growing.retain(|(_, container)| is_concerned(container));
        let mut unserved = growing.clone();
        if !self.cohorts.fronts(class).is_empty() && self.may_place_more(class) {
            let mut everyone = turns::everyone(ledger, self.cohorts, self.claims, class);
            while self.may_place_more(class) {
                let given = everyone.take_turn(&total, class, &mut |line| {
                    line.take_turn(|waiters| {
                        self.grow_ahead_of(waiters.job, &mut unserved, class);
                        self.serve(waiters, class)
                    })
                });
                if given.is_none() {
                    break;
                }
            }
        }
        self.passed_gangs.clear();
        for (_, container) in unserved {
            self.grow(container, class, CpuGrant::Needed);
        }
        // A task that lacks CPU is only slower, so elastic CPU gets what no waiting task can use.
        for (_, container) in growing {
            self.grow(container, class, CpuGrant::Wanted);
        }
    }

    fn may_place_more(&mut self, class: Class) -> bool {
        !self.claims.is_full() && self.room.any(self.ledger, class)
    }

    /// Serves those of the `unserved` increases that `job` does not outrank.
    fn grow_ahead_of(&mut self, job: &Job, unserved: &mut Vec<(Rank, &Container)>, class: Class) {
        let ledger = self.ledger;
        let is_ahead = |(rank, container): &mut (Rank, &Container)| {
            !ledger.outranks(job, &ledger.jobs()[&container.attempt.job], *rank)
        };
        for (_, container) in unserved.extract_if(.., is_ahead) {
            self.grow(container, class, CpuGrant::Needed);
        }
    }

    /// Gives one of a job's waiters what it waits for. Running tasks are promoted before new ones are started.
    fn serve(&mut self, waiters: &mut Waiters<'a>, class: Class) -> Option<Resources> {
        if class == Class::Guaranteed {
            for id in &mut waiters.promotable {
                if let Some(size) = self.grow(&self.ledger.containers()[id], class, CpuGrant::Needed) {
                    return Some(size);
                }
            }
        }
        // A queue's own planner is not shown gangs, since one that was written for 0.1.0 could not place them.
        if waiters.job.is_gang() {
            return self.serve_gang(waiters.job, class);
        }
        if !self.ledger.is_planned_by(&waiters.job.spec.queue, self.planner) {
            waiters.is_blocked = true;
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

    /// Makes a proposal, and counts `size` as taken until its outcome is known.
    pub fn claim(&mut self, proposal: Proposal, job: JobId, node: &NodeName, class: Class, size: Resources) {
        self.claims.add(Claim::new(proposal, &self.ledger.jobs()[&job], class, node.clone(), size), self.room);
    }

    /// Proposes to keep room on `node` for `need`, if the ledger allows that. Says whether it was proposed.
    pub fn reserve(&mut self, need: &Need, job: JobId, node: &Node) -> bool {
        let reservation = Reservation { node: node.name.clone(), waiter: need.waiter };
        self.ledger.check_reserve(&reservation).is_ok()
            && self.is_within_limits(need)
            && self.change_reservation(Proposal::Reserve(reservation), job, node, need.size.clone())
    }

    /// Whether some node has room for `need` now.
    pub fn could_place(&mut self, need: &Need) -> bool {
        self.room.find(self.ledger, need, None, None).is_some()
    }

    /// Proposes a preemption, if the ledger allows it. Says whether it was proposed.
    pub fn reclaim(&mut self, reclaim: Reclaim, job: JobId, node: &Node, size: Resources) -> bool {
        self.ledger.check_reclaim(&reclaim).is_ok()
            && self.change_reservation(Proposal::Reclaim(reclaim), job, node, size)
    }

    /// Whether no proposal is in flight that changes a reservation, or that gives room to a queue with a minimum.
    pub fn is_settled(&self) -> bool {
        let has_claims = |queue| self.claims.in_queue(queue) != Resources::default();
        !self.claims.any_reserving() && !self.ledger.queues_with_min().any(|(name, _)| has_claims(name))
    }

    /// Whether `need`, on top of the proposals in flight, keeps every queue within its maximum, and its owner within theirs.
    pub fn is_within_limits(&self, need: &Need) -> bool {
        self.ledger.limiting(need, |queue| self.claims.in_queue(queue)).is_none()
            && self.ledger.user_limit(need, |user, queue| self.claims.of_user(user, queue)).is_none()
    }

    pub fn unreserve(&mut self, waiter: Waiter, job: JobId, node: &Node) {
        let proposal = Proposal::Unreserve(Reservation { node: node.name.clone(), waiter });
        self.change_reservation(proposal, job, node, Resources::default());
    }

    fn change_reservation(&mut self, proposal: Proposal, job: JobId, node: &Node, size: Resources) -> bool {
        if self.claims.is_full() || self.claims.is_reserving(&node.name) {
            return false;
        }
        self.claim(proposal, job, &node.name, Class::Guaranteed, size);
        true
    }

    /// Proposes a node for a waiting task. Returns the room that this takes.
    fn place(&mut self, job: &'a Job, candidate: &Candidate<'a>, class: Class) -> Option<Resources> {
        let &Candidate { ask, open, index, has_reservation, .. } = candidate;
        let need = self.ledger.task_need(job, ask, &open.ask, index, class)?;
        // A task with a reservation can use room that was closed to the hopeless ones.
        let is_hopeless = !has_reservation && self.is_hopeless(&need);
        if is_hopeless || self.claims.is_full() || !self.is_within_limits(&need) {
            self.has_passed_any = true;
            return None;
        }
        let avoid = job.node_to_avoid(index);
        let with_image = self.ledger.nodes_with_image(job);
        let mut found = self.room.find(self.ledger, &need, avoid.as_ref(), with_image);
        if found.is_some() && self.reserve_for_passed_gangs() {
            if !self.is_within_limits(&need) {
                return None;
            }
            found = self.room.find(self.ledger, &need, avoid.as_ref(), with_image);
        }
        let Some(node) = found else {
            self.has_passed_any = true;
            // A task that is tied to certain nodes says nothing about the room on the others.
            if !need.is_constrained() {
                self.hopeless.push(need);
            }
            return None;
        };
        let place = Place {
            job: job.id,
            master: job.master_generation(),
            ask,
            index,
            turn: job.turn(index),
            node: node.clone(),
            class,
            refill: class == Class::Guaranteed,
        };
        // The task may start with more than it needs, or be expected to grow to more than it starts with.
        let size = need.size_on(self.ledger, &self.ledger.nodes()[&node], self.room.claimed_on(&node, class));
        let size = size.join(&need.size);
        self.claim(Proposal::Place(place), job.id, &node, class, size.clone());
        Some(size)
    }

    /// Whether a need that is no harder to meet has already found no node.
    fn is_hopeless(&self, need: &Need) -> bool {
        self.hopeless.iter().any(|other| need.is_as_hard_as(other))
    }
}
