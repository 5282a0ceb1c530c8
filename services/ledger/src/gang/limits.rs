//! A gang under the limits of its queues and its owner.
//!
//! A reservation counts against those limits. So a gang that is over one may reserve all the same, and then keeps smaller
//! tasks from taking each bit of the limit as it comes free.

use neap_messages::{Class, Memory, QueueName, Resources, UserName};

use crate::{Container, Holding, Job, Ledger, Need, Node};

impl Ledger {
    /// Whether the `whole` of a gang is within every limit beside the other reservations and the containers that are
    /// `staying`. With none of those, it says that the gang and the other reservations cannot wait for each other for ever.
    pub fn is_within_limits_beside(&self, job: &Job, whole: &Need, staying: &[&Container]) -> bool {
        let size = whole.for_queue();
        let holding = |queue: &QueueName, user: Option<&UserName>| {
            let counts = |other: &Job| queue.covers(&other.spec.queue) && user.is_none_or(|user| other.owner == *user);
            let mut holding = Holding::default();
            for kept in self.reserved_nodes(None).flat_map(|node| &node.reserved) {
                if !kept.is_for(whole.waiter) && counts(&self.jobs[&kept.job]) {
                    holding.size += &kept.wants;
                    holding.tasks += kept.tasks();
                }
            }
            for container in staying.iter().filter(|container| counts(&self.jobs[&container.attempt.job])) {
                holding.tasks += 1;
                if container.sizes.booked() == Class::Guaranteed {
                    holding.size += container.sizes.charge();
                    holding.size.mem.0 += container.owed().0;
                }
            }
            holding
        };
        for queue in job.spec.queue.lineage() {
            let max = &self.queue(&queue).max;
            if !max.is_empty() && !max.admit(&holding(&queue, None).size, &size) {
                return false;
            }
        }
        for (queue, rules) in self.rules_of(&job.spec.queue).0 {
            let has = holding(queue, Some(&job.owner));
            let has_too_many =
                rules.max_user_tasks.is_some_and(|most| has.tasks + u64::from(whole.tasks) > most.into());
            if has_too_many || !rules.max_user.admit(&has.size, &size) {
                return false;
            }
        }
        true
    }

    /// The most memory that each member could have once all tasks that will end have ended, or any amount from `enough` up.
    /// `nodes` are those that it may use.
    pub(crate) fn most_for_each_member<'a>(
        &self,
        job: &Job,
        member: &Need,
        nodes: impl Iterator<Item = &'a Node>,
        enough: Memory,
    ) -> Memory {
        let members = job.indices().len();
        let most_on_a_node = if job.options.gang.is_some_and(|gang| gang.spread) { 1 } else { members };
        // Each node's memory, and how many members it could take if memory were no object.
        let mut rooms: Vec<(Memory, u64)> = Vec::new();
        let count = |(memory, slots): &(Memory, u64), each: u64| (memory.0 / each.max(1)).min(*slots);
        let mut fit_with_enough = 0;
        for node in nodes {
            let room = (node.beside_lasting(), times_it_fits(&member.size, node).min(most_on_a_node));
            fit_with_enough += count(&room, enough.0);
            if fit_with_enough >= members {
                return enough;
            }
            rooms.push(room);
        }
        let mut fits = 0;
        let mut too_much = enough.0;
        while fits + 1 < too_much {
            let middle = fits.midpoint(too_much);
            if rooms.iter().map(|room| count(room, middle)).sum::<u64>() >= members {
                fits = middle;
            } else {
                too_much = middle;
            }
        }
        Memory(fits)
    }
}

/// By CPU and counted resources, beside the node's lasting tasks.
fn times_it_fits(size: &Resources, node: &Node) -> u64 {
    let room = node.capacity().minus(&node.promises.lasting);
    let by_counted = size.counted.iter().filter_map(|(name, count)| room.count(name).checked_div(*count));
    by_counted.chain(room.cpu.0.checked_div(size.cpu.0)).min().unwrap_or(u64::MAX)
}
