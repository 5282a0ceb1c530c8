//! What must hold at every moment of every run.

use std::collections::{BTreeMap, BTreeSet};

use neap_keeper_core::protocol::Kept;
use neap_ledger::{Container, Job, Ledger, Need, Node};
use neap_messages::{
    Attempt, Class, ContainerId, JobId, Memory, NodeName, QueueName, Resources, State, UserName,
    event::{Event, What},
    planner::Waiter,
};
use neap_planner::Planner;

/// With more jobs, checking the cohorts after every batch would take most of a test's time.
const MOST_JOBS_FOR_COHORT_CHECK: usize = 200;

/// Room is lent only once it is really free.
pub(crate) fn check_charge(ledger: &Ledger, kept: &Kept) {
    if let Some(Container { sizes, .. }) = ledger.containers().get(&kept.id) {
        let is_covered = kept.applied.size.fits_in(sizes.charge()) && kept.applied.class >= sizes.booked();
        assert!(is_covered, "{kept:?} is charged only {sizes:?}");
    }
}

/// Every waiting job is in one of the planner's cohorts, and all the jobs of a cohort need the same.
pub(crate) fn check_cohorts(planner: &Planner) {
    let ledger = planner.ledger();
    if ledger.jobs().len() > MOST_JOBS_FOR_COHORT_CHECK {
        return;
    }
    for class in Class::ALL {
        let cohorts = planner.cohorts(class);
        let listed: BTreeSet<JobId> = cohorts.iter().flatten().copied().collect();
        assert_eq!(listed, ledger.waiting(class).map(|job| job.id).collect(), "the planner has lost track");
        for pair in cohorts.iter().flat_map(|cohort| cohort.windows(2)) {
            let [one, other] = [pair[0], pair[1]].map(|id| &ledger.jobs()[&id]);
            assert_eq!(one.spec.queue, other.spec.queue);
            assert_eq!(anonymous_need(ledger, one, class), anonymous_need(ledger, other, class));
            assert!(ledger.reserved_nodes(Some(other.id)).next().is_none(), "job {} could be skipped", other.id);
        }
    }
}

/// What the job's first waiting task needs, without saying which task that is.
fn anonymous_need<'a>(ledger: &Ledger, job: &'a Job, class: Class) -> Option<Need<'a>> {
    let (ask, open) = job.asks.first()?;
    let need = ledger.task_need(job, *ask, &open.ask, open.waiting.iter().next()?, class)?;
    Some(Need { waiter: Waiter::Increase { container: ContainerId(0) }, ..need })
}

/// A success is final, so what a task was to start after must still show one.
fn check_dependencies(ledger: &Ledger, Attempt { job, index, .. }: Attempt) {
    let Some(job) = ledger.jobs().get(&job) else { return };
    for other in job.spec.after.iter().filter_map(|other| ledger.jobs().get(other)) {
        assert_eq!(other.state(), State::Succeeded, "job {} started before job {}", job.id, other.id);
    }
    for other in job.options.after_each.iter().filter_map(|other| ledger.jobs().get(other)) {
        assert_eq!(
            other.state_of(index),
            State::Succeeded,
            "task {}/{index} started before that of {}",
            job.id,
            other.id
        );
    }
}

fn check_choice_of_nodes(ledger: &Ledger, id: ContainerId) {
    if let Some(container) = ledger.containers().get(&id)
        && let Some(choice) = &ledger.jobs()[&container.attempt.job].options.nodes
    {
        assert!(choice.allows(&container.node), "container {id} is on a node that its job does not allow");
    }
}

/// A gang is on the nodes whole, or is on its way off them. Its reservations are for all members, or for none.
fn check_gang(ledger: &Ledger, job: &Job) {
    let reserved = ledger.reserved_nodes(Some(job.id)).filter_map(|node| node.reserved.as_ref()?.gang.as_ref());
    let reserved: u64 = reserved.map(|part| part.members.len()).sum();
    assert!(reserved == 0 || reserved == job.indices().len(), "gang {} has room kept for {reserved} members", job.id);

    let containers: Vec<&Container> = job.containers(None).map(|id| &ledger.containers()[&id]).collect();
    let is_waiting = job.asks.values().any(|open| !open.waiting.is_empty());
    if job.options.gang.is_some_and(|gang| gang.spread) {
        let nodes: BTreeSet<&NodeName> = containers.iter().map(|container| &container.node).collect();
        assert_eq!(nodes.len(), containers.len(), "two members of gang {} share a node", job.id);
    }
    if containers.iter().any(|container| container.start.is_some()) {
        assert!(job.peers().is_some(), "a member of gang {} started before all were accepted", job.id);
    }
    let any_stays = containers.iter().any(|container| container.stop.is_none());
    assert!(!(is_waiting && any_stays), "gang {} runs in part", job.id);
}

