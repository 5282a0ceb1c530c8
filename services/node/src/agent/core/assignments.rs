//! A container's way through the agent: it is assigned, waits, is started, is stopped, and is forgotten.

use neap_keeper_core::protocol::{Controls, Inputs, Promise, StartOrder, ToKeeper};
use neap_messages::{
    Class, Code, ContainerId, Exit, Generation, Reason, Refusal,
    journal::Mark,
    node::{Assignment, AssignmentsWithOptions, Grant, Group, Status},
    protection::Private,
};

use super::{Agent, Membership, silence::ORDER_LASTS};
use crate::agent::{
    Effect,
    containers::{Local, Phase},
};

/// A start can hang on a path that its job names, and takes one of the keeper's 1,024 workers meanwhile. Further tasks of
/// a user who has this many starts under way wait, so that other users' tasks can still start.
const STARTS_PER_USER: usize = 128;

impl Agent {
    pub(super) fn assign(&mut self, assignments: AssignmentsWithOptions) {
        let AssignmentsWithOptions {
            page,
            options,
            reruns,
            promised,
            lasting,
            suspended,
            with_new_time_limit,
            own_priorities,
            ..
        } = &assignments;
        let Membership::Member { session, generation: reached, complete_at } = self.membership else { return };
        let leaves_a_gap = page.base > reached;
        let is_repeat = page.generation <= reached;
        if page.session != session || leaves_a_gap || is_repeat {
            // The scheduler does not know which generation this node is at. It may be a new one, without the node's load.
            self.pacer.send_load();
            self.tell_scheduler(self.blank_report(session, reached));
            return;
        }
        if let Some(directions) = page.directions.clone() {
            self.lender.direct(directions, self.now);
        }
        self.recall(Some(page.mark));

        let mut changed = Vec::new();
        for group in &page.groups {
            for assignment in group.containers.iter().filter(|assignment| assignment.generation > reached) {
                changed.push((assignment, group));
            }
        }
        changed.sort_by_key(|(assignment, _)| assignment.id);
        for (assignment, group) in changed {
            let top = promised.iter().find(|(id, _)| *id == assignment.id).map(|(_, top)| *top);
            let promise = Promise { top, is_lasting: lasting.contains(&assignment.id) };
            let has_new_time_limit = with_new_time_limit.contains(&assignment.attempt.job);
            let controls = Controls {
                is_suspended: suspended.contains(&assignment.id),
                priority: assignment.priority,
                own_priority: own_priorities.iter().find(|(id, _)| *id == assignment.id).map(|(_, priority)| *priority),
                new_time_limit: has_new_time_limit.then(|| group.launch.time_limit.unwrap_or_default()),
            };
            if self.containers.all().contains_key(&assignment.id) {
                self.control(assignment.id, controls);
                self.update_container(assignment, promise);
            } else {
                let mut order = start_order(assignment, group, page.mark);
                if let Some((_, options)) = options.iter().find(|(job, _)| *job == assignment.attempt.job) {
                    order.private = options.private;
                    order.has_stdin = options.stdin;
                    order.warn = options.warn;
                    order.live_input = options.live_input;
                    order.outlives_oom = options.outlives_oom;
                    order.image = options.image.clone();
                    if order.image.is_some() {
                        order.inputs = None;
                    }
                }
                order.promise = promise;
                order.is_suspended = controls.is_suspended;
                order.own_priority = controls.own_priority;
                order.is_rerun = reruns.contains(&assignment.id);
                self.add_container(assignment, order);
            }
            self.note_acceptance(assignment, &assignments);
        }

        let complete_at = if page.complete { page.generation } else { complete_at };
        self.membership = Membership::Member { session, generation: page.generation, complete_at };
        if !page.complete {
            // This asks for the next page.
            self.tell_scheduler(self.blank_report(session, page.generation));
        }
    }

    fn update_container(&mut self, assignment: &Assignment, promise: Promise) {
        self.containers.edit(assignment.id, |local| {
            local.wanted = true;
            // A keeper of 0.1.0 has not stored this. A ledger that was restored from a backup may have lost the top.
            local.promise = Promise { top: promise.top.or(local.promise.top), ..promise };
        });
        self.regrant(assignment.id, assignment.grant.clone());
        if let Some(reason) = assignment.stop {
            self.stop(assignment.id, reason, None);
        }
    }

    fn add_container(&mut self, assignment: &Assignment, order: StartOrder) {
        let id = assignment.id;
        let fits = self.has_room_for(&assignment.grant);
        self.containers.insert(id, Local::waiting(order.clone()));
        if assignment.started {
            let exit = Exit::new(Reason::NodeLost, self.now.wall).noting("its node has no trace of it");
            self.set_status(id, Status::Ended { start: None, exit });
        } else if assignment.stop.is_some() || self.closing || !fits {
            self.set_status(id, Status::Declined);
        } else if order.inputs.is_none() {
            self.effects.push(Effect::Fetch(order));
        }
    }

    /// The node's last word on a new container.
    fn has_room_for(&mut self, grant: &Grant) -> bool {
        match grant.class {
            Class::Guaranteed => self.containers.promised().plus(&grant.size).fits_in(&self.lender.room()),
            Class::Opportunistic => self.has_unused(&grant.size),
        }
    }

