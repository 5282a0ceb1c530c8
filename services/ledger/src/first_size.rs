//! What a waiting task asks of a node, and the size with which it starts there.

use neap_journal::{Outlook, Record};
use neap_messages::{
    AskId, Class, Memory, Reason, Resources, TaskIndex,
    planner::{Place, Waiter},
    resize::{SizeRange, Span},
    upgrade::Level,
};
use neap_policy::sizes::{FirstMemory, LEAST_GUESS, Past, first_memory, promises::promised_top};

use crate::{Job, Kind, Ledger, Need, Node, PackedAsk, gang::reservations::longest_run, largest::Measure};

impl Ledger {
    /// What the task needs in order to be placed in `class`. `None` if it will not take that class.
    ///
    /// Whatever this reads of the job must be part of its [`Likeness`](crate::Likeness).
    pub fn task_need<'a>(
        &self,
        job: &'a Job,
        id: AskId,
        ask: &'a PackedAsk,
        index: TaskIndex,
        class: Class,
    ) -> Option<Need<'a>> {
        let range = job.range(ask, index);
        if !range.class.allows(class) {
            return None;
        }
        let mut need = Need {
            waiter: Waiter::Task { job: job.id, ask: id, index },
            rank: self.rank(job),
            own: job.own_priority(),
            passes_own: self.own_priority_passes_reservations(job),
            class,
            node: ask.node.as_ref(),
            labels: if ask.node_labels.is_empty() { None } else { Some(&ask.node_labels) },
            choice: job.options.nodes.as_deref(),
            requires: if job.options.requires.is_empty() { None } else { Some(&job.options.requires) },
            launch_failures: job.launch_failures(id),
            size: range.least.clone(),
            has: Resources::default(),
            first: FirstMemory::default(),
            promise: None,
            is_lasting: job.is_lasting(index) || job.is_gang(),
            tasks: 1,
            longest_run: if self.index.reservations.is_empty() { None } else { longest_run(&ask.launch) },
            passes_reservation: false,
        };
        if range.max_mem.is_some() {
            need.first = self.first_memory(job, ask, index, &range, &need);
            need.size.mem = need.first.required;
            need.promise = self.promise_for(job, index, &range, &need);
        }
        Some(need)
    }

    fn first_memory(
        &self,
        job: &Job,
        ask: &PackedAsk,
        index: TaskIndex,
        range: &SizeRange,
        need: &Need,
    ) -> FirstMemory {
        let needs = job.progress.exceptions.get(&index).map(|exception| exception.needs).unwrap_or_default();
        let last = job.progress.tasks.get(&index).and_then(|task| task.history.last.as_ref());
        let has_outgrown = last.is_some_and(|last| last.exit.needs.is_some() && last.exit.reason == Reason::Preempted);
        let past = Past {
            needs,
            // At level 1 a placement does not state its size, so that cannot depend on the node.
            has_outgrown: has_outgrown && self.level >= Level::TWO,
            kind: self.kinds.of(job, index).map(Kind::estimate),
            is_promised: promised_top(job.spec.recovery, &job.options, range).is_some(),
        };
        // Tasks that have not succeeded show only that the kind needs no less than they have used.
        let has_succeeded = self.kinds.has_succeeded(job, index);
        let least = if has_succeeded && job.memory_is_a_guess(ask, index) { LEAST_GUESS } else { range.least.mem };
        let max = self.close_tops(&job.spec.queue, range.clone(), &Resources::default()).max_mem;
        first_memory(Span { least, max }, past, |enough| self.most_there_is(job, need, enough))
    }

    /// The most memory that the task could have once all tasks that will end have ended, or any amount from `enough` up.
    fn most_there_is(&self, job: &Job, need: &Need, enough: Memory) -> Memory {
        let is_usable = |node: &Node| {
            let unbooked_cpu = node.capacity().minus(&node.promises.lasting).cpu;
            need.suits(node).is_ok() && (need.class == Class::Opportunistic || need.size.cpu <= unbooked_cpu)
        };
        let mut in_queue = self.most_memory_in(&job.spec.queue);
        let on_node = if job.is_gang() {
            in_queue.0 /= job.indices().len();
            self.most_for_each_member(job, need, self.nodes.values().filter(|node| is_usable(node)), enough)
        } else {
            self.most_on_one_node(need, Measure::BesideLasting, enough, is_usable).unwrap_or(enough)
        };
        if need.class == Class::Guaranteed { on_node.min(in_queue) } else { on_node }
    }

    /// The size with which the task would start on a node that has plenty of room.
    pub fn first_size(&self, job: &Job, ask: &PackedAsk, index: TaskIndex) -> Resources {
        let need = self.need_in_best_class(job, ask, index);
        Resources { mem: need.wished_memory(), ..need.size }
    }

    /// The room that must be free before the task can start.
    pub fn required_size(&self, job: &Job, ask: &PackedAsk, index: TaskIndex) -> Resources {
        self.need_in_best_class(job, ask, index).size
    }

    /// Only the size of the result is of use. It leaves out the nodes that have failed to launch the task.
    fn need_in_best_class<'a>(&self, job: &'a Job, ask: &'a PackedAsk, index: TaskIndex) -> Need<'a> {
        let class = job.range(ask, index).class.best();
        self.task_need(job, AskId(u32::MAX), ask, index, class).expect("a task takes its best class")
    }

    /// The record of a placement that has been checked. `size` is from [`Need::size_on`].
    pub(crate) fn placement(&self, place: &Place, need: &Need, size: Resources) -> Record {
        let Place { job, ask, index, class, .. } = *place;
        let node: &Node = &self.nodes[&place.node];
        let asked = &self.jobs[&job];
        let least = asked.guessed_least(&asked.asks[&ask].ask, index);
        let mut outlook = Outlook { expected: None, promised: need.top_on(node) };
        // A lasting task that stayed below the expectation would keep others from that room for good.
        if class == Class::Guaranteed && !need.is_lasting && need.first.expected > size.mem {
            outlook.expected = Some(need.first.expected);
        }
        Record::Placed { job, ask, index, node: node.name.clone(), class, size, least, outlook }
    }
}

impl Need<'_> {
    /// The memory with which a task starts where there is plenty.
    pub(crate) fn wished_memory(&self) -> Memory {
        let is_fixed = self.first == FirstMemory::default();
        // Nothing keeps room for an opportunistic task to grow into, so it starts with all that it has waited for.
        if is_fixed || self.class == Class::Opportunistic { self.size.mem } else { self.first.wish }
    }

    /// The size with which a task starts on a node where it fits beside `claimed`. That is what it wishes for, as far as
    /// the node and its queue have it to spare.
    pub fn size_on(&self, ledger: &Ledger, node: &Node, claimed: &Resources) -> Resources {
        let with_memory = |mem: Memory| Resources { mem, ..self.size.clone() };
        let wish = self.wished_memory();
        if wish <= self.size.mem {
            return with_memory(wish);
        }
        let spare = self.room_on(node).minus(claimed).mem;
        let larger = Self { size: with_memory(wish.min(spare).max(self.size.mem)), ..self.clone() };
        let is_allowed =
            ledger.check_limit(&larger).is_ok() && larger.lacks_for_promises(ledger, node, claimed) == Memory(0);
        if is_allowed { larger.size } else { self.size.clone() }
    }
}
