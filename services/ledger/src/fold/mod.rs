//! What each record does to the ledger.
//!
//! Nothing here consults a policy or the fit rule. Whatever those decide, the record states.

mod jobs;
mod nodes;
mod reservations;
mod rollback;
mod sizes;

use neap_journal::history::Archive;
use neap_messages::{
    AskId, Attempt, Class, ContainerId, Exit, JobId, Millis, NodeName, QueueName, Reason, Resources, Start, State,
    TaskIndex, Timestamp, Token, UserName,
    command::Receipt,
    event::{Event, What},
    harvest::{Harvest, Work},
    node::NodeState,
    queue::Queue,
};

use crate::{Changes, Container, Ledger, Node, Outcome, Record, Sizes, Verdict};

/// A command is recognised as a repeat until this many others have taken effect.
const RECEIPTS_KEPT: usize = 20_000;

impl Ledger {
    /// # Panics
    /// If the record was not checked against this very state.
    pub(crate) fn apply(&mut self, record: Record, changes: &mut Changes, archive: Option<&mut Archive>) {
        let mut fold = Fold { ledger: self, changes, archive, verdicts: Vec::new() };
        fold.apply(record);
        fold.pass_verdicts();
    }
}

struct Fold<'a> {
    ledger: &'a mut Ledger,
    changes: &'a mut Changes,
    archive: Option<&'a mut Archive>,
    /// Jobs that are to be ended as a consequence of the record.
    verdicts: Vec<(JobId, Verdict)>,
}

