//! `/metrics`, in Prometheus's text format.

use std::{
    fmt::{Display, Write},
    sync::LazyLock,
};

use neap_bus::CertificateExpiry;
use neap_messages::{
    Moment, Reason, Resources, State,
    event::What,
    node::NodeState,
    protection::{Contended, Stage},
    view::{ClusterView, Levels},
};

use super::{activity::Activity, histogram::Histogram, storage::Storage};
use crate::Views;

const MILLIS_PER_CPU: f64 = 1000.0;

static EVENT_KINDS: LazyLock<Vec<String>> = LazyLock::new(What::kinds);
const REASONS: [Reason; 11] = [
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
    Reason::GangStopped,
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

    /// Writes one family of histograms. Each comes with its labels, already formatted, which may be none.
    fn histograms(&mut self, name: &str, help: &str, histograms: impl IntoIterator<Item = (String, Histogram)>) {
        _ = writeln!(self.0, "# HELP neap_{name} {help}\n# TYPE neap_{name} histogram");
        for (labels, histogram) in histograms {
            let before_bound = if labels.is_empty() { String::new() } else { format!("{labels},") };
            for (bound, count) in histogram.buckets() {
                _ = writeln!(self.0, "neap_{name}_bucket{{{before_bound}{}}} {count}", label("le", bound));
            }
            _ = writeln!(self.0, "neap_{name}_bucket{{{before_bound}{}}} {}", label("le", "+Inf"), histogram.count);
            _ = writeln!(self.0, "neap_{name}_sum{{{labels}}} {}", histogram.sum.as_secs_f64());
            _ = writeln!(self.0, "neap_{name}_count{{{labels}}} {}", histogram.count);
        }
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
    // neap's own names need no escaping, but a certificate's may.
    let value = value.to_string().replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    format!("{key}=\"{value}\"")
}

pub fn render(
    views: &Views,
    activity: &Activity,
    storage: &Storage,
    certificates: &[CertificateExpiry],
    now: Moment,
) -> String {
    let totals = views.totals();
    let mut page = Page::default();
    let is_healthy = activity.trouble(now).is_none();
    page.single("healthy", "1 while a scheduler leads and the journal is written.", u8::from(is_healthy));
    page.single("journal_batches_total", "Batches in the journal so far.", views.replica().revision());
    write_work(&mut page, &totals, activity);
    write_nodes(&mut page, &totals, views);
    write_queues(&mut page, views);
    write_delays(&mut page, views, activity);
    write_back_offs(&mut page, views);
    write_storage(&mut page, storage);
    write_certificates(&mut page, certificates);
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

fn write_delays(page: &mut Page, views: &Views, activity: &Activity) {
    let queues = views.ledger().queue_names();
    let waits = queues.iter().map(|queue| (label("queue", queue), activity.delays.waits_in(queue)));
    page.histograms("task_wait_seconds", "From a job's submission to the first start of each task.", waits);
    let starts = [(String::new(), activity.delays.starts.clone())];
    page.histograms("task_start_seconds", "From an attempt's placement until it is known to run.", starts);
}

/// The level is 0, 1 while the node slows its tasks for a neighbour that stalls, or 2 while it also evicts them.
fn write_back_offs(page: &mut Page, views: &Views) {
    let mut levels = Vec::new();
    for node in views.ledger().nodes().values() {
        // The last report of a node that has gone no longer holds.
        if !node.state.is_present() {
            continue;
        }
        for (name, resource) in [("cpu", Contended::Cpu), ("memory", Contended::Memory), ("disk", Contended::Disk)] {
            let mut level = 0;
            for back_off in node.protection.iter().flat_map(|protection| &protection.back_offs) {
                if back_off.resource == resource {
                    level = level.max(if back_off.stage == Stage::Evicting { 2 } else { 1 });
                }
            }
            levels.push((format!("{},{}", label("node", &node.name), label("resource", name)), level));
        }
    }
    page.family("node_back_off", "1 while tasks are slowed for a stalled neighbour, 2 while they are evicted.", levels);
}

fn write_storage(page: &mut Page, storage: &Storage) {
    let mut sizes = Vec::new();
    let mut limits = Vec::new();
    for (part, stream) in &storage.streams {
        let name = label("stream", part.as_str());
        sizes.push((name.clone(), stream.used_bytes));
        if let Some(limit) = stream.max_bytes {
            limits.push((name, limit));
        }
    }
    page.family("store_bytes", "The size of one copy of each stream.", sizes);
    page.family("store_limit_bytes", "The largest size of each stream that has one.", limits);

    // On a host that has no store, these two families have no sample.
    let disk_size = storage.disk.iter().map(|disk| (String::new(), disk.size_bytes));
    page.family("store_disk_size_bytes", "The size of the disk that has this host's store.", disk_size);
    let disk_free = storage.disk.iter().map(|disk| (String::new(), disk.free_bytes));
    page.family("store_disk_free_bytes", "The room that is left on that disk.", disk_free);
}

fn write_certificates(page: &mut Page, certificates: &[CertificateExpiry]) {
    let expiries = certificates.iter().map(|certificate| {
        let labels = format!("{},{}", label("kind", certificate.kind.as_str()), label("name", &certificate.name));
        (labels, certificate.expires.0.as_second())
    });
    page.family("certificate_expiry_timestamp_seconds", "When each TLS certificate expires.", expiries);
}
