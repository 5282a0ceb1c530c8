use neap_messages::{
    Millis, Reason,
    event::What,
    resize::{Holdup, Resizing, SizeChange, SizeRange},
    subject::Role,
};
use neap_sim::{Faults, hungry_task};

use super::{
    capacity::{preempted, set, start, to},
    resize::{ask, mem, resize},
    *,
};

/// A task with the memory range `span`. Each point of its `course` is a time in tenths of a second, and the use in MiB.
fn hungry(span: &str, course: &[(u64, u64)]) -> JobSpec {
    let course: Vec<_> =
        course.iter().map(|(time, mib)| (Duration::from_millis(100 * time), Memory::mib(*mib))).collect();
    hungry_task(SizeRange::from(size(1)).with(&mem(span).size), &course)
}

fn mib(sim: &Sim, job: JobId) -> u64 {
    view(sim, job, 0).size.mem.0 >> 20
}

fn is_paused(sim: &Sim, job: JobId) -> bool {
    matches!(view(sim, job, 0).holdup, Some(Holdup::Room { pause: Some(_), .. }))
}

#[derive(Debug, PartialEq)]
struct Outcome {
    state: State,
    attempts: u32,
    reason: Option<Reason>,
}

/// Waits for a job of one task to end.
fn outcome(sim: &mut Sim, job: JobId) -> Outcome {
    sim.run_until(|sim| state(sim, job).is_final());
    let task = view(sim, job, 0);
    Outcome { state: state(sim, job), attempts: task.attempt, reason: task.reason }
}

const SUCCEEDED_AT_ONCE: Outcome = Outcome { state: State::Succeeded, attempts: 1, reason: Some(Reason::Exited) };
const OUT_OF_MEMORY: Outcome = Outcome { state: State::Failed, attempts: 1, reason: Some(Reason::Oom) };

#[test]
fn a_task_grows_ahead_of_its_use_and_gives_its_room_back() {
    let mut sim = cluster(&[2]);
    let job = start(&mut sim, hungry("64M..1G", &[(10, 300), (50, 300), (51, 10), (100, 10)]));
    for _ in 0..400 {
        sim.run_for(Duration::from_millis(10));
        assert!(sim.sizes_on(&node(1)).iter().all(|(size, used)| used.fits_in(size)));
    }
    assert!((300..400).contains(&mib(&sim, job)));
    sim.run_for(secs(3));
    assert_eq!(mib(&sim, job), 64);
    assert_eq!(outcome(&mut sim, job), SUCCEEDED_AT_ONCE);
    assert_eq!(kinds(&sim, "task_paused"), 0);
}

#[test]
fn a_trim_is_called_off_if_use_rises_while_a_slow_disk_delays_it() {
    let mut sim = cluster(&[2]);
    let job = start(&mut sim, hungry("64M..1G", &[(10, 300), (50, 300), (51, 10), (100, 10), (101, 300), (9000, 300)]));
    sim.run_for(secs(4));
    sim.faults().disk_delay = secs(300);
    sim.run_for(secs(8));
    assert!(mib(&sim, job) >= 300);

    sim.faults().disk_delay = Duration::ZERO;
    sim.run_for(secs(400));
    assert_eq!(view(&sim, job, 0).holdup, None);
    assert_eq!(kinds(&sim, "task_paused"), 0);
}

#[test]
fn the_top_of_the_range_is_a_limit() {
    let mut sim = cluster(&[2]);
    let job = sim.submit(hungry("64M..200M", &[(10, 300), (20, 300)]));
    assert_eq!(outcome(&mut sim, job), OUT_OF_MEMORY);
}

#[test]
fn a_task_that_no_node_can_hold_fails_once_and_says_so() {
    let mut sim = cluster(&[1]);
    let job = sim.submit(hungry("64M..", &[(50, 2000), (60, 2000)]));
    assert_eq!(outcome(&mut sim, job), OUT_OF_MEMORY);
    assert_eq!(view(&sim, job, 0).note.unwrap(), "no node offers more than 1G");
}