    pub(super) fn take_inputs(&mut self, id: ContainerId, inputs: Result<Inputs, Refusal>) {
        if self.containers.all().get(&id).is_none_or(Local::is_over) {
            self.effects.push(Effect::Discard(id));
            return;
        }
        if !self.containers.waiting().contains(&id) {
            return;
        }
        match inputs {
            Ok(inputs) => {
                self.containers.edit(id, |local| {
                    if let Phase::Waiting(order) = &mut local.phase {
                        order.inputs = Some(inputs);
                    }
                });
            }
            Err(Refusal { code: Code::Unavailable, message, .. }) => {
                self.set_status(id, Status::Faulted { note: message });
            }
            Err(refusal) => {
                let exit = Exit::new(Reason::LaunchFailed, self.now.wall).noting(&refusal.message);
                self.set_status(id, Status::Ended { start: None, exit });
            }
        }
    }

    /// Starts each waiting container that can start, and declines those for which the node has become too small.
    pub(super) fn start_waiting(&mut self) {
        let awaits_lent_memory = self.awaits_lent_memory();
        for id in self.containers.waiting().clone() {
            if let Some(note) = self.why_unfit() {
                self.set_status(id, Status::Faulted { note });
                continue;
            }
            let Local { charge, leased, phase: Phase::Waiting(order), .. } = &self.containers.all()[&id] else {
                continue;
            };
            if order.grant.class == Class::Guaranteed {
                let room = self.lender.room();
                if !self.containers.promised().fits_in(&room) {
                    self.set_status(id, Status::Declined);
                    continue;
                }
                // The room is promised, but containers that are stale or past their size may still hold it.
                let with_this_one = self.containers.occupied().plus(charge).plus(self.containers.unbooked());
                if !with_this_one.fits_in(&room) {
                    continue;
                }
            }
            if awaits_lent_memory && self.usage.is_kept_whole(&self.containers.all()[&id]) {
                continue;
            }
            let awaits_lease = *leased && !self.lease.is_fresh(self.now.mono);
            if order.inputs.is_none() || awaits_lease || self.fitness.awaits_first_check {
                continue;
            }
            if self.containers.starting_for(&order.owner) >= STARTS_PER_USER {
                continue;
            }
            if self.acceptance.accept_if_held(id, &mut self.effects) {
                continue;
            }
            let gpus = self.containers.free_gpus(charge, &self.lender.capacity());
            if let Some(devices) = &self.gpu_devices
                && gpus.iter().flatten().any(|position| *position as usize >= devices.len())
            {
                let note = format!("it offers more GPUs than the {} that it may lend", devices.len());
                self.set_status(id, Status::Faulted { note });
                continue;
            }
            let order = StartOrder {
                gpus,
                gpu_devices: self.gpu_devices.clone(),
                expires: Some(self.now.mono + ORDER_LASTS),
                lease: leased.then_some(self.lease.until),
                ..*order.clone()
            };
            self.containers.edit(id, |local| {
                local.phase = Phase::Starting;
                local.gpus = order.gpus.clone().unwrap_or_default();
            });
            self.tell_keeper(ToKeeper::Start(order));
        }
    }

    /// Stops the containers that the scheduler gave up while the node was away. Their tasks may be running elsewhere.
    pub(super) fn stop_stale(&mut self, complete_at: Generation) {
        for id in self.reports.take_judged(complete_at) {
            if self.containers.all().get(&id).is_some_and(|local| !local.wanted && !local.is_over()) {
                self.stop(id, Reason::NodeLost, None);
            }
        }
    }

    pub(super) fn stop(&mut self, id: ContainerId, reason: Reason, note: Option<String>) {
        if self.containers.waiting().contains(&id) {
            self.set_status(id, Status::Declined);
        } else {
            self.containers.edit(id, |local| local.stopping = true);
            self.tell_keeper(ToKeeper::Stop { id, reason, note, at_once: false });
        }
    }

    /// Records a container's status, and has it reported to the scheduler.
    pub(super) fn set_status(&mut self, id: ContainerId, status: Status) {
        if status.is_over() {
            self.vacated(id, &status);
            self.acceptance.forget(id);
        }
        self.containers.edit(id, |local| local.phase = Phase::Known(status));
        self.reports.changed(id);
    }

    /// Forgets the containers whose end is in the journal, and which no late assignment can bring back.
    pub(super) fn forget_confirmed(&mut self, generation: Generation) {
        for id in self.reports.take_forgettable(generation) {
            self.containers.remove(id);
            self.meters.forget(id);
            self.tell_keeper(ToKeeper::Forget { id });
            self.effects.push(Effect::Discard(id));
        }
    }
}

/// The order for a task whose job has no options. What only the node decides is filled in at the start.
fn start_order(assignment: &Assignment, group: &Group, mark: Mark) -> StartOrder {
    let launch = &group.launch;
    let needs_fetch = launch.lines.is_some() || launch.ship.is_some() || launch.login.is_some();
    StartOrder {
        id: assignment.id,
        attempt: assignment.attempt,
        priority: assignment.priority,
        own_priority: None,
        grant: assignment.grant.clone(),
        owner: group.owner.clone(),
        submitted: group.submitted,
        mark,
        launch: launch.clone(),
        lease: None,
        inputs: if needs_fetch { None } else { Some(Inputs::default()) },
        gpus: None,
        private: Private::default(),
        has_stdin: false,
        is_rerun: false,
        gpu_devices: None,
        expires: None,
        promise: Promise::default(),
        warn: None,
        live_input: None,
        outlives_oom: false,
        is_suspended: false,
        endpoint: None,
        peers: None,
        image: None,
    }
}
