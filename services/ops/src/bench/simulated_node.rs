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
    node::{
        Assignments, ContainerReport, Group, Heartbeat, Isolation, Profile, Register, Report, Session, Status, Usage,
    },
    resize::Applied,
    subject::{Role, Sender},
};

const RESEND_AFTER: Duration = Duration::from_millis(500);
/// The first heartbeats of the nodes are spread over this many points of the interval, as the starts of real nodes would be.
const HEARTBEAT_PHASES: u32 = 100;
/// A heartbeat is due slightly early, so that rounding never makes it miss its turn.
const HEARTBEAT_EARLINESS: f32 = 0.99;

pub struct SimulatedNode {
    me: Sender,
    register: Register,
    machine: u64,
    session: Option<Session>,
    generation: Generation,
    mark: Option<Mark>,
    /// Each task, with its start and its use, which is half its size.
    running: BTreeMap<ContainerId, (Start, Resources)>,
    unsent: BTreeMap<ContainerId, ContainerReport>,
    in_flight: Option<(Instant, Report)>,
    reports: u64,
    beats: u64,
    next_beat: Option<Instant>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Open,
    /// The node is closing, and has yet to tell the scheduler.
    MustReportClosing,
    ReportedClosing,
}

pub struct Started {
    pub id: ContainerId,
    pub attempt: Attempt,
    pub length: Duration,
}

impl SimulatedNode {
    pub fn new(name: PeerName, number: u32, size: &Resources, heartbeat: Millis) -> Self {
        let profile = Profile {
            identity: Default::default(),
            version: "simulated".into(),
            isolation: Isolation::None,
            heartbeat,
            lives: Default::default(),
        };
        let mut supply = Supply { physical: size.clone(), ..Supply::default() };
        supply.terms.lending.cpu = Some(size.cpu);
        supply.terms.lending.mem = Some(size.mem);
        Self {
            me: Sender { role: Role::Node, name },
            register: Register { request: Token::random(), profile, supply, mark: None },
            machine: number.into(),
            session: None,
            generation: Generation::default(),
            mark: None,
            running: BTreeMap::new(),
            unsent: BTreeMap::new(),
            in_flight: None,
            reports: 0,
            beats: 0,
            next_beat: None,
            phase: Phase::Open,
        }
    }

    pub fn has_joined(&self) -> bool {
        self.session.is_some()
    }

    pub fn close(&mut self) {
        self.phase = Phase::MustReportClosing;
    }

    pub fn has_left(&self) -> bool {
        self.phase == Phase::ReportedClosing && self.in_flight.is_none()
    }

    pub fn handle(&mut self, bus: &Bus, message: ToNode) -> Vec<Started> {
        match message {
            ToNode::Welcome(welcome) if welcome.request == self.register.request => {
                self.session = Result::from(welcome.session).ok()
            }
            ToNode::Rejoin(rejoin) if Some(rejoin.session) == self.session => {
                self.register.request.advance();
                self.session = None;
                self.generation = Generation::default();
                self.running.clear();
                self.unsent.clear();
                self.in_flight = None;
            }
            ToNode::Confirm(confirm)
                if self.in_flight.as_ref().is_some_and(|(_, report)| report.number == confirm.number) =>
            {
                self.in_flight = None;
            }
            ToNode::Assign(page) if Some(page.session) == self.session => return self.assign(bus, page),
            _ => {}
        }
        Vec::new()
    }

    fn assign(&mut self, bus: &Bus, page: Assignments) -> Vec<Started> {
        let reached = self.generation;
        let is_next_page = page.base <= reached && page.generation > reached;
        let mut started = Vec::new();
        if is_next_page {
            self.generation = page.generation;
            self.mark = Some(page.mark);
            for group in page.groups {
                started.extend(self.start_group(group, reached));
            }
        }
        // A report tells the scheduler which generation to send next.
        if !is_next_page || !page.complete {
            self.send(bus, self.blank(page.session));
        }
        started
    }

