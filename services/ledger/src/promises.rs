//! The part of the rule of what fits that keeps promised tops within reach. [`neap_policy::sizes::promises`] has the idea.

use neap_messages::{
    AskId, Attempt, Class, ContainerId, Memory, Resources, TaskIndex, planner::Waiter, resize::SizeRange,
    upgrade::Level,
};
use neap_policy::sizes::promises::{self, Bank};

use crate::{Container, Job, Ledger, Need, Node, largest::Measure};

/// The memory that a task is to be promised, or that a container has been.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Promise {
    /// The top of its range, or its queue's maximum if that is less.
    pub top: Memory,
    /// What a node must offer. That is less than `top` only if no node offers so much.
    pub least_offer: Memory,
    /// It is a new task, and none of its kind has succeeded.
    pub is_untried: bool,
    /// What the container holds past its size, if it is paused.
    pub overshoot: Memory,
}

impl Ledger {
    pub(crate) fn promise_for(&self, job: &Job, index: TaskIndex, range: &SizeRange, need: &Need) -> Option<Promise> {
        if self.level < Level::TWO {
            return None;
        }
        let top =
            promises::promised_top(job.spec.recovery, &job.options, range)?.min(self.most_memory_in(&job.spec.queue));
        let is_untried = !need.is_lasting && !self.kinds.has_succeeded(job, index);
        // A node that is absent counts too. It is better to wait for it than to promise less.
        let least_offer = match self.most_on_one_node(need, Measure::Offered, top, |node| need.could_ever_use(node)) {
            Some(offered) if offered >= top => top,
            Some(largest) => promises::nearly(largest),
            None => Memory(0),
        };
        Some(Promise { top, least_offer, is_untried, overshoot: Memory(0) })
    }

    /// The node's guaranteed containers but those in `except`, each holding what `held` says.
    fn bank(&self, node: &Node, except: &[ContainerId], held: fn(&Container) -> Memory) -> Bank {
        let mut bank = Bank::default();
        for id in node.promises.promised_or_lasting.iter().filter(|id| !except.contains(id)) {
            let container = &self.containers[id];
            bank.add(*id, held(container), container.outlook.promised, container.keeps_its_memory());
        }
        bank
    }

    /// How much more capacity the node needs in order to keep the promises that it has made.
    pub(crate) fn short_of_promises(&self, node: &Node) -> Memory {
        Memory(self.bank(node, &[], charged).capacity_needed().0.saturating_sub(node.capacity().mem.0))
    }

