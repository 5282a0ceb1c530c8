//! Sizes that are learnt from earlier jobs of the same kind, and from siblings.

use std::sync::Arc;

use neap_ledger::Replica;
use neap_messages::{
    ClassChoice, Code, KindName, inherited,
    journal::Entry,
    kinds::KindView,
    planner::Misfit,
    resize::SizeRange,
    upgrade::{JobOptions, Level},
    view::Waiting,
};
use neap_scheduler::Settings;
use neap_sim::{hungry_task, steady_task};

use super::{capacity::start, resize::mem, *};

/// A job named `work` of the default size. It rises to its peak in a second, and stays there for another.
fn work(peak_mib: u64) -> JobSpec {
    let peak = Memory::mib(peak_mib);
    let mut job = hungry_task(SizeRange::default(), &[(secs(1), peak), (secs(2), peak)]);
    job.name = Some("work".parse().unwrap());
    job
}

fn with_range(range: &str, mut job: JobSpec) -> JobSpec {
    job.work.size = job.work.size.with(&mem(range).size);
    job
}

fn run(sim: &mut Sim, job: JobSpec) -> JobId {
    let job = sim.submit(job);
    sim.run_until(|sim| state(sim, job).is_final());
    job
}

/// The MiB with which the job's task starts. The job is then cancelled, and so teaches nothing.
fn first_mib(sim: &mut Sim, job: JobSpec) -> u64 {
    let job = start(sim, job);
    let mib = view(sim, job, 0).size.mem.0 >> 20;
    sim.cancel(job, None).unwrap();
    sim.run_until(|sim| state(sim, job).is_final());
    mib
}

fn table(sim: &Sim) -> Vec<KindView> {
    sim.views().kinds(&sim.caller, None).kinds
}

#[test]
fn a_task_starts_with_what_its_kind_has_needed_within_the_range_that_was_given() {
    let mut sim = cluster(&[4]);
    assert_eq!(first_mib(&mut sim, work(1)), 256);
    run(&mut sim, work(1000));
    assert_eq!(first_mib(&mut sim, work(1)), 1100);
    assert_eq!(first_mib(&mut sim, with_range("64M..512M", work(1))), 512);
    assert_eq!(first_mib(&mut sim, with_range("2G..", work(1))), 2048);
    assert_eq!(first_mib(&mut sim, with_range("100M", work(1))), 100);
    assert_eq!(first_mib(&mut sim, JobSpec { name: Some("other".parse().unwrap()), ..work(1) }), 256);
}

#[test]
fn an_opportunistic_task_waits_for_no_more_than_its_node_has_although_services_have_booked_every_cpu() {
    let mut sim = cluster(&[4]);
    run(&mut sim, work(3900));
    let mut idle = steady_task(Resources::new(Cpu::cores(1000), Memory::mib(64)), &Resources::default(), FOREVER);
    idle.recovery.service = true;
    start(&mut sim, idle);
    let mut opportunistic = work(100);
    opportunistic.work.size.class = ClassChoice::Opportunistic;
    let job = sim.submit(opportunistic);
    sim.run_for(secs(120));
    assert_eq!(state(&sim, job), State::Succeeded);
}

#[test]
fn the_default_is_only_a_first_guess_unless_it_was_stated() {
    let mut sim = cluster(&[4]);
    run(&mut sim, work(50));
    assert_eq!(first_mib(&mut sim, work(1)), 58);
    let job = run(&mut sim, work(50));
    assert_eq!(view(&sim, job, 0).range, SizeRange::default());

    let mut stated = work(1);
    Arc::make_mut(&mut stated.work.launch).env.insert(inherited::MEM_IS_STATED.into(), "1".into());
    assert_eq!(first_mib(&mut sim, stated), 256);
}

#[test]
fn twelve_growing_tasks_learn_from_their_siblings_and_run_undisturbed_the_second_time() {
    let mut sim = cluster(&[1]);
    let mut job = work(400);
    job.work.tasks = (0..12).map(TaskIndex).collect();
    run(&mut sim, job.clone());
    let restarts = kinds(&sim, "task_requeued");
    let pauses = kinds(&sim, "task_paused");
    assert!((1..=3).contains(&restarts), "{restarts}");

    let second = run(&mut sim, job);
    assert_eq!(state(&sim, second), State::Succeeded);
    assert_eq!(kinds(&sim, "task_requeued"), restarts);
    assert_eq!(kinds(&sim, "task_paused"), pauses);
}

#[test]
fn a_running_task_teaches_and_one_that_is_cancelled_or_fails_does_not() {
    let mut sim = cluster(&[4]);
    let long = JobSpec {
        name: work(1).name,
        ..hungry_task(SizeRange::default(), &[(secs(1), Memory::gib(1)), (FOREVER, Memory::gib(1))])
    };
    let long = start(&mut sim, long);
    sim.run_for(secs(3));
    assert!((1024..=1127).contains(&first_mib(&mut sim, work(1))));

    sim.cancel(long, None).unwrap();
    let leak = run(&mut sim, with_range("64M..500M", work(900)));
    assert_eq!(state(&sim, leak), State::Failed);
    assert_eq!(table(&sim), []);
}

#[test]
fn the_size_follows_a_need_that_falls_and_one_that_rises() {
    let mut sim = cluster(&[4]);
    run(&mut sim, work(1000));
    run(&mut sim, work(100));
    assert_eq!(first_mib(&mut sim, work(1)), 1100);
    for _ in 0..2 {
        run(&mut sim, work(100));
    }
    assert_eq!(first_mib(&mut sim, work(1)), 110);
    run(&mut sim, work(100));
    assert_eq!(table(&sim)[0].peak, Memory::mib(100));
    run(&mut sim, work(1000));
    assert_eq!(first_mib(&mut sim, work(1)), 1100);
}

