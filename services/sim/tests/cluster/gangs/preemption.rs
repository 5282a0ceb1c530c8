//! When a gang is preempted, and when others are for its sake.

use super::*;

#[test]
fn a_node_that_must_shrink_takes_a_single_task_before_a_newer_gang() {
    let mut sim = cluster(&[4]);
    let single = start(&mut sim, array(1, 2, FOREVER));
    let gang = packed(&mut sim, array(2, 1, FOREVER));
    sim.run_until(|sim| running(sim, gang) == 2);
    let change = neap_messages::capacity::Change { grace: Some(Grace::For(Millis(0))), ..capacity::to(3, None) };
    sim.caller.operator = true;
    sim.command(Action::SetNode { node: node(1), change }).unwrap();
    sim.run_for(secs(5));
    assert_eq!(running(&sim, single), 0);
    assert_eq!(starts_of(&sim, gang), 2);
    assert_eq!(running(&sim, gang), 2);
}

#[test]
fn a_single_task_is_spared_if_the_gang_that_must_leave_anyway_frees_enough() {
    let mut sim = cluster(&[5]);
    let single = start(&mut sim, array(1, 1, FOREVER));
    let gang = packed(&mut sim, array(2, 2, FOREVER));
    sim.run_until(|sim| running(sim, gang) == 2);
    let change = neap_messages::capacity::Change { grace: Some(Grace::For(Millis(0))), ..capacity::to(2, None) };
    sim.caller.operator = true;
    sim.command(Action::SetNode { node: node(1), change }).unwrap();
    sim.run_for(secs(5));
    assert_eq!(running(&sim, gang), 0);
    assert_eq!(starts_of(&sim, single), 1);
    assert_eq!(running(&sim, single), 1);
}

/// A queue `team` whose minimum is this many GiB, and a job in it.
fn in_team_with_minimum(sim: &mut Sim, gib: u64, mut job: JobSpec) -> JobSpec {
    sim.caller.operator = true;
    let change = Some(QueueChange { min: queues::gib(gib), grace: Some(Millis(500)), ..QueueChange::default() });
    job.queue = "team".parse().unwrap();
    sim.command(Action::SetQueue { queue: job.queue.clone(), change }).unwrap();
    job
}

fn preemptions(sim: &Sim) -> usize {
    sim.events().iter().filter(|event| matches!(event.what, What::TaskEnded { reason: Reason::Preempted, .. })).count()
}

#[test]
fn others_are_preempted_for_a_gang_only_if_all_of_it_lies_within_the_minimum() {
    let mut sim = cluster(&[4, 4, 4]);
    sim.submit(array(12, 1, FOREVER));
    sim.run_for(secs(1));
    let job = in_team_with_minimum(&mut sim, 3, array(2, 2, FOREVER));
    let gang = spread(&mut sim, job.clone());
    sim.run_for(secs(10));
    assert_eq!(preemptions(&sim), 0);

    in_team_with_minimum(&mut sim, 4, job);
    sim.run_until(|sim| running(sim, gang) == 2);
    assert_eq!(preemptions(&sim), 4);
}

#[test]
fn a_queues_minimum_takes_two_single_tasks_rather_than_one_member_of_a_larger_gang() {
    let mut sim = cluster(&[2, 2, 2, 2]);
    start(&mut sim, array(2, 1, FOREVER));
    let gang = started(&mut sim, array(3, 2, FOREVER));
    let job = in_team_with_minimum(&mut sim, 2, array(1, 2, FOREVER));
    start(&mut sim, job);
    assert_eq!(preemptions(&sim), 2);
    assert_eq!(running(&sim, gang), 3);
}
