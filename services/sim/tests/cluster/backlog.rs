//! Many separate jobs that wait, as a workflow tool submits them.

use std::sync::Arc;

use fastrand::Rng;
use neap_ledger::Replica;
use neap_messages::{
    ClassChoice, Revision,
    control::{Control, JobChange},
    inherited,
    journal::Entry,
    resize::SizeRange,
    upgrade::{Capability, JobOptions, NodeChoice},
};
use neap_sim::hungry_task;

use super::{capacity::start, memory::kept_by, *};

fn named(name: &str, mut job: JobSpec) -> JobSpec {
    job.name = Some(name.parse().unwrap());
    job
}

fn submit_many(sim: &mut Sim, count: usize, job: &JobSpec) -> Vec<JobId> {
    (0..count).map(|number| sim.submit(named(&format!("step-{number}"), job.clone()))).collect()
}

fn start_order(sim: &Sim) -> Vec<JobId> {
    sim.starts().iter().map(|attempt| attempt.job).collect()
}

#[test]
fn jobs_that_differ_only_in_name_and_command_are_planned_as_one_cohort() {
    let mut sim = cluster(&[1]);
    let mut two_gib = submit_many(&mut sim, 20, &array(1, 2, secs(1)));
    let three_gib = submit_many(&mut sim, 20, &array(1, 3, secs(1)));
    two_gib.push(sim.submit(array(1, 2, secs(7))));
    sim.run_for(secs(1));
    assert_eq!(sim.cohorts(), [two_gib, three_gib]);
}

#[test]
fn jobs_of_several_shapes_start_in_the_order_of_their_submission() {
    let mut sim = cluster(&[1]);
    let blocker = start(&mut sim, array(1, 1, secs(5)));
    let with_time_limit = |minutes: u64| {
        let mut job = array(1, 1, secs(1));
        Arc::make_mut(&mut job.work.launch).time_limit = Some(secs(60 * minutes).into());
        job
    };
    let jobs: Vec<JobId> = [1, 2, 2, 1, 1, 2, 1].map(|minutes| sim.submit(with_time_limit(minutes))).into();
    sim.run_for(secs(1));
    assert_eq!(sim.cohorts().len(), 2);
    sim.run_until(Sim::is_at_rest);
    assert_eq!(start_order(&sim), [vec![blocker], jobs].concat());
}

#[test]
fn a_job_that_fits_is_not_held_up_by_many_that_do_not() {
    let mut sim = cluster(&[4]);
    submit_many(&mut sim, 50, &array(1, 5, secs(1)));
    let small = submit_many(&mut sim, 3, &array(1, 1, FOREVER));
    sim.run_for(secs(1));
    assert_eq!(start_order(&sim), small);
}

#[test]
fn a_job_whose_priority_is_raised_passes_those_that_were_like_it() {
    let mut sim = cluster(&[1]);
    start(&mut sim, array(1, 1, secs(5)));
    let jobs = submit_many(&mut sim, 5, &array(1, 1, secs(1)));
    let mut change = JobChange::default();
    change.priority = Some(1);
    sim.control(jobs[3], Control::Update { change }).unwrap();
    sim.run_until(Sim::is_at_rest);
    assert_eq!(start_order(&sim)[1..], [jobs[3], jobs[0], jobs[1], jobs[2], jobs[4]]);
}

#[test]
fn a_waiting_job_starts_once_its_kind_turns_out_to_be_small_though_older_ones_stay_stuck() {
    let mut sim = cluster(&[1]);
    let tiny = hungry_task(SizeRange::default(), &[(secs(1), Memory::mib(4)), (secs(5), Memory::mib(4))]);
    let mut teacher = named("tiny", tiny.clone());
    teacher.work.size = Resources::new(Cpu(1), Memory::mib(64)).into();
    start(&mut sim, teacher);
    start(&mut sim, task(Resources::new(Cpu(1), Memory::mib(960)), FOREVER, &[0]));
    let unknown = submit_many(&mut sim, 3, &tiny);
    let learner = sim.submit(named("tiny", tiny));

    sim.run_until(|sim| state(sim, learner) == State::Succeeded);
    assert!(unknown.iter().all(|job| state(&sim, *job) == State::Pending));
}

