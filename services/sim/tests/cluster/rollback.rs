use neap_messages::{
    Reason,
    command::Action,
    resize::{Resizing, SizeChange},
    subject::Role,
};

use super::{storm::Storm, *};

fn running_on_both_nodes(sim: &Sim) -> usize {
    sim.running_on(&node(1)).len() + sim.running_on(&node(2)).len()
}

#[test]
fn after_a_restore_running_tasks_are_adopted_and_neither_killed_nor_doubled() {
    let mut sim = cluster(&[2]);
    let old = sim.submit(array(4, 1, secs(100)));
    sim.run_until(|sim| running(sim, old) == 2);
    let copy = sim.store().clone();
    sim.add_node("node-2", room(8));
    let new = sim.submit(faults::leased(array(3, 1, secs(100))));
    sim.run_until(|sim| running(sim, old) + running(sim, new) == 7);
    let size = SizeChange::new(None, "512M".parse().ok());
    sim.command(Action::Resize { job: old, index: None, resizing: Resizing { size, ..Resizing::default() } }).unwrap();
    sim.run_for(secs(1));

    sim.restore(copy);
    let next = sim.submit(array(1, 1, secs(1)));
    sim.run_for(secs(40));
    assert_eq!(sim.alarms().len(), 1);
    assert_eq!(kinds(&sim, "store_rolled_back"), 1);
    assert_eq!(kinds(&sim, "task_adopted"), 5);
    assert_eq!(running(&sim, old), 4);
    assert_eq!(running(&sim, new), 3);
    assert_eq!(running_on_both_nodes(&sim), 7);
    assert_eq!(sim.starts().len(), 8);
    assert_eq!(next, JobId(1_000_001));
    assert_eq!(view(&sim, old, 0).size.mem, Memory::mib(512));

    sim.start_agent(&node(2));
    sim.start_scheduler(0);
    sim.run_until(Sim::is_at_rest);
    assert_eq!([old, new].map(|job| state(&sim, job)), [State::Succeeded; 2]);
    assert_eq!(sim.starts().len(), 8);
    assert_eq!(sim.alarms().len(), 1);
}

#[test]
fn a_task_whose_end_was_lost_with_the_store_runs_again() {
    let mut sim = cluster(&[1]);
    let job = sim.submit(array(1, 1, secs(2)));
    sim.run_until(|sim| running(sim, job) == 1);
    let copy = sim.store().clone();
    sim.run_until(Sim::is_at_rest);
    sim.restore(copy);
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, job), State::Succeeded);
    assert_eq!(view(&sim, job, 0).attempt, 2);
}

#[test]
fn an_attempt_that_a_restore_starts_again_is_stopped_once_a_later_one_is_adopted() {
    let mut sim = cluster(&[2]);
    sim.cut_off(Role::Node, "node-1");
    let job = sim.submit(array(1, 1, FOREVER));
    sim.run_until(|sim| sim.ledger().containers().len() == 1);
    let copy = sim.store().clone();
    *sim.faults() = Default::default();
    sim.run_until(|sim| running(sim, job) == 1);
    sim.reboot(&node(1));
    sim.run_until(|sim| sim.starts().len() == 2);
    sim.run_for(secs(1));

    sim.restore(copy);
    sim.run_for(secs(20));
    let attempts: Vec<u32> = sim.running_on(&node(1)).iter().map(|attempt| attempt.number).collect();
    assert_eq!(attempts, [2]);
}

#[test]
fn after_a_restore_a_gang_runs_on_if_it_is_whole_and_otherwise_starts_again() {
    for loses_a_member in [false, true] {
        let mut sim = cluster(&[2, 2]);
        let blocker = capacity::start(&mut sim, array(1, 2, FOREVER));
        let gang = sim.submit_with(array(2, 1, secs(100)), gangs::as_gang(true, false)).unwrap();
        let copy = sim.store().clone();
        sim.cancel(blocker, None).unwrap();
        sim.run_until(|sim| running(sim, gang) == 2);
        if loses_a_member {
            sim.reboot(&node(2));
        }
        sim.restore(copy);
        sim.run_for(secs(20));
        sim.cancel(blocker, None).unwrap();
        sim.run_until(|sim| state(sim, gang) == State::Succeeded);
        let starts = sim.starts().iter().filter(|attempt| attempt.job == gang).count();
        assert_eq!(starts, if loses_a_member { 4 } else { 2 });
    }
}

