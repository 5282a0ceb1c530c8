//! Suspending, requeueing, changing, signalling and warning.

use std::sync::Arc;

use neap_messages::{
    Code, Millis, Reason, Timestamp, Token,
    command::Action,
    control::{Control, JobChange, Warn},
    queue::{Bounds, QueueChange},
    upgrade::{Capability, JobOptions},
    view::Waiting,
};

use super::{capacity::start, *};

const SUSPEND: Control = Control::Suspend { tasks: None };
const CONTINUE: Control = Control::Continue { tasks: None };

pub fn change(edit: impl FnOnce(&mut JobChange)) -> Control {
    let mut change = JobChange::default();
    edit(&mut change);
    Control::Update { change }
}

pub fn warned(seconds: u64) -> JobOptions {
    let mut options = JobOptions::default();
    options.warn = Some(Warn::new("USR1".parse().unwrap(), Millis::secs(seconds)));
    options.requires.insert(Capability::JOB_CONTROL);
    options
}

fn limited_to(seconds: u64, mut job: JobSpec) -> JobSpec {
    Arc::make_mut(&mut job.work.launch).time_limit = Some(Millis::secs(seconds));
    job
}

fn waiting(sim: &Sim, job: JobId) -> Option<Waiting> {
    sim.views().why_waiting(&sim.ledger().jobs()[&job])
}

/// Runs until the job has ended, and returns how many whole seconds that took.
fn seconds_until_end(sim: &mut Sim, job: JobId) -> u64 {
    sim.run_until(|sim| state(sim, job).is_final()).as_secs_f64().round() as u64
}

#[test]
fn a_suspended_job_keeps_its_room_starts_nothing_and_spends_none_of_its_time_limit() {
    let mut sim = cluster(&[2]);
    let job = start(&mut sim, limited_to(20, array(2, 2, secs(15))));
    sim.run_for(secs(10));
    assert_eq!(sim.control(job, SUSPEND).unwrap().tasks, 2);
    sim.run_until(|sim| !sim.frozen_on(&node(1)).is_empty());
    sim.start_agent(&node(1));
    sim.start_scheduler(0);
    sim.run_for(secs(100));

    assert_eq!(sim.frozen_on(&node(1)), sim.starts());
    assert_eq!(capacity::allocated_gib(&sim), 2);
    assert_eq!(waiting(&sim, job), Some(Waiting::Suspended));
    assert_eq!(view(&sim, job, 0).state_in_words(), "running, suspended");

    sim.control(job, CONTINUE).unwrap();
    assert_eq!(seconds_until_end(&mut sim, job), 5 + 15);
    assert_eq!(state(&sim, job), State::Succeeded);
}

#[test]
fn single_tasks_of_a_suspended_job_can_go_on_and_the_others_can_be_cancelled() {
    let mut sim = cluster(&[4]);
    let mut options = JobOptions::default();
    options.suspended = true;
    let job = sim.submit_with(array(3, 1, FOREVER), options).unwrap();
    sim.control(job, Control::Continue { tasks: Some("1".parse().unwrap()) }).unwrap();
    sim.run_for(secs(5));
    assert_eq!(sim.starts().iter().map(|attempt| attempt.index).collect::<Vec<_>>(), [TaskIndex(1)]);

    sim.control(job, SUSPEND).unwrap();
    sim.run_until(|sim| !sim.frozen_on(&node(1)).is_empty());
    sim.cancel(job, None).unwrap();
    sim.run_until(Sim::is_at_rest);
    assert_eq!(sim.ledger().jobs()[&job].counts().cancelled, 3);
    assert_eq!(sim.control(job, CONTINUE).unwrap_err().code, Code::Conflict);
}

#[test]
fn a_job_starts_no_earlier_than_its_time_also_under_another_leader() {
    let mut sim = cluster(&[4]);
    let mut options = JobOptions::default();
    let time = Timestamp(sim.wall_time().0 + secs(60));
    options.not_before = Some(time);
    let job = sim.submit_with(array(1, 1, FOREVER), options).unwrap();
    assert_eq!(waiting(&sim, job), Some(Waiting::NotBefore { time }));
    sim.start_scheduler(0);
    sim.run_until(|sim| running(sim, job) == 1);
    assert!(sim.wall_time() >= time && sim.wall_time().since(time) < secs(1));
}

#[test]
fn a_requeued_task_runs_again_without_a_retry_even_if_interruptions_would_end_it() {
    let mut sim = cluster(&[4]);
    let mut spec = array(2, 1, secs(30));
    spec.recovery.requeue = false;
    let job = sim.submit(spec);
    sim.run_until(|sim| running(sim, job) == 2);
    assert_eq!(sim.control(job, Control::Requeue { tasks: Some("1".parse().unwrap()) }).unwrap().tasks, 1);
    sim.run_until(Sim::is_at_rest);

    assert_eq!(state(&sim, job), State::Succeeded);
    assert_eq!(view(&sim, job, 0).attempt, 1);
    let requeued = view(&sim, job, 1);
    assert_eq!(requeued.failures, 0);
    assert_eq!(requeued.earlier_attempts.iter().map(|attempt| attempt.reason).collect::<Vec<_>>(), [Reason::Requeued]);
    assert_eq!(sim.control(job, Control::Requeue { tasks: None }).unwrap_err().code, Code::Conflict);
}

