//! `/metrics`, in Prometheus's text format. Every label's value is a validated name, and needs no escaping.

use std::fmt::{Display, Write};

use neap_messages::{Moment, Resources, State, node::NodeState, view::Levels};

use super::pulse::Pulse;
use crate::Books;

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, impl Display)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP neap_{name} {help}\n# TYPE neap_{name} {kind}");
        samples.into_iter().for_each(|(labels, value)| _ = writeln!(self.0, "neap_{name}{{{labels}}} {value}"));
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [(String::new(), value)]);
    }

    fn amounts(&mut self, of: &str, help: &str, samples: &[(String, &Resources)]) {
        let cpus = samples.iter().map(|(labels, amount)| (labels.clone(), amount.cpu.0 as f64 / 1000.0));
        self.family(&format!("{of}_cpus"), help, cpus);
        self.family(
            &format!("{of}_memory_bytes"),
            help,
            samples.iter().map(|(labels, amount)| (labels.clone(), amount.mem.0)),
        );
    }
}

fn label(key: &str, value: impl Display) -> String {
    format!("{key}=\"{value}\"")
}

pub fn render(books: &Books, pulse: &Pulse, now: Moment) -> String {
    let (mut page, overview) = (Page::default(), books.totals());
    page.single(
        "healthy",
        "1 while a scheduler leads and the journal is written.",
        u8::from(pulse.trouble(now).is_none()),
    );
    page.single("journal_batches_total", "Batches in the journal so far.", books.replica().revision());
    page.single("jobs", "Unfinished jobs.", overview.jobs);
    let tasks = [State::Pending, State::Running].map(|state| (label("state", state), overview.tasks.of(state)));
    page.family("tasks", "Unfinished tasks.", tasks);
    page.family(
        "events_total",
        "Events since this process started.",
        pulse.kinds.iter().map(|(kind, count)| (label("kind", kind), count)),
    );
    let ends = pulse.ends.iter().map(|(reason, count)| (label("reason", reason), count));
    page.family("attempts_ended_total", "Attempts that have ended since this process started.", ends);

    let states = [NodeState::Ready, NodeState::Draining, NodeState::Drained, NodeState::Stopped, NodeState::Lost];
    page.family(
        "nodes",
        "Nodes.",
        states.map(|state| (label("state", state), overview.nodes.get(&state).unwrap_or(&0))),
    );
    let nodes: Vec<_> =
        books.ledger().nodes().values().map(|node| (label("node", &node.name), node, books.levels(node))).collect();
    let levels = nodes.iter().flat_map(|(name, _, levels)| {
        Levels::NAMES
            .into_iter()
            .zip(levels.all())
            .map(move |(level, amount)| (format!("{name},{}", label("level", level)), amount))
    });
    page.amounts("node", "How each node is divided.", &levels.collect::<Vec<_>>());
    let aside = nodes.iter().filter(|(_, node, _)| node.set_aside.is_some()).count();
    page.single("nodes_set_aside", "Nodes that get no work for now, because they failed to start tasks.", aside);
    let work = nodes.iter().flat_map(|(name, node, _)| {
        [("harvested", node.harvest.harvested), ("lost", node.harvest.lost)].map(|(outcome, work)| {
            (format!("{name},{}", label("outcome", outcome)), work.cpu_time.duration().as_secs_f64())
        })
    });
    page.family("opportunistic_cpu_seconds_total", "CPU time of finished opportunistic attempts.", work);

    let queues = books.queue_views();
    let levels = queues.values().flat_map(|queue| {
        [
            ("share", &queue.share),
            ("allocated", &queue.allocated),
            ("opportunistic", &queue.opportunistic),
            ("used", &queue.used),
            ("demand", &queue.demand),
        ]
        .map(|(level, amount)| (format!("{},{}", label("queue", &queue.name), label("level", level)), amount))
    });
    page.amounts("queue", "What each queue is due, has and wants.", &levels.collect::<Vec<_>>());
    page.0
}
