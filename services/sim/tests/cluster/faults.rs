use neap_messages::{
    Code, OnNodeLost, Reason,
    command::Action,
    event::What,
    node::Comeback,
    subject::{Role, Sender},
};
use neap_scheduler::Settings;

use super::*;

/// The job, with `--on-node-lost stop`.
pub fn leased(mut job: JobSpec) -> JobSpec {
    std::sync::Arc::make_mut(&mut job.work.launch).on_node_lost = OnNodeLost::Stop;
    job
}

fn leader(sim: &Sim) -> usize {
    let mut leaders = sim.events().iter().filter_map(|event| match &event.what {
        What::LeaderElected { leader } => leader.as_str().strip_prefix("scheduler-")?.parse().ok(),
        _ => None,
    });
    leaders.next_back().unwrap()
}

#[test]
fn a_time_limit_does_not_count_the_time_that_the_machine_was_suspended() {
    let mut sim = cluster(&[4]);
    let mut job = array(1, 1, FOREVER);
    std::sync::Arc::make_mut(&mut job.work.launch).time_limit = Some(neap_messages::Millis::secs(10));
    let job = sim.submit(job);
    sim.run_for(secs(8));
    sim.resume_from_suspend(&node(1), secs(5));
    sim.run_for(secs(6));
    assert_eq!(running(&sim, job), 1);
    sim.run_for(secs(2));
    assert_eq!(view(&sim, job, 0).reason, Some(Reason::TimeLimit));
}

#[test]
fn a_standby_takes_over_from_a_paused_leader_which_then_commits_nothing() {
    let mut sim = cluster(&[4]);
    sim.start_scheduler(1);
    let job = sim.submit(array(2, 1, FOREVER));
    sim.run_for(secs(10));

    sim.pause_scheduler(0, usize::MAX);
    assert!(sim.run_until(|sim| leader(sim) == 1) < secs(3));
    let next = sim.submit(array(1, 1, secs(1)));
    sim.resume_scheduler(0);
    sim.run_for(secs(20));
    assert_eq!(kinds(&sim, "leader_elected"), 2);
    assert_eq!(running(&sim, job), 2);
    assert_eq!(state(&sim, next), State::Succeeded);
    assert!(sim.starts().len() == 3);
    assert!(sim.ledger().jobs().len() == 2);
    assert!(sim.all_agree());
}

#[test]
fn ten_changes_of_leader_touch_no_task_and_a_long_outage_none_that_is_to_be_kept() {
    let mut sim = cluster(&[4, 4]);
    sim.start_scheduler(1);
    let kept = sim.submit(array(6, 1, FOREVER));
    let stopped = sim.submit(leased(array(1, 1, FOREVER)));
    sim.run_for(secs(1));
    for change in 1..=10 {
        sim.start_scheduler(leader(&sim));
        assert!(sim.run_until(|sim| kinds(sim, "leader_elected") > change) < secs(3));
        sim.run_for(secs(1));
    }
    assert_eq!(sim.starts().len(), 7);

    sim.faults().outage = true;
    sim.run_for(secs(120));
    sim.faults().outage = false;
    sim.run_for(secs(30));
    assert_eq!(running(&sim, kept), 6);
    assert_eq!(kinds(&sim, "node_lost"), 0);
    assert_eq!(sim.starts().len(), 8);
    assert_eq!(view(&sim, stopped, 0).attempt, 2);
    assert_eq!(view(&sim, stopped, 0).reason, Some(Reason::NodeLost));
}

/// The simulator's watchdog checks that the attempts do not overlap.
#[test]
fn a_task_that_is_to_stop_is_gone_before_it_runs_elsewhere() {
    let faults: [fn(&mut Sim); 3] = [
        |sim| sim.cut_off(Role::Node, "node-1"),
        |sim| _ = sim.faults().unheard.insert(Sender { role: Role::Node, name: node(1).into() }),
        |sim| sim.kill_agent(&node(1)),
    ];
    for fault in faults {
        let mut sim = cluster(&[1, 2]);
        let job = sim.submit(leased(array(1, 1, FOREVER)));
        sim.run_for(secs(60));
        fault(&mut sim);
        let stopped_after = sim.run_until(|sim| sim.running_on(&node(1)).is_empty());
        let replaced_after = stopped_after + sim.run_until(|sim| view(sim, job, 0).attempt == 2);
        assert!(stopped_after > secs(13), "{stopped_after:?}");
        assert!(replaced_after < secs(19), "{replaced_after:?}");
    }
}

