//! Requests for another size, and what nodes say of their containers' sizes.

use neap_ledger::{Container, Job, Need, Record, Sizes};
use neap_messages::{
    Class, ClassChoice, Code, ContainerId, Exit, JobId, Memory, PeerName, Reason, Refusal, Resources, TaskIndex,
    UserName,
    master::Resized,
    node::NodeState,
    resize::{Applied, Axis, Resizing, SizeChange, SizeRange},
    upgrade::Level,
};
use neap_policy::sizes::{self, AfterOutgrowing, Outgrown};

use super::Leader;
use crate::Effect;

impl Leader {
    /// Returns how many unfinished tasks the request is for.
    pub(super) fn resize(
        &mut self,
        id: JobId,
        index: Option<TaskIndex>,
        Resizing { size, version, withdraw }: Resizing,
        by: Option<UserName>,
    ) -> Result<u64, Refusal> {
        size.validate()?;
        let ledger = self.ledger();
        let job = ledger.job(id)?;
        if let Some(unknown) = index.filter(|index| !job.indices().contains(*index)) {
            return Err(Code::NotFound.because(format!("job {id} has no task {unknown}")));
        }
        if job.is_gang() && index.is_some() && size.class.is_some() {
            return Err(
                Code::Conflict.because(format!("job {id} is a gang, whose members are all placed in one class"))
            );
        }
        let unfinished = job.unfinished();
        let tasks = index.map_or(unfinished.len(), |index| unfinished.contains(index).into());
        if tasks == 0 {
            let name = index.map_or(format!("job {id}"), |index| format!("task {id}/{index}"));
            return Err(Code::Conflict.because(format!("{name} has ended")));
        }
        if withdraw {
            if ledger.awaiting(job, index, &size).next().is_some() {
                // The job may have moved to a stricter queue since the request.
                let rules = ledger.rules_of(&job.spec.queue);
                for restored in ledger.restored_by_withdrawal(job, index, &size) {
                    rules.check_size_change(&restored)?;
                }
                self.write(Record::ResizeWithdrawn { job: id, index, size, by });
            }
            return Ok(tasks);
        }
        ledger.rules_of(&job.spec.queue).check_size_change(&size)?;
        let asks = job.all_asks();
        for ask in asks {
            if index.is_none_or(|index| ask.tasks.contains(index)) {
                ask.size.with(&size).validate()?;
            }
        }
        if version.is_some() && job.containers(index).next().is_none() {
            return Err(Code::NotFound
                .because(format!("only a task that has been placed has a version, and job {id} has no such task")));
        }
        for Container { attempt, sizes, node, .. } in job.containers(index).map(|id| &ledger.containers()[&id]) {
            let task = format!("task {id}/{}", attempt.index);
            let current = sizes.version();
            if version.is_some_and(|version| version != current) {
                let refusal = Code::StaleVersion.because(format!("{task} is at version {current}"));
                return Err(Refusal { version: Some(current), ..refusal });
            }
            let SizeRange { least, class, .. } = sizes.range().with(&size);
            let offered = ledger.nodes()[node].most_for(class.best());
            if !least.fits_in(&offered.join(sizes.charge())) {
                return Err(Code::NeverFits.because(format!("{task} can never have {least}: {node} offers {offered}")));
            }
        }
        self.check_queue(job, index, &size)?;
        self.write(Record::Resized { job: id, index, size, by });
        Ok(tasks)
    }

    /// Refuses a resize whose increases together would take a queue past its maximum, or the owner past their limit.
    fn check_queue(&self, job: &Job, index: Option<TaskIndex>, size: &SizeChange) -> Result<(), Refusal> {
        let ledger = self.ledger();
        let increase = |id| {
            let container = &ledger.containers()[&id];
            let sizes = &container.sizes;
            let range = sizes.range().with(size);
            let class = if range.class == ClassChoice::Any { sizes.class() } else { range.class.best() };
            let need = ledger.increase(container, &range.least, class);
            Some(Need { size: need.for_queue(), promise: None, ..need }).filter(|need| need.class == Class::Guaranteed)
        };
        let together = job
            .containers(index)
            .filter_map(increase)
            .reduce(|sum, need| Need { size: sum.size.plus(&need.size), ..sum });
        let Some(need) = together else { return Ok(()) };
        if let Some((_, limit)) = ledger.user_limit_now(&need) {
            return Err(Code::OverLimit.because(format!("the increase {limit}")));
        }
        let Some(queue) = ledger.limiting(&need, |_| Resources::default()) else { return Ok(()) };
        let has = ledger.committed(&queue, None);
        let max = &ledger.queue(&queue).max;
        Err(Code::OverLimit
            .because(format!("that would take the queue {queue} past its maximum of [{max}]: it has [{has}]")))
    }

    pub(super) fn resize_for_master(&mut self, id: JobId, index: TaskIndex, resizing: Resizing) -> Result<(), Refusal> {
        let job = self.ledger().job(id)?;
        let range = job.range(job.ask_of(index), index);
        let is_repeat = !resizing.withdraw && resizing.size.validate().is_ok() && range.with(&resizing.size) == range;
        if is_repeat && let Some(container) = job.container_of(index) {
            self.announce_size(container);
        } else {
            self.resize(id, Some(index), resizing, None)?;
        }
        Ok(())
    }

