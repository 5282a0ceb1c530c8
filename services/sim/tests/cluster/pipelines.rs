//! Jobs that wait for others, and what a retry brings back.

use neap_messages::{
    Code, Indices,
    command::Action,
    resize::{SizeChange, Span},
    upgrade::JobOptions,
    view::Waiting,
};

use super::*;

fn quick(tasks: u32) -> JobSpec {
    array(tasks, 1, secs(1))
}

/// A job that fails at its first attempt only.
fn fails_once() -> JobSpec {
    task(size(1), secs(1), &[1, 0])
}

/// Three tasks, of which no node can launch task 1.
fn with_a_bad_task() -> JobSpec {
    let mut spec = quick(3);
    std::sync::Arc::make_mut(&mut spec.work.launch).env.insert("BAD_TASK".into(), "1".into());
    spec
}

fn after(sim: &mut Sim, jobs: &[JobId]) -> JobId {
    sim.submit(JobSpec { after: jobs.into(), ..quick(1) })
}

fn submit(sim: &mut Sim, spec: JobSpec, edit: impl FnOnce(&mut JobOptions)) -> JobId {
    let mut options = JobOptions::default();
    edit(&mut options);
    sim.submit_with(spec, options).unwrap()
}

fn retry(sim: &mut Sim, job: JobId) {
    sim.command(Action::Retry { job }).unwrap();
    sim.run_until(Sim::is_at_rest);
}

fn tasks_in(sim: &Sim, job: JobId, state: State) -> String {
    sim.ledger().jobs()[&job].in_state(state).to_string()
}

#[test]
fn each_kind_of_dependency_follows_how_the_other_job_ends_before_or_after_the_submission() {
    for has_ended_already in [false, true] {
        for (code, handler_ends) in [(0, State::Cancelled), (1, State::Succeeded)] {
            let mut sim = cluster(&[4]);
            let first = sim.submit(task(size(1), secs(5), &[code]));
            if has_ended_already {
                sim.run_until(Sim::is_at_rest);
            }
            let always = submit(&mut sim, quick(1), |options| options.after_any = vec![first]);
            let handler = submit(&mut sim, quick(1), |options| options.after_failure = vec![first]);
            sim.run_until(|sim| state(sim, first).is_final() || sim.starts().len() > 1);
            assert!(state(&sim, first).is_final());
            sim.run_until(Sim::is_at_rest);
            assert_eq!(state(&sim, always), State::Succeeded);
            assert_eq!(state(&sim, handler), handler_ends);
        }
    }
}

#[test]
fn a_task_starts_when_its_own_predecessor_has_succeeded_whatever_the_others_do() {
    let mut sim = cluster(&[4]);
    let first = submit(&mut sim, quick(3), |options| options.suspended = true);
    let second = submit(&mut sim, quick(3), |options| options.after_each = vec![first]);
    let third = submit(&mut sim, quick(3), |options| options.after_each = vec![first, second]);
    sim.control(first, neap_messages::control::Control::Continue { tasks: Some("2".parse().unwrap()) }).unwrap();
    sim.run_for(secs(10));
    assert_eq!(tasks_in(&sim, third, State::Succeeded), "2");
    assert_eq!(sim.views().why_waiting(&sim.ledger().jobs()[&second]), Some(Waiting::AfterEach { job: first }));

    sim.cancel(first, Some(Indices::single(TaskIndex(0)))).unwrap();
    assert_eq!(tasks_in(&sim, third, State::Cancelled), "0");
    assert_eq!(tasks_in(&sim, third, State::Pending), "1");
}

#[test]
fn a_task_whose_index_the_other_job_lacks_is_refused() {
    let mut sim = cluster(&[4]);
    let mut options = JobOptions::default();
    options.after_each = vec![sim.submit(quick(2))];
    assert!(sim.submit_with(quick(3), options).unwrap_err().message.contains("job 1 has no task 2"));
}

#[test]
fn a_retry_brings_back_the_whole_chain_that_its_failure_cancelled() {
    let mut sim = cluster(&[4]);
    let first = sim.submit(fails_once());
    let second = submit(&mut sim, quick(1), |options| options.after_each = vec![first]);
    let third = after(&mut sim, &[second]);
    let fourth = after(&mut sim, &[third]);
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, fourth), State::Cancelled);
    let refusal = sim.command(Action::Retry { job: fourth }).unwrap_err();
    assert!(refusal.message.contains(&format!("because of job {first}")), "{refusal}");

    sim.command(Action::Retry { job: first }).unwrap();
    assert_eq!(sim.ledger().dependents_of(first, 10), [second, third, fourth]);
    sim.run_until(Sim::is_at_rest);
    assert_eq!(
        sim.starts().iter().map(|attempt| attempt.job).collect::<Vec<_>>(),
        [first, first, second, third, fourth]
    );
    assert_eq!(state(&sim, fourth), State::Succeeded);
}

#[test]
fn a_job_that_two_failures_hold_up_comes_back_with_the_second_retry() {
    let mut sim = cluster(&[4]);
    let parents = [(); 2].map(|()| sim.submit(fails_once()));
    let child = after(&mut sim, &parents);
    sim.run_until(Sim::is_at_rest);
    retry(&mut sim, parents[0]);
    assert_eq!(state(&sim, child), State::Cancelled);
    retry(&mut sim, parents[1]);
    assert_eq!(state(&sim, child), State::Succeeded);
}