#[test]
fn a_late_result_from_a_lost_node_is_ignored() {
    let mut sim = cluster(&[1, 2]);
    let job = sim.submit(task(size(1), secs(30), &[0, 7]));
    sim.run_until(|sim| running(sim, job) == 1);
    sim.cut_off(Role::Node, "node-1");
    sim.run_for(secs(32));
    sim.faults().cut_off.clear();
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, job), State::Failed);
    assert_eq!(view(&sim, job, 0).exit_code, Some(7));
}

#[test]
fn a_node_says_what_it_comes_back_from() {
    let mut sim = cluster(&[1]);
    let job = sim.submit(array(1, 1, FOREVER));
    let faults: [fn(&mut Sim, &NodeName); 4] =
        [Sim::start_agent, Sim::kill_keeper, Sim::reboot, |sim, _| sim.cut_off(Role::Node, "node-1")];
    sim.run_for(secs(1));
    let attempts = faults.map(|fault| {
        fault(&mut sim, &node(1));
        sim.run_for(secs(15));
        sim.faults().cut_off.clear();
        sim.run_for(secs(3));
        view(&sim, job, 0).attempt
    });
    let comebacks = sim.events().iter().filter_map(|event| match event.what {
        What::NodeJoined { after, .. } => Some(after),
        _ => None,
    });
    let expected =
        [Comeback::Nothing, Comeback::AgentRestart, Comeback::KeeperRestart, Comeback::Reboot, Comeback::LostContact];
    assert_eq!(comebacks.collect::<Vec<_>>(), expected);
    assert_eq!(attempts, [1, 2, 3, 4]);
}

#[test]
fn a_wall_clock_that_jumps_a_day_loses_no_node_hurries_no_deadline_and_elects_no_leader() {
    for (name, skew) in
        ["scheduler-0", "scheduler-1", "node-1"].into_iter().flat_map(|name| [(name, 86_400), (name, -86_400)])
    {
        let mut sim = cluster(&[4]);
        sim.start_scheduler(1);
        let job = sim.submit(leased(array(2, 2, FOREVER)));
        sim.run_until(|sim| running(sim, job) == 2);
        capacity::set(&mut sim, capacity::to(2, Some(60)));
        sim.run_for(secs(5));

        sim.faults().skews.insert(name.parse().unwrap(), skew);
        sim.run_for(secs(5));
        sim.start_agent(&node(1));
        let waited = sim.run_until(|sim| running(sim, job) == 1);
        assert!((secs(50)..secs(51)).contains(&waited), "{name} by {skew}: {waited:?}");
        assert_eq!(kinds(&sim, "node_lost"), 0);
        assert_eq!(kinds(&sim, "leader_elected"), 1);
        assert_eq!(kinds(&sim, "task_ended"), 1);
    }
}

#[test]
fn nothing_leaks_when_twenty_thousand_tasks_end_while_the_scheduler_drops_messages() {
    let mut sim = cluster(&[2000; 10]);
    sim.tick = Duration::from_millis(500);
    let job = sim.submit(array(20_000, 1, secs(3)));
    sim.run_until(|sim| running(sim, job) == 20_000);
    sim.pause_scheduler(0, 8);
    sim.run_for(secs(20));
    assert!(sim.dropped() > 0);
    assert!(sim.running_on(&node(1)).is_empty());

    sim.resume_scheduler(0);
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, job), State::Succeeded);
    assert_eq!(sim.starts().len(), 20_000);
    assert!(sim.ledger().nodes().values().all(|node| node.allocated == Resources::default()));
}

#[test]
fn past_the_limit_on_unfinished_jobs_a_submit_is_refused_until_one_ends() {
    let mut sim = Sim::with_settings(1, Settings { max_jobs: 2, ..Settings::default() });
    let submit =
        |sim: &mut Sim| sim.command(Action::Submit { job: array(1, 1, FOREVER) }).err().map(|refusal| refusal.code);
    assert_eq!([(); 3].map(|()| submit(&mut sim)), [None, None, Some(Code::OverLimit)]);
    sim.cancel(JobId(1), None).unwrap();
    assert_eq!(submit(&mut sim), None);
}
