use neap_ledger::Replica;
use neap_messages::{
    ClassChoice, Code, Millis, Timestamp,
    command::Caller,
    journal::Entry,
    resize::SizeRange,
    resize::{Resizing, SizeChange},
    subject::Role,
    upgrade::Level,
    usage::{AskUsage, UsageBy, UsageRow},
};
use neap_sim::{hungry_task, steady_task};

use super::{capacity::start, queues::submit_to, resize::resize, *};

const GIB: f64 = (1u64 << 30) as f64;

pub fn rows(sim: &Sim, by: UsageBy) -> Vec<UsageRow> {
    between(sim, by, None, None)
}

fn between(sim: &Sim, by: UsageBy, since: Option<Timestamp>, until: Option<Timestamp>) -> Vec<UsageRow> {
    sim.views().usage(&sim.caller, &AskUsage::new(by, since, until)).unwrap().rows
}

fn only_row(sim: &Sim) -> UsageRow {
    let [row] = rows(sim, UsageBy::User).try_into().unwrap();
    row
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= expected / 100.0, "{found} is not {expected}");
}

/// A task of 2 CPUs and 2G that uses 1 CPU and 1G.
fn half_used(time: Duration) -> JobSpec {
    let size = Resources::new(Cpu::cores(2), Memory::gib(2));
    steady_task(size, &Resources::new(Cpu::cores(1), Memory::gib(1)), time)
}

#[test]
fn what_is_booked_and_what_is_used_are_counted_for_user_queue_kind_and_node() {
    let mut sim = cluster(&[]);
    let mut with_gpus = room(8);
    with_gpus.counted.insert("gpu".parse().unwrap(), 2);
    sim.add_node("node-1", with_gpus.clone());
    act_as(&mut sim, "ada");
    let mut job = JobSpec { name: "align".parse().ok(), ..half_used(secs(100)) };
    job.work.size.least.counted = with_gpus.counted;
    let job = submit_to(&mut sim, "lab", job);
    sim.run_until(|sim| state(sim, job) == State::Succeeded);

    for (by, key) in
        [(UsageBy::User, "ada"), (UsageBy::Queue, "lab"), (UsageBy::Kind, "align"), (UsageBy::Node, "node-1")]
    {
        let [row] = rows(&sim, by).try_into().unwrap();
        assert_eq!(row.key, key);
        assert_near(row.cpu_seconds, 100.0);
        assert_near(row.cpu_booked_seconds, 200.0);
        assert_near(row.mem_used_byte_seconds, 100.0 * GIB);
        assert_near(row.mem_booked_byte_seconds, 200.0 * GIB);
        assert_near(row.gpu_seconds, 200.0);
        assert_eq!(row.attempts, 1);
        assert_eq!(row.jobs_succeeded, if by == UsageBy::Node { None } else { Some(1) });
    }
    assert_eq!(view(&sim, job, 0).cpu_time, Some(sim.ledger().jobs()[&job].progress.cpu_time));
}

#[test]
fn memory_counts_as_it_changes_and_not_at_its_last_size_or_its_peak() {
    let mut sim = cluster(&[8]);
    let job = start(&mut sim, hungry_task(size(1), &[(secs(100), Memory::gib(1))]));
    sim.run_for(secs(50));
    resize(&mut sim, job, "3G");
    sim.run_until(Sim::is_at_rest);
    assert_near(only_row(&sim).mem_used_byte_seconds, 50.0 * GIB);
    assert!((only_row(&sim).mem_booked_byte_seconds / GIB - 200.0).abs() < 4.0);
}

#[test]
fn a_running_task_counts_and_a_period_gets_its_own_part_of_it() {
    let mut sim = cluster(&[8]);
    start(&mut sim, half_used(FOREVER));
    sim.run_for(secs(1000));
    let since = sim.wall_time();
    sim.run_for(secs(500));
    let until = sim.wall_time();
    sim.run_for(secs(300));

    let [period] = between(&sim, UsageBy::User, Some(since), Some(until)).try_into().unwrap();
    assert_near(period.cpu_seconds, 500.0);
    assert_eq!(period.jobs, Some(0));
    assert!((1740.0..=1801.0).contains(&only_row(&sim).cpu_seconds));
    let backwards = AskUsage::new(UsageBy::User, Some(until), Some(since));
    assert_eq!(sim.views().usage(&sim.caller, &backwards).unwrap_err().code, Code::Invalid);
}

#[test]
fn every_attempt_counts_and_usage_outlives_the_history_and_a_snapshot() {
    let mut sim = Sim::with_settings(1, neap_scheduler::Settings { history_jobs: 1, ..Default::default() });
    sim.start_planner(0);
    sim.add_node("node-1", room(8));
    for _ in 0..3 {
        let mut job = task(size(1), secs(10), &[1, 1, 0]);
        job.recovery.retries = 2;
        sim.submit(job);
    }
    sim.submit(task(size(1), secs(10), &[1]));
    sim.run_until(|sim| sim.is_at_rest() && sim.ledger().jobs().len() == 1);

    let row = only_row(&sim);
    assert_eq!(row.attempts, 10);
    assert_near(row.run_seconds, 100.0);
    assert_eq!([row.jobs, row.jobs_succeeded, row.jobs_failed], [Some(4), Some(3), Some(1)]);
    let mut restored = Replica::with_archive();
    restored.absorb(&Entry::Reset(Some(sim.views().replica().snapshot().encode()))).unwrap();
    assert_eq!(restored.usage().rows(UsageBy::User, None, None, |_| true), [row]);
}

