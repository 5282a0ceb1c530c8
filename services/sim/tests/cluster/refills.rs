//! Reusable placements. The test is the only planner, so every further task that starts has reused a placement.

use neap_messages::{
    command::Action,
    planner::{Place, Rejection},
};

use super::*;

/// A node with room for one task, where the first of five has been placed.
fn first_of_five(refill: bool) -> (Sim, Place) {
    let mut sim = Sim::new(1);
    let node = sim.add_node("node-1", room(1));
    let job = sim.submit(array(5, 1, secs(10)));
    sim.run_until(|sim| sim.ledger().jobs()[&job].sealed);
    let place = Place { refill, ..placement(job, 0, node) };
    assert_eq!(sim.propose(std::slice::from_ref(&place)), [Ok(())]);
    (sim, place)
}

fn started_in_the_end(mut sim: Sim) -> usize {
    sim.run_for(secs(60));
    sim.starts().len()
}

#[test]
fn a_reusable_placement_runs_a_job_to_its_end_and_a_plain_one_does_not() {
    let (reusable, _) = first_of_five(true);
    assert_eq!(started_in_the_end(reusable), 5);
    let (plain, _) = first_of_five(false);
    assert_eq!(started_in_the_end(plain), 1);
}

#[test]
fn freed_room_is_left_to_the_planner_while_another_user_or_an_earlier_job_is_in_line() {
    for (user, priority, started) in [("other", -1, 1), ("user", 1, 1), ("user", 0, 5)] {
        let (mut sim, _) = first_of_five(true);
        sim.caller.name = user.parse().unwrap();
        sim.submit(JobSpec { priority, ..array(1, 1, secs(1)) });
        assert_eq!(started_in_the_end(sim), started, "{user} at {priority}");
    }
}

#[test]
fn a_reusable_placement_is_checked_at_each_use() {
    let (mut sim, Place { job, node, .. }) = first_of_five(true);
    sim.run_until(|sim| sim.starts().len() == 2);
    sim.caller.operator = true;
    sim.command(Action::Drain { node, grace: Default::default(), why: None }).unwrap();
    sim.run_for(secs(60));
    assert_eq!(sim.starts().len(), 2);
    assert_eq!(view(&sim, job, 2).attempt, 0);
}

#[test]
fn a_reusable_placement_lapses_with_a_rejection_and_with_its_leader() {
    let (mut sim, place) = first_of_five(true);
    assert_eq!(sim.propose(&[place]), [Err(Rejection::NotWaiting)]);
    assert_eq!(started_in_the_end(sim), 1);

    let (mut sim, _) = first_of_five(true);
    sim.start_scheduler(0);
    assert_eq!(started_in_the_end(sim), 1);
}
