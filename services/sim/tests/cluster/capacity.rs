use neap_messages::{
    Code, Millis, Reason,
    capacity::{Change, Grace, Lending},
    command::Action,
    subject::Role,
};
use neap_node::local::{Answer, Claim, Request};
use neap_sim::Faults;

use super::*;

pub fn to(gib: u64, grace: Option<u64>) -> Change {
    let set = Lending { mem: Some(Memory::gib(gib)), ..Lending::default() };
    Change { set, grace: grace.map(|seconds| Grace::For(Millis::secs(seconds))), ..Change::default() }
}

pub fn set(sim: &mut Sim, change: Change) {
    sim.caller.operator = true;
    sim.command(Action::SetNode { node: node(1), change }).unwrap();
}

fn set_locally(sim: &mut Sim, change: Change) {
    sim.ask_node(&node(1), &Request::Set(change)).inspect(|answer| assert!(answer.is_ok()));
}

pub fn hold(sim: &mut Sim, name: &str, gib: u64, lasts: u64) -> Result<Answer, Code> {
    let (size, lasts) = (Resources::new(Cpu(0), Memory::gib(gib)), Some(Millis::secs(lasts)));
    let claim = Claim { name: name.parse().unwrap(), size, grace: None, lasts };
    sim.ask_node(&node(1), &Request::Hold(claim))
        .map_or(Err(Code::Unavailable), |answer| answer.map_err(|refusal| refusal.code))
}

/// What is allocated and what is left, in GiB.
pub fn books(sim: &Sim) -> (i64, i64) {
    let node = &sim.ledger().nodes()[&node(1)];
    let [allocated, capacity] = [&node.allocated, node.capacity()].map(|amount| (amount.mem.0 >> 30) as i64);
    (allocated, capacity - allocated)
}

pub fn start(sim: &mut Sim, spec: JobSpec) -> JobId {
    let job = sim.submit(spec);
    sim.run_until(|sim| running(sim, job) > 0);
    job
}

/// A node of 4 that runs A and then B, of 2 each.
fn full() -> (Sim, JobId, JobId) {
    let mut sim = cluster(&[4]);
    let (a, b) = (start(&mut sim, array(1, 2, FOREVER)), start(&mut sim, array(1, 2, secs(300))));
    (sim, a, b)
}

pub fn preempted(sim: &Sim, job: JobId) -> bool {
    view(sim, job, 0).reason == Some(Reason::Preempted)
}

#[test]
fn without_a_grace_a_shrink_only_stops_placement() {
    let (mut sim, a, b) = full();
    set(&mut sim, to(2, None));
    sim.run_for(secs(60));
    assert_eq!((books(&sim), sim.warnings().len()), ((4, -2), 0));

    sim.run_until(|sim| state(sim, b) == State::Succeeded);
    let large = sim.submit(array(1, 3, FOREVER));
    sim.run_for(secs(5));
    assert_eq!((books(&sim), state(&sim, large), running(&sim, a)), ((2, 0), State::Pending, 1));
}

#[test]
fn a_task_runs_on_while_its_node_grows_vanishes_and_returns() {
    let mut sim = cluster(&[4]);
    let a = start(&mut sim, array(1, 2, FOREVER));
    for (gib, expected) in [(5, (2, 3)), (0, (2, -2)), (4, (2, 2))] {
        set(&mut sim, to(gib, None));
        sim.run_for(secs(30));
        assert_eq!((books(&sim), sim.capacity_on(&node(1)).unwrap().mem), (expected, Memory::gib(gib)));
    }
    assert_eq!((running(&sim, a), sim.starts().len()), (1, 1));
}

#[test]
fn with_a_grace_the_newest_task_is_warned_and_preempted_at_the_deadline() {
    for grace in [2, 0] {
        let (mut sim, a, b) = full();
        set(&mut sim, to(2, Some(grace)));
        let took = sim.run_until(|sim| preempted(sim, b));
        assert!((secs(grace)..=secs(grace) + Duration::from_millis(410)).contains(&took), "{took:?}");
        assert_eq!((books(&sim), running(&sim, a)), ((2, 0), 1));
        assert!(sim.warnings().iter().map(|warning| warning.job).eq((grace > 0).then_some(b)));
        assert_eq!(kinds(&sim, "task_warned"), sim.warnings().len());

        set(&mut sim, to(4, None));
        sim.run_until(|sim| state(sim, b) == State::Succeeded);
    }
}

#[test]
fn room_that_returns_in_time_withdraws_the_warning_for_good() {
    let (mut sim, _, b) = full();
    set(&mut sim, to(2, Some(2)));
    sim.run_for(secs(1));
    assert!(view(&sim, b, 0).preempt_at.is_some());
    set(&mut sim, to(4, None));
    sim.run_for(Duration::from_millis(100));
    set(&mut sim, to(2, None));
    sim.run_for(secs(60));
    assert_eq!((view(&sim, b, 0).preempt_at, view(&sim, b, 0).reason, kinds(&sim, "task_reprieved")), (None, None, 1));
    assert_eq!(sim.warnings().last().unwrap().deadline, None);
}