#[test]
fn a_gang_starts_again_if_a_restore_has_lost_all_but_one_members_success() {
    let mut sim = cluster(&[1, 1]);
    sim.cut_off(Role::Node, "node-2");
    let gang = sim.submit_with(array(2, 1, secs(2)), gangs::as_gang(true, false)).unwrap();
    sim.run_for(secs(1));
    let copy = sim.store().clone();
    *sim.faults() = Default::default();
    sim.run_until(|sim| running(sim, gang) == 2);
    let first = view(&sim, gang, 0).node.unwrap();
    sim.cut_off(Role::Node, first.as_str());
    sim.run_for(secs(3));

    sim.restore(copy);
    *sim.faults() = Default::default();
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, gang), State::Succeeded);
    assert_eq!(sim.starts().len(), 4);
}

fn restore_amid_faults(seed: u64) {
    let mut storm = Storm::new(seed);
    storm.rage(10);
    let copy = storm.sim.store().clone();
    storm.rage(15);
    storm.sim.restore(copy);
    storm.calm();
}

#[test]
fn after_a_restore_amid_any_faults_every_job_ends_and_all_books_agree() {
    for_each_seed(30, restore_amid_faults);
}

#[test]
fn a_node_that_misses_the_roll_call_does_not_pass_its_task_off_as_a_new_one() {
    let mut sim = cluster(&[2]);
    let copy = sim.store().clone();
    let old = sim.submit(array(1, 1, secs(1000)));
    sim.run_until(|sim| running(sim, old) == 1);
    sim.cut_off(Role::Node, "node-1");
    sim.restore(copy);
    let new = sim.submit(array(1, 1, secs(1)));
    sim.run_for(secs(1));
    *sim.faults() = Default::default();
    sim.run_for(secs(30));
    assert_eq!(new, old);
    assert_eq!(state(&sim, new), State::Succeeded);
    assert_eq!(sim.starts().len(), 2);
    assert_eq!(sim.alarms().len(), 1);
    assert_eq!(sim.running_on(&node(1)), []);
}

#[test]
fn a_gang_that_loses_a_member_is_stopped_while_the_roll_call_waits_for_another_node() {
    let mut sim = cluster(&[1, 1]);
    let gang = sim.submit_with(array(2, 1, FOREVER), gangs::as_gang(true, false)).unwrap();
    sim.run_until(|sim| running(sim, gang) == 2);
    sim.add_node("node-3", room(1));
    sim.cut_off(Role::Node, "node-3");
    let elections = kinds(&sim, "leader_elected");
    sim.start_scheduler(0);
    sim.run_until(|sim| kinds(sim, "leader_elected") > elections);

    capacity::set(&mut sim, capacity::to(0, Some(0)));
    sim.run_until(|sim| sim.ledger().containers().len() == 1);
    assert_eq!(sim.ledger().containers().values().next().unwrap().stop, Some(Reason::GangStopped));
}

#[test]
fn a_roll_call_that_a_node_once_missed_does_not_spoil_a_later_restore() {
    let mut sim = cluster(&[1]);
    sim.cut_off(Role::Node, "node-1");
    sim.start_scheduler(0);
    sim.run_for(secs(6));
    *sim.faults() = Default::default();
    let job = sim.submit(array(2, 1, secs(100)));
    sim.run_until(|sim| running(sim, job) == 1);
    let copy = sim.store().clone();
    sim.add_node("node-2", room(1));
    sim.run_until(|sim| sim.starts().len() == 2);
    sim.restore(copy);
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, job), State::Succeeded);
    assert_eq!(kinds(&sim, "task_adopted"), 1);
    assert_eq!(sim.starts().len(), 2);
}