    /// Carries out the assignments that have changed since the generation `reached`.
    fn start_group(&mut self, group: Group, reached: Generation) -> Vec<Started> {
        let command = &group.launch.command;
        let can_simulate = command.first().is_some_and(|program| program == "sleep" || program == "true");
        let seconds = command.get(1).and_then(|seconds| seconds.parse().ok());
        let length = seconds.and_then(|seconds| Duration::try_from_secs_f32(seconds).ok()).unwrap_or_default();
        let mut started = Vec::new();
        for assignment in group.containers {
            if assignment.generation <= reached {
                continue;
            }
            let id = assignment.id;
            if let Entry::Vacant(entry) = self.running.entry(id) {
                let grant = assignment.grant;
                let start = Start { pid: 1, time: wall() };
                entry.insert((start, Resources::new(Cpu(grant.size.cpu.0 / 2), Memory(grant.size.mem.0 / 2))));
                self.note(id, Status::Running { start }, Some(Applied::new(grant.version, grant.size, grant.class)));
                started.push(Started { id, attempt: assignment.attempt, length });
            }
            if assignment.stop.is_some() {
                self.finish(id, assignment.stop);
            } else if !can_simulate {
                self.finish(id, Some(Reason::LaunchFailed));
            }
        }
        started
    }

    pub fn finish(&mut self, id: ContainerId, stopped: Option<Reason>) {
        if let Some((start, used)) = self.running.remove(&id) {
            let exit = Exit {
                code: if stopped.is_none() { Some(0) } else { None },
                peak: Some(used),
                ..Exit::new(stopped.unwrap_or(Reason::Exited), wall())
            };
            self.note(id, Status::Ended { start: Some(start), exit }, None);
        }
    }

    fn note(&mut self, id: ContainerId, status: Status, applied: Option<Applied>) {
        self.unsent.insert(id, ContainerReport { id, status, preempt_at: None, applied, origin: None });
    }

    /// Sends the unsent changes. Only one report is in flight at a time, and later changes wait for its confirmation.
    pub fn report(&mut self, bus: &Bus) {
        let has_news = !self.unsent.is_empty() || self.phase == Phase::MustReportClosing;
        let Some(session) = self.session else { return };
        if !has_news || self.in_flight.is_some() {
            return;
        }
        let changes = std::iter::from_fn(|| self.unsent.pop_first()).take(limits::PAGE_ITEMS / 2);
        let containers = changes.map(|(_, change)| change).collect();
        let closing = self.phase != Phase::Open;
        if closing {
            self.phase = Phase::ReportedClosing;
        }
        self.reports += 1;
        let report = Report { number: self.reports, closing, containers, ..self.blank(session) };
        self.send(bus, report.clone());
        self.in_flight = Some((Instant::now(), report));
    }

    /// Registers, repeats a report or sends a heartbeat, as each is due. The fleet calls this about once a second.
    pub fn take_turn(&mut self, bus: &Bus, now: Instant) {
        let Some(session) = self.session else { return self.send(bus, self.register.clone()) };
        if let Some((sent, report)) = &self.in_flight
            && sent.elapsed() >= RESEND_AFTER
        {
            self.send(bus, Report { generation: self.generation, ..report.clone() });
        }
        self.report(bus);
        if self.next_beat.is_none_or(|due| now >= due) {
            let interval = self.register.profile.heartbeat.duration();
            let wait = if self.beats == 0 {
                interval * (self.machine as u32 % HEARTBEAT_PHASES) / HEARTBEAT_PHASES
            } else {
                interval.mul_f32(HEARTBEAT_EARLINESS)
            };
            self.beats += 1;
            self.next_beat = Some(now + wait);
            self.send(bus, self.heartbeat(session));
        }
    }

    fn heartbeat(&self, session: Session) -> Heartbeat {
        let usage = |(&id, (_, used)): (_, &(Start, Resources))| Usage { id, used: used.clone(), peak: used.clone() };
        let used: Resources = self.running.values().map(|(_, used)| used).sum();
        let load = Load {
            serial: self.beats,
            generation: self.generation,
            used: used.clone(),
            foreign: Default::default(),
            pending: Default::default(),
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
