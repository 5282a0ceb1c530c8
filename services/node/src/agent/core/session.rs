//! The node's session with the scheduler: registering, and then sending heartbeats and reports.

use std::{collections::BTreeSet, time::Duration};

use neap_messages::{
    ContainerId, Generation, Moment, Resources, limits,
    node::{Confirm, Heartbeat, Register, Report, Session, Welcome},
    usage::MeterReadings,
};

use super::{Agent, lease::NodeLease};
use crate::agent::{Effect, reports::Reports};

/// The first wait for an answer to a registration. It doubles with each try, up to [`LONGEST_REGISTER_WAIT`].
const FIRST_REGISTER_WAIT: Duration = Duration::from_millis(50);
const LONGEST_REGISTER_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Membership {
    /// Without a keeper, the agent does not know what runs here, and keeps silent.
    Detached,
    Joining {
        next_try: Moment,
        /// How long to wait for an answer to the next try.
        wait: Duration,
    },
    Member {
        session: Session,
        /// The generation of the last page of assignments that the node has taken.
        generation: Generation,
        /// The generation of the last page after which the scheduler had nothing more to send.
        complete_at: Generation,
    },
}

impl Agent {
    /// Whether a keeper is connected.
    pub(super) fn is_attached(&self) -> bool {
        !matches!(self.membership, Membership::Detached)
    }

    pub(super) fn is_in(&self, named: Session) -> bool {
        matches!(self.membership, Membership::Member { session, .. } if session == named)
    }

    /// Whether the node has a session, and its reports are being answered.
    pub(super) fn reaches_scheduler(&self) -> bool {
        matches!(self.membership, Membership::Member { .. }) && !self.reports.is_unanswered()
    }

    /// Begins a new session, in which node and scheduler tell each other everything again.
    pub(super) fn join(&mut self) {
        self.token.advance();
        self.membership = Membership::Joining { next_try: self.now.mono, wait: FIRST_REGISTER_WAIT };
        self.lease = NodeLease::default();
        self.grants.clear();
        // The scheduler sends these again if it still wants them.
        for id in self.containers.waiting().clone() {
            self.containers.remove(id);
            self.acceptance.forget(id);
        }
        let all: BTreeSet<ContainerId> = self.containers.all().keys().copied().collect();
        for id in &all {
            self.containers.edit(*id, |local| local.wanted = false);
        }
        self.reports = Reports::new(all);
    }

    pub(super) fn register_if_due(&mut self, next_try: Moment, wait: Duration) {
        // Until other programs' use has been measured, the node would claim more capacity than it has.
        if self.now.mono < next_try || !self.pacer.has_measured() {
            return;
        }
        self.announce();
        self.tell_scheduler(Register {
            request: self.token,
            profile: self.profile.clone(),
            supply: self.lender.published().clone(),
            mark: self.mark,
        });
        self.membership =
            Membership::Joining { next_try: self.now.mono + wait, wait: LONGEST_REGISTER_WAIT.min(2 * wait) };
    }

    pub(super) fn welcome(&mut self, Welcome { request, session, mark }: Welcome) {
        if request != self.token || !matches!(self.membership, Membership::Joining { .. }) {
            return;
        }
        match Result::from(session) {
            Ok(session) => {
                self.membership = Membership::Member { session, generation: Generation(0), complete_at: Generation(0) };
                self.mark = Some(mark);
                self.pacer.beat_now();
                self.effects.push(Effect::Welcomed(Ok(())));
            }
            Err(refusal) => self.effects.push(Effect::Welcomed(Err(refusal))),
        }
    }

    pub(super) fn send_heartbeat_if_due(&mut self, session: Session, generation: Generation) {
        let interval = self.profile.heartbeat.duration();
        if !self.pacer.is_due(interval, self.now.mono) {
            return;
        }
        let blank = Heartbeat {
            session,
            capacity: self.lender.capacity(),
            used: self.lender.switches().measure_containers.then(Resources::default),
            machine: self.lender.machine_use(),
            load: self.load(generation),
            containers: Vec::new(),
        };
        for heartbeat in self.pacer.beat(blank, interval, self.now.mono) {
            self.tell_scheduler(heartbeat);
        }
    }

    pub(super) fn send_report_if_due(&mut self, session: Session, generation: Generation) {
        let blank = Report { closing: self.closing, ..self.blank_report(session, generation) };
        if let Some(report) = self.reports.due(blank, &self.containers, self.lender.published(), self.now.mono) {
            // A report can gain no field, so the readings go right before it, and before each repeat.
            let last_readings = self.meters.last_readings(&report);
            if !last_readings.is_empty() {
                self.effects.push(Effect::ReportMeters(MeterReadings::new(session, true, last_readings)));
            }
            self.tell_scheduler(report);
        }
    }

    pub(super) fn send_due_readings(&mut self) {
        let Membership::Member { session, .. } = self.membership else { return };
        for page in self.meters.take_due().chunks(limits::PAGE_ITEMS) {
            self.effects.push(Effect::ReportMeters(MeterReadings::new(session, false, page.to_vec())));
        }
    }

    /// A report that only says which generation the node has reached.
    pub(super) fn blank_report(&self, session: Session, generation: Generation) -> Report {
        Report { session, number: 0, generation, mark: self.mark, closing: false, supply: None, containers: Vec::new() }
    }

    pub(super) fn confirm(&mut self, confirm: &Confirm) {
        self.recall(Some(confirm.mark));
        self.reports.confirm(confirm);
    }
}
