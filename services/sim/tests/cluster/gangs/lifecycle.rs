//! How a gang starts, fails and ends.

use super::*;

#[test]
fn no_member_starts_until_there_is_room_for_all() {
    let mut sim = cluster(&[4, 4]);
    let other = start(&mut sim, array(1, 3, FOREVER));
    let gang = packed(&mut sim, array(4, 2, secs(5)));
    sim.run_for(secs(10));
    assert_eq!(starts_of(&sim, gang), 0);
    assert_eq!(shortage(&sim, gang).room_now, 2);

    sim.cancel(other, None).unwrap();
    assert_eq!(ended(&mut sim, gang), State::Succeeded);
    assert_eq!(starts_of(&sim, gang), 4);
}

#[test]
fn members_share_as_few_nodes_as_will_do_unless_they_are_spread() {
    let mut sim = cluster(&[8, 8, 8]);
    let together = packed(&mut sim, array(3, 1, FOREVER));
    let apart = started(&mut sim, array(3, 1, FOREVER));
    let nodes = |job| (0..3).map(|index| node_of(&sim, job, index)).collect::<std::collections::BTreeSet<_>>().len();
    assert_eq!(nodes(together), 1);
    assert_eq!(nodes(apart), 3);
}

#[test]
fn no_member_starts_until_every_node_has_accepted() {
    let mut sim = cluster(&[4, 4]);
    sim.cut_off(Role::Node, "node-2");
    let gang = spread(&mut sim, array(2, 1, secs(5)));
    sim.run_for(secs(3));
    assert_eq!(sim.ledger().containers().len(), 2);
    assert_eq!(starts_of(&sim, gang), 0);

    sim.faults().cut_off.clear();
    assert_eq!(ended(&mut sim, gang), State::Succeeded);
    assert_eq!(starts_of(&sim, gang), 2);
}

#[test]
fn a_node_that_declines_its_member_costs_the_gang_no_attempt() {
    let mut sim = cluster(&[4, 4, 8]);
    sim.check_health(&node(2), Err("its disk is full".into()));
    let mut job = array(2, 1, secs(5));
    job.recovery.requeue = false;
    let gang = spread(&mut sim, job);
    assert_eq!(ended(&mut sim, gang), State::Succeeded);
    assert_eq!(starts_of(&sim, gang), 2);
}

#[test]
fn a_planner_cannot_place_a_part_of_a_gang_nor_use_a_proposal_twice() {
    let mut sim = Sim::new(1);
    let [a, b] = ["a", "b"].map(|name| sim.add_node(name, room(4)));
    let gang = spread(&mut sim, array(2, 3, FOREVER));
    let on = |nodes: &[&NodeName]| {
        Proposal::PlaceGang(PlaceGang::new(gang, 0, Class::Guaranteed, nodes.iter().copied().cloned().collect()))
    };
    let alone = Proposal::Place(placement(gang, 0, a.clone()));
    let verdicts = sim.propose_any(vec![alone, on(&[&a]), on(&[&a, &a]), on(&[&a, &b]), on(&[&b, &a])]);
    let not_whole = Err(Rejection::NotWholeGang);
    assert_eq!(verdicts, [not_whole.clone(), not_whole.clone(), not_whole, Ok(()), Err(Rejection::NotWaiting)]);
}

#[test]
fn members_that_share_a_node_must_fit_there_together() {
    let mut sim = Sim::new(1);
    let a = sim.add_node("a", room(4));
    let gang = packed(&mut sim, array(2, 3, FOREVER));
    let both = PlaceGang::new(gang, 0, Class::Guaranteed, vec![a.clone(), a]);
    assert!(matches!(sim.propose_any(vec![Proposal::PlaceGang(both)])[0], Err(Rejection::Misfit { .. })));
    assert!(sim.ledger().containers().is_empty());
}

#[test]
fn a_failure_spends_one_retry_of_the_whole_gang() {
    let mut sim = cluster(&[4, 4]);
    let mut job = task(size(1), secs(2), &[1, 1, 0]);
    job.work.tasks = "0-1".parse().unwrap();
    job.recovery.retries = 1;
    let gang = spread(&mut sim, job);
    assert_eq!(ended(&mut sim, gang), State::Failed);
    assert_eq!(starts_of(&sim, gang), 4);
    assert_eq!(sim.ledger().jobs()[&gang].counts().failed, 2);

    sim.command(Action::Retry { job: gang }).unwrap();
    assert_eq!(ended(&mut sim, gang), State::Succeeded);
    assert_eq!(starts_of(&sim, gang), 6);
}

#[test]
fn when_one_member_runs_out_of_memory_the_others_stop_and_it_is_named() {
    let mut sim = cluster(&[4, 4]);
    let mut job = hungry_task(size(3), &[(secs(10), Memory::gib(2)), (secs(100), Memory::gib(2))]);
    job.work.tasks = "0-1".parse().unwrap();
    let gang = started(&mut sim, job);
    resize_member(&mut sim, gang, 1, 1);
    assert_eq!(ended(&mut sim, gang), State::Failed);
    assert!(sim.elapsed() < secs(50));
    assert_eq!(view(&sim, gang, 1).reason, Some(Reason::Oom));
    assert_eq!(view(&sim, gang, 0).reason, Some(Reason::GangStopped));
    assert_eq!(view(&sim, gang, 0).note.unwrap(), "member 1 ran out of memory (oom)");
    assert_eq!(sim.views().job_view(&sim.caller, &sim.ledger().jobs()[&gang]).failed_member, Some(TaskIndex(1)));
}

