//! Telling the scheduler of changes until it confirms them. One report is in flight, and the next gathers behind it.

use std::{collections::BTreeSet, time::Duration};

use neap_messages::{
    ContainerId, Generation, Moment,
    capacity::Supply,
    limits,
    node::{Confirm, ContainerReport, Report},
};

use super::containers::{Containers, Local};

/// This many containers fit in a message, even with their origins and the longest notes.
const CONTAINERS_PER_REPORT: usize = limits::PAGE_ITEMS / 2;
const RESEND_AFTER: Duration = Duration::from_millis(500);

/// For this long after a container has ended, a report that would only tell of starts is held back. A short task's
/// start and end then travel in one report.
const BUSY_FOR: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Reports {
    busy_until: Moment,
    /// The number of the last report.
    number: u64,
    unsent: BTreeSet<ContainerId>,
    /// Containers from an earlier session that have not been reported in this one.
    unintroduced: BTreeSet<ContainerId>,
    /// Containers from an earlier session that have been reported. Each comes with the generation by which the
    /// scheduler will have mentioned it, if it is still wanted.
    introduced: Vec<(Generation, ContainerId)>,
    /// The serial of the last supply that was sent.
    supplied: Option<u64>,
    in_flight: Option<InFlight>,
    /// The generation at which the scheduler knew that the node is closing. Nothing is placed here after that.
    closed_at: Option<Generation>,
    /// Ends that are in the journal. Each is remembered until the node has reached a generation, because an earlier
    /// assignment may still mention the container, and would start it again.
    confirmed: Vec<(Generation, ContainerId)>,
}

struct InFlight {
    sent: Moment,
    is_repeat: bool,
    report: Report,
}

impl InFlight {
    /// A repeat keeps its number, so that a confirmation counts however late it comes.
    fn repeat_if_due(&mut self, blank: &Report, now: Moment) -> Option<Report> {
        if now.since(self.sent) < RESEND_AFTER {
            return None;
        }
        self.sent = now;
        self.is_repeat = true;
        self.report.generation = blank.generation;
        self.report.mark = blank.mark;
        Some(self.report.clone())
    }
}

impl Reports {
    /// For a new session, in which all of `containers` must be reported.
    pub fn new(containers: BTreeSet<ContainerId>) -> Self {
        Self { unsent: containers.clone(), unintroduced: containers, ..Self::default() }
    }

    pub fn changed(&mut self, id: ContainerId) {
        self.unsent.insert(id);
    }

    /// Whether the scheduler knows that the node is closing, and has confirmed all that the node had to report.
    pub fn is_closing_confirmed(&self, generation: Generation) -> bool {
        self.closed_at.is_some_and(|closed| closed <= generation) && self.unsent.is_empty() && self.in_flight.is_none()
    }

    /// Whether the report in flight has had to be repeated.
    pub fn is_unanswered(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|flight| flight.is_repeat)
    }

    /// The report to send now, if any. It is `blank` with the containers filled in.
    pub fn due(&mut self, blank: Report, containers: &Containers, supply: &Supply, now: Moment) -> Option<Report> {
        if let Some(in_flight) = &mut self.in_flight {
            return in_flight.repeat_if_due(&blank, now);
        }
        let supply_is_new = self.supplied != Some(supply.serial);
        let only_starts = || self.unsent.iter().all(|id| containers.all().get(id).is_some_and(Local::is_as_placed));
        if now < self.busy_until && !supply_is_new && !blank.closing && only_starts() {
            return None;
        }
        let changes = self.take_changes(containers);
        let closing_is_new = blank.closing && self.closed_at.is_none();
        if changes.is_empty() && !supply_is_new && !closing_is_new {
            return None;
        }
        if changes.iter().any(|change| change.status.is_over()) {
            self.busy_until = now + BUSY_FOR;
        }
        self.number += 1;
        self.supplied = Some(supply.serial);
        let supply = supply_is_new.then(|| Box::new(supply.clone()));
        let report = Report { number: self.number, supply, containers: changes, ..blank };
        self.in_flight = Some(InFlight { sent: now, is_repeat: false, report: report.clone() });
        Some(report)
    }

    /// As many of the unsent changes as fit in a report.
    fn take_changes(&mut self, containers: &Containers) -> Vec<ContainerReport> {
        let mut changes = Vec::new();
        while changes.len() < CONTAINERS_PER_REPORT
            && let Some(id) = self.unsent.pop_first()
        {
            let Some(local) = containers.all().get(&id) else { continue };
            // A container that is still starting is reported once the keeper has told its status.
            let Some(status) = local.status() else { continue };
            let needs_introduction = self.unintroduced.remove(&id);
            changes.push(ContainerReport {
                id,
                status: status.clone(),
                preempt_at: local.preempt_at,
                applied: if local.is_over() { None } else { Some(local.applied.clone()) },
                origin: needs_introduction.then(|| local.origin().into()),
            });
        }
        changes
    }

    pub fn confirm(&mut self, confirm: &Confirm) {
        let Some(InFlight { report, .. }) = self.in_flight.take_if(|flight| flight.report.number == confirm.number)
        else {
            return;
        };
        if report.closing && self.closed_at.is_none() {
            self.closed_at = Some(confirm.generation);
        }
        for container in &report.containers {
            if container.status.is_over() {
                self.confirmed.push((confirm.generation, container.id));
            }
            if container.origin.is_some() {
                self.introduced.push((confirm.generation, container.id));
            }
        }
    }

    /// The containers from earlier sessions that the assignments up to `generation` would have mentioned, if wanted.
    pub fn take_judged(&mut self, generation: Generation) -> Vec<ContainerId> {
        self.introduced.extract_if(.., |(needed, _)| *needed <= generation).map(|(_, id)| id).collect()
    }

    /// The containers that no assignment can bring back, now that the node is at `generation`.
    pub fn take_forgettable(&mut self, generation: Generation) -> Vec<ContainerId> {
        self.confirmed.extract_if(.., |(needed, _)| *needed <= generation).map(|(_, id)| id).collect()
    }
}
