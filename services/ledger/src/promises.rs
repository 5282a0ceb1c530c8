//! The part of the rule of what fits that keeps promised tops within reach. [`neap_policy::sizes::promises`] has the idea.

use neap_messages::{
    AskId, Attempt, Class, ContainerId, Memory, Resources, TaskIndex, planner::Waiter, resize::SizeRange,
    upgrade::Level,
};
use neap_policy::sizes::promises::{self, Bank};

use crate::{Container, Job, Ledger, Need, Node};

/// The memory that a task is to be promised, or that a container has been.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Promise {
    /// The top of its range, or its queue's maximum if that is less.
    pub top: Memory,
    /// What a node must offer. That is less than `top` only if no node offers so much.
    pub least_offer: Memory,
    /// It is a new task, and none of its kind has succeeded.
    pub is_untried: bool,
}

impl Ledger {
    pub(crate) fn promise_for(&self, job: &Job, index: TaskIndex, range: &SizeRange, need: &Need) -> Option<Promise> {
        if self.level < Level::TWO {
            return None;
        }
        let top = promises::promised_top(&job.spec, range)?.min(self.most_memory_in(&job.spec.queue));
        let is_untried = !need.is_lasting && !self.kinds.has_succeeded(job, index);
        // A node that is absent counts too. It is better to wait for it than to promise less.
        let mut largest = None;
        for node in self.nodes.values().filter(|node| need.could_ever_use(node)) {
            if node.offered().mem >= top {
                return Some(Promise { top, least_offer: top, is_untried });
            }
            largest = largest.max(Some(node.offered().mem));
        }
        Some(Promise { top, least_offer: largest.map_or(Memory(0), promises::nearly), is_untried })
    }

    /// The node's guaranteed containers but those in `except`, each holding what `held` says.
    fn bank(&self, node: &Node, except: &[ContainerId], held: fn(&Container) -> Memory) -> Bank {
        let mut bank = Bank::default();
        for id in node.promised_or_lasting.iter().filter(|id| !except.contains(id)) {
            let container = &self.containers[id];
            bank.add(*id, held(container), container.outlook.promised, container.is_lasting);
        }
        bank
    }

    /// The top that the job's tasks would be promised, if it is more than any node offers.
    pub fn top_out_of_reach(&self, job: &Job) -> Option<Memory> {
        let index = job.spec.work.tasks.iter().next()?;
        let Promise { top, least_offer, .. } =
            self.task_need(job, AskId(0), &job.spec.work, index, Class::Guaranteed)?.promise?;
        if least_offer < top { Some(top) } else { None }
    }
}

fn charged(container: &Container) -> Memory {
    container.sizes.charge().mem
}

fn really_held(container: &Container) -> Memory {
    Memory(charged(container).0 + container.sizes.overshoot().0)
}

fn soon_held(container: &Container) -> Memory {
    really_held(container).max(container.outlook.expected.unwrap_or_default())
}

impl Need<'_> {
    /// What it is promised on `node`. A task whose top is more than any node offers is promised all that there is.
    pub(crate) fn top_on(&self, node: &Node) -> Option<Memory> {
        let top = self.promise?.top;
        if self.is_increase() {
            Some(top)
        } else if !node.keeps_promises() {
            None
        } else if top <= node.offered().mem {
            Some(top)
        } else {
            Some(node.beside_lasting())
        }
    }

    /// Whether `node` could keep its promises with this task, once the containers that are `gone` have ended.
    pub fn would_be_safe_without(&self, ledger: &Ledger, node: &Node, gone: &[ContainerId]) -> bool {
        let Some(top) = self.top_on(node) else { return true };
        let mut bank = ledger.bank(node, gone, soon_held);
        bank.add(ContainerId::default(), self.size.mem, Some(top), self.is_lasting);
        bank.capacity_needed() <= node.capacity().mem
    }

    /// How much more memory `node` would need in order to keep its promises, this one included, beside `claimed`.
    pub(crate) fn lacks_for_promises(&self, ledger: &Ledger, node: &Node, claimed: &Resources) -> Memory {
        let top = self.top_on(node);
        let is_concerned = top.is_some() || (self.is_lasting && node.promised > 0);
        if !is_concerned || self.class != Class::Guaranteed || self.size.mem == Memory(0) {
            return Memory(0);
        }
        let held = Memory(self.has.mem.0 + self.size.mem.0);
        let mut bank = match self.waiter {
            Waiter::Increase { container } => {
                // One task can always go on, even if others have overshot their sizes or the capacity has fallen.
                let has_its_turn =
                    self.is_lasting || ledger.bank(node, &[], charged).first_in_line() == Some(container);
                if has_its_turn && top.is_some_and(|top| held <= top) {
                    return Memory(0);
                }
                let mut bank = ledger.bank(node, &[container], really_held);
                bank.add(container, held, top, self.is_lasting);
                bank
            }
            Waiter::Task { .. } => {
                let mut bank = ledger.bank(node, &[], soon_held);
                bank.add(ContainerId::default(), held, top, self.is_lasting);
                bank
            }
        };
        let mut needed = bank.capacity_needed().0 + claimed.mem.0;
        if !self.is_increase() {
            needed += self.reservation_ahead(node).map_or(0, |reserved| reserved.wants.mem.0);
        }
        let lacks = Memory(needed.saturating_sub(node.capacity().mem.0));
        lacks.max(self.lacks_beside_untried(ledger, node)).max(self.lacks_beside_paused(ledger, node, claimed))
    }

    /// Tasks of a kind that has never succeeded may all need their tops. The node would be safe with many of them, but
    /// they would then run one at a time. So past the first few, they start only as far as their tops fit together.
    fn lacks_beside_untried(&self, ledger: &Ledger, node: &Node) -> Memory {
        let (Some(top), Some(Promise { is_untried: true, .. })) = (self.top_on(node), self.promise) else {
            return Memory(0);
        };
        let mut tops = vec![top];
        for container in node.promised_or_lasting.iter().map(|id| &ledger.containers[id]) {
            let Attempt { job, index, .. } = container.attempt;
            if !container.is_lasting && !ledger.kinds.has_succeeded(&ledger.jobs[&job], index) {
                tops.extend(container.outlook.promised);
            }
        }
        promises::lacks_for_untried(&tops, node.beside_lasting())
    }

    /// While a promised task is paused, another starts only if its whole top is free. Otherwise newcomers could keep the
    /// paused one waiting for ever.
    fn lacks_beside_paused(&self, ledger: &Ledger, node: &Node, claimed: &Resources) -> Memory {
        let Some(top) = self.top_on(node).filter(|_| !self.is_increase()) else { return Memory(0) };
        let mut containers = node.promised_or_lasting.iter().map(|id| &ledger.containers[id]);
        if containers.any(|container| container.outlook.promised.is_some() && container.sizes.applied().pause.is_some())
        {
            Memory(top.0.saturating_sub(self.room_on(node).minus(claimed).mem.0))
        } else {
            Memory(0)
        }
    }
}
