//! Nodes that cannot launch a job's tasks.

use std::sync::Arc;

use neap_messages::{Reason, capacity::Grace, command::Action};

use super::*;

/// The same job, whose tasks need the shared folder.
pub fn in_shared_folder(mut job: JobSpec) -> JobSpec {
    Arc::make_mut(&mut job.work.launch).cwd = Some("/shared".into());
    job
}

/// The same job, but no node can launch the task with this index.
fn with_bad_task(mut job: JobSpec, index: u32) -> JobSpec {
    Arc::make_mut(&mut job.work.launch).env.insert("BAD_TASK".into(), index.to_string());
    job
}

#[test]
fn a_node_that_lacks_the_mount_fails_no_task_and_spends_no_attempt() {
    let mut sim = cluster(&[2, 2]);
    sim.set_lacks_mount(&node(2), true);
    let mut job = in_shared_folder(array(40, 1, secs(5)));
    job.recovery.requeue = false;
    let job = sim.submit(job);
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, job), State::Succeeded);
    assert!(sim.starts().iter().all(|attempt| attempt.number == 1));
    assert_eq!(kinds(&sim, "node_passed_over"), 1);
    assert_eq!(kinds(&sim, "node_set_aside"), 0, "other jobs can still use the node");
}

#[test]
fn a_node_is_used_again_once_it_has_the_mount() {
    let mut sim = cluster(&[1, 1]);
    sim.set_lacks_mount(&node(2), true);
    let job = sim.submit(in_shared_folder(array(2, 1, FOREVER)));
    sim.run_for(secs(60));
    assert_eq!(running(&sim, job), 1);
    sim.start_scheduler(0);
    sim.set_lacks_mount(&node(2), false);
    sim.run_until(|sim| running(sim, job) == 2);
    assert_eq!(sim.ledger().jobs()[&job].launch_failures(AskId(0)), None);
}

#[test]
fn a_task_waits_for_a_busy_node_that_may_be_able_to_launch_it() {
    let mut sim = cluster(&[1]);
    let other = sim.submit(array(1, 1, secs(100)));
    sim.run_until(|sim| running(sim, other) == 1);
    let bad = sim.add_node("bad", room(1));
    sim.set_lacks_mount(&bad, true);
    let job = sim.submit(in_shared_folder(array(1, 1, secs(1))));
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, job), State::Succeeded);
}

#[test]
fn a_job_that_can_start_nowhere_fails_at_once_with_the_cause() {
    for nodes in [1, 3, 50] {
        let mut sim = cluster(&vec![1; nodes]);
        for number in 1..=nodes {
            sim.set_lacks_mount(&node(number as u32), true);
        }
        for tasks in [1, 100] {
            let job = sim.submit(in_shared_folder(array(tasks, 1, secs(1))));
            let took = sim.run_until(Sim::is_at_rest);
            assert!(took < secs(2), "{tasks} tasks on {nodes} nodes took {took:?}");
            assert_eq!(sim.ledger().jobs()[&job].counts().failed, u64::from(tasks));
            let task = view(&sim, job, 0);
            assert_eq!((task.reason, task.attempt), (Some(Reason::LaunchFailed), 1));
            assert_eq!(task.note.as_deref(), Some("cannot enter the folder"));
        }
    }
}

#[test]
fn a_job_does_not_wait_for_a_node_that_is_drained_or_too_small() {
    let mut sim = cluster(&[4, 4, 1]);
    sim.caller.operator = true;
    sim.set_lacks_mount(&node(1), true);
    sim.command(Action::Drain { node: node(2), grace: Grace::default(), why: None }).unwrap();
    let job = sim.submit(in_shared_folder(array(1, 2, secs(1))));
    assert!(sim.run_until(Sim::is_at_rest) < secs(1));
    assert_eq!(state(&sim, job), State::Failed);
}

#[test]
fn tasks_that_have_run_wait_a_while_for_the_only_good_node_to_come_back() {
    for comes_back in [true, false] {
        let mut sim = cluster(&[1, 1]);
        sim.set_lacks_mount(&node(2), true);
        let job = sim.submit(in_shared_folder(array(5, 1, secs(5))));
        sim.run_for(secs(8));
        sim.kill_agent(&node(1));
        sim.run_for(secs(300));
        assert_eq!(sim.ledger().jobs()[&job].counts().failed, 0);
        if comes_back {
            sim.start_agent(&node(1));
        }
        sim.run_until(|sim| state(sim, job).is_final());
        assert_eq!(state(&sim, job), if comes_back { State::Succeeded } else { State::Failed });
    }
}

#[test]
fn one_task_that_cannot_be_launched_neither_holds_up_its_siblings_nor_fails_them() {
    for other_node_lacks_mount in [false, true] {
        let mut sim = cluster(&[1]);
        let other = sim.submit(array(1, 1, secs(30)));
        sim.run_until(|sim| running(sim, other) == 1);
        sim.set_lacks_mount(&node(1), other_node_lacks_mount);
        sim.add_node("free", room(1));
        let job = sim.submit(with_bad_task(in_shared_folder(array(60, 1, secs(1))), 5));
        sim.run_for(secs(25));
        assert!(sim.ledger().jobs()[&job].counts().succeeded >= 20);
        sim.run_until(Sim::is_at_rest);
        assert_eq!(sim.ledger().jobs()[&job].counts().failed, 1);
        assert_eq!(view(&sim, job, 5).reason, Some(Reason::LaunchFailed));
    }
}

#[test]
fn a_job_that_can_start_nowhere_does_not_wait_long_for_a_broken_node() {
    let mut sim = cluster(&[1, 1]);
    sim.set_broken(&node(2), true);
    let job = sim.submit(with_bad_task(array(1, 1, secs(1)), 0));
    assert!(sim.run_until(|sim| state(sim, job) == State::Failed) < secs(45));
    let later = sim.submit(with_bad_task(array(1, 1, secs(1)), 0));
    assert!(sim.run_until(|sim| state(sim, later) == State::Failed) < secs(1));
}

#[test]
fn a_retry_prefers_another_node() {
    let mut sim = cluster(&[1, 4]);
    let mut job = task(size(1), secs(1), &[1, 0]);
    job.recovery.retries = 1;
    let job = sim.submit(job);
    sim.run_until(Sim::is_at_rest);
    let restarts = &sim.ledger().jobs()[&job].progress.incidents.as_ref().unwrap().latest_restarts;
    assert_eq!(restarts[0].node, node(1));
    assert_eq!(view(&sim, job, 0).node, Some(node(2)));
}