    pub(super) fn note_size(&mut self, id: ContainerId, applied: Applied, report: u64) {
        let Container { sizes, reported, node, .. } = &self.ledger().containers()[&id];
        let is_new = (self.ledger().nodes()[node].session.0, report) > *reported && applied != *sizes.applied();
        if is_new && is_plausible(&applied, sizes) {
            let is_news = applied.version != sizes.applied().version || applied.size != sizes.applied().size;
            self.write(Record::Applied { container: id, applied, report });
            if is_news {
                self.announce_size(id);
            }
        }
    }

    fn announce_size(&mut self, id: ContainerId) {
        let Container { attempt, sizes, .. } = &self.ledger().containers()[&id];
        let Applied { version, size, class, .. } = sizes.applied().clone();
        let resized = Resized { job: attempt.job, index: attempt.index, attempt: attempt.number, version, size, class };
        self.tell(Effect::ToMaster(PeerName::builtin(), resized.into()));
    }

    /// For a task that outgrew its node, works out whether it runs again and with how much, and puts that in its exit.
    pub(super) fn resolve_growth(&self, id: ContainerId, exit: Exit) -> Exit {
        let container = &self.ledger().containers()[&id];
        let Some(used) = exit.needs else { return self.blame_largest_task(container, exit) };
        let applied = container.sizes.applied();
        let attempt = Outgrown {
            used,
            size: applied.size.mem,
            range: container.sizes.range().mem(),
            was_evicted: exit.reason == Reason::Evicted && applied.class == Class::Opportunistic,
            largest_node: self.largest_node_for(container),
            queue_max: self.queue_max_for(container),
            is_size_final: self.ledger().level() < Level::TWO,
        };
        let out_of_memory = Exit { reason: Reason::Oom, needs: None, ..exit.clone() };
        match sizes::after_outgrowing(&attempt) {
            AfterOutgrowing::RestartAsItWas(needs) => Exit { needs: Some(needs), ..exit },
            AfterOutgrowing::RestartLarger(needs) => {
                let note = format!("it outgrew the room on {}, and needs at least {needs}", container.node);
                Exit { reason: Reason::Preempted, needs: Some(needs), ..exit }.noting(&note)
            }
            AfterOutgrowing::ReachedTopOfRange => self.blame_largest_task(container, out_of_memory),
            AfterOutgrowing::ReachedQueueMax => {
                out_of_memory.noting(&format!("its queue has a maximum of {}", attempt.queue_max))
            }
            AfterOutgrowing::ReachedLargestNode => {
                out_of_memory.noting(&format!("no node offers more than {}", attempt.largest_node))
            }
        }
    }

    /// Says so if a task has run out of memory at its queue's limit for one task. Its job may not name that top.
    fn blame_largest_task(&self, container: &Container, exit: Exit) -> Exit {
        if exit.reason != Reason::Oom || exit.note.is_some() {
            return exit;
        }
        let largest = self.ledger().largest_task_in(&self.ledger().jobs()[&container.attempt.job].spec.queue).mem;
        if largest == Memory::OPEN || container.sizes.range().max_mem != Some(largest) {
            return exit;
        }
        exit.noting(&format!("its queue allows each task at most {largest}"))
    }

    /// The most memory that any node could give the container's task.
    fn largest_node_for(&self, container: &Container) -> Memory {
        let job = &self.ledger().jobs()[&container.attempt.job];
        let class = container.sizes.range().class.best();
        let ask = &job.asks[&container.ask].ask;
        let need = self.ledger().task_need(job, container.ask, ask, container.attempt.index, class);
        let mut largest = Memory(0);
        for node in self.ledger().nodes().values() {
            let may_use = need.as_ref().is_none_or(|need| need.allows(node));
            // A node that was just lost may be back in a moment, and one that is too old may be upgraded. The task must
            // not be given up meanwhile.
            let may_come_back = node.state == NodeState::Lost && self.is_expected_back(node);
            if may_use && (node.state.is_present() || may_come_back) {
                largest = largest.max(node.most_for(class).mem);
            }
        }
        largest
    }

    /// The lowest maximum of memory of the container's queue and those above it. Only guaranteed work is held to one.
    fn queue_max_for(&self, container: &Container) -> Memory {
        if container.sizes.range().class.best() != Class::Guaranteed {
            return Memory::MAX;
        }
        self.ledger().most_memory_in(&self.ledger().jobs()[&container.attempt.job].spec.queue)
    }
}

/// Whether a node could have applied this: it is no more than the ledger has granted, and within the limits.
fn is_plausible(applied: &Applied, sizes: &Sizes) -> bool {
    let has_granted_class = applied.class == Class::Opportunistic || sizes.booked() == Class::Guaranteed;
    let is_granted = applied.version <= sizes.version() && applied.size.fits_in(sizes.charge()) && has_granted_class;
    is_granted && applied.wish.validate().is_ok() && applied.pause.is_none_or(|pause| pause.used <= Memory::MAX)
}