/// One guaranteed container, as far as promises go.
pub(crate) struct Booking {
    pub held: Memory,
    pub top: Option<Memory>,
    pub is_lasting: bool,
}

/// Whether each promised top can be reached. This plays the tasks through, and so does not rest on the services' formula.
pub(crate) fn can_reach_every_top(bookings: &[Booking], capacity: Memory) -> bool {
    let mut free = i128::from(capacity.0);
    let mut waiting = Vec::new();
    for booking in bookings {
        match (booking.is_lasting, booking.top) {
            (true, top) => free -= i128::from(booking.held.max(top.unwrap_or_default()).0),
            (false, Some(top)) => {
                free -= i128::from(booking.held.0);
                waiting.push((i128::from(booking.held.0), i128::from(top.0)));
            }
            (false, None) => {}
        }
    }
    while let Some(position) = waiting.iter().position(|(held, top)| free >= 0 && free + held >= *top) {
        free += waiting.swap_remove(position).0;
    }
    let has_promises = bookings.iter().any(|booking| booking.top.is_some());
    !has_promises || (free >= 0 && waiting.is_empty())
}

fn bookings(ledger: &Ledger, node: &Node) -> Vec<Booking> {
    let all = node.containers.values().map(|id| &ledger.containers()[id]);
    let booking = |container: &Container| Booking {
        held: container.sizes.charge().mem,
        top: container.outlook.promised,
        is_lasting: container.is_lasting || ledger.jobs()[&container.attempt.job].is_gang(),
    };
    all.filter(|container| container.sizes.booked() == Class::Guaranteed).map(booking).collect()
}

#[derive(Default)]
pub(crate) struct Watchdog {
    /// The nodes that could not keep their promises at the last check.
    unsafe_nodes: BTreeSet<NodeName>,
    started: BTreeSet<ContainerId>,
    opened: BTreeSet<JobId>,
    /// What each node had allocated, and its capacity, at the last check.
    allocated: BTreeMap<NodeName, (Resources, Resources)>,
    committed: BTreeMap<QueueName, [Resources; 2]>,
    /// How many tasks each user had in each queue, at the last check.
    running: BTreeMap<(QueueName, UserName), u32>,
    /// For each job that has been changed, the newest container in the cluster at that time.
    last_container_at_update: BTreeMap<JobId, ContainerId>,
    /// The store has been rolled back, which voids the promises.
    pub is_restored: bool,
    pub starts: Vec<Attempt>,
}

