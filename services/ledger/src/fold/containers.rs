//! What the records about a container's life do to the ledger.

use std::sync::Arc;

use neap_messages::{
    AskId, Attempt, Class, ContainerId, Exit, JobId, Memory, Millis, NodeName, Reason, Resources, Start, State,
    TaskIndex, Timestamp, event::What, harvest::Work, upgrade::Level,
};

use super::Fold;
use crate::{Container, Outcome, Outlook, Sizes};

/// A task keeps its share of the first number of earlier attempts, within the bounds of the second.
const EARLIER_ATTEMPTS_OF_A_JOB: u64 = 10_000;
const EARLIER_ATTEMPTS_OF_A_TASK: (u64, u64) = (2, 50);

impl Fold<'_> {
    pub(super) fn first_sizes(
        &self,
        job: JobId,
        ask: AskId,
        index: TaskIndex,
        size: Resources,
        class: Class,
        least: Option<Memory>,
    ) -> Sizes {
        let job = &self.ledger.jobs[&job];
        let mut range = job.range(&job.asks[&ask].ask, index);
        range.least.mem = least.unwrap_or(range.least.mem);
        Sizes::new(self.ledger.close_tops(&job.spec.queue, range, &size), size, class)
    }

    pub(super) fn place(
        &mut self,
        job: JobId,
        ask: AskId,
        index: TaskIndex,
        node: &NodeName,
        sizes: Sizes,
        outlook: Outlook,
    ) {
        let id = self.ledger.last_container.next();
        self.ledger.last_container = id;
        let number = self.update(job, |job| job.place(ask, index, id));
        // Tasks are mostly placed in order, and the one before has mostly the same sizes, which the two can then share.
        let previous = self.ledger.jobs[&job].container_of(TaskIndex(index.0.wrapping_sub(1)));
        let sizes = match previous.map(|previous| &self.ledger.containers[&previous].sizes) {
            Some(shared) if **shared == sizes => Arc::clone(shared),
            Some(_) | None => Arc::new(sizes),
        };
        let generation = self.node(node).next_generation();
        let mut container = Container::new(id, Attempt { job, index, number }, ask, node.clone(), generation, sizes);
        container.outlook = outlook;
        self.put(container);
    }

    /// Every change to a container's size lies between `take` and `put`, so that sums and indexes follow.
    pub(super) fn take(&mut self, id: ContainerId) -> Box<Container> {
        self.update_recent_use(self.ledger.containers[&id].attempt.job);
        let container = self.ledger.unbook(id);
        if container.is_in_gang {
            self.changes.gangs_to_review.insert(container.attempt.job);
        }
        self.note_booking(&container);
        container
    }

    pub(super) fn put(&mut self, mut container: Box<Container>) {
        if container.sizes.booked() == Class::Opportunistic {
            container.outlook = Outlook::default();
        }
        if container.expected_growth() == Memory(0) {
            container.outlook.expected = None;
        }
        self.note_booking(&container);
        self.update_recent_use(container.attempt.job);
        self.ledger.book(container);
    }

    /// A container's booking changes its node, and may decide whether its job waits for a promotion.
    fn note_booking(&mut self, container: &Container) {
        self.node(&container.node);
        if container.may_be_promoted() {
            self.changes.jobs.insert(container.attempt.job);
        }
    }

    fn update_recent_use(&mut self, job: JobId) {
        let job = &self.ledger.jobs[&job];
        self.ledger.update_recent_use((job.spec.queue.clone(), job.owner.clone()), self.changes.time);
    }

    /// Changes a container in a way that its node must hear of.
    pub(super) fn amend(&mut self, id: ContainerId, change: impl FnOnce(&mut Container)) {
        let mut container = self.take(id);
        change(&mut container);
        container.generation = self.node(&container.node).next_generation();
        self.put(container);
    }

    pub(super) fn start(&mut self, id: ContainerId, start: Start) {
        let container = self.ledger.containers.0.get_mut(&id).expect("a record's container is in the ledger");
        container.start = Some(start);
        let Attempt { job, index, number } = container.attempt;
        let node = container.node.clone();
        let class = container.sizes.applied().class;
        let ask = container.ask;
        if self.ledger.nodes[&node].reserved.as_ref().is_some_and(|reserved| reserved.gang.is_some()) {
            // The reservation says when the node's tasks will have ended.
            self.changes.reservations_to_review.push(node.clone());
        }
        self.emit(What::TaskStarted { job, index, attempt: number, node: node.clone(), pid: start.pid, class });
        self.update(job, |job| {
            job.start(index);
            job.note_launch(ask, &node);
        });
    }

    pub(super) fn warn(&mut self, id: ContainerId, deadline: Option<Timestamp>) {
        let container = self.ledger.containers.0.get_mut(&id).expect("a record's container is in the ledger");
        container.preempt_at = deadline;
        let Attempt { job, index, number: attempt } = container.attempt;
        let node = container.node.clone();
        self.emit(match deadline {
            Some(deadline) => What::TaskWarned { job, index, attempt, node, deadline },
            None => What::TaskReprieved { job, index, attempt, node },
        });
    }

    pub(super) fn order_stop(&mut self, id: ContainerId, reason: Reason, note: String) {
        self.amend(id, |container| {
            container.stop = Some(reason);
            container.stop_note = Some(note);
        });
    }

    /// Takes a container out of the ledger, which frees its room.
    fn remove(&mut self, id: ContainerId) -> Box<Container> {
        let container = self.take(id);
        self.update(container.attempt.job, |job| job.open_ask(container.ask).placed -= 1);
        self.changes.ended.push(id);
        container
    }

    pub(super) fn end(&mut self, id: ContainerId, mut exit: Exit, interrupted: bool) {
        let container = self.remove(id);
        self.close_meter(&container, &mut exit, interrupted);
        let Container { attempt: Attempt { job, index, number }, ask, node, sizes, start, stop, stop_note, .. } =
            *container;
        if exit.note.is_none() && stop == Some(exit.reason) {
            exit.note = stop_note;
        }
        let Exit { reason, code: exit_code, signal, .. } = exit;
        self.emit(What::TaskEnded { job, index, attempt: number, node: node.clone(), reason, exit_code, signal });
        if reason == Reason::Evicted {
            self.emit(What::TaskEvicted { job, index, attempt: number, node: node.clone(), why: exit.note.clone() });
        }
        let class = sizes.applied().class;
        if class == Class::Opportunistic && start.is_some() && stop.is_none() {
            let totals = &mut self.node(&node).harvest;
            let work = Work { attempts: 1, cpu_time: exit.cpu_time };
            if interrupted {
                totals.lost.add(work);
            } else {
                totals.harvested.add(work);
            }
        }
        let mut range = sizes.range().clone();
        if self.ledger.level >= Level::TWO {
            // The container may have had a lower low end than its owner asked for.
            let job = &self.ledger.jobs[&job];
            range.least.mem = job.range(&job.asks[&ask].ask, index).least.mem;
        }
        let outcome = Outcome { class, size: sizes.applied().size.clone(), start, exit, range: range.as_change() };
        // A service runs again however it ended, so it never succeeds.
        let succeeded = outcome.exit.succeeded() && !self.ledger.jobs[&job].spec.recovery.service;
        if succeeded {
            self.learn(job, index, &outcome);
        }
        self.archive_earlier_attempt(job, index);
        self.update(job, |job| job.record(index, &node, outcome, interrupted));
        let awaits_gang = self.ledger.jobs[&job].is_gang() && stop != Some(Reason::Cancelled);
        if succeeded && !awaits_gang {
            self.finish_task(job, index, State::Succeeded);
        } else if stop == Some(Reason::Cancelled) {
            self.finish_task(job, index, State::Cancelled);
        } else {
            self.update(job, |job| job.await_decision(index));
        }
    }

    /// A history holds only its last attempt's outcome, so it is archived before the next takes that one's place.
    fn archive_earlier_attempt(&mut self, job: JobId, index: TaskIndex) {
        let Some(archive) = &mut self.archive else { return };
        let history = self.ledger.jobs[&job].history(index);
        // neap 0.1.0 would take any history in the archive for that of a finished task.
        if history.last.is_none() || self.ledger.level < Level::TWO {
            return;
        }
        let pages = archive.entry(job).or_default();
        let (fewest, most) = EARLIER_ATTEMPTS_OF_A_TASK;
        let kept = (EARLIER_ATTEMPTS_OF_A_JOB / self.ledger.jobs[&job].indices().len()).clamp(fewest, most) as u32;
        if history.attempts > kept {
            pages.retain(index, |earlier| earlier.attempts > history.attempts - kept);
        }
        pages.put(index, &history.into_owned().into());
    }

    pub(super) fn decline(&mut self, id: ContainerId) {
        let Container { attempt: Attempt { job, index, .. }, stop, .. } = *self.remove(id);
        self.ledger.meters.running.remove(&id);
        if stop == Some(Reason::Cancelled) {
            self.finish_task(job, index, State::Cancelled);
        } else {
            self.update(job, |job| job.requeue(index, Millis(0)));
        }
    }

    pub(super) fn finish_task(&mut self, job: JobId, index: TaskIndex, state: State) {
        self.ledger.kinds.retract(&self.ledger.jobs[&job], index);
        let history = self.update(job, |job| job.finish(index, state));
        if let Some(history) = history
            && let Some(archive) = &mut self.archive
        {
            archive.entry(job).or_default().put(index, &history.into());
        }
    }
}
