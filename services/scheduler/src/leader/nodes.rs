//! Keeping each node in step with the ledger, and noticing when one is gone.

use std::{collections::BTreeMap, time::Duration};

use neap_ledger::{Container, Ledger, Node, Record, capacity_of};
use neap_messages::{
    Code, Generation, Moment, NodeName, Refusal, codec,
    image::ImageReport,
    journal::Mark,
    limits,
    node::{
        Assignment, Assignments, AssignmentsWithOptions, Confirm, Directions, Group, Heartbeat, Lease, NodeState,
        Register, Rejoin, Report, Session, Welcome,
    },
    protection::ProtectionReport,
    shorten,
    upgrade::{Capability, Level},
};
use neap_policy::retries;
use rustc_hash::FxHashSet;

use super::{Leader, gangs, reports::Health};
use crate::Effect;

/// Assignments are sent again when a node has made no progress for this long.
const RESEND_AFTER: Duration = Duration::from_millis(400);
/// An upper bound on the size of one encoded assignment, and on what each counted resource adds to it.
const ASSIGNMENT_BYTES: usize = 400;
/// The same for the names of a launch's fields.
const LAUNCH_BYTES: usize = 200;
/// The same for each port, whose name may stand twice.
const PORT_BYTES: usize = 150;
/// A node is lost only when it has also missed this many heartbeats, however short the node timeout is.
const MISSED_HEARTBEATS: u32 = 3;
const VERSION_BYTES: usize = 64;

/// What is known of a node beyond the ledger. A new leader starts without it.
pub(super) struct Link {
    pub(super) heard: Moment,
    /// The generation that the node last said it had reached.
    reached: Option<Generation>,
    /// The generation up to which it has been sent its assignments.
    sent: Generation,
    /// Since when `reached` has been behind without moving.
    stalled_since: Moment,
    /// Whether the next page goes out even if it is empty, so that the node answers with its generation.
    asking: bool,
    /// Whether its session is over, though the ledger does not say so until the next begins.
    must_rejoin: bool,
    last_report: u64,
    last_protection_report: u64,
    last_image_report: u64,
    pub(super) health: Health,
}

impl Link {
    /// For a node whose session began under an earlier leader.
    pub(super) fn inherited(now: Moment) -> Self {
        Self {
            heard: now,
            reached: None,
            sent: Generation(0),
            stalled_since: now,
            asking: true,
            must_rejoin: false,
            last_report: 0,
            last_protection_report: 0,
            last_image_report: 0,
            health: Health::default(),
        }
    }

    /// For a node that has just begun a session.
    fn fresh(now: Moment) -> Self {
        Self { reached: Some(Generation(0)), asking: false, ..Self::inherited(now) }
    }
}

impl Leader {
    pub(super) fn register(&mut self, name: NodeName, register: Register) {
        let Register { request, mark, .. } = register;
        let session = self.join(&name, register);
        if session.is_ok() {
            self.check_mark(&name, mark);
        }
        let session = session.into();
        self.tell(Effect::ToNode(name, Welcome { request, session, mark: self.next_mark() }.into()));
    }

    fn join(
        &mut self,
        name: &NodeName,
        Register { request, mut profile, supply, .. }: Register,
    ) -> Result<Session, Refusal> {
        supply.validate()?;
        profile.version = shorten(&profile.version, VERSION_BYTES);
        match self.ledger().nodes().get(name).filter(|node| node.state != NodeState::Lost) {
            Some(node) if node.request == request => return Ok(node.session),
            Some(node) if is_expected(node) && node.profile.identity != profile.identity => {
                return Err(Code::Conflict.because(format!("another agent is running as {name}: choose another name")));
            }
            Some(_) | None => {}
        }
        let capabilities = self.capabilities_of(name, profile.lives);
        let outcome = self.ledger().supply_outcome(name, profile.identity, &supply, capacity_of);
        let supply = supply.into();
        self.write(Record::NodeJoined { node: name.clone(), request, profile, capabilities, supply, outcome });
        self.recall_unservable(name);
        self.update_address(name);
        self.links.insert(name.clone(), Link::fresh(self.now.mono));
        Ok(self.ledger().nodes()[name].session)
    }

