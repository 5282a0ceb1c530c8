use std::sync::Arc;

use neap_messages::{
    Indices, Millis, Reason,
    capacity::Grace,
    command::Action,
    control::Control,
    event::What,
    gang::{Gang, GangShortage},
    planner::{PlaceGang, Proposal, Rejection},
    queue::QueueChange,
    queue_rules::RulesChange,
    resize::{Resizing, SizeChange, SizeRange, Span},
    subject::Role,
    upgrade::{Capability, JobOptions},
    view::Waiting,
};
use neap_sim::hungry_task;

use super::{capacity::start, *};

pub fn as_gang(spread: bool, launcher: bool) -> JobOptions {
    let mut options = JobOptions::default();
    options.gang = Some(Gang::new(spread, launcher));
    options.requires.insert(Capability::GANGS);
    options
}

fn packed(sim: &mut Sim, job: JobSpec) -> JobId {
    sim.submit_with(job, as_gang(false, false)).unwrap()
}

fn spread(sim: &mut Sim, job: JobSpec) -> JobId {
    sim.submit_with(job, as_gang(true, false)).unwrap()
}

fn started(sim: &mut Sim, job: JobSpec) -> JobId {
    let members = job.work.tasks.len();
    let id = spread(sim, job);
    sim.run_until(|sim| running(sim, id) == members);
    id
}

fn limited(mut job: JobSpec, seconds: u64) -> JobSpec {
    Arc::make_mut(&mut job.work.launch).time_limit = Some(Millis::secs(seconds));
    job
}

fn starts_of(sim: &Sim, job: JobId) -> usize {
    sim.starts().iter().filter(|attempt| attempt.job == job).count()
}

fn reserved_nodes(sim: &Sim, job: JobId) -> usize {
    sim.ledger().reserved_nodes(Some(job)).count()
}

fn why(sim: &Sim, job: JobId) -> Waiting {
    sim.views().why_waiting(&sim.ledger().jobs()[&job]).unwrap()
}

fn shortage(sim: &Sim, job: JobId) -> GangShortage {
    let Waiting::Gang(shortage) = why(sim, job) else { panic!("it waits {}", why(sim, job)) };
    *shortage
}

fn ended(sim: &mut Sim, job: JobId) -> State {
    sim.run_until(|sim| state(sim, job).is_final());
    state(sim, job)
}

fn node_of(sim: &Sim, job: JobId, index: u32) -> NodeName {
    view(sim, job, index).node.unwrap()
}

fn resize_member(sim: &mut Sim, job: JobId, index: u32, gib: u64) {
    let size = SizeChange::new(None, Some(Span { least: Memory::gib(gib), max: None }));
    let resizing = Resizing { size, withdraw: false, version: None };
    sim.command(Action::Resize { job, index: Some(TaskIndex(index)), resizing }).unwrap();
}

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

/// Tasks that end at different times, so that no two slots come free together.
fn stream_of_small_tasks(sim: &mut Sim) {
    for seconds in [7, 11, 13] {
        let mut job = array(10_000, 1, secs(seconds));
        job.work.max_parallel = 3.try_into().ok();
        sim.submit(job);
    }
}

#[test]
fn a_stream_of_small_tasks_does_not_starve_a_gang() {
    let mut sim = cluster(&[4, 4]);
    stream_of_small_tasks(&mut sim);
    sim.run_for(secs(20));
    act_as(&mut sim, "ben");
    let gang = spread(&mut sim, array(2, 4, secs(5)));
    let waited = sim.run_until(|sim| running(sim, gang) == 2);
    assert!(waited < secs(15), "it waited {waited:?}");
}

#[test]
fn small_tasks_do_not_starve_a_gang_of_its_queues_maximum_or_its_owners_limit() {
    for is_limit_on_tasks in [false, true] {
        let mut sim = cluster(&[16, 16]);
        sim.caller.operator = true;
        if is_limit_on_tasks {
            let mut rules = RulesChange::default();
            rules.max_user_tasks = Some(4);
            sim.set_rules(Default::default(), rules).unwrap();
        } else {
            let change = Some(QueueChange { max: queues::gib(4), ..QueueChange::default() });
            sim.command(Action::SetQueue { queue: Default::default(), change }).unwrap();
        }
        for seconds in [7, 11, 13] {
            start(&mut sim, array(1, 1, secs(seconds)));
        }
        let gangs = [(); 2].map(|()| packed(&mut sim, array(4, 1, secs(5))));
        let later = sim.submit(array(10_000, 1, secs(3)));
        let waited = sim.run_until(|sim| gangs.iter().all(|gang| state(sim, *gang) == State::Succeeded));
        assert!(waited < secs(30), "they waited {waited:?}");
        sim.run_until(|sim| running(sim, later) == 4);
    }
}

#[test]
fn a_gang_that_a_service_keeps_over_its_queues_maximum_blocks_nobody() {
    let mut sim = cluster(&[16]);
    sim.caller.operator = true;
    let change = Some(QueueChange { max: queues::gib(4), ..QueueChange::default() });
    sim.command(Action::SetQueue { queue: Default::default(), change }).unwrap();
    let mut service = array(1, 1, FOREVER);
    service.recovery.service = true;
    start(&mut sim, service);
    packed(&mut sim, array(4, 1, secs(5)));
    let later = sim.submit(array(6, 1, secs(3)));
    assert!(sim.run_until(|sim| state(sim, later) == State::Succeeded) < secs(10));
}