impl Watchdog {
    /// `running` is all that runs on any machine, this container included.
    pub fn saw_start<'a>(&mut self, ledger: &Ledger, kept: &Kept, running: impl Iterator<Item = &'a Kept>) {
        let Kept { id, attempt: Attempt { job, index, .. }, .. } = *kept;
        self.starts.push(kept.attempt);
        if self.is_restored {
            return;
        }
        assert!(self.started.insert(id), "container {id} was started twice");
        assert!(
            ledger.includes(kept.mark) && id <= ledger.last_container(),
            "container {id} was told of before it was stored"
        );
        let has_succeeded = ledger.jobs().get(&job).is_some_and(|job| job.state_of(index) == State::Succeeded);
        assert!(!has_succeeded, "task {job}/{index} was run again after it had succeeded");
        check_dependencies(ledger, kept.attempt);
        check_choice_of_nodes(ledger, id);
        let mut others = running.filter(|other| other.id != id);
        assert!(
            !kept.leased || !others.any(|other| (other.attempt.job, other.attempt.index) == (job, index)),
            "two attempts of {job}/{index} overlap"
        );
    }

    /// A reboot takes with it a start that was never reported, and nobody can know that there was one.
    pub fn pardon_unreported(&mut self, ledger: &Ledger, node: &NodeName) {
        let unreported =
            ledger.containers().values().filter(|container| container.node == *node && container.start.is_none());
        for container in unreported {
            self.started.remove(&container.id);
        }
    }

    /// A queue is above its maximum only because that was lowered.
    fn check_queues(&mut self, ledger: &Ledger, events: &[Event]) {
        let has_changed = events.iter().any(|event| matches!(event.what, What::QueueChanged { .. }));
        for name in ledger.queue_names().into_iter().filter(|name| has_changed || !ledger.queue(name).max.is_empty()) {
            // A reservation may count on the room of those who were preempted for it.
            // A gang's may count on the ends of any tasks, and an increase is not held to those.
            let but_for_gangs = ledger.committed(&name, Some(Waiter::Increase { container: ContainerId::default() }));
            let now = [ledger.charged_or_promised(&name), but_for_gangs.minus(&ledger.leaving(&name, &[]))];
            let before = self.committed.insert(name.clone(), now.clone()).unwrap_or_default();
            if has_changed {
                continue;
            }
            for (before, now) in before.iter().zip(&now) {
                assert!(
                    ledger.queue(&name).max.admit(before, &now.minus(before)),
                    "a commit took {name} past its maximum, to {now}"
                );
            }
        }
    }

    /// A user runs more tasks than a queue allows only because that limit was lowered.
    fn check_user_limits(&mut self, ledger: &Ledger, events: &[Event]) {
        let mut running = BTreeMap::<(QueueName, UserName), u32>::new();
        for container in ledger.containers().values() {
            let job = &ledger.jobs()[&container.attempt.job];
            *running.entry((job.spec.queue.clone(), job.owner.clone())).or_default() += 1;
        }
        let has_changed = events.iter().any(|event| matches!(event.what, What::QueueRulesChanged { .. }));
        for (account @ (queue, user), tasks) in &running {
            let limit = ledger.rules_of(queue).0.iter().filter_map(|(_, rules)| rules.max_user_tasks).min();
            let allowed = limit.unwrap_or(u32::MAX).max(self.running.get(account).copied().unwrap_or(0));
            assert!(has_changed || *tasks <= allowed, "a commit gave {user} {tasks} tasks in {queue}");
        }
        self.running = running;
    }

    pub fn check(&mut self, ledger: &Ledger, events: &[Event]) {
        self.check_user_limits(ledger, events);
        self.check_queues(ledger, events);
        self.check_openings(ledger, events);
        for job in ledger.jobs().values().filter(|job| job.is_gang() && !self.is_restored) {
            check_gang(ledger, job);
        }
        for node in ledger.nodes().values() {
            let now = (node.allocated.clone(), node.capacity().clone());
            let (allocated, capacity) = self.allocated.insert(node.name.clone(), now).unwrap_or_default();
            // Within one batch, a placement may come before a fall in capacity, or between a rise and a fall.
            let changed = events.iter().filter_map(|event| match &event.what {
                What::NodeChanged { node: name, capacity, .. }
                | What::HoldEnded { node: name, capacity, .. }
                | What::CapacityChanged { node: name, capacity, .. }
                | What::NodeJoined { node: name, capacity, .. }
                    if *name == node.name =>
                {
                    Some(capacity)
                }
                _ => None,
            });
            let most = changed.fold(node.capacity().join(&capacity), |most, capacity| most.join(capacity));
            let allowed = most.join(&allocated);
            assert!(node.allocated.fits_in(&allowed), "a commit overbooked {}: {}", node.name, node.allocated);

            // A node becomes unable to keep its promises only because its capacity falls.
            let bookings = bookings(ledger, node);
            let was_safe = !self.unsafe_nodes.remove(&node.name);
            if !can_reach_every_top(&bookings, node.capacity().mem) {
                assert!(
                    !was_safe || can_reach_every_top(&bookings, most.mem),
                    "a commit broke a promise on {}",
                    node.name
                );
                self.unsafe_nodes.insert(node.name.clone());
            }
        }
        self.check_parallelism(ledger, events);
    }

    /// A job is opened only once its time has come, and those whose ends it waits for have ended as it asked.
    fn check_openings(&mut self, ledger: &Ledger, events: &[Event]) {
        // A retry may have followed the opening within one batch.
        let has_retry = events.iter().any(|event| matches!(event.what, What::RetryRequested { .. }));
        for job in ledger.jobs().values() {
            if !job.sealed || !self.opened.insert(job.id) || has_retry || self.is_restored {
                continue;
            }
            assert_eq!(job.not_before(), None, "job {} was opened before its time", job.id);
            let state_of = |other: &JobId| ledger.jobs().get(other).map(|other| other.state());
            for state in job.options.after_any.iter().filter_map(state_of) {
                assert!(state.is_final(), "job {} was opened before another had ended", job.id);
            }
            for state in job.options.after_failure.iter().filter_map(state_of) {
                assert!(matches!(state, State::Failed | State::Cancelled), "job {} was opened with no failure", job.id);
            }
        }
    }

    /// A job has more tasks than its limit only because that was lowered, and then gets no further one.
    fn check_parallelism(&mut self, ledger: &Ledger, events: &[Event]) {
        for event in events {
            if let What::JobUpdated { job, .. } = event.what {
                self.last_container_at_update.insert(job, ledger.last_container());
            }
        }
        for job in ledger.jobs().values() {
            if job.asks.values().any(|open| open.ask.max_parallel.is_some_and(|limit| open.placed > limit.get())) {
                let newest = job.containers(None).max();
                assert!(newest <= self.last_container_at_update.get(&job.id).copied(), "too many in parallel");
            }
        }
    }
}
