use neap_messages::{
    Reason,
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

/// Points are tenths of a second, and MiB.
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

fn outcome(sim: &mut Sim, job: JobId) -> (State, u32, Option<Reason>) {
    sim.run_until(|sim| state(sim, job).is_final());
    (state(sim, job), view(sim, job, 0).attempt, view(sim, job, 0).reason)
}

const FIRST_TIME: (State, u32, Option<Reason>) = (State::Succeeded, 1, Some(Reason::Exited));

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
    assert_eq!((mib(&sim, job), outcome(&mut sim, job), kinds(&sim, "task_paused")), (64, FIRST_TIME, 0));
}

#[test]
fn the_top_of_the_range_is_a_limit() {
    let mut sim = cluster(&[2]);
    let job = sim.submit(hungry("64M..200M", &[(10, 300), (20, 300)]));
    assert_eq!(outcome(&mut sim, job), (State::Failed, 1, Some(Reason::Oom)));
}

#[test]
fn a_task_that_no_node_can_hold_fails_once_and_says_so() {
    let mut sim = cluster(&[1]);
    let job = sim.submit(hungry("64M..", &[(50, 2000), (60, 2000)]));
    assert_eq!(outcome(&mut sim, job), (State::Failed, 1, Some(Reason::Oom)));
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
    assert_eq!((sim.elapsed().as_secs(), running(&sim, urgent)), (10, 0));
    assert_eq!(outcome(&mut sim, job), FIRST_TIME);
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
    assert!(mib(&sim, job) >= 1500 && view(&sim, job, 0).node == Some(node(2)));
    assert_eq!(outcome(&mut sim, job), (State::Succeeded, 2, Some(Reason::Exited)));
}

#[test]
fn when_all_are_paused_the_least_important_leaves_at_once() {
    let mut sim = cluster(&[2]);
    let spec = hungry("64M..", &[(20, 1500), (30, 1500)]);
    let jobs = [0, 1].map(|priority| sim.submit(JobSpec { priority, ..spec.clone() }));
    assert_eq!(outcome(&mut sim, jobs[1]), FIRST_TIME);
    assert!(sim.elapsed() < secs(4) && preempted(&sim, jobs[0]));
    assert_eq!(outcome(&mut sim, jobs[0]).0, State::Succeeded);
}

#[test]
fn a_node_that_wants_room_back_shrinks_elastic_tasks_before_it_preempts() {
    let mut sim = cluster(&[2]);
    let job = start(&mut sim, hungry("64M..", &[(10, 1500), (4000, 1500), (4001, 500), (9000, 500)]));
    sim.run_for(secs(402));
    assert!(mib(&sim, job) > 1500 && sim.books().impact(&node(1), &to(1, Some(0))).unwrap().victims.is_empty());
    set(&mut sim, to(1, Some(0)));
    sim.run_for(secs(1));
    assert!(mib(&sim, job) < 600);
    assert_eq!(outcome(&mut sim, job), FIRST_TIME);
}

#[test]
fn without_the_bus_a_task_grows_as_far_as_its_node_has_room() {
    let mut sim = cluster(&[2]);
    start(&mut sim, array(1, 1, secs(10)));
    let job = start(&mut sim, hungry("64M..", &[(60, 1500), (70, 1500)]));
    sim.cut_off(Role::Node, "node-1");
    sim.run_for(secs(8));
    assert!((1024..1050).contains(&(sim.sizes_on(&node(1))[1].1.mem.0 >> 20)));
    sim.faults().cut_off.clear();
    assert_eq!(outcome(&mut sim, job), FIRST_TIME);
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
        assert_eq!((outcome(&mut sim, job), sim.elapsed().as_secs() < 12), (FIRST_TIME, true), "{request:?}");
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
    assert_eq!(outcome(&mut sim, job), FIRST_TIME);
}

/// Forty tasks on a node of 2 GiB, which each rise to a peak, stay, and fall.
fn crowd(sim: &mut Sim, seed: u64, span: impl Fn(u64) -> String) -> Vec<JobId> {
    let mut random = fastrand::Rng::with_seed(seed);
    let peaks = std::iter::repeat_with(|| random.u64(64..=512)).take(40);
    peaks.map(|peak| sim.submit(hungry(&span(peak), &[(15, peak), (30, peak), (45, 0)]))).collect()
}

/// How long the crowd takes, and the share of its sizes that it does not use.
fn time_and_slack(span: impl Fn(u64) -> String) -> (f64, f64) {
    let mut sim = cluster(&[2]);
    crowd(&mut sim, 1, span);
    let (mut sizes, mut uses) = (0, 0);
    while !sim.is_at_rest() {
        sim.run_for(Duration::from_millis(50));
        for (size, used) in sim.sizes_on(&node(1)) {
            (sizes, uses) = (sizes + size.mem.0, uses + used.mem.min(size.mem).0);
        }
    }
    (sim.elapsed().as_secs_f64(), 1.0 - uses as f64 / sizes as f64)
}

#[test]
fn elastic_sizes_do_nearly_as_well_as_knowing_every_peak() {
    let (largest, own) = (time_and_slack(|_| "512M".into()).0, time_and_slack(|peak| format!("{peak}M")).0);
    let (elastic, slack) = time_and_slack(|_| "64M..".into());
    assert!(1.5 * elastic <= largest && elastic <= 1.1 * own && slack <= 0.3, "{largest} {own} {elastic} {slack}");
}

fn throng(seed: u64) {
    let mut sim = Sim::new(seed);
    sim.start_planner(0);
    sim.add_node("node-1", room(2));
    let jobs = crowd(&mut sim, seed, |_| "64M..".into());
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
    for_each_seed(8, throng);
}