#[test]
fn a_task_lists_its_last_fifty_earlier_attempts_across_retries_by_command() {
    let mut sim = cluster(&[4]);
    let mut spec = task(size(1), secs(1), &[3]);
    spec.recovery.retries = 29;
    let job = sim.submit(spec);
    let listed =
        |sim: &Sim| view(sim, job, 0).earlier_attempts.iter().map(|earlier| earlier.attempt).collect::<Vec<_>>();
    sim.run_until(Sim::is_at_rest);
    assert_eq!(listed(&sim), Vec::from_iter(1..30));

    sim.command(Action::Retry { job }).unwrap();
    sim.run_until(Sim::is_at_rest);
    assert_eq!(view(&sim, job, 0).attempt, 60);
    assert_eq!(listed(&sim), Vec::from_iter(10..60));
}

#[test]
fn a_new_time_limit_counts_from_the_start_of_a_running_attempt() {
    for (before, after, lasts) in [(Some(20), 50, 50), (Some(100), 30, 30), (None, 30, 30), (Some(20), 0, 200)] {
        let mut sim = cluster(&[4]);
        let spec = array(1, 1, secs(200));
        let job = start(&mut sim, before.map_or(spec.clone(), |limit| limited_to(limit, spec)));
        sim.run_for(secs(10));
        sim.control(job, change(|change| change.time_limit = Some(Millis::secs(after)))).unwrap();
        // The next agent tells the keeper again, which must not begin the count anew.
        sim.run_for(secs(5));
        sim.start_agent(&node(1));
        assert!((lasts - 15..=lasts - 14).contains(&seconds_until_end(&mut sim, job)), "{before:?} to {after}");
    }
}

#[test]
fn a_higher_priority_puts_a_waiting_job_first() {
    let mut sim = cluster(&[1]);
    start(&mut sim, array(1, 1, secs(10)));
    let [_, newer] = [(); 2].map(|()| sim.submit(array(1, 1, secs(10))));
    sim.control(newer, change(|change| change.priority = Some(1))).unwrap();
    sim.run_until(Sim::is_at_rest);
    assert_eq!(sim.starts()[1].job, newer);
}

#[test]
fn parallelism_can_rise_at_once_and_falls_as_tasks_end() {
    let mut sim = cluster(&[8]);
    let mut spec = array(8, 1, secs(10));
    spec.work.max_parallel = 1.try_into().ok();
    let job = start(&mut sim, spec);
    sim.control(job, change(|change| change.max_parallel = Some(4))).unwrap();
    sim.run_for(secs(1));
    assert_eq!(running(&sim, job), 4);

    sim.control(job, change(|change| change.max_parallel = Some(2))).unwrap();
    sim.run_for(secs(1));
    assert_eq!(running(&sim, job), 4);
    sim.run_for(secs(10));
    assert_eq!(running(&sim, job), 2);
}

#[test]
fn a_job_takes_its_running_tasks_to_another_queue_unless_that_has_no_room() {
    let mut sim = cluster(&[8]);
    sim.caller.operator = true;
    let job = start(&mut sim, array(1, 3, FOREVER));
    let team: neap_messages::QueueName = "team".parse().unwrap();
    let move_with_max = |sim: &mut Sim, gib| {
        let max = Bounds { mem: Some(Memory::gib(gib)), ..Bounds::default() };
        let change_of_queue = Some(QueueChange { max, ..QueueChange::default() });
        sim.command(Action::SetQueue { queue: team.clone(), change: change_of_queue }).unwrap();
        sim.control(job, change(|change| change.queue = Some(team.clone())))
    };
    assert_eq!(move_with_max(&mut sim, 2).unwrap_err().code, Code::OverLimit);
    move_with_max(&mut sim, 3).unwrap();
    assert_eq!(sim.ledger().charged(&team, Class::Guaranteed), size(3));
    assert_eq!(sim.ledger().charged(&Default::default(), Class::Guaranteed), Resources::default());
}

#[test]
fn only_its_owner_or_an_operator_steers_a_job_and_only_after_the_upgrade() {
    let mut sim = cluster(&[4]);
    let job = start(&mut sim, array(1, 1, FOREVER));
    sim.caller.name = "other".parse().unwrap();
    for control in [SUSPEND, CONTINUE, Control::Requeue { tasks: None }, change(|change| change.priority = Some(1))] {
        assert_eq!(sim.control(job, control).unwrap_err().code, Code::Denied);
    }
    sim.caller.operator = true;
    sim.control(job, SUSPEND).unwrap();

    let mut old = Sim::at_level_1(1);
    let job = old.submit(array(1, 1, FOREVER));
    assert!(old.control(job, SUSPEND).unwrap_err().message.contains("neap upgrade finish"));
}