#[test]
fn what_a_task_uses_after_its_node_was_given_up_counts_as_lost_once_the_node_is_back() {
    let mut sim = cluster(&[8]);
    let mut job = half_used(FOREVER);
    job.recovery.requeue = false;
    start(&mut sim, job);
    sim.run_for(secs(100));
    sim.cut_off(Role::Node, "node-1");
    sim.run_for(secs(200));
    assert_eq!(kinds(&sim, "node_lost"), 1);
    assert!((90.0..=101.0).contains(&only_row(&sim).cpu_seconds));

    *sim.faults() = Default::default();
    sim.run_until(|sim| sim.running_on(&node(1)).is_empty());
    sim.run_for(secs(2));
    let row = only_row(&sim);
    assert_near(row.cpu_seconds, 301.0);
    assert_eq!(row.lost_cpu_seconds, row.cpu_seconds);
    assert_eq!(row.attempts, 1);
}

#[test]
fn a_keepers_death_loses_nothing_that_its_agent_had_heard() {
    let mut sim = cluster(&[8]);
    let mut job = half_used(FOREVER);
    job.recovery.requeue = false;
    start(&mut sim, job);
    sim.run_for(secs(500));
    sim.kill_keeper(&node(1));
    sim.run_until(Sim::is_at_rest);
    assert_near(only_row(&sim).cpu_seconds, 500.0);
}

#[test]
fn opportunistic_work_that_ends_counts_as_harvested() {
    let mut sim = cluster(&[8]);
    let mut job = half_used(secs(100));
    job.work.size = SizeRange { class: ClassChoice::Opportunistic, ..job.work.size };
    sim.submit(job);
    sim.submit(half_used(secs(50)));
    sim.run_until(Sim::is_at_rest);
    assert_near(only_row(&sim).harvested_cpu_seconds, 100.0);
    assert_eq!(only_row(&sim).lost_cpu_seconds, 0.0);
}

#[test]
fn a_task_too_short_for_a_reading_counts_by_its_exit() {
    let mut sim = cluster(&[8]);
    let mut job = half_used(Millis(50).duration());
    job.work.tasks = (0..100).map(TaskIndex).collect();
    sim.submit(job);
    sim.run_until(Sim::is_at_rest);
    assert_near(only_row(&sim).cpu_seconds, 5.0);
    assert_near(only_row(&sim).mem_booked_byte_seconds, 10.0 * GIB);
}

#[test]
fn a_kind_is_named_only_to_its_owner_and_to_operators() {
    let mut sim = cluster(&[8]);
    for (user, name) in [("ada", "align"), ("ben", "secret"), ("ben", "align")] {
        act_as(&mut sim, user);
        sim.submit(JobSpec { name: name.parse().ok(), ..half_used(secs(1)) });
    }
    sim.run_until(Sim::is_at_rest);
    let mut jobs_by_kind = |name: &str, operator| {
        sim.caller = Caller { name: name.parse().unwrap(), operator };
        rows(&sim, UsageBy::Kind).into_iter().map(|row| format!("{} {}", row.key, row.attempts)).collect::<Vec<_>>()
    };
    assert_eq!(jobs_by_kind("ada", false), ["(other) 2", "align 1"]);
    assert_eq!(jobs_by_kind("root", true), ["align 2", "secret 1"]);
}

#[test]
fn usage_is_refused_until_the_upgrade_is_finished_and_then_has_the_tasks_that_were_running() {
    let mut sim = Sim::at_level_1(1);
    sim.start_planner(0);
    sim.add_node("node-1", room(8));
    start(&mut sim, half_used(secs(100)));
    assert_eq!(sim.views().usage(&sim.caller, &AskUsage::default()).unwrap_err().code, Code::Conflict);
    sim.run_for(secs(50));
    sim.caller.operator = true;
    sim.raise_level(Level::HIGHEST).unwrap();
    sim.run_until(Sim::is_at_rest);
    assert_near(only_row(&sim).cpu_seconds, 100.0);
}

#[test]
fn only_what_a_task_used_while_it_was_opportunistic_counts_as_harvested() {
    let mut sim = cluster(&[8]);
    let job = start(&mut sim, half_used(secs(100)));
    sim.run_for(secs(70));
    let size = SizeChange::default().in_class(Some(ClassChoice::Opportunistic));
    resize::ask(&mut sim, job, Resizing { size, ..Resizing::default() }).unwrap();
    sim.run_until(Sim::is_at_rest);
    let row = only_row(&sim);
    assert_near(row.cpu_seconds, 100.0);
    // The change falls between two readings.
    assert!((29.0..=38.0).contains(&row.harvested_cpu_seconds), "{row:?}");
}