    /// What the job's tasks would be promised, if no node could give them that top even after its other tasks have ended.
    pub fn top_out_of_reach(&self, job: &Job) -> Option<Promise> {
        let index = job.spec.work.tasks.iter().next()?;
        let need = self.task_need(job, AskId(0), &job.spec.work, index, Class::Guaranteed)?;
        let promise = need.promise?;
        let most =
            self.most_on_one_node(&need, Measure::BesideLasting, promise.top, |node| need.could_ever_use(node))?;
        if most < promise.top { Some(promise) } else { None }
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
            // A hold will give its room back, so the task waits for that rather than being promised less.
            Some(Memory(node.beside_lasting().0 + node.supply.held().mem.0).min(node.offered().mem))
        }
    }

    /// Whether `node` could keep its promises with this task, once the containers that are `gone` have ended.
    pub fn would_be_safe_without(&self, ledger: &Ledger, node: &Node, gone: &[ContainerId]) -> bool {
        if !self.bears_on_promises(node) {
            return true;
        }
        self.capacity_needed_without(ledger, node, gone) <= node.capacity().mem
    }

    /// The least capacity at which `node` is safe with this as a new task. That must also hold if the suspended containers
    /// never end, or a task would start only to wait for somebody's `neap continue`.
    fn capacity_needed_without(&self, ledger: &Ledger, node: &Node, gone: &[ContainerId]) -> Memory {
        let needed_without = |except: &[ContainerId]| {
            let mut bank = ledger.bank(node, except, soon_held);
            bank.add(ContainerId::default(), self.size.mem, self.top_on(node), self.is_lasting);
            bank.capacity_needed()
        };
        let mut except = gone.to_vec();
        let mut suspended = 0;
        for container in node.containers.values().map(|id| &ledger.containers[id]) {
            let Attempt { job, index, .. } = container.attempt;
            let stays = container.sizes.booked() == Class::Guaranteed && !gone.contains(&container.id);
            if stays && ledger.jobs[&job].is_suspended(index) {
                except.push(container.id);
                suspended += really_held(container).0;
            }
        }
        if suspended == 0 {
            return needed_without(gone);
        }
        needed_without(gone).max(Memory(needed_without(&except).0 + suspended))
    }

    /// Whether it is an increase that must wait for other promised tasks to end. Keeping free room for it would only take
    /// the node's one reservation from the task whose turn it is.
    pub(crate) fn awaits_its_turn(&self, ledger: &Ledger, node: &Node) -> bool {
        if self.is_lasting && !self.rank.paused {
            // It has no turn to wait for. Only its reservation keeps new promised tasks from replacing those that end.
            return false;
        }
        self.is_increase() && self.lacks_for_promises(ledger, node, &Resources::default()) > Memory(0)
    }

    fn bears_on_promises(&self, node: &Node) -> bool {
        let counts = self.top_on(node).is_some() || (self.is_lasting && node.promises.promised > 0);
        counts && self.class == Class::Guaranteed && self.size.mem > Memory(0)
    }

    /// How much more memory `node` would need in order to keep its promises, this one included, beside `claimed`.
    pub(crate) fn lacks_for_promises(&self, ledger: &Ledger, node: &Node, claimed: &Resources) -> Memory {
        if !self.bears_on_promises(node) {
            return Memory(0);
        }
        match self.waiter {
            Waiter::Increase { container } => self.increase_lacks(ledger, node, container, claimed),
            Waiter::Task { .. } => self.new_task_lacks(ledger, node, claimed),
        }
    }

    fn increase_lacks(&self, ledger: &Ledger, node: &Node, id: ContainerId, claimed: &Resources) -> Memory {
        let top = self.top_on(node);
        let held = Memory(self.has.mem.0 + self.size.mem.0);
        if top.is_some_and(|top| held <= top) {
            // A lasting task counts with its top already. The first in line can always go on, even if others have overshot
            // their sizes or the capacity has fallen.
            if self.is_lasting || ledger.bank(node, &[], charged).first_in_line() == Some(id) {
                return Memory(0);
            }
        }
        let mut bank = ledger.bank(node, &[id], really_held);
        bank.add(id, held, top, self.is_lasting);
        Memory((bank.capacity_needed().0 + claimed.mem.0).saturating_sub(node.capacity().mem.0))
    }

    fn new_task_lacks(&self, ledger: &Ledger, node: &Node, claimed: &Resources) -> Memory {
        let needed = self.capacity_needed_without(ledger, node, &[]);
        let reserved = self.reservation_ahead(node).map_or(0, |reserved| reserved.wants.mem.0);
        let lacks = Memory((needed.0 + claimed.mem.0 + reserved).saturating_sub(node.capacity().mem.0));
        // The other two rules are about speed, and not about safety. A queue's minimum goes before them.
        if self.is_entitled_to(node) {
            return lacks;
        }
        lacks.max(self.lacks_beside_untried(ledger, node)).max(self.lacks_beside_paused(ledger, node, claimed))
    }

    /// Tasks of a kind that has never succeeded may all need their tops. The node would be safe with many of them, but
    /// they would then run one at a time. So past the first few, they start only as far as their tops fit together.
    fn lacks_beside_untried(&self, ledger: &Ledger, node: &Node) -> Memory {
        let (Some(top), Some(Promise { is_untried: true, .. })) = (self.top_on(node), self.promise) else {
            return Memory(0);
        };
        let mut tops = vec![top];
        for container in node.promises.promised_or_lasting.iter().map(|id| &ledger.containers[id]) {
            let Attempt { job, index, .. } = container.attempt;
            if !container.keeps_its_memory() && !ledger.kinds.has_succeeded(&ledger.jobs[&job], index) {
                tops.extend(container.outlook.promised);
            }
        }
        promises::lacks_for_untried(&tops, node.beside_lasting())
    }

    /// While promised tasks are paused, another starts only if its whole top is free beside what they need. Otherwise
    /// newcomers could keep the paused ones waiting for ever.
    fn lacks_beside_paused(&self, ledger: &Ledger, node: &Node, claimed: &Resources) -> Memory {
        let Some(top) = self.top_on(node) else { return Memory(0) };
        let mut paused_need = 0;
        for container in node.promises.promised_or_lasting.iter().map(|id| &ledger.containers[id]) {
            if container.promise_in_pause().is_some() {
                paused_need += container.needed().minus(container.sizes.charge()).mem.0;
            }
        }
        if paused_need == 0 {
            return Memory(0);
        }
        Memory((top.0 + paused_need).saturating_sub(self.room_on(node).minus(claimed).mem.0))
    }
}