    /// Notes a sign of life. If the session is over, tells the node so.
    pub(super) fn hear(&mut self, name: &NodeName, session: Session) -> Option<&mut Link> {
        let is_current = self.ledger().nodes().get(name).is_some_and(|node| node.is_in(session));
        if !is_current || self.links[name].must_rejoin {
            self.tell(Effect::ToNode(name.clone(), Rejoin { session }.into()));
            return None;
        }
        let link = self.links.get_mut(name)?;
        link.heard = self.now.mono;
        Some(link)
    }

    /// Has the node begin a new session, in which it stops each container that the ledger does not have.
    pub(super) fn end_session(&mut self, name: &NodeName) {
        self.links.get_mut(name).expect("every node has a link").must_rejoin = true;
        let session = self.ledger().nodes()[name].session;
        self.tell(Effect::ToNode(name.clone(), Rejoin { session }.into()));
    }

    pub(super) fn heartbeat(&mut self, name: &NodeName, heartbeat: &Heartbeat) {
        if self.hear(name, heartbeat.session).is_some() {
            self.loads.hear(self.replica.ledger(), name, heartbeat, self.now.mono);
            self.note_peaks(name, &heartbeat.containers);
        }
    }

    /// Level 1 has no record for this. The node repeats its report, so the ledger has it soon after the level is raised.
    pub(super) fn note_protection(&mut self, name: &NodeName, report: ProtectionReport) {
        let Some(link) = self.hear(name, report.session) else { return };
        if report.serial <= link.last_protection_report {
            return;
        }
        link.last_protection_report = report.serial;
        let is_new = self.ledger().nodes()[name].protection.as_deref() != Some(&report.state);
        if is_new && self.ledger().level() >= Level::TWO && report.state.is_within_limits() {
            self.write(Record::ProtectionReported { node: name.clone(), state: report.state.into() });
        }
    }

    pub(super) fn note_images(&mut self, name: &NodeName, ImageReport { session, serial, images, .. }: ImageReport) {
        let Some(link) = self.hear(name, session).filter(|link| serial > link.last_image_report) else { return };
        link.last_image_report = serial;
        let is_new = self.ledger().nodes()[name].images != images;
        if is_new && self.ledger().level() >= Level::TWO && images.is_within_limits() {
            self.write(Record::ImagesReported { node: name.clone(), images });
        }
    }

    /// Like all that is told, the answer leaves once a batch is stored, which proves that this scheduler still leads.
    pub(super) fn renew(&mut self, name: NodeName, lease: Lease) {
        if self.hear(&name, lease.session).is_some_and(|link| link.reached.is_some()) {
            self.tell(Effect::ToNode(name, lease.into()));
        }
    }

    pub(super) fn expected_nodes(&self) -> FxHashSet<NodeName> {
        self.ledger().nodes().values().filter(|node| is_expected(node)).map(|node| node.name.clone()).collect()
    }

    pub(super) fn report(&mut self, name: &NodeName, report: Report) {
        if !self.check_mark(name, report.mark) {
            return self.tell(Effect::ToNode(name.clone(), Rejoin { session: report.session }.into()));
        }
        let now = self.now.mono;
        let newest = self.ledger().nodes().get(name).map(|node| node.generation);
        let Some(link) = self.hear(name, report.session) else { return };
        if Some(report.generation) > link.reached && Some(report.generation) <= newest {
            // The node may be past a point to which `sent` was wound back.
            link.sent = link.sent.max(report.generation);
            link.reached = Some(report.generation);
            link.stalled_since = now;
        }
        let ready_for_more = link.reached == Some(link.sent);
        let is_latest = report.number >= link.last_report;
        link.last_report = link.last_report.max(report.number);
        let Node { generation, state, .. } = self.ledger().nodes()[name];
        if ready_for_more && report.generation < generation {
            self.due_nodes.insert(name.clone());
            self.begin();
        }
        if !report.needs_confirming() || report.containers.len() > limits::PAGE_ITEMS {
            return;
        }
        if report.closing && state == NodeState::Ready {
            self.write(Record::NodeStopped { node: name.clone() });
        }
        if let Some(supply) = report.supply {
            self.note_supply(name, supply);
        }
        for container in report.containers {
            self.note_container(name, container, report.number, is_latest);
            self.seal_if_full();
        }
        let generation = self.ledger().nodes()[name].generation;
        let confirm = Confirm { session: report.session, number: report.number, generation, mark: self.next_mark() };
        self.tell(Effect::ToNode(name.clone(), confirm.into()));
    }

