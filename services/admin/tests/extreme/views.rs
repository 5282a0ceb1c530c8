//! Admin's views of a cluster whose jobs, nodes and queues are as large as the scheduler takes them.

use std::{collections::BTreeMap, time::Duration};

use neap_admin::Fit;
use neap_messages::{
    Cpu, JobId, JobSpec, Label, Memory, QueueName, Resources,
    admin::Jobs,
    codec::Format,
    command::Action,
    inbox::{Inbox, ToAdmin},
    limits,
};
use neap_sim::{Sim, task};
use serde::Serialize;

use crate::{generator::Generator, within_proportion};

const NATS_LIMIT: usize = 1 << 20;
const SEEDS: u64 = 3;
const MESSAGES_PER_VERB: usize = 12;
const FOREVER: Duration = Duration::from_secs(1_000_000);

fn cluster(nodes: usize) -> Sim {
    let mut sim = Sim::new(1);
    sim.caller.operator = true;
    for number in 1..=nodes {
        sim.add_node(&format!("node-{number}"), Resources::new(Cpu::cores(4), Memory::gib(4)));
    }
    sim
}

fn job_of(mib: u64) -> JobSpec {
    task(Resources::new(Cpu(1), Memory::mib(mib)), FOREVER, &[0])
}

fn job_with_every_label(tasks: &str) -> JobSpec {
    let label = |number: usize| format!("{number:064}").parse::<Label>().unwrap();
    let mut job = job_of(1);
    job.work.node_labels = (0..limits::LABELS).map(|number| (label(number), label(number))).collect();
    job.work.tasks = tasks.parse().unwrap();
    job
}

#[track_caller]
fn assert_fits(reply: &impl Serialize) {
    for format in [Format::MessagePack, Format::Json] {
        let bytes = format.encode(reply).len();
        assert!(bytes < NATS_LIMIT, "a reply takes {bytes} bytes in {format:?}");
    }
}

/// Does what admin's handler would do with the message, but for the waiting.
fn serve(sim: &mut Sim, message: ToAdmin) {
    let views = sim.views();
    match message {
        ToAdmin::Submit(submit) => _ = sim.command(Action::Submit { job: submit.job }),
        ToAdmin::Overview(_) => assert_fits(&views.overview().fitted()),
        ToAdmin::Jobs(jobs) => assert_fits(&views.jobs(&sim.caller, &jobs).fitted()),
        ToAdmin::Nodes(nodes) => assert_fits(&views.nodes(&nodes).fitted()),
        ToAdmin::Queues(queues) => assert_fits(&views.queues(queues.from.as_ref()).fitted()),
        ToAdmin::Asks(asks) => assert_fits(&views.asks(&asks.queue, asks.from).fitted()),
        ToAdmin::SetNode(set) => assert_fits(&views.impact(&set.node, &set.change).map(Fit::fitted)),
        ToAdmin::Status(status) => {
            if let Ok(job) = views.find(&sim.caller, &status.job) {
                assert_fits(&views.tasks(&sim.caller, job, &status.filter).fitted());
            }
        }
        ToAdmin::Logs(logs) => {
            if let Ok(job) = views.find(&sim.caller, &logs.job) {
                assert_fits(&views.locate(job, logs.index, logs.attempt));
            }
        }
        ToAdmin::Resize(resize) => {
            if let Ok(job) = views.find(&sim.caller, &resize.job) {
                assert_fits(&views.resized(job, resize.index, &resize.resizing, 1));
            }
        }
        _ => {}
    }
}

#[test]
fn no_query_makes_a_view_panic_or_outgrow_a_message() {
    for seed in 0..SEEDS {
        let mut sim = cluster(1);
        sim.submit(job_with_every_label("0-1999999"));
        let (mut generator, routes) = Generator::of::<ToAdmin>(seed);
        for _ in 0..MESSAGES_PER_VERB {
            for route in &routes {
                let json = generator.message(route);
                let Ok(mut message) = ToAdmin::decode(route.verb, route.sender, Format::Json, &json) else { continue };
                if let ToAdmin::Submit(submit) = &mut message {
                    // Nearly every job would be refused for one of its many fields, so it takes only some from the message.
                    let mut job = job_of(1);
                    job.priority = submit.job.priority;
                    job.work.tasks = submit.job.work.tasks.clone();
                    job.work.size = submit.job.work.size.clone();
                    job.work.max_parallel = submit.job.work.max_parallel;
                    submit.job = job;
                }
                within_proportion(route.verb, json.len(), || serve(&mut sim, message));
            }
        }
        assert!(sim.ledger().jobs().len() > 1, "no extreme job was taken with the seed {seed}");
    }
}

#[test]
fn a_planner_is_shown_every_waiting_job_however_many_labels_they_have() {
    const JOBS: u64 = 12;
    let mut sim = cluster(1);
    for _ in 0..JOBS {
        sim.submit(job_with_every_label("1-20"));
    }
    sim.run_for(Duration::from_secs(1));
    let mut shown: BTreeMap<JobId, usize> = BTreeMap::new();
    let mut from = Some(JobId(0));
    while let Some(first) = from {
        let page = sim.views().asks(&QueueName::default(), first).fitted();
        assert!(Format::Json.encode(&page.tasks).len() <= limits::MESSAGE_BYTES + page.tasks.len() + 1);
        for task in &page.tasks {
            *shown.entry(task.job).or_default() += 1;
        }
        from = page.next;
    }
    assert_eq!(shown, (1..=JOBS).map(|job| (JobId(job), 20)).collect());
}

#[test]
fn jobs_that_need_the_same_are_explained_once_and_as_they_would_be_alone() {
    const NODES: usize = 40;
    const JOBS: u64 = 40;
    let mut sim = cluster(NODES);
    for job in 0..JOBS {
        sim.submit(job_of(8192 + job % 2));
    }
    sim.run_for(Duration::from_secs(1));
    let views = sim.views();

    let mut page = None;
    let together = allocation_counter::measure(|| page = Some(views.jobs(&sim.caller, &Jobs::default())));
    let mut each = Vec::new();
    let alone = allocation_counter::measure(|| {
        each.extend(views.ledger().jobs().values().map(|job| views.job_view(&sim.caller, job)));
    });
    assert_eq!(page.unwrap().jobs, each);
    // Each node that is too small costs an allocation, for the name of the resource.
    assert!(together.count_total < alone.count_total / 2, "{together:?} against {alone:?}");
}

#[test]
fn a_page_ends_early_when_its_jobs_are_costly_to_explain() {
    const NODES: usize = 400;
    const JOBS: u64 = 260;
    let mut sim = cluster(NODES);
    for job in 0..JOBS {
        sim.submit(job_of(8192 + job));
    }
    sim.run_until(|sim| {
        sim.views().ledger().jobs().len() as u64 == JOBS && sim.views().ledger().nodes().len() == NODES
    });

    let first = sim.views().jobs(&sim.caller, &Jobs::default());
    let second = sim.views().jobs(&sim.caller, &Jobs { all: false, from: first.next.unwrap() });
    let listed: Vec<u64> = first.jobs.iter().chain(&second.jobs).map(|job| job.id.0).collect();
    assert_eq!(listed, Vec::from_iter(1..=JOBS));
}
