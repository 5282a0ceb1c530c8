use neap_messages::{
    Millis, Reason,
    node::NodeState,
    subject::{Role, Sender},
};

use super::*;

#[test]
fn a_silent_node_is_lost_and_its_task_runs_elsewhere_without_spending_a_retry() {
    let mut sim = cluster(&[1, 2]);
    let job = sim.submit(array(1, 1, FOREVER));
    sim.run_until(|sim| running(sim, job) == 1);

    sim.cut_off(Role::Node, "node-1");
    let waited = sim.run_until(|sim| view(sim, job, 0).attempt == 2);
    assert!((secs(9)..secs(12)).contains(&waited), "{waited:?}");
    let task = view(&sim, job, 0);
    assert_eq!(task.node, Some(node(2)));
    assert_eq!(task.reason, Some(Reason::NodeLost));
    assert_eq!(sim.running_on(&node(1)).len(), 1);

    sim.faults().cut_off.clear();
    sim.run_for(secs(3));
    assert_eq!(sim.ledger().nodes()[&node(1)].state, NodeState::Ready);
    assert_eq!(sim.running_on(&node(1)).len(), 0);
    assert_eq!(sim.running_on(&node(2)).len(), 1);
}

#[test]
fn a_returning_node_starts_new_work_only_when_its_stale_containers_have_gone() {
    let mut sim = cluster(&[1]);
    let job = sim.submit(array(1, 1, FOREVER));
    sim.run_until(|sim| running(sim, job) == 1);
    sim.cut_off(Role::Node, "node-1");
    sim.run_for(secs(15));

    sim.faults().cut_off.clear();
    sim.run_until(|sim| view(sim, job, 0).attempt == 2);
    assert_eq!(sim.running_on(&node(1)).iter().map(|attempt| attempt.number).collect::<Vec<_>>(), [2]);
    assert_eq!(sim.ledger().jobs()[&job].turn(TaskIndex(0)), 2);
}

#[test]
fn with_requeue_off_a_lost_task_fails() {
    let mut sim = cluster(&[1, 2]);
    let mut spec = array(1, 1, FOREVER);
    spec.recovery.requeue = false;
    let job = sim.submit(spec);
    sim.run_until(|sim| running(sim, job) == 1);
    sim.reboot(&node(1));
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, job), State::Failed);
    assert_eq!(view(&sim, job, 0).reason, Some(Reason::NodeLost));
}

#[test]
fn a_node_with_a_slow_heartbeat_is_not_lost() {
    let mut sim = cluster(&[]);
    sim.heartbeat = Millis::secs(60);
    sim.add_node("node-1", room(1));
    sim.run_for(secs(300));
    assert_eq!(kinds(&sim, "node_joined"), 1);
    assert_eq!(kinds(&sim, "node_lost"), 0);
}

#[test]
fn silence_does_not_count_while_the_scheduler_is_cut_off() {
    let mut sim = cluster(&[1]);
    let job = sim.submit(array(1, 1, FOREVER));
    sim.run_until(|sim| running(sim, job) == 1);
    sim.cut_off(Role::Scheduler, "scheduler-0");
    sim.run_for(secs(60));
    sim.faults().cut_off.clear();
    sim.run_for(secs(30));
    assert_eq!(running(&sim, job), 1);
    assert_eq!(sim.starts().len(), 1);
}

#[test]
fn a_node_that_has_shrunk_declines_and_the_task_keeps_its_first_attempt() {
    let mut sim = cluster(&[4]);
    sim.kill_agent(&node(1));
    let job = sim.submit(array(1, 3, FOREVER));
    sim.run_until(|sim| sim.ledger().containers().len() == 1);
    sim.add_node("node-2", room(4));

    sim.alter(&node(1), |facts| facts.configured.mem = Some(Memory::gib(2)));
    sim.start_agent(&node(1));
    sim.run_until(|sim| running(sim, job) == 1);
    let task = view(&sim, job, 0);
    assert_eq!(task.node, Some(node(2)));
    assert_eq!(task.attempt, 1);
    assert_eq!(task.reason, None);
}

#[test]
fn a_node_with_five_thousand_containers_rejoins() {
    let mut sim = cluster(&[]);
    sim.add_node("node-1", Resources::new(Cpu::cores(8), Memory::gib(5000)));
    let long = sim.submit(array(4000, 1, FOREVER));
    let short = sim.submit(array(1000, 1, secs(3)));
    sim.run_until(|sim| running(sim, long) + running(sim, short) == 5000);

    sim.kill_agent(&node(1));
    sim.run_for(secs(4));
    sim.start_agent(&node(1));
    sim.run_for(secs(1));
    assert_eq!(running(&sim, long), 4000);
    assert_eq!(state(&sim, short), State::Succeeded);
    assert_eq!(sim.running_on(&node(1)).len(), 4000);
    assert_eq!(sim.starts().len(), 5000);

    sim.cancel(long, None).unwrap();
    assert!(sim.run_until(Sim::is_at_rest) < secs(1));
}

#[test]
fn a_node_that_got_many_pages_but_was_not_heard_gets_further_work() {
    let mut sim = cluster(&[1000]);
    let mut heavy = array(1, 1, FOREVER);
    std::sync::Arc::make_mut(&mut heavy.work.launch).env.insert("PAD".into(), "x".repeat(140_000));
    sim.run_for(secs(1));
    sim.faults().unheard.insert(Sender { role: Role::Node, name: node(1).into() });
    for _ in 0..6 {
        sim.submit(heavy.clone());
    }
    sim.run_for(secs(2));

    sim.faults().unheard.clear();
    sim.run_for(secs(2));
    let next = sim.submit(array(1, 1, secs(1)));
    assert!(sim.run_until(|sim| state(sim, next) == State::Succeeded) < secs(2));
    assert_eq!(sim.starts().len(), 7);
}