#[test]
fn on_a_full_node_a_task_is_paused_and_goes_on_before_any_other_gets_the_room() {
    let mut sim = cluster(&[2]);
    start(&mut sim, array(1, 1, secs(10)));
    let job = start(&mut sim, hungry("64M..", &[(20, 1500), (30, 1500)]));
    sim.run_until(|sim| is_paused(sim, job));
    let urgent = sim.submit(JobSpec { priority: 9, ..array(1, 1, FOREVER) });
    sim.run_until(|sim| !is_paused(sim, job));
    assert_eq!(sim.elapsed().as_secs(), 10);
    assert_eq!(running(&sim, urgent), 0);
    assert_eq!(outcome(&mut sim, job), SUCCEEDED_AT_ONCE);
}

#[test]
fn at_the_deadline_a_paused_task_is_placed_again_at_a_larger_size() {
    let mut sim = cluster(&[2]);
    start(&mut sim, array(1, 1, FOREVER));
    let job = start(&mut sim, hungry("64M..", &[(20, 1500), (30, 1500)]));
    sim.add_node("node-2", room(4));
    sim.run_until(|sim| is_paused(sim, job));
    assert_eq!(sim.run_until(|sim| preempted(sim, job)).as_secs_f64().round(), 20.0);
    sim.run_for(secs(1));
    assert!(mib(&sim, job) >= 1500);
    assert!(view(&sim, job, 0).node == Some(node(2)));
    assert_eq!(outcome(&mut sim, job), Outcome { attempts: 2, ..SUCCEEDED_AT_ONCE });
}

#[test]
fn when_all_are_paused_the_least_important_leaves_at_once() {
    let mut sim = cluster(&[2]);
    let spec = hungry("64M..", &[(20, 1500), (30, 1500)]);
    let jobs = [0, 1].map(|priority| sim.submit(JobSpec { priority, ..spec.clone() }));
    assert_eq!(outcome(&mut sim, jobs[1]), SUCCEEDED_AT_ONCE);
    assert!(sim.elapsed() < secs(4));
    assert!(preempted(&sim, jobs[0]));
    assert_eq!(outcome(&mut sim, jobs[0]).state, State::Succeeded);
}

#[test]
fn a_node_that_wants_room_back_shrinks_elastic_tasks_before_it_preempts() {
    let mut sim = cluster(&[2]);
    let job = start(&mut sim, hungry("64M..", &[(10, 1500), (4000, 1500), (4001, 500), (9000, 500)]));
    sim.run_for(secs(402));
    assert!(mib(&sim, job) > 1500);
    assert!(sim.views().impact(&node(1), &to(1, Some(0))).unwrap().victims.is_empty());
    set(&mut sim, to(1, Some(0)));
    sim.run_for(secs(1));
    assert!(mib(&sim, job) < 600);
    assert_eq!(outcome(&mut sim, job), SUCCEEDED_AT_ONCE);
}

#[test]
fn without_the_bus_a_task_grows_as_far_as_its_node_has_room() {
    let mut sim = cluster(&[2]);
    start(&mut sim, array(1, 1, secs(10)));
    let job = start(&mut sim, hungry("64M..", &[(60, 1500), (70, 1500)]));
    sim.cut_off(Role::Node, "node-1");
    sim.run_for(secs(8));
    let (_, used) = &sim.sizes_on(&node(1))[1];
    assert!((Memory::mib(1024)..Memory::mib(1050)).contains(&used.mem));
    sim.faults().cut_off.clear();
    assert_eq!(outcome(&mut sim, job), SUCCEEDED_AT_ONCE);
}

#[test]
fn a_request_that_waits_does_not_keep_a_task_from_growing() {
    let cpu = Resizing { size: SizeChange::new("1000".parse().ok(), None), ..Resizing::default() };
    for request in [cpu, mem("1900M"), mem("128M")] {
        let mut sim = cluster(&[2]);
        start(&mut sim, array(1, 1, FOREVER));
        let job = start(&mut sim, hungry("64M..", &[(10, 300), (30, 300), (40, 600), (80, 600), (81, 50), (99, 50)]));
        sim.run_for(secs(2));
        ask(&mut sim, job, request).unwrap();
        assert_eq!(outcome(&mut sim, job), SUCCEEDED_AT_ONCE, "{request:?}");
        assert!(sim.elapsed().as_secs() < 12, "{request:?}");
        assert_eq!(mib(&sim, job) == 128, request == mem("128M"));
    }
}