#[test]
fn a_later_grace_lengthens_an_earlier_one_or_calls_it_off() {
    let (mut sim, _, b) = full();
    set(&mut sim, to(2, Some(3)));
    sim.run_for(secs(1));
    set(&mut sim, to(2, Some(60)));
    sim.run_for(secs(30));
    assert!(view(&sim, b, 0).preempt_at.is_some());
    set(&mut sim, Change { grace: Some(Grace::Never), ..Change::default() });
    sim.run_for(secs(100));
    assert_eq!((view(&sim, b, 0).preempt_at, preempted(&sim, b)), (None, false));
}

#[test]
fn a_hold_that_has_ended_preempts_nobody() {
    let (mut sim, _, b) = full();
    set(&mut sim, to(2, None));
    sim.run_for(secs(1));
    assert_eq!(hold(&mut sim, "db", 1, 60), Ok(Answer::Waiting));
    sim.ask_node(&node(1), &Request::Release { name: "db".parse().unwrap() });
    sim.run_for(secs(60));
    assert!(!preempted(&sim, b));
}

#[test]
fn victims_are_the_least_important_and_just_enough_as_a_dry_run_says() {
    let mut sim = cluster(&[8]);
    let jobs = [(0, 3), (0, 1), (5, 2), (-1, 2)]
        .map(|(priority, gib)| start(&mut sim, JobSpec { priority, ..array(1, gib, FOREVER) }));
    let named = sim.books().impact(&node(1), &to(3, Some(0))).unwrap().victims;
    assert_eq!(named.iter().map(|victim| victim.attempt.job).collect::<Vec<_>>(), [jobs[3], jobs[0]]);

    set(&mut sim, to(3, Some(0)));
    sim.run_for(secs(5));
    assert_eq!(jobs.map(|job| preempted(&sim, job)), [true, false, false, true]);
}

#[test]
fn a_deadline_holds_through_an_agent_restart_and_without_the_bus() {
    let (mut sim, _, _) = full();
    sim.cut_off(Role::Node, "node-1");
    set_locally(&mut sim, to(2, Some(5)));
    sim.run_for(secs(3));
    sim.start_agent(&node(1));
    assert_eq!(sim.run_until(|sim| sim.running_on(&node(1)).len() == 1).as_secs(), 2);
}

#[test]
fn a_restart_undoes_nothing_a_reset_does_and_an_edit_changes_only_its_own_key() {
    let mut sim = cluster(&[5]);
    set(&mut sim, to(4, None));
    sim.start_agent(&node(1));
    sim.alter(&node(1), |facts| facts.configured.cpu = Some(Cpu::cores(3)));
    sim.run_for(secs(2));
    assert_eq!(sim.ledger().nodes()[&node(1)].capacity().mem, Memory::gib(4));

    sim.alter(&node(1), |facts| facts.configured.cpu = Some(Cpu::cores(2)));
    sim.run_for(secs(2));
    assert_eq!(sim.capacity_on(&node(1)), Some(Resources::new(Cpu::cores(2), Memory::gib(4))));
    set(&mut sim, Change { reset: true, ..Change::default() });
    sim.run_for(secs(1));
    assert_eq!(sim.capacity_on(&node(1)), Some(Resources::new(Cpu::cores(2), Memory::gib(5))));
}

#[test]
fn of_changes_made_at_once_the_higher_generation_wins_and_the_loser_is_reported() {
    for (local_changes, winner) in [(1, 3), (2, 6)] {
        let mut sim = cluster(&[8]);
        sim.cut_off(Role::Node, "node-1");
        set(&mut sim, to(3, None));
        (0..local_changes).for_each(|_| set_locally(&mut sim, to(6, None)));
        sim.run_for(secs(1));
        sim.faults().cut_off.clear();
        sim.run_for(secs(2));
        assert_eq!((books(&sim).1, sim.capacity_on(&node(1)).unwrap().mem), (winner, Memory::gib(winner as u64)));
        assert_eq!(kinds(&sim, "node_change_lost"), 1);
    }
}

#[test]
fn an_assignment_that_meets_a_node_that_has_just_shrunk_is_placed_again() {
    let mut sim = cluster(&[4, 8]);
    let job = sim.submit(array(1, 3, FOREVER));
    sim.run_until(|sim| sim.ledger().containers().values().any(|container| container.node == node(1)));
    set_locally(&mut sim, to(2, None));
    sim.run_until(|sim| running(sim, job) == 1);
    assert_eq!((view(&sim, job, 0).node, view(&sim, job, 0).attempt, sim.starts().len()), (Some(node(2)), 1, 1));
}

