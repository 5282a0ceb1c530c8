//! A node that says all that an agent would, and runs nothing. `sleep N` takes N seconds, `true` none, and any other command fails.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::{Duration, Instant},
};

use neap_bus::{Bus, wall};
use neap_messages::{
    Attempt, ContainerId, Cpu, Exit, Generation, Memory, Millis, PeerName, Reason, Resources, Start, Token,
    capacity::Supply,
    harvest::Load,
    inbox::{ToNode, ToScheduler},
    journal::Mark,
    limits,
    node::{Assignments, ContainerReport, Heartbeat, Isolation, Profile, Register, Report, Session, Status, Usage},
    resize::Applied,
    subject::{Role, Sender},
};

const RESEND_AFTER: Duration = Duration::from_millis(500);

pub struct SimulatedNode {
    me: Sender,
    register: Register,
    machine: u64,
    session: Option<Session>,
    generation: Generation,
    mark: Option<Mark>,
    /// Each with what it uses, which is half its size.
    running: BTreeMap<ContainerId, (Start, Resources)>,
    unsent: BTreeMap<ContainerId, ContainerReport>,
    in_flight: Option<(Instant, Report)>,
    reports: u64,
    beats: u64,
    next_beat: Option<Instant>,
    /// Whether it has said so, once it is closing.
    closing: Option<bool>,
}

pub struct Started {
    pub id: ContainerId,
    pub attempt: Attempt,
    pub length: Duration,
}

impl SimulatedNode {
    pub fn new(name: PeerName, number: u32, size: &Resources, heartbeat: Millis) -> Self {
        let (identity, lives) = Default::default();
        let profile = Profile { identity, version: "simulated".into(), isolation: Isolation::None, heartbeat, lives };
        let mut supply = Supply { physical: size.clone(), ..Supply::default() };
        (supply.terms.lending.cpu, supply.terms.lending.mem) = (Some(size.cpu), Some(size.mem));
        let (session, generation, mark, running, unsent, in_flight, reports, beats, next_beat, closing) =
            Default::default();
        let (me, register) =
            (Sender { role: Role::Node, name }, Register { request: Token::random(), profile, supply, mark });
        Self {
            me,
            register,
            machine: number.into(),
            session,
            generation,
            mark,
            running,
            unsent,
            in_flight,
            reports,
            beats,
            next_beat,
            closing,
        }
    }

    pub fn has_joined(&self) -> bool {
        self.session.is_some()
    }

    pub fn close(&mut self) {
        self.closing = Some(false);
    }

    pub fn has_left(&self) -> bool {
        self.closing == Some(true) && self.in_flight.is_none()
    }

    pub fn handle(&mut self, bus: &Bus, message: ToNode) -> Vec<Started> {
        match message {
            ToNode::Welcome(welcome) if welcome.request == self.register.request => {
                self.session = Result::from(welcome.session).ok()
            }
            ToNode::Rejoin(rejoin) if Some(rejoin.session) == self.session => {
                self.register.request.advance();
                (self.session, self.generation, self.running, self.unsent, self.in_flight) = Default::default();
            }
            ToNode::Confirm(confirm) => _ = self.in_flight.take_if(|(_, report)| report.number == confirm.number),
            ToNode::Assign(page) if Some(page.session) == self.session => return self.assign(bus, page),
            _ => {}
        }
        Vec::new()
    }

    fn assign(&mut self, bus: &Bus, page: Assignments) -> Vec<Started> {
        let (reached, mut started) = (self.generation, Vec::new());
        let is_next = page.base <= reached && page.generation > reached;
        if is_next {
            (self.generation, self.mark) = (page.generation, Some(page.mark));
        }
        for group in page.groups.into_iter().filter(|_| is_next) {
            let seconds = group.launch.command.get(1).and_then(|seconds| seconds.parse().ok());
            let is_harmless =
                group.launch.command.first().is_some_and(|program| program == "sleep" || program == "true");
            let length = seconds.and_then(|seconds| Duration::try_from_secs_f32(seconds).ok()).unwrap_or_default();
            for assignment in group.containers.into_iter().filter(|assignment| assignment.generation > reached) {
                let (id, grant, start) = (assignment.id, assignment.grant, Start { pid: 1, time: wall() });
                if let Entry::Vacant(entry) = self.running.entry(id) {
                    entry.insert((start, Resources::new(Cpu(grant.size.cpu.0 / 2), Memory(grant.size.mem.0 / 2))));
                    self.note(
                        id,
                        Status::Running { start },
                        Some(Applied::new(grant.version, grant.size, grant.class)),
                    );
                    started.push(Started { id, attempt: assignment.attempt, length });
                }
                assignment
                    .stop
                    .or((!is_harmless).then_some(Reason::LaunchFailed))
                    .into_iter()
                    .for_each(|reason| self.finish(id, Some(reason)));
            }
        }
        if !is_next || !page.complete {
            self.send(bus, self.blank(page.session));
        }
        started
    }