#[test]
fn a_repeated_request_signals_a_task_once_also_through_another_agent() {
    let mut sim = cluster(&[4]);
    let job = start(&mut sim, array(1, 1, FOREVER));
    let mut request = Token::default();
    for is_new in [true, false, true] {
        if is_new {
            request.advance();
        }
        sim.signal(job, "HUP".parse().unwrap(), request);
        sim.run_for(secs(1));
        sim.start_agent(&node(1));
        sim.run_for(secs(1));
    }
    assert_eq!(sim.signals_on(&node(1)).len(), 2);
}

/// Runs until the job's first attempt has ended, and returns how many seconds before that each signal came.
fn warnings_before_end(sim: &mut Sim, job: JobId) -> Vec<u64> {
    sim.run_until(|sim| view(sim, job, 0).reason.is_some());
    let signals = sim.signals_on(&node(1)).iter();
    signals.map(|(_, _, time)| (sim.elapsed() - time.0).as_secs()).collect()
}

fn start_warned(sim: &mut Sim, spec: JobSpec, seconds: u64) -> JobId {
    let job = sim.submit_with(spec, warned(seconds)).unwrap();
    sim.run_until(|sim| running(sim, job) == 1);
    job
}

#[test]
fn a_warning_comes_before_the_time_limit_and_again_if_that_is_extended() {
    let mut sim = cluster(&[4]);
    let job = start_warned(&mut sim, limited_to(60, array(1, 1, FOREVER)), 20);
    sim.run_for(secs(50));
    sim.control(job, change(|change| change.time_limit = Some(Millis::secs(100)))).unwrap();
    assert_eq!(warnings_before_end(&mut sim, job), [60, 20]);
}

#[test]
fn a_warning_comes_before_a_preemption_and_puts_one_without_grace_off_only_so_far() {
    for (grace, warning, ahead) in [(60, 20, 20), (5, 10, 10), (0, 10, 10), (0, 120, 15)] {
        let mut sim = cluster(&[4]);
        let job = start_warned(&mut sim, array(1, 4, FOREVER), warning);
        capacity::set(&mut sim, capacity::to(2, Some(grace)));
        assert_eq!(warnings_before_end(&mut sim, job), [ahead], "grace {grace}, warning {warning}");
        assert_eq!(view(&sim, job, 0).reason, Some(Reason::Preempted));
    }
}

#[test]
fn a_preemption_that_is_called_off_early_sends_no_warning() {
    let mut sim = cluster(&[4]);
    let job = start_warned(&mut sim, array(1, 4, secs(100)), 10);
    capacity::set(&mut sim, capacity::to(2, Some(60)));
    sim.run_for(secs(20));
    capacity::set(&mut sim, capacity::to(4, None));
    assert_eq!(warnings_before_end(&mut sim, job), [0; 0]);
}

#[test]
fn a_task_that_ends_after_the_warning_of_a_preemption_was_preempted_whatever_its_exit_code() {
    for code in [0, 1] {
        let mut sim = cluster(&[4]);
        let job = start_warned(&mut sim, task(size(4), secs(10), &[code]), 60);
        capacity::set(&mut sim, capacity::to(2, Some(60)));
        assert_eq!(warnings_before_end(&mut sim, job).len(), 1);
        assert_eq!(view(&sim, job, 0).reason, Some(Reason::Preempted));
        assert_eq!(view(&sim, job, 0).failures, 0);
    }
}

#[test]
fn a_task_that_exits_0_after_the_warning_of_its_time_limit_has_succeeded() {
    for (code, reason) in [(1, Reason::TimeLimit), (0, Reason::Exited)] {
        let mut sim = cluster(&[4]);
        let job = start_warned(&mut sim, limited_to(60, task(size(4), secs(50), &[code])), 20);
        let too_short = change(|change| change.time_limit = Some(Millis::secs(20)));
        assert!(sim.control(job, too_short).unwrap_err().message.contains("at the start"));
        assert_eq!(warnings_before_end(&mut sim, job).len(), 1);
        assert_eq!(view(&sim, job, 0).reason, Some(reason));
    }
}

#[test]
fn a_suspension_ends_with_its_job() {
    let mut sim = cluster(&[4]);
    let mut spec = task(size(4), secs(10), &[1, 0]);
    spec.work.tasks = "0-1".parse().unwrap();
    let job = sim.submit(spec);
    sim.run_until(|sim| view(sim, job, 0).state == State::Failed);
    sim.control(job, SUSPEND).unwrap();
    sim.cancel(job, None).unwrap();
    sim.run_until(Sim::is_at_rest);
    sim.command(Action::Retry { job }).unwrap();
    sim.run_until(|sim| view(sim, job, 0).state == State::Succeeded);
}
