//! `/metrics`, in Prometheus's text format. Every label's value is a validated name, and needs no escaping.

use std::{
    fmt::{Display, Write},
    sync::LazyLock,
};

use neap_messages::{
    Moment, Reason, Resources, State,
    event::What,
    node::NodeState,
    view::{ClusterView, Levels},
};

use super::activity::Activity;
use crate::Views;

const MILLIS_PER_CPU: f64 = 1000.0;

static EVENT_KINDS: LazyLock<Vec<String>> = LazyLock::new(What::kinds);
const REASONS: [Reason; 10] = [
    Reason::Exited,
    Reason::Signalled,
    Reason::Oom,
    Reason::Evicted,
    Reason::Preempted,
    Reason::TimeLimit,
    Reason::LaunchFailed,
    Reason::NodeLost,
    Reason::Cancelled,
    Reason::Requeued,
];

#[derive(Default)]
struct Page(String);

impl Page {
    /// Writes one metric family. Each sample is its labels, already formatted, and its value.
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, impl Display)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP neap_{name} {help}\n# TYPE neap_{name} {kind}");
        for (labels, value) in samples {
            _ = writeln!(self.0, "neap_{name}{{{labels}}} {value}");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [(String::new(), value)]);
    }

    /// Writes two families, one for the CPUs of each sample and one for its memory.
    fn amounts(&mut self, prefix: &str, help: &str, samples: &[(String, Resources)]) {
        let cpus = samples.iter().map(|(labels, amount)| (labels.clone(), amount.cpu.0 as f64 / MILLIS_PER_CPU));
        self.family(&format!("{prefix}_cpus"), help, cpus);
        let bytes = samples.iter().map(|(labels, amount)| (labels.clone(), amount.mem.0));
        self.family(&format!("{prefix}_memory_bytes"), help, bytes);
    }
}

fn label(key: &str, value: impl Display) -> String {
    format!("{key}=\"{value}\"")
}

pub fn render(views: &Views, activity: &Activity, now: Moment) -> String {
    let totals = views.totals();
    let mut page = Page::default();
    let is_healthy = activity.trouble(now).is_none();
    page.single("healthy", "1 while a scheduler leads and the journal is written.", u8::from(is_healthy));
    page.single("journal_batches_total", "Batches in the journal so far.", views.replica().revision());
    write_work(&mut page, &totals, activity);
    write_nodes(&mut page, &totals, views);
    write_queues(&mut page, views);
    page.0
}

fn write_work(page: &mut Page, totals: &ClusterView, activity: &Activity) {
    page.single("jobs", "Unfinished jobs.", totals.jobs);
    let tasks = [State::Pending, State::Running].map(|state| (label("state", state), totals.tasks.of(state)));
    page.family("tasks", "Unfinished tasks.", tasks);
    // A counter is shown at zero too. If it appeared only at one, Prometheus's `increase` would miss the first event.
    let events_of = |kind: &str| activity.events_by_kind.get(kind).unwrap_or(&0);
    let events = EVENT_KINDS.iter().map(|kind| (label("kind", kind), events_of(kind)));
    page.family("events_total", "Events since this process started.", events);
    let ends = REASONS.map(|reason| (label("reason", reason), activity.ends_by_reason.get(&reason).unwrap_or(&0)));
    page.family("attempts_ended_total", "Attempts that have ended since this process started.", ends);
}

fn write_nodes(page: &mut Page, totals: &ClusterView, views: &Views) {
    let states = [NodeState::Ready, NodeState::Draining, NodeState::Drained, NodeState::Stopped, NodeState::Lost];
    let counts = states.map(|state| (label("state", state), totals.nodes.get(&state).unwrap_or(&0)));
    page.family("nodes", "Nodes.", counts);

    let mut levels = Vec::new();
    let mut set_aside = 0;
    let mut cpu_seconds = Vec::new();
    for node in views.ledger().nodes().values() {
        let name = label("node", &node.name);
        for (level, amount) in Levels::NAMES.into_iter().zip(views.levels(node).all()) {
            levels.push((format!("{name},{}", label("level", level)), amount.clone()));
        }
        if node.set_aside.is_some() {
            set_aside += 1;
        }
        for (outcome, work) in [("harvested", node.harvest.harvested), ("lost", node.harvest.lost)] {
            let seconds = work.cpu_time.duration().as_secs_f64();
            cpu_seconds.push((format!("{name},{}", label("outcome", outcome)), seconds));
        }
    }
    page.amounts("node", "How each node is divided.", &levels);
    page.single("nodes_set_aside", "Nodes that get no work for now, because they failed to start tasks.", set_aside);
    page.family("opportunistic_cpu_seconds_total", "CPU time of finished opportunistic attempts.", cpu_seconds);
}

fn write_queues(page: &mut Page, views: &Views) {
    let mut levels = Vec::new();
    for queue in views.queue_views().into_values() {
        let name = label("queue", &queue.name);
        let amounts = [
            ("share", queue.share),
            ("allocated", queue.allocated),
            ("opportunistic", queue.opportunistic),
            ("used", queue.used),
            ("demand", queue.demand),
        ];
        for (level, amount) in amounts {
            levels.push((format!("{name},{}", label("level", level)), amount));
        }
    }
    page.amounts("queue", "What each queue is due, has and wants.", &levels);
}