    pub fn finish(&mut self, id: ContainerId, stopped: Option<Reason>) {
        if let Some((start, used)) = self.running.remove(&id) {
            let exit = Exit {
                code: stopped.is_none().then_some(0),
                peak: Some(used),
                ..Exit::new(stopped.unwrap_or(Reason::Exited), wall())
            };
            self.note(id, Status::Ended { start: Some(start), exit }, None);
        }
    }

    fn note(&mut self, id: ContainerId, status: Status, applied: Option<Applied>) {
        self.unsent.insert(id, ContainerReport { id, status, preempt_at: None, applied, origin: None });
    }

    /// One report is in flight, and the next gathers behind it.
    pub fn report(&mut self, bus: &Bus) {
        let has_news = !self.unsent.is_empty() || self.closing == Some(false);
        let Some(session) = self.session.filter(|_| has_news && self.in_flight.is_none()) else { return };
        let changes = std::iter::from_fn(|| self.unsent.pop_first()).take(limits::PAGE_ITEMS / 2);
        let containers = changes.map(|(_, change)| change).collect();
        (self.reports, self.closing) = (self.reports + 1, self.closing.map(|_| true));
        let report =
            Report { number: self.reports, closing: self.closing.is_some(), containers, ..self.blank(session) };
        self.send(bus, report.clone());
        self.in_flight = Some((Instant::now(), report));
    }

    /// Comes about once a second.
    pub fn take_turn(&mut self, bus: &Bus, now: Instant) {
        let Some(session) = self.session else { return self.send(bus, self.register.clone()) };
        if let Some((_, report)) = self.in_flight.as_ref().filter(|(sent, _)| sent.elapsed() >= RESEND_AFTER) {
            self.send(bus, Report { generation: self.generation, ..report.clone() });
        }
        self.report(bus);
        if self.next_beat.is_none_or(|due| now >= due) {
            // The first wait differs from node to node, as their starts would.
            let interval = self.register.profile.heartbeat.duration();
            let wait =
                if self.beats == 0 { interval * (self.machine % 100) as u32 / 100 } else { interval.mul_f32(0.99) };
            (self.beats, self.next_beat) = (self.beats + 1, Some(now + wait));
            self.send(bus, self.heartbeat(session));
        }
    }

    fn heartbeat(&self, session: Session) -> Heartbeat {
        let usage = |(&id, (_, used)): (_, &(Start, Resources))| Usage { id, used: used.clone(), peak: used.clone() };
        let (used, (foreign, pending)): (Resources, _) =
            (self.running.values().map(|(_, used)| used).sum(), Default::default());
        let load = Load {
            serial: self.beats,
            generation: self.generation,
            used: used.clone(),
            foreign,
            pending,
            machine: self.machine,
        };
        Heartbeat {
            session,
            capacity: self.register.supply.physical.clone(),
            used: Some(used),
            machine: None,
            load: Some(load),
            containers: self.running.iter().take(limits::PAGE_ITEMS).map(usage).collect(),
        }
    }

    fn blank(&self, session: Session) -> Report {
        Report {
            session,
            number: 0,
            generation: self.generation,
            mark: self.mark,
            closing: false,
            supply: None,
            containers: Vec::new(),
        }
    }

    fn send(&self, bus: &Bus, message: impl Into<ToScheduler>) {
        bus.send_as(&self.me, None, &message.into());
    }
}
