//! Keepers that do not answer, and nodes that do not come back.

use neap_messages::{Code, Reason, node::NodeState, resize::SizeRange, subject::Role};
use neap_sim::hungry_task;

use super::*;

#[test]
fn a_node_whose_keeper_is_frozen_is_set_aside_and_its_tasks_run_once_elsewhere() {
    let mut sim = cluster(&[2, 4]);
    sim.freeze_keeper(&node(1));
    let job = sim.submit(array(2, 1, secs(1)));
    sim.run_for(secs(6));
    assert_eq!(sim.ledger().nodes()[&node(1)].set_aside.as_deref(), Some("its keeper does not answer"));
    sim.run_until(|sim| state(sim, job) == State::Succeeded);
    assert_eq!(sim.ledger().nodes()[&node(1)].state, NodeState::Lost);
    assert!(sim.ledger().nodes()[&node(1)].set_aside.is_some(), "the reason stays while the node is away");

    sim.thaw_keepers();
    let later = sim.submit(array(6, 1, FOREVER));
    sim.run_until(|sim| running(sim, later) == 6);
    assert_eq!(sim.starts().iter().filter(|attempt| attempt.job == job).count(), 2, "the old orders have expired");
}

#[test]
fn a_frozen_keeper_keeps_its_node_while_it_has_a_task_that_must_not_run_twice() {
    let mut sim = cluster(&[1]);
    let job = sim.submit(faults::leased(array(1, 1, FOREVER)));
    sim.run_until(|sim| running(sim, job) == 1);
    sim.add_node("other", room(1));
    sim.freeze_keeper(&node(1));
    sim.run_for(secs(120));
    assert!(sim.ledger().nodes()[&node(1)].set_aside.is_some());
    assert_eq!(view(&sim, job, 0).attempt, 1);
}

#[test]
fn a_keeper_that_stalls_for_some_seconds_loses_no_task() {
    let mut sim = cluster(&[2]);
    let job = sim.submit(array(1, 1, FOREVER));
    sim.run_until(|sim| running(sim, job) == 1);
    sim.freeze_keeper(&node(1));
    sim.run_for(secs(20));
    sim.thaw_keepers();
    let later = sim.submit(array(1, 1, secs(1)));
    sim.run_until(|sim| state(sim, later) == State::Succeeded);
    assert_eq!(view(&sim, job, 0).attempt, 1);
    assert_eq!(running(&sim, job), 1);
}

#[test]
fn an_operator_can_forget_a_node_that_is_away_and_it_can_join_again() {
    let mut sim = cluster(&[1]);
    assert_eq!(sim.forget_node(&node(1)).unwrap_err().code, Code::Denied);
    sim.caller.operator = true;
    assert_eq!(sim.forget_node(&node(1)).unwrap_err().code, Code::Conflict);
    let job = sim.submit(array(1, 1, secs(100)));
    sim.run_until(|sim| running(sim, job) == 1);
    sim.cut_off(Role::Node, "node-1");
    sim.run_until(|sim| kinds(sim, "node_lost") == 1);
    sim.forget_node(&node(1)).unwrap();
    assert!(sim.ledger().nodes().is_empty());

    sim.faults().cut_off.clear();
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, job), State::Succeeded);
}

#[test]
fn a_node_that_stays_away_for_a_week_is_forgotten() {
    let mut sim = cluster(&[1]);
    sim.kill_agent(&node(1));
    sim.run_until(|sim| kinds(sim, "node_lost") == 1);
    sim.tick = secs(3600);
    sim.run_for(secs(6 * 86_400));
    assert_eq!(sim.ledger().nodes().len(), 1);
    sim.run_for(secs(2 * 86_400));
    assert_eq!(sim.ledger().nodes().len(), 0);
    assert_eq!(kinds(&sim, "node_forgotten"), 1);
}

#[test]
fn a_task_does_not_wait_to_grow_into_a_node_that_is_long_gone() {
    let mut sim = cluster(&[1, 8]);
    sim.kill_agent(&node(2));
    sim.run_for(secs(700));
    let job = sim.submit(hungry_task(SizeRange::default(), &[(secs(5), Memory::gib(2))]));
    sim.run_until(|sim| state(sim, job).is_final());
    assert_eq!(view(&sim, job, 0).reason, Some(Reason::Oom));
}

#[test]
fn a_node_that_was_forgotten_does_not_get_its_old_session_back() {
    let mut sim = cluster(&[1]);
    sim.caller.operator = true;
    let session = sim.ledger().nodes()[&node(1)].session;
    sim.cut_off(Role::Node, "node-1");
    sim.run_until(|sim| sim.ledger().nodes()[&node(1)].state == NodeState::Lost);
    sim.forget_node(&node(1)).unwrap();
    *sim.faults() = Default::default();
    sim.run_until(|sim| !sim.ledger().nodes().is_empty());

    // A late report of the earlier session could otherwise make the scheduler skip assignments that the node has not had.
    assert_ne!(sim.ledger().nodes()[&node(1)].session, session);
}