    /// Gives up on silent nodes, and repeats what the others have not acknowledged.
    pub(super) fn check_nodes(&mut self) {
        let mut lost = Vec::new();
        for node in self.replica.ledger().nodes().values().filter(|node| is_expected(node)) {
            let link = self.links.get_mut(&node.name).expect("every node has a link");
            // Counted up to the last stored batch: until then, this scheduler certainly led and was connected.
            let silence = self.last_stored.since(link.heard.max(self.connected_since));
            let heartbeats = node.profile.heartbeat.duration().saturating_mul(MISSED_HEARTBEATS);
            let is_overdue = silence > self.settings.node_timeout.max(heartbeats);
            // A task with a lease must be certain to have been killed before it runs elsewhere.
            if is_overdue && (silence > Lease::OVER_AFTER || !self.replica.ledger().has_leases(node)) {
                lost.push(node.name.clone());
            } else if link.reached != Some(node.generation) && self.now.mono.since(link.stalled_since) >= RESEND_AFTER {
                link.sent = link.reached.unwrap_or_default();
                link.stalled_since = self.now.mono;
                self.due_nodes.insert(node.name.clone());
                link.asking = true;
            }
        }
        for node in lost.into_iter().take(limits::PAGE_ITEMS) {
            self.write(Record::NodeLost { node });
        }
    }

    /// The next page of what a node has not been sent.
    pub(super) fn assignments(&mut self, name: &NodeName) -> Option<Effect> {
        let node = self.replica.ledger().nodes().get(name).filter(|node| is_expected(node))?;
        let link = self.links.get_mut(name)?;
        let has_news = link.reached.is_some() && link.sent != node.generation;
        let is_asking = std::mem::take(&mut link.asking);
        if !has_news && !is_asking {
            return None;
        }
        let mark = Mark { revision: self.replica.revision(), leader: self.instance };
        if link.reached.is_none() {
            // This leader has not heard where the node stands, so it sends an empty page. The node's answer will say
            // which generation it has reached, and in which history.
            let question = Assignments {
                session: node.session,
                mark,
                base: Generation(0),
                generation: Generation(0),
                complete: false,
                directions: None,
                groups: Vec::new(),
            };
            return Some(Effect::ToNode(name.clone(), question.into()));
        }
        if link.reached == Some(link.sent) {
            link.stalled_since = self.now.mono;
        }
        let page = page(self.replica.ledger(), node, link.sent, mark);
        link.sent = page.generation;
        let assignments = with_options(self.replica.ledger(), page);
        let AssignmentsWithOptions {
            options,
            reruns,
            promised,
            lasting,
            suspended,
            with_new_time_limit,
            own_priorities,
            held,
            endpoints,
            ..
        } = &assignments;
        let has_more = !(options.is_empty() && reruns.is_empty() && held.is_empty() && endpoints.is_empty());
        // A node without the capability does not know the other verb. It has been told not to start tasks that need it.
        let has_promises = !(promised.is_empty() && lasting.is_empty()) && node.keeps_promises();
        let has_controls = !(suspended.is_empty() && with_new_time_limit.is_empty() && own_priorities.is_empty())
            && node.capabilities.contains(&Capability::JOB_CONTROL);
        if has_promises || has_controls || (has_more && node.capabilities.contains(&Capability::PRIVATE_FOLDERS)) {
            return Some(Effect::AssignWithOptions(name.clone(), assignments));
        }
        Some(Effect::ToNode(name.clone(), assignments.page.into()))
    }
}