#[test]
fn a_hold_is_granted_once_its_room_is_free_and_expires_unless_renewed() {
    let (mut sim, a, b) = full();
    assert_eq!(hold(&mut sim, "huge", 5, 60), Err(Code::TooLarge));
    assert_eq!(hold(&mut sim, "db", 1, 60), Ok(Answer::Waiting));
    sim.run_for(Duration::from_millis(10_200));
    assert_eq!((hold(&mut sim, "db", 1, 60), sim.running_on(&node(1)).len()), (Ok(Answer::Waiting), 2));
    sim.run_for(secs(1));
    assert_eq!((hold(&mut sim, "db", 1, 60), preempted(&sim, a), preempted(&sim, b)), (Ok(Answer::Held), false, true));

    sim.run_for(secs(50));
    assert_eq!(hold(&mut sim, "db", 1, 60), Ok(Answer::Held));
    sim.run_for(secs(20));
    sim.start_agent(&node(1));
    assert_eq!(sim.run_until(|sim| running(sim, b) == 1).as_secs(), 40);
    assert_eq!((kinds(&sim, "hold_taken"), kinds(&sim, "hold_ended")), (1, 1));
}

#[test]
fn a_drained_node_stays_empty_through_restarts_until_it_is_resumed() {
    let (mut sim, a, b) = full();
    let drain = |grace| Action::Drain { node: node(1), grace, why: None };
    assert_eq!(sim.command(drain(Grace::Never)).unwrap_err().code, Code::Denied);
    sim.caller.operator = true;
    sim.command(drain(Grace::Never)).unwrap();
    sim.run_for(secs(30));
    assert_eq!(books(&sim), (4, 0));

    sim.command(drain(Grace::For(Millis::secs(1)))).unwrap();
    sim.run_until(|sim| preempted(sim, a) && preempted(sim, b));
    sim.start_agent(&node(1));
    sim.start_scheduler(0);
    sim.run_for(secs(30));
    assert_eq!(books(&sim), (0, 4));
    sim.command(Action::Resume { node: node(1), why: None }).unwrap();
    sim.run_until(|sim| running(sim, a) + running(sim, b) == 2);
}

#[test]
fn a_node_that_cannot_start_anything_is_set_aside_and_tried_again_later() {
    let mut sim = cluster(&[100, 200]);
    sim.set_broken(&node(1), true);
    let job = sim.submit(array(100, 1, secs(1)));
    assert!(sim.run_until(|sim| state(sim, job) == State::Succeeded) < secs(2));
    assert!((0..100).map(|index| view(&sim, job, index)).all(|task| task.node == Some(node(2)) && task.attempt == 1));
    assert_eq!(sim.ledger().nodes()[&node(1)].set_aside.as_deref(), Some("cannot fork"));

    sim.set_broken(&node(1), false);
    sim.run_for(secs(6));
    let next = start(&mut sim, array(1, 1, FOREVER));
    assert_eq!(view(&sim, next, 0).node, Some(node(1)));
}

fn interleave(seed: u64) {
    let (mut sim, mut random) = (Sim::new(seed), fastrand::Rng::with_seed(seed));
    sim.start_planner(0);
    sim.add_node("node-1", room(8));
    let job = sim.submit(array(40, 1, secs(2)));
    *sim.faults() = Faults { loss: 0.15, duplication: 0.1, delay: Duration::from_millis(600), ..Faults::default() };
    for _ in 0..25 {
        let (gib, grace) = (random.u64(..9), random.bool().then(|| random.u64(..2)));
        match random.u32(..11) {
            0 | 1 => set(&mut sim, to(gib, grace)),
            2 | 3 => set_locally(&mut sim, to(gib, grace)),
            4 => sim.alter(&node(1), |facts| facts.configured.mem = Some(Memory::gib(gib))),
            5 => _ = hold(&mut sim, "db", gib / 3, 3),
            6 => sim.kill_agent(&node(1)),
            7 => sim.start_agent(&node(1)),
            8 => sim.start_scheduler(0),
            9 => sim.cut_off(Role::Node, "node-1"),
            _ => sim.faults().cut_off.clear(),
        }
        sim.run_for(Duration::from_millis(random.u64(..35).pow(2)));
    }
    *sim.faults() = Faults::default();
    if sim.capacity_on(&node(1)).is_none() {
        sim.start_agent(&node(1));
    }
    sim.run_for(secs(8));
    assert_eq!(Some(sim.ledger().nodes()[&node(1)].capacity().clone()), sim.capacity_on(&node(1)));
    assert_eq!(sim.ledger().nodes()[&node(1)].terms, sim.ledger().nodes()[&node(1)].supply.terms);

    set(&mut sim, to(8, None));
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, job), State::Succeeded);
}

/// The simulator itself checks, at every commit, that none overbooks.
#[test]
fn any_interleaving_of_changes_from_both_sides_converges() {
    for_each_seed(40, interleave);
}
