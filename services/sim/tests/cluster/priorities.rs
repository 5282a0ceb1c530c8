//! A user's own priority gains them nothing against other users, unless the queue allows it.

use neap_messages::{ClassChoice, Code, upgrade::JobOptions};
use neap_sim::steady_task;

use super::{
    capacity::{set, start, to},
    queue_rules::{set_rules, update},
    queues,
    resize::{gib, resize},
    *,
};

fn start_as(sim: &mut Sim, user: &str, priority: i32, job: JobSpec) -> JobId {
    act_as(sim, user);
    start(sim, JobSpec { priority, ..job })
}

/// Ben's task is the oldest, and Ada's with the highest priority the newest.
fn ben_then_ada(sim: &mut Sim, job: &JobSpec) -> [JobId; 3] {
    [("ben", 0), ("ada", 5), ("ada", 9)].map(|(user, priority)| start_as(sim, user, priority, job.clone()))
}

fn shrink(sim: &mut Sim, gib: u64) {
    set(sim, to(gib, Some(0)));
    sim.run_for(secs(3));
}

#[test]
fn a_shrinking_node_takes_from_the_user_with_the_newest_task_the_one_that_matters_least_to_them() {
    let mut sim = cluster(&[3]);
    let jobs = ben_then_ada(&mut sim, &array(1, 1, FOREVER));
    shrink(&mut sim, 2);
    assert_eq!(jobs.map(|job| running(&sim, job)), [1, 0, 1]);
    shrink(&mut sim, 1);
    assert_eq!(jobs.map(|job| running(&sim, job)), [1, 0, 0]);
}

#[test]
fn a_queue_that_allows_priorities_makes_them_count_also_for_tasks_that_are_running() {
    let mut sim = cluster(&[3]);
    let jobs = ben_then_ada(&mut sim, &array(1, 1, FOREVER));
    set_rules(&mut sim, "default", |rules| rules.max_priority = Some(9));
    shrink(&mut sim, 2);
    assert_eq!(jobs.map(|job| running(&sim, job)), [0, 1, 1]);

    let too_high = JobSpec { priority: 10, ..array(1, 1, FOREVER) };
    assert_eq!(sim.submit_with(too_high, JobOptions::default()).unwrap_err().code, Code::OverLimit);
    assert_eq!(update(&mut sim, jobs[1], |change| change.priority = Some(10)), Some(Code::OverLimit));
}

#[test]
fn the_tasks_of_a_queue_whose_highest_priority_is_negative_go_first() {
    let mut sim = cluster(&[2]);
    set_rules(&mut sim, "spare", |rules| rules.max_priority = Some(-1));
    let spare = start_as(&mut sim, "ben", 0, JobSpec { queue: "spare".parse().unwrap(), ..array(1, 1, FOREVER) });
    let newer = start_as(&mut sim, "ada", 0, array(1, 1, FOREVER));
    shrink(&mut sim, 1);
    assert_eq!([spare, newer].map(|job| running(&sim, job)), [0, 1]);
}

#[test]
fn preemption_for_a_minimum_goes_by_the_same_rule() {
    let mut sim = cluster(&[3]);
    queues::set(&mut sim, "product", queues::min(1));
    let jobs = ben_then_ada(&mut sim, &array(1, 1, FOREVER));
    queues::submit_to(&mut sim, "product", array(1, 1, FOREVER));
    sim.run_for(secs(20));
    assert_eq!(jobs.map(|job| running(&sim, job)), [1, 0, 1]);
}

#[test]
fn eviction_goes_by_the_same_rule() {
    let mut sim = cluster(&[8]);
    let mut job = steady_task(size(1), &size(1), FOREVER);
    job.work.size.class = ClassChoice::Opportunistic;
    job.recovery.requeue = false;
    let jobs = ben_then_ada(&mut sim, &job);
    start(&mut sim, steady_task(size(5), &size(5), FOREVER));
    sim.run_for(secs(10));
    assert_eq!(jobs.map(|job| running(&sim, job)), [1, 0, 1]);
}

#[test]
fn a_high_priority_takes_another_users_reserved_room_only_where_the_queue_allows_it() {
    let mut sim = cluster(&[8]);
    let growing = start_as(&mut sim, "ben", 0, array(1, 1, FOREVER));
    start_as(&mut sim, "ben", 0, array(1, 2, FOREVER));
    resize(&mut sim, growing, "7G");
    act_as(&mut sim, "ada");
    let urgent = sim.submit(JobSpec { priority: 1000, ..array(1, 4, FOREVER) });
    sim.run_for(secs(5));
    assert_eq!(running(&sim, urgent), 0);

    set_rules(&mut sim, "default", |rules| rules.max_priority = Some(1000));
    sim.run_for(secs(2));
    assert_eq!(running(&sim, urgent), 1);
}

#[test]
fn a_high_priority_does_not_put_an_increase_before_another_users() {
    let mut sim = cluster(&[5]);
    let in_the_way = start_as(&mut sim, "cy", 0, array(1, 2, FOREVER));
    let jobs = ben_then_ada(&mut sim, &array(1, 1, FOREVER));
    sim.caller.operator = true;
    for job in jobs {
        resize(&mut sim, job, "2G");
    }
    sim.cancel(in_the_way, None).unwrap();
    sim.run_for(secs(3));
    assert_eq!(jobs.map(|job| gib(&sim, job)), [2, 1, 2]);
}

#[test]
fn a_job_passes_its_owners_reservation_only_while_no_other_user_waits() {
    let mut sim = cluster(&[8]);
    let growing = start_as(&mut sim, "ada", 0, array(1, 1, FOREVER));
    start_as(&mut sim, "ada", 0, array(1, 2, FOREVER));
    resize(&mut sim, growing, "7G");
    act_as(&mut sim, "ben");
    let rival = sim.submit(array(1, 1, FOREVER));
    act_as(&mut sim, "ada");
    let urgent = sim.submit(JobSpec { priority: 1, ..array(1, 1, FOREVER) });
    sim.run_for(secs(5));
    assert_eq!([rival, urgent].map(|job| running(&sim, job)), [0, 0]);

    act_as(&mut sim, "ben");
    sim.cancel(rival, None).unwrap();
    sim.run_for(secs(2));
    assert_eq!(running(&sim, urgent), 1);
}