#[test]
fn a_retry_that_fails_again_cancels_only_the_same_tasks_again() {
    let mut sim = cluster(&[4]);
    let first = sim.submit(with_a_bad_task());
    let second = submit(&mut sim, quick(3), |options| options.after_each = vec![first]);
    sim.run_until(Sim::is_at_rest);
    retry(&mut sim, first);
    assert_eq!(kinds(&sim, "job_revived"), 1);
    assert_eq!(tasks_in(&sim, second, State::Succeeded), "0,2");
    assert_eq!(tasks_in(&sim, second, State::Cancelled), "1");
    assert_eq!(sim.starts().len(), 4);
}

#[test]
fn what_was_cancelled_by_hand_stays_cancelled() {
    let mut sim = cluster(&[4]);
    let first = sim.submit(fails_once());
    let [before, afterwards] = [(); 2].map(|()| after(&mut sim, &[first]));
    let partly = sim.submit(JobSpec { after: vec![first], ..quick(2) });
    sim.cancel(before, None).unwrap();
    sim.cancel(partly, Some(Indices::single(TaskIndex(1)))).unwrap();
    sim.run_until(Sim::is_at_rest);
    sim.cancel(afterwards, None).unwrap();

    retry(&mut sim, first);
    assert_eq!(sim.starts().iter().map(|attempt| attempt.job).collect::<Vec<_>>(), [first, first, partly]);
    assert_eq!(tasks_in(&sim, partly, State::Cancelled), "1");
}

#[test]
fn a_long_chain_is_cancelled_and_brought_back_without_recursion() {
    let mut sim = cluster(&[]);
    let first = sim.submit(fails_once());
    let mut last = first;
    for _ in 0..2000 {
        last = submit(&mut sim, quick(1), |options| options.after_each = vec![last]);
    }
    sim.add_node("node-1", room(4));
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, last), State::Cancelled);
    sim.command(Action::Retry { job: first }).unwrap();
    assert_eq!(state(&sim, last), State::Pending);
}

#[test]
fn a_retry_with_a_size_gives_it_to_the_failed_tasks_and_not_to_those_that_run() {
    let mut sim = cluster(&[8]);
    let mut spec = with_a_bad_task();
    std::sync::Arc::make_mut(&mut spec.work.launch).command[0] = FOREVER.as_millis().to_string();
    let job = sim.submit(spec);
    sim.run_until(|sim| tasks_in(sim, job, State::Failed) == "1");
    let of = |gib| SizeChange::new(None, Some(Span { least: Memory::gib(gib), max: None }));
    assert_eq!(sim.retry_with(job, of(0)).unwrap_err().code, Code::Invalid);

    sim.retry_with(job, of(3)).unwrap();
    assert_eq!([0, 1, 2].map(|index| view(&sim, job, index).range.least), [size(1), size(3), size(1)]);
}

#[test]
fn a_job_that_has_not_started_waits_for_the_new_end_of_a_job_that_is_retried() {
    let mut sim = cluster(&[4]);
    let first = sim.submit(task(size(1), secs(10), &[1, 0]));
    let slow = sim.submit(array(1, 1, secs(15)));
    let cleanup = submit(&mut sim, quick(1), |options| options.after_any = vec![first, slow]);
    let alarm =
        submit(&mut sim, JobSpec { after: vec![slow], ..quick(1) }, |options| options.after_failure = vec![first]);
    sim.run_until(|sim| state(sim, first) == State::Failed);
    sim.command(Action::Retry { job: first }).unwrap();

    sim.run_until(|sim| state(sim, cleanup) != State::Pending);
    assert_eq!([first, alarm].map(|job| state(&sim, job)), [State::Succeeded, State::Cancelled]);
    let refusal = sim.command(Action::Retry { job: alarm }).unwrap_err();
    assert!(refusal.message.contains("submit it again"), "{refusal}");
}

#[test]
fn a_step_with_a_failure_of_its_own_has_failed_although_other_tasks_were_skipped() {
    let mut sim = cluster(&[4]);
    let first = sim.submit(with_a_bad_task());
    let mut failing = task(size(1), secs(1), &[1]);
    failing.work.tasks = "0-1".parse().unwrap();
    let second = submit(&mut sim, failing, |options| options.after_each = vec![first]);
    sim.run_until(Sim::is_at_rest);
    assert_eq!(tasks_in(&sim, second, State::Cancelled), "1");
    assert_eq!(state(&sim, second), State::Failed);
}

#[test]
fn a_job_cannot_wait_for_both_the_success_and_the_failure_of_another() {
    let mut sim = cluster(&[]);
    let first = sim.submit(quick(1));
    let mut options = JobOptions::default();
    options.after_failure = vec![first];
    let refusal = sim.submit_with(JobSpec { after: vec![first], ..quick(1) }, options).unwrap_err();
    assert!(refusal.message.contains("--after-any"), "{refusal}");
}

#[test]
fn only_so_many_jobs_can_follow_one_task_by_task() {
    let mut sim = cluster(&[]);
    let mut options = JobOptions::default();
    options.after_each = vec![sim.submit(quick(1))];
    for _ in 0..neap_messages::limits::FOLLOWERS {
        sim.submit_with(quick(1), options.clone()).unwrap();
    }
    assert_eq!(sim.submit_with(quick(1), options).unwrap_err().code, Code::OverLimit);
}