#[test]
fn a_member_that_exits_because_another_was_lost_spends_no_retry() {
    let mut sim = cluster(&[4, 4, 4]);
    // Every member would exit with an error, but the lost one's exit is never heard.
    let mut job = task(size(1), secs(2), &[1, 0]);
    job.work.tasks = "0-1".parse().unwrap();
    let gang = started(&mut sim, job);
    let lost = node_of(&sim, gang, 1);
    sim.cut_off(Role::Node, lost.as_str());
    assert_eq!(ended(&mut sim, gang), State::Succeeded);
    assert_eq!(view(&sim, gang, 0).earlier_attempts[0].exit_code, Some(1));
    assert_eq!(view(&sim, gang, 1).earlier_attempts[0].reason, Reason::NodeLost);
}

#[test]
fn a_member_that_has_succeeded_runs_again_with_the_others() {
    let mut sim = cluster(&[4, 4, 4]);
    let gang = started(&mut sim, array(2, 1, secs(2)));
    let lost = node_of(&sim, gang, 1);
    sim.cut_off(Role::Node, lost.as_str());
    sim.run_for(secs(3));
    assert_eq!(view(&sim, gang, 0).exit_code, Some(0));
    assert_eq!(sim.ledger().jobs()[&gang].counts().succeeded, 0);

    assert_eq!(ended(&mut sim, gang), State::Succeeded);
    assert_eq!(view(&sim, gang, 0).attempt, 2);
}

#[test]
fn members_that_keep_room_for_a_launcher_succeed_when_it_does() {
    let mut sim = cluster(&[4, 4]);
    let gang = sim.submit_with(array(2, 1, secs(5)), as_gang(true, true)).unwrap();
    assert_eq!(ended(&mut sim, gang), State::Succeeded);
    assert_eq!(view(&sim, gang, 1).exit_code, Some(0));
    assert_eq!(starts_of(&sim, gang), 2);
}

#[test]
fn a_gang_that_no_node_can_launch_fails_and_one_that_some_can_moves_there() {
    for launcher in [false, true] {
        let mut sim = cluster(&[4, 4, 8]);
        sim.set_lacks_mount(&node(1), true);
        let job = launches::in_shared_folder(array(2, 1, secs(5)));
        let moved = sim.submit_with(job.clone(), as_gang(true, launcher)).unwrap();
        assert_eq!(ended(&mut sim, moved), State::Succeeded);

        sim.set_lacks_mount(&node(2), true);
        let hopeless = sim.submit_with(job, as_gang(true, launcher)).unwrap();
        assert_eq!(ended(&mut sim, hopeless), State::Failed);
    }
}

#[test]
fn requeueing_one_member_requeues_all_and_other_commands_need_the_whole_gang() {
    let mut sim = cluster(&[4, 4]);
    let gang = started(&mut sim, array(2, 1, FOREVER));
    let one = Some(Indices::single(TaskIndex(1)));
    assert!(sim.cancel(gang, one.clone()).unwrap_err().message.contains("is a gang"));
    assert!(sim.control(gang, Control::Suspend { tasks: one.clone() }).unwrap_err().message.contains("is a gang"));

    sim.control(gang, Control::Requeue { tasks: one }).unwrap();
    sim.run_until(|sim| starts_of(sim, gang) == 4);
    sim.cancel(gang, None).unwrap();
    assert_eq!(ended(&mut sim, gang), State::Cancelled);
}

#[test]
fn the_promised_tops_of_members_that_share_a_node_fit_together() {
    let mut sim = cluster(&[4, 4]);
    let mut job = promises::promised(3072, 2800, secs(20));
    job.work.tasks = "0-1".parse().unwrap();
    let gang = packed(&mut sim, job);
    assert_eq!(ended(&mut sim, gang), State::Succeeded);
    assert_ne!(node_of(&sim, gang, 0), node_of(&sim, gang, 1));
}

#[test]
fn a_task_keeps_its_port_when_its_agent_restarts_and_no_other_gets_it() {
    let mut sim = cluster(&[4]);
    let mut options = JobOptions::default();
    options.ports.insert("web".parse().unwrap());
    options.requires.insert(Capability::GANGS);
    let first = sim.submit_with(array(1, 1, FOREVER), options.clone()).unwrap();
    sim.run_until(|sim| running(sim, first) == 1);
    let endpoint = view(&sim, first, 0).endpoint.unwrap();
    assert_eq!(endpoint.address.as_str(), "node-1");

    sim.start_agent(&node(1));
    let second = sim.submit_with(array(1, 1, FOREVER), options).unwrap();
    sim.run_until(|sim| running(sim, second) == 1);
    assert_eq!(view(&sim, first, 0).endpoint.unwrap(), endpoint);
    assert_ne!(view(&sim, second, 0).endpoint.unwrap().ports, endpoint.ports);
}

#[test]
fn the_largest_gangs_fit_in_messages_even_with_the_longest_names() {
    let mut sim = cluster(&[]);
    for number in 0..5 {
        sim.add_node(&format!("{number:x<64}"), room(1000));
    }
    let mut options = as_gang(false, false);
    options.ports = (0..16).map(|number| format!("p{number:x<63}").parse().unwrap()).collect();
    let gangs = [(); 2].map(|()| sim.submit_with(array(500, 2, secs(1)), options.clone()).unwrap());
    for gang in gangs {
        assert_eq!(ended(&mut sim, gang), State::Succeeded);
    }
}