/// Adds to a page what a node of 0.1.0 could not be told.
fn with_options(ledger: &Ledger, page: Assignments) -> AssignmentsWithOptions {
    let mut assignments = AssignmentsWithOptions::new(page);
    for group in &assignments.page.groups {
        let Some(first) = group.containers.first() else { continue };
        let job = &ledger.jobs()[&first.attempt.job];
        if job.options.concern_node() {
            assignments.options.push((job.id, job.options.for_node()));
        }
        if job.has_new_time_limit() {
            assignments.with_new_time_limit.push(job.id);
        }
        if let Some(peers) = job.peers() {
            assignments.peers.push((job.id, peers.clone()));
        }
        for container in group.containers.iter().map(|assignment| &ledger.containers()[&assignment.id]) {
            if gangs::is_held(job, container) {
                assignments.held.push((container.id, gangs::port_names(job, container.attempt.index)));
            }
            if let Some(endpoint) = &container.endpoint {
                assignments.endpoints.push((container.id, *endpoint.clone()));
            }
            if let Some(top) = container.outlook.promised {
                assignments.promised.push((container.id, top));
            }
            if container.keeps_its_memory() {
                assignments.lasting.push(container.id);
            }
            if job.is_suspended(container.attempt.index) {
                assignments.suspended.push(container.id);
            }
            let priorities = ledger.priorities_of(container);
            if priorities.own != priorities.shared {
                assignments.own_priorities.push((container.id, priorities.own));
            }
        }
        // A service's file is a log, and not a result.
        if group.launch.stdout.is_none() || job.spec.recovery.service {
            continue;
        }
        for assignment in &group.containers {
            let history = job.history(assignment.attempt.index);
            if history.last.as_ref().is_some_and(|last| retries::is_interruption(last.exit.reason)) {
                assignments.reruns.push(assignment.id);
            }
        }
    }
    assignments
}

/// Whether the node ought to be there. One that was shut down is not missed, unless it still owes reports.
fn is_expected(node: &Node) -> bool {
    match node.state {
        NodeState::Ready | NodeState::Draining | NodeState::Drained => true,
        NodeState::Stopped => !node.containers.is_empty(),
        NodeState::Lost | NodeState::Unknown => false,
    }
}

/// The containers that changed after `base`, as many as fit on a page.
fn page(ledger: &Ledger, node: &Node, base: Generation, mark: Mark) -> Assignments {
    let mut groups = BTreeMap::new();
    let mut generation = node.generation;
    let mut bytes = 0;
    for (changed, id) in node.containers.range(base.next()..) {
        if bytes > limits::PAGE_BYTES {
            generation = Generation(changed.0 - 1);
            break;
        }
        let container = &ledger.containers()[id];
        let group = groups.entry((container.attempt.job, container.ask)).or_insert_with(|| {
            let job = &ledger.jobs()[&container.attempt.job];
            let launch = &job.asks[&container.ask].ask.launch;
            bytes += LAUNCH_BYTES + launch.weight();
            if job.is_gang() || job.options.image.is_some() {
                bytes += codec::encode(&(job.peers(), &job.options.image)).len();
            }
            Group {
                owner: job.owner.clone(),
                submitted: job.submitted,
                launch: launch.unpack().into(),
                containers: Vec::new(),
            }
        });
        group.containers.push(assignment(ledger, container));
        bytes += ASSIGNMENT_BYTES * (1 + container.sizes.granted().counted.len());
        bytes += PORT_BYTES * ledger.jobs()[&container.attempt.job].options.ports.len();
    }
    let complete = generation == node.generation;
    let directions = (node.directed > base).then(|| Directions { terms: node.terms.clone(), drain: node.drain });
    Assignments {
        session: node.session,
        mark,
        base,
        generation,
        complete,
        directions,
        groups: groups.into_values().collect(),
    }
}

fn assignment(ledger: &Ledger, container: &Container) -> Assignment {
    let Container { id, attempt, generation, stop, .. } = *container;
    Assignment {
        id,
        attempt,
        generation,
        priority: ledger.priorities_of(container).shared,
        grant: container.sizes.grant(),
        started: container.start.is_some(),
        stop,
    }
}
