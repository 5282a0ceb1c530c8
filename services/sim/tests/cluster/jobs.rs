use neap_messages::{Code, Millis, Reason, admin::TaskFilter, command::Action, view::Waiting};

use super::*;

#[test]
fn the_heartbeat_has_no_bearing_on_how_fast_tasks_run() {
    let time_with = |heartbeat| {
        let mut sim = cluster(&[]);
        sim.heartbeat = heartbeat;
        sim.add_node("node-1", room(8));
        let job = sim.submit(array(200, 1, Duration::from_millis(1)));
        sim.run_until(|sim| state(sim, job) == State::Succeeded)
    };
    assert_eq!(time_with(Millis::secs(60)), time_with(Millis::secs(1)));
    assert!(time_with(Millis::secs(60)) < Duration::from_millis(100));
}

#[test]
fn every_resource_counts_in_a_fit() {
    let amount = |cpu, gib, gpus| Resources {
        counted: [("gpu".parse().unwrap(), gpus)].into_iter().collect(),
        ..Resources::new(Cpu::cores(cpu), Memory::gib(gib))
    };
    for (each, fitting, short) in
        [(amount(3, 1, 1), 2, "cpu"), (amount(1, 2, 1), 4, "memory"), (amount(1, 1, 2), 3, "gpu")]
    {
        let mut sim = cluster(&[]);
        sim.add_node("node-1", amount(8, 8, 6));
        let mut spec = array(10, 1, FOREVER);
        spec.work.size = each.into();
        let job = sim.submit(spec);
        sim.run_for(secs(1));

        assert_eq!(running(&sim, job), fitting);
        let why = sim.views().why_waiting(&sim.ledger().jobs()[&job]).unwrap().to_string();
        assert!(why.ends_with(&format!("1 node has too little {short} free")), "{why}");
    }
}

#[test]
fn higher_priority_goes_first_and_then_the_older_job() {
    let mut sim = cluster(&[]);
    let jobs = [0, 5, -1, 5, 0].map(|priority| sim.submit(JobSpec { priority, ..array(1, 1, secs(1)) }));
    sim.run_for(secs(1));
    sim.add_node("node-1", room(1));
    sim.run_until(Sim::is_at_rest);
    let order: Vec<JobId> = sim.starts().iter().map(|attempt| attempt.job).collect();
    assert_eq!(order, [jobs[1], jobs[3], jobs[0], jobs[4], jobs[2]]);
}

#[test]
fn a_job_larger_than_every_node_blocks_nobody_and_runs_when_one_joins() {
    let mut sim = cluster(&[4]);
    let large = sim.submit(JobSpec { priority: 9, ..array(1, 16, secs(1)) });
    let small = sim.submit(array(8, 1, secs(1)));
    assert_eq!(sim.views().warnings(&sim.ledger().jobs()[&large]).len(), 1);

    sim.run_until(|sim| state(sim, small) == State::Succeeded);
    assert!(sim.views().why_waiting(&sim.ledger().jobs()[&large]).unwrap().is_stuck());

    sim.add_node("big", room(16));
    sim.run_until(|sim| state(sim, large) == State::Succeeded);
}

#[test]
fn max_parallel_limits_an_array() {
    let mut sim = cluster(&[100]);
    let mut spec = array(10, 1, secs(10));
    spec.work.max_parallel = 3.try_into().ok();
    let job = sim.submit(spec);
    sim.run_for(secs(1));
    assert_eq!(running(&sim, job), 3);
    assert_eq!(sim.views().why_waiting(&sim.ledger().jobs()[&job]), Some(Waiting::ParallelLimit { limit: 3 }));
    assert_eq!(sim.run_until(|sim| state(sim, job) == State::Succeeded).as_secs(), 39);
}