#[test]
fn jobs_that_a_reboot_has_interrupted_wait_as_one_cohort_again() {
    let mut sim = cluster(&[5]);
    let jobs = submit_many(&mut sim, 5, &array(1, 1, FOREVER));
    sim.run_until(|sim| sim.starts().len() == jobs.len());
    sim.alter(&node(1), |facts| facts.configured.mem = Some(Memory::mib(512)));
    sim.reboot(&node(1));
    sim.run_until(|sim| sim.cohorts() == [jobs.clone()]);
}

/// A job that differs from the others in at most two ways, some of which bear on where it fits.
fn near_twin(random: &mut Rng) -> (JobSpec, JobOptions) {
    let range = SizeRange { max_mem: Some(Memory::gib(2)), ..SizeRange::default() };
    let mut job = hungry_task(range, &[(secs(1), Memory::mib(random.u64(10..600)))]);
    let mut options = JobOptions::default();
    for _ in 0..2 {
        let launch = Arc::make_mut(&mut job.work.launch);
        match random.u32(..24) {
            0 => job.priority = 1,
            1 => job.work.size = SizeRange::default(),
            2 => job.work.size = size(2).into(),
            3 => job.work.size.class = ClassChoice::Any,
            4 => job.work.node = Some(node(2)),
            5 => job.work.tasks = "1-3".parse().unwrap(),
            6 => job.recovery.requeue = false,
            7 => job.name = format!("kind-{}", random.u32(..3)).parse().ok(),
            8 => launch.time_limit = Some(secs(100).into()),
            9 => _ = launch.env.insert(inherited::MEM_IS_STATED.into(), "1".into()),
            10 => options.promise_top = true,
            11 => options.nodes = Some(NodeChoice::new([].into(), [node(1)].into()).into()),
            12 => _ = options.requires.insert(Capability::KEEPER_HANDOVER),
            _ => {}
        }
    }
    (job, options)
}

/// The watchdog compares what the jobs of each cohort need, after every batch.
#[test]
fn jobs_share_a_cohort_only_while_they_need_the_same() {
    for_each_seed(10, |seed| {
        let mut random = Rng::with_seed(seed);
        let mut sim = cluster(&[2, 3]);
        for _ in 0..40 {
            let (job, options) = near_twin(&mut random);
            sim.submit_with(job, options).unwrap();
        }
        assert!(sim.cohorts().iter().any(|cohort| cohort.len() > 1));
        sim.run_until(Sim::is_at_rest);
    });
}

/// A cluster without nodes, and with jobs that each have the same 10 KB of environment.
fn with_backlog(jobs: usize, marker: &str) -> Sim {
    let mut sim = Sim::new(1);
    for number in 0..jobs {
        let mut job = named(&format!("{marker}-{number}"), array(1, 1, Duration::from_millis(number as u64)));
        Arc::make_mut(&mut job.work.launch).env.insert(marker.into(), "x".repeat(10_000));
        sim.submit(job);
    }
    sim
}

#[test]
fn a_waiting_job_takes_little_memory_and_shares_its_environment() {
    const JOBS: usize = 500;
    // The cluster is dropped first, or the replica would share its parts of the jobs.
    let batches = with_backlog(JOBS, "memory").store().batches.clone();
    let (replica, bytes) = kept_by(|| {
        let mut replica = Replica::default();
        for (revision, batch) in (1..).zip(&batches) {
            replica.absorb(&Entry::Batch(Revision(revision), batch.clone())).unwrap();
        }
        replica
    });
    assert_eq!(replica.ledger().jobs().len(), JOBS);
    let for_each = bytes / JOBS as isize;
    assert!(for_each < 1500, "a job takes {for_each} bytes");
}

#[test]
fn a_snapshot_has_an_environment_once_and_gives_it_back_to_every_job() {
    const JOBS: usize = 40;
    let sim = with_backlog(JOBS, "snapshot");
    let snapshot = sim.views().replica().snapshot().encode();
    assert!(snapshot.len() < 10_000 + JOBS * 1_200, "it takes {} bytes", snapshot.len());

    let mut restored = Replica::default();
    restored.absorb(&Entry::Reset(Some(snapshot))).unwrap();
    assert_eq!(restored.ledger(), sim.ledger());
}
