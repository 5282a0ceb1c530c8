//! Telling the scheduler of changes until it confirms them. One report is in flight, and the next gathers behind it.

use std::{collections::BTreeSet, time::Duration};

use neap_messages::{
    ContainerId, Generation, Moment,
    capacity::Supply,
    limits,
    node::{Confirm, ContainerReport, Report},
};

use super::containers::{Containers, Local};

/// With their origins and the longest notes, this many still fit in a message.
const CONTAINERS: usize = limits::PAGE_ITEMS / 2;
const RESEND_AFTER: Duration = Duration::from_millis(500);

/// For this long after an end, starts wait for the next end or tick. Short tasks then cost one report each, and not two.
const BUSY_FOR: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Reports {
    busy_until: Moment,
    number: u64,
    unsent: BTreeSet<ContainerId>,
    /// Containers from an earlier session that have not been reported in this one.
    unintroduced: BTreeSet<ContainerId>,
    /// Those that have, each with the generation by which the scheduler will have mentioned it if it is wanted.
    introduced: Vec<(Generation, ContainerId)>,
    /// The serial of the last supply that was sent.
    supplied: Option<u64>,
    in_flight: Option<InFlight>,
    /// The generation at which the scheduler knew that the node is closing. Nothing is placed on it after that.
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

impl Reports {
    /// For a new session, in which all of `containers` must be reported.
    pub fn new(containers: BTreeSet<ContainerId>) -> Self {
        Self { unsent: containers.clone(), unintroduced: containers, ..Self::default() }
    }

    pub fn changed(&mut self, id: ContainerId) {
        self.unsent.insert(id);
    }

    pub fn all_confirmed(&self, generation: Generation) -> bool {
        self.closed_at.is_some_and(|closed| closed <= generation) && self.unsent.is_empty() && self.in_flight.is_none()
    }

    pub fn is_unanswered(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|flight| flight.is_repeat)
    }

    /// The report to send now, if any. It is `blank` with the containers filled in.
    pub fn due(&mut self, blank: Report, containers: &Containers, supply: &Supply, now: Moment) -> Option<Report> {
        if let Some(InFlight { sent, is_repeat, report }) = &mut self.in_flight {
            // The same number again, so that a confirmation counts however late it is.
            return (now.since(*sent) >= RESEND_AFTER).then(|| {
                (*sent, *is_repeat, report.generation, report.mark) = (now, true, blank.generation, blank.mark);
                report.clone()
            });
        }
        let can_wait = |id| containers.all().get(id).is_some_and(Local::is_as_placed);
        if now < self.busy_until
            && self.supplied == Some(supply.serial)
            && !blank.closing
            && self.unsent.iter().all(can_wait)
        {
            return None;
        }
        let ids = std::iter::from_fn(|| self.unsent.pop_first());
        let changes = ids.filter_map(|id| {
            let local = containers.all().get(&id)?;
            let applied = (!local.is_over()).then(|| local.applied.clone());
            let (status, origin) =
                (local.status()?.clone(), self.unintroduced.remove(&id).then(|| local.origin().into()));
            Some(ContainerReport { id, status, preempt_at: local.preempt_at, applied, origin })
        });
        let containers: Vec<ContainerReport> = changes.take(CONTAINERS).collect();
        let supply = (self.supplied != Some(supply.serial)).then(|| Box::new(supply.clone()));
        if containers.is_empty() && supply.is_none() && (self.closed_at.is_some() || !blank.closing) {
            return None;
        }
        if containers.iter().any(|container| container.status.is_over()) {
            self.busy_until = now + BUSY_FOR;
        }
        self.number += 1;
        self.supplied = supply.as_ref().map(|supply| supply.serial).or(self.supplied);
        let report = Report { number: self.number, supply, containers, ..blank };
        self.in_flight = Some(InFlight { sent: now, is_repeat: false, report: report.clone() });
        Some(report)
    }

    pub fn confirm(&mut self, confirm: &Confirm) {
        if let Some(InFlight { report, .. }) = self.in_flight.take_if(|flight| flight.report.number == confirm.number) {
            self.closed_at = self.closed_at.or(report.closing.then_some(confirm.generation));
            let ended = report.containers.iter().filter(|container| container.status.is_over());
            self.confirmed.extend(ended.map(|container| (confirm.generation, container.id)));
            let introduced = report.containers.iter().filter(|container| container.origin.is_some());
            self.introduced.extend(introduced.map(|container| (confirm.generation, container.id)));
        }
    }

    /// The containers from earlier sessions that the scheduler has had its say on, in all that it sent up to `generation`.
    pub fn judged(&mut self, generation: Generation) -> Vec<ContainerId> {
        self.introduced.extract_if(.., |(needed, _)| *needed <= generation).map(|(_, id)| id).collect()
    }

    /// The containers that nothing can bring back, now that the node is at `generation`.
    pub fn forgettable(&mut self, generation: Generation) -> Vec<ContainerId> {
        self.confirmed.extract_if(.., |(needed, _)| *needed <= generation).map(|(_, id)| id).collect()
    }
}