#[test]
fn a_task_is_retried_until_it_succeeds_or_has_no_retries_left() {
    let mut sim = cluster(&[4]);
    let [with_one_retry, with_two_retries] = [1, 2].map(|retries| {
        let mut spec = task(size(1), secs(1), &[3, 4, 0]);
        spec.recovery.retries = retries;
        sim.submit(spec)
    });
    sim.run_until(Sim::is_at_rest);
    let failed = view(&sim, with_one_retry, 0);
    assert_eq!(failed.state, State::Failed);
    assert_eq!(failed.attempt, 2);
    assert_eq!(failed.exit_code, Some(4));
    let succeeded = view(&sim, with_two_retries, 0);
    assert_eq!(succeeded.state, State::Succeeded);
    assert_eq!(succeeded.attempt, 3);
    assert_eq!(succeeded.exit_code, Some(0));
}

#[test]
fn room_is_lent_only_once_the_node_confirms_that_a_cancelled_task_is_gone() {
    let mut sim = cluster(&[1]);
    let job = sim.submit(array(3, 1, FOREVER));
    sim.run_until(|sim| running(sim, job) == 1);

    assert_eq!(sim.cancel(job, "0,2".parse().ok()).unwrap().tasks, 2);
    sim.run_for(Duration::from_millis(200));
    assert_eq!([0, 1, 2].map(|index| view(&sim, job, index).state), [State::Running, State::Pending, State::Cancelled]);
    assert_eq!(sim.ledger().containers().len(), 1);

    sim.run_for(Duration::from_millis(200));
    assert_eq!([0, 1].map(|index| view(&sim, job, index).state), [State::Cancelled, State::Running]);
    assert_eq!(view(&sim, job, 0).reason, Some(Reason::Cancelled));
}

#[test]
fn only_its_owner_or_an_operator_cancels_a_job() {
    let mut sim = cluster(&[]);
    let job = sim.submit(array(1, 1, FOREVER));
    sim.caller.name = "other".parse().unwrap();
    assert_eq!(sim.cancel(job, None).unwrap_err().code, Code::Denied);
    sim.caller.operator = true;
    assert_eq!(sim.cancel(job, None).unwrap().tasks, 1);
    assert_eq!(state(&sim, job), State::Cancelled);
}

#[test]
fn a_command_that_arrives_twice_takes_effect_once() {
    let mut sim = cluster(&[]);
    sim.faults().duplication = 1.0;
    assert_eq!([(); 3].map(|()| sim.submit(array(1, 1, FOREVER))), [JobId(1), JobId(2), JobId(3)]);
    sim.run_for(secs(1));
    assert_eq!(sim.ledger().jobs().len(), 3);
}

#[test]
fn the_scheduler_checks_a_job_itself() {
    let mut sim = cluster(&[]);
    assert_eq!(sim.command(Action::Submit { job: array(0, 1, FOREVER) }).unwrap_err().code, Code::Invalid);
    assert!(sim.ledger().jobs().is_empty());
}

#[test]
fn a_million_waiting_tasks_take_a_few_hundred_bytes() {
    let mut sim = cluster(&[]);
    let job = sim.submit(array(1_000_000, 1, FOREVER));
    sim.run_until(|sim| sim.ledger().jobs()[&job].sealed);
    assert!(sim.views().replica().snapshot().encode().len() < 2000);

    let filter = TaskFilter { from: TaskIndex(999_998), ..TaskFilter::default() };
    let page = sim.views().tasks(&sim.caller, &sim.ledger().jobs()[&job], &filter);
    assert_eq!(page.job.counts.pending, 1_000_000);
    assert_eq!(page.tasks.len(), 2);
    assert_eq!(page.next, None);
}

#[test]
fn the_history_keeps_the_jobs_that_finished_last() {
    let mut sim = Sim::with_settings(1, neap_scheduler::Settings { history_jobs: 2, ..Default::default() });
    let jobs = [(); 4].map(|()| sim.submit(array(1, 1, FOREVER)));
    for position in [3, 1, 2] {
        sim.cancel(jobs[position], None).unwrap();
    }
    sim.run_for(secs(1));
    assert_eq!(sim.ledger().jobs().values().map(|job| job.id).collect::<Vec<_>>(), jobs[..3]);
    assert!(sim.ledger().job(jobs[3]).unwrap_err().message.contains("too old"));
}