#[test]
fn a_task_that_waits_for_a_large_fixed_size_stays_elastic_until_it_has_it() {
    let mut sim = cluster(&[4]);
    start(&mut sim, array(1, 2, secs(10)));
    let job = start(&mut sim, hungry("64M..", &[(10, 50), (30, 500), (200, 500)]));
    resize(&mut sim, job, "3G");
    sim.run_until(|sim| mib(sim, job) == 3072);
    assert_eq!(outcome(&mut sim, job), SUCCEEDED_AT_ONCE);
}

/// Forty tasks whose use rises to a peak, stays, and falls. `span` gives the memory range for a peak in MiB.
fn submit_forty(sim: &mut Sim, seed: u64, span: impl Fn(u64) -> String) -> Vec<JobId> {
    let mut random = fastrand::Rng::with_seed(seed);
    let peaks = std::iter::repeat_with(|| random.u64(64..=512)).take(40);
    peaks.map(|peak| sim.submit(hungry(&span(peak), &[(15, peak), (30, peak), (45, 0)]))).collect()
}

struct Run {
    seconds: f64,
    /// The part of the tasks' sizes that they did not use.
    slack: f64,
}

/// Runs the forty tasks on a node of 2 GiB.
fn run_forty(span: impl Fn(u64) -> String) -> Run {
    let mut sim = cluster(&[2]);
    submit_forty(&mut sim, 1, span);
    let mut sizes = 0;
    let mut uses = 0;
    while !sim.is_at_rest() {
        sim.run_for(Duration::from_millis(50));
        for (size, used) in sim.sizes_on(&node(1)) {
            sizes += size.mem.0;
            uses += used.mem.min(size.mem).0;
        }
    }
    Run { seconds: sim.elapsed().as_secs_f64(), slack: 1.0 - uses as f64 / sizes as f64 }
}

#[test]
fn elastic_sizes_do_nearly_as_well_as_knowing_every_peak() {
    let at_largest_peak = run_forty(|_| "512M".into()).seconds;
    let at_own_peak = run_forty(|peak| format!("{peak}M")).seconds;
    let Run { seconds: elastic, slack } = run_forty(|_| "64M..".into());
    assert!(1.5 * elastic <= at_largest_peak, "{elastic} s against {at_largest_peak} s");
    assert!(elastic <= 1.1 * at_own_peak, "{elastic} s against {at_own_peak} s");
    assert!(slack <= 0.3, "{slack}");
}

fn overload(seed: u64) {
    let mut sim = Sim::new(seed);
    sim.start_planner(0);
    sim.add_node("node-1", room(2));
    let jobs = submit_forty(&mut sim, seed, |_| "64M..".into());
    *sim.faults() = Faults { loss: 0.1, duplication: 0.1, delay: Duration::from_millis(300), ..Faults::default() };
    for _ in 0..3 {
        sim.run_for(Duration::from_millis(700 + 10 * (seed % 100)));
        sim.start_agent(&node(1));
    }
    *sim.faults() = Faults::default();
    sim.run_until(Sim::is_at_rest);
    assert!(jobs.iter().all(|job| state(&sim, *job) == State::Succeeded));
    assert!(!sim.events().iter().any(|event| matches!(event.what, What::TaskEnded { reason: Reason::Oom, .. })));
}

#[test]
fn far_more_elastic_work_than_fits_all_finishes_through_lost_messages_and_restarts() {
    for_each_seed(8, overload);
}

#[test]
fn the_time_for_which_a_task_is_paused_does_not_count_against_its_limit() {
    for (work, end) in [(secs(8), State::Succeeded), (secs(12), State::Failed)] {
        let mut sim = cluster(&[4]);
        let other = sim.submit(array(1, 3, secs(30)));
        sim.run_until(|sim| running(sim, other) == 1);
        let mut job = hungry_task(SizeRange::default(), &[(secs(4), Memory::gib(2)), (work, Memory::gib(2))]);
        std::sync::Arc::make_mut(&mut job.work.launch).time_limit = Some(Millis::secs(10));
        let job = sim.submit(job);
        sim.run_until(|sim| state(sim, job).is_final());
        assert_eq!(kinds(&sim, "task_unpaused"), 1);
        assert_eq!(state(&sim, job), end);
    }
}