#[test]
fn where_peaks_vary_tasks_start_small_and_leave_each_other_room_to_grow() {
    let mut sim = cluster(&[2]);
    let slow = |peak_mib| {
        let course = [(secs(1), Memory::mib(peak_mib)), (secs(61), Memory::mib(peak_mib))];
        JobSpec { name: work(1).name, ..hungry_task(SizeRange::default(), &course) }
    };
    for peak in [900, 100, 850, 900] {
        run(&mut sim, slow(peak));
    }
    let jobs = [(); 3].map(|()| sim.submit(slow(850)));
    sim.run_for(Duration::from_millis(50));
    assert_eq!(view(&sim, jobs[0], 0).size.mem, Memory::mib(110));
    let why = sim.views().why_waiting(&sim.ledger().jobs()[&jobs[2]]);
    assert!(matches!(&why, Some(Waiting::NoRoom { nodes, .. }) if nodes[0].misfit == Misfit::Expected), "{why:?}");
    sim.run_until(Sim::is_at_rest);
    assert_eq!(kinds(&sim, "task_paused"), 0);
}

#[test]
fn a_learnt_size_that_can_never_be_had_does_not_keep_a_task_waiting() {
    let mut sim = cluster(&[4]);
    run(&mut sim, work(3500));
    let mut service = array(1, 2, FOREVER);
    service.recovery.service = true;
    start(&mut sim, service);
    assert_eq!(first_mib(&mut sim, work(1)), 2048);

    // This one could be a pipeline's head job, which waits for the others.
    start(&mut sim, array(1, 1, FOREVER));
    assert_eq!(first_mib(&mut sim, work(1)), 1024);
}

#[test]
fn a_task_that_is_nothing_like_its_kind_gives_its_room_up_for_a_paused_neighbour_or_in_time() {
    let small = || JobSpec {
        name: work(1).name,
        ..hungry_task(SizeRange::default(), &[(secs(1), Memory::mib(100)), (FOREVER, Memory::mib(100))])
    };
    let mut sim = cluster(&[4]);
    run(&mut sim, work(3000));
    let first = start(&mut sim, small());
    sim.run_for(secs(15));
    assert_eq!(view(&sim, first, 0).size.mem, Memory::mib(3300));
    let neighbour = run(&mut sim, JobSpec { name: None, ..work(2000) });
    assert_eq!(view(&sim, neighbour, 0).attempt, 1);

    let second = start(&mut sim, small());
    sim.run_for(secs(610));
    assert!(view(&sim, second, 0).size.mem < Memory::mib(200));
}

#[test]
fn a_task_that_outgrew_its_node_starts_again_with_less_than_it_wishes_for_if_that_is_all_there_is() {
    let mut sim = cluster(&[4]);
    start(&mut sim, array(1, 1, FOREVER));
    let neighbour = start(&mut sim, array(1, 1, FOREVER));
    let job = start(&mut sim, work(2500));
    sim.run_until(|sim| kinds(sim, "task_requeued") == 1);
    sim.cancel(neighbour, None).unwrap();
    sim.run_until(|sim| running(sim, job) == 1);
    assert_eq!(view(&sim, job, 0).size.mem, Memory::gib(3));
    sim.run_until(|sim| state(sim, job) == State::Succeeded);
}

#[test]
fn the_table_outlasts_the_history_and_a_snapshot_and_is_each_user_s_own() {
    let mut sim = Sim::with_settings(1, Settings { history_jobs: 0, ..Settings::default() });
    sim.start_planner(0);
    sim.add_node("node-1", room(4));
    sim.submit(work(1000));
    sim.run_until(|sim| sim.ledger().last_job() == JobId(1) && sim.ledger().jobs().is_empty());
    let mut restored = Replica::with_archive();
    restored.absorb(&Entry::Reset(Some(sim.views().replica().snapshot().encode()))).unwrap();
    assert_eq!(restored.ledger().kinds(), sim.ledger().kinds());
    assert_eq!(table(&sim)[0].peak, Memory::mib(1000));

    let kind: KindName = "work".parse().unwrap();
    let owner = std::mem::replace(&mut sim.caller.name, "other".parse().unwrap());
    assert_eq!(table(&sim), []);
    assert_eq!(sim.forget_kind(kind.clone()).unwrap_err().code, Code::NotFound);
    sim.caller.name = owner;
    sim.forget_kind(kind).unwrap();
    assert_eq!(table(&sim), []);
}

#[test]
fn a_user_s_oldest_kind_makes_way_for_a_new_one() {
    let mut sim = cluster(&[4]);
    for number in 0..1001 {
        let mut job = steady_task(size(1), &Resources::new(Cpu(0), Memory::mib(5)), Duration::from_millis(1));
        job.name = format!("kind-{number}").parse().ok();
        run(&mut sim, job);
    }
    let kinds = &sim.ledger().kinds().by_owner()[&sim.caller.name];
    assert_eq!(kinds.len(), 1000);
    assert!(!kinds.contains_key(&"kind-0".parse().unwrap()));
}

#[test]
fn nothing_is_learnt_before_the_upgrade_is_finished() {
    let mut sim = Sim::at_level_1(1);
    sim.start_planner(0);
    sim.add_node("node-1", room(4));
    let mut options = JobOptions::default();
    options.kind = "work".parse().ok();
    assert_eq!(sim.submit_with(work(1), options).unwrap_err().code, Code::Conflict);
    run(&mut sim, work(1000));
    assert_eq!(table(&sim), []);

    sim.caller.operator = true;
    sim.raise_level(Level::HIGHEST).unwrap();
    run(&mut sim, work(1000));
    assert_eq!(table(&sim).len(), 1);
}