impl Fold<'_> {
    fn apply(&mut self, record: Record) {
        match record {
            Record::LevelRaised { level, by } => {
                self.ledger.level = level;
                self.emit(What::LevelRaised { level, by });
            }
            Record::TookOver { leader, first } => self.take_over(leader, first),
            Record::RolledBack { node, leader } => self.roll_back(node, leader),
            Record::Unanswered => self.skip_containers(),
            Record::Adopted { container, node, origin } => self.adopt_container(container, node, *origin),
            Record::Resigned => self.ledger.leader = None,
            Record::Answered { request, receipt } => self.answer(request, receipt),
            Record::NodeJoined { node, request, profile, capabilities, supply, outcome } => {
                self.join(node, request, profile, capabilities, *supply, *outcome);
            }
            Record::CapabilitiesSet { node, capabilities } => self.node(&node).capabilities = capabilities,
            Record::Supplied { node, supply, outcome } => self.supply(&node, *supply, *outcome),
            Record::TermsSet { node, terms, capacity } => self.set_terms(&node, *terms, capacity),
            Record::Drained { node, grace, by, why } => self.drain(node, grace, by, why),
            Record::Resumed { node, by, why } => self.resume(node, by, why),
            Record::SetAside { node, why } => self.set_aside(node, why),
            Record::NodeStopped { node } => {
                self.node(&node).state = NodeState::Stopped;
                self.emit(What::NodeStopped { node });
            }
            Record::NodeLost { node } => self.lose(&node),
            Record::Submitted { owner, spec, options } => self.submit(owner, *spec, options),
            Record::Opened { job, tenure } => self.update(job, |job| {
                job.tenure = Some(tenure);
                job.open();
            }),
            Record::Cancelled { job, tasks, by } => self.cancel(job, tasks, by),
            Record::Reopened { job, by } => self.reopen(job, by),
            Record::Attached { job, tenure } => self.attach(job, tenure),
            Record::Finished { job, succeeded } => self.finish(job, succeeded),
            Record::Abandoned { job } => self.abandon(job),
            Record::QueueSet { queue, settings, by } => self.set_queue(queue, settings.map(|boxed| *boxed), by),
            Record::ProfileSet { profile, size: Some(size) } => _ = self.ledger.profiles.insert(profile, size),
            Record::ProfileSet { profile, size: None } => _ = self.ledger.profiles.remove(&profile),
            Record::ForgotOldest => self.forget_oldest(),
            Record::MasterChanged { job, tenure } => self.update(job, |job| job.tenure = Some(tenure)),
            Record::Asked { job, id, ask } => self.update(job, |job| job.ask(id, *ask)),
            Record::Sealed { job } => self.update(job, |job| job.sealed = true),
            Record::Retried { job, index, after } => {
                self.emit(What::TaskRequeued { job, index, after });
                self.update(job, |job| job.requeue(index, after));
            }
            Record::Rested { job, index } => self.update(job, |job| job.requeue(index, Millis(0))),
            Record::GaveUp { job, index } => self.finish_task(job, index, State::Failed),
            Record::Placed { job, ask, index, node, class, size } => self.place(job, ask, index, &node, class, size),
            Record::Resized { job, index, size, by } => self.resize(job, index, size, by),
            Record::ResizeWithdrawn { job, index, size, by } => self.withdraw(job, index, size, by),
            Record::Grown { container, size, class } => {
                self.amend(container, |grown| grown.sizes_mut().grow(size, class))
            }
            Record::Applied { container, applied, report } => self.confirm(container, applied, report),
            Record::Reserved { node, reserved } => self.reserve(node, reserved.into()),
            Record::ReservationChanged { node, reserved } => self.node(&node).reserved = Some(reserved.into()),
            Record::Reclaimed { node, reserved, victims, queue } => {
                self.reclaim(node, reserved.into(), victims, &queue)
            }
            Record::Unreserved { node } => self.unreserve(&node),
            Record::Started { container, start } => self.start(container, start),
            Record::Warned { container, deadline } => self.warn(container, deadline),
            Record::StopOrdered { container, reason, note } => self.order_stop(container, reason, note),
            Record::Ended { container, exit, interrupted } => self.end(container, exit, interrupted),
            Record::Declined { container } => self.decline(container),
        }
    }

    fn emit(&mut self, what: What) {
        self.ledger.last_event = self.ledger.last_event.next();
        if self.archive.is_some() {
            self.changes.events.push(Event { seq: self.ledger.last_event, time: self.changes.time, what });
        }
    }

    fn node(&mut self, name: &NodeName) -> &mut Node {
        self.changes.nodes.insert(name.clone());
        let node = self.ledger.nodes.get_mut(name);
        self.changes.reservations_to_review.extend(node.reserved.is_some().then(|| name.clone()));
        node
    }

    fn answer(&mut self, request: Token, receipt: Receipt) {
        let Ledger { receipts, index, .. } = self.ledger;
        receipts.push_back((request, receipt));
        index.receipts.insert(request, receipt);
        for (oldest, _) in receipts.drain(..receipts.len().saturating_sub(RECEIPTS_KEPT)) {
            index.receipts.remove(&oldest);
        }
    }

    fn set_queue(&mut self, name: QueueName, settings: Option<Queue>, by: UserName) {
        match &settings {
            Some(settings) => {
                name.lineage().for_each(|above| _ = self.ledger.queues.entry(above).or_default());
                self.ledger.queues.insert(name.clone(), settings.clone());
            }
            None => _ = self.ledger.queues.remove(&name),
        }
        self.changes.reservations_to_review.extend(self.ledger.reserved_nodes(None).map(|node| node.name.clone()));
        self.changes.queues = true;
        self.emit(What::QueueChanged { queue: name, by, settings });
    }

    fn place(&mut self, job: JobId, ask: AskId, index: TaskIndex, node: &NodeName, class: Class, size: Resources) {
        let id = self.ledger.last_container.next();
        self.ledger.last_container = id;
        let (number, sizes) = self.update(job, |job| {
            let asked = &job.asks[&ask].ask;
            let sizes = Sizes::new(job.range(asked, index), size, class);
            (job.place(ask, index, id), sizes)
        });
        let sibling = self.ledger.jobs[&job].container_of(TaskIndex(index.0.wrapping_sub(1)));
        let alike = sibling.map(|other| &self.ledger.containers[&other].sizes).filter(|other| ***other == sizes);
        let sizes = alike.cloned().unwrap_or_else(|| sizes.into());
        let generation = self.node(node).next_generation();
        self.put(Container::new(id, Attempt { job, index, number }, ask, node.clone(), generation, sizes));
    }

    /// Every change to a container's size lies between `take` and `put`, so that sums and indexes follow.
    fn take(&mut self, id: ContainerId) -> Box<Container> {
        let container = self.ledger.unbook(id);
        self.node(&container.node);
        container
    }

    fn put(&mut self, container: Box<Container>) {
        self.node(&container.node);
        self.ledger.book(container);
    }

    /// Changes a container in a way that its node must hear of.
    fn amend(&mut self, id: ContainerId, change: impl FnOnce(&mut Container)) {
        let mut container = self.take(id);
        change(&mut container);
        container.generation = self.node(&container.node).next_generation();
        self.put(container);
    }

    fn start(&mut self, id: ContainerId, start: Start) {
        let container = self.ledger.containers.0.get_mut(&id).expect("a record's container is in the ledger");
        container.start = Some(start);
        let (Attempt { job, index, number }, node) = (container.attempt, container.node.clone());
        let class = container.sizes.applied().class;
        self.emit(What::TaskStarted { job, index, attempt: number, node, pid: start.pid, class });
        self.update(job, |job| job.start(index));
    }

    fn warn(&mut self, id: ContainerId, deadline: Option<Timestamp>) {
        let container = self.ledger.containers.0.get_mut(&id).expect("a record's container is in the ledger");
        container.preempt_at = deadline;
        let (Attempt { job, index, number: attempt }, node) = (container.attempt, container.node.clone());
        self.emit(match deadline {
            Some(deadline) => What::TaskWarned { job, index, attempt, node, deadline },
            None => What::TaskReprieved { job, index, attempt, node },
        });
    }

    fn order_stop(&mut self, id: ContainerId, reason: Reason, note: String) {
        self.amend(id, |container| {
            container.stop = Some(reason);
            container.stop_note = Some(note);
        });
    }

    /// Takes a container off the books, which frees its room.
    fn remove(&mut self, id: ContainerId) -> Box<Container> {
        let container = self.take(id);
        self.update(container.attempt.job, |job| job.standing(container.ask).placed -= 1);
        self.changes.ended.push(id);
        container
    }

    fn end(&mut self, id: ContainerId, exit: Exit, interrupted: bool) {
        let Container { attempt: Attempt { job, index, number }, node, sizes, start, stop, stop_note, .. } =
            *self.remove(id);
        let exit = Exit { note: exit.note.or(stop_note.filter(|_| stop == Some(exit.reason))), ..exit };
        let Exit { reason, code: exit_code, signal, .. } = exit;
        self.emit(What::TaskEnded { job, index, attempt: number, node: node.clone(), reason, exit_code, signal });
        if reason == Reason::Evicted {
            self.emit(What::TaskEvicted { job, index, attempt: number, node: node.clone(), why: exit.note.clone() });
        }
        let class = sizes.applied().class;
        if class == Class::Opportunistic && start.is_some() && stop.is_none() {
            let Harvest { harvested, lost } = &mut self.node(&node).harvest;
            if interrupted { lost } else { harvested }.add(Work { attempts: 1, cpu_time: exit.cpu_time });
        }
        let outcome =
            Outcome { class, size: sizes.applied().size.clone(), start, exit, range: sizes.range().as_change() };
        let succeeded = self.update(job, |job| {
            let succeeded = outcome.exit.succeeded() && !job.spec.recovery.service;
            job.record(index, &node, outcome, interrupted);
            succeeded
        });
        if succeeded {
            self.finish_task(job, index, State::Succeeded);
        } else if stop == Some(Reason::Cancelled) {
            self.finish_task(job, index, State::Cancelled);
        } else {
            self.update(job, |job| job.await_verdict(index));
        }
    }

    fn decline(&mut self, id: ContainerId) {
        let Container { attempt: Attempt { job, index, .. }, stop, .. } = *self.remove(id);
        if stop == Some(Reason::Cancelled) {
            self.finish_task(job, index, State::Cancelled);
        } else {
            self.update(job, |job| job.requeue(index, Millis(0)));
        }
    }

    fn finish_task(&mut self, job: JobId, index: TaskIndex, state: State) {
        if let Some((history, archive)) = self.update(job, |job| job.finish(index, state)).zip(self.archive.as_mut()) {
            archive.entry(job).or_default().put(index, &history.into());
        }
    }
}