#[test]
fn what_a_kind_has_needed_never_makes_a_gang_too_large_for_the_cluster() {
    let mut sim = cluster(&[2, 2, 2]);
    let mut job = hungry_task(SizeRange::default(), &[(secs(5), Memory::mib(1200))]);
    job.name = "solve".parse().ok();
    let alone = sim.submit(job.clone());
    assert_eq!(ended(&mut sim, alone), State::Succeeded);

    job.work = hungry_task(SizeRange::default(), &[(secs(5), Memory::mib(100))]).work;
    job.work.tasks = "0-7".parse().unwrap();
    let gang = packed(&mut sim, job);
    assert_eq!(ended(&mut sim, gang), State::Succeeded);
}

#[test]
fn a_task_in_reserved_room_cannot_be_given_more_time_and_one_that_was_there_before_can() {
    let mut sim = cluster(&[4]);
    let earlier = start(&mut sim, limited(array(1, 3, secs(290)), 300));
    packed(&mut sim, array(2, 2, secs(5)));
    let lent = start(&mut sim, limited(array(1, 1, secs(50)), 60));
    let to = |seconds| controls::change(move |change| change.time_limit = Some(Millis::secs(seconds)));
    for longer in [0, 61] {
        assert!(sim.control(lent, to(longer)).unwrap_err().message.contains("reserved for job 2"));
    }
    sim.control(lent, to(59)).unwrap();
    sim.control(earlier, to(400)).unwrap();
}

#[test]
fn a_line_of_gangs_does_not_starve_another_users_tasks() {
    let mut sim = cluster(&[5, 5]);
    for _ in 0..20 {
        spread(&mut sim, array(2, 4, secs(10)));
    }
    sim.run_for(secs(15));
    act_as(&mut sim, "ben");
    let small = sim.submit(array(2, 2, secs(5)));
    let waited = sim.run_until(|sim| state(sim, small) == State::Succeeded);
    assert!(waited < secs(30), "it waited {waited:?}");
}

#[test]
fn two_gangs_never_hold_half_each() {
    let mut sim = cluster(&[4, 4, 4]);
    sim.submit(array(3, 3, secs(20)));
    sim.run_for(secs(1));
    let first = spread(&mut sim, array(2, 4, secs(5)));
    act_as(&mut sim, "ben");
    let second = spread(&mut sim, array(2, 4, secs(5)));
    sim.submit(array(100, 1, secs(3)));
    sim.run_for(secs(5));
    assert_eq!(reserved_nodes(&sim, first), 2);
    assert_eq!(reserved_nodes(&sim, second), 0);

    sim.run_until(|sim| {
        assert!([first, second].iter().all(|gang| [0, 2].contains(&reserved_nodes(sim, *gang))));
        state(sim, first) == State::Succeeded && state(sim, second) == State::Succeeded
    });
}

#[test]
fn only_a_task_that_will_end_in_time_uses_reserved_room() {
    let mut sim = cluster(&[4, 4]);
    sim.submit(limited(array(2, 3, secs(290)), 300));
    sim.run_for(secs(1));
    let gang = spread(&mut sim, array(2, 4, secs(5)));
    let unlimited = sim.submit(array(1, 1, secs(1)));
    let too_long = sim.submit(limited(array(1, 1, secs(1)), 400));
    let short = sim.submit(limited(array(6, 1, secs(50)), 60));
    sim.run_for(secs(200));
    assert_eq!(state(&sim, short), State::Succeeded);
    assert_eq!(starts_of(&sim, unlimited), 0);
    assert_eq!(starts_of(&sim, too_long), 0);
    assert!(shortage(&sim, gang).starts_by.is_some());

    sim.run_until(|sim| running(sim, gang) == 2);
    assert!(sim.elapsed() < secs(300));
}

#[test]
fn a_gang_that_can_never_fit_blocks_nobody_and_says_what_it_lacks() {
    let mut sim = cluster(&[4, 4, 1]);
    let gang = spread(&mut sim, array(3, 2, secs(5)));
    let small = sim.submit(array(20, 1, secs(2)));
    assert_eq!(ended(&mut sim, small), State::Succeeded);
    assert_eq!(kinds(&sim, "reservation_made"), 0);
    assert!(why(&sim, gang).is_stuck());
    assert_eq!(
        why(&sim, gang).to_string(),
        "needs 3 times 0.001 CPUs, 2G at once, each on a node of its own: even empty, the nodes have room for 2, \
         1 node is too small in memory"
    );
}

#[test]
fn a_gang_behind_a_task_that_never_ends_gives_its_room_up_until_that_has_gone() {
    let mut sim = cluster(&[4, 4]);
    let endless = start(&mut sim, array(1, 1, FOREVER));
    let gang = spread(&mut sim, array(2, 4, secs(5)));
    let small = sim.submit(array(10_000, 1, secs(7)));
    sim.run_for(secs(10));
    assert_eq!(running(&sim, small), 0);
    sim.run_for(secs(60));
    assert_eq!(reserved_nodes(&sim, gang), 0);
    assert!(running(&sim, small) > 0);

    sim.cancel(endless, None).unwrap();
    let waited = sim.run_until(|sim| running(sim, gang) == 2);
    assert!(waited < secs(15), "it waited {waited:?}");
}

#[test]
fn a_gang_counts_whole_against_its_queues_maximum() {
    let mut sim = cluster(&[8, 8]);
    sim.caller.operator = true;
    let change = Some(QueueChange { max: queues::gib(5), ..QueueChange::default() });
    sim.command(Action::SetQueue { queue: Default::default(), change }).unwrap();
    let gang = spread(&mut sim, array(2, 3, secs(5)));
    sim.run_for(secs(5));
    assert_eq!(starts_of(&sim, gang), 0);
    assert!(matches!(why(&sim, gang), Waiting::QueueLimit { .. }));
    assert!(why(&sim, gang).is_stuck());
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
