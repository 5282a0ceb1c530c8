use neap_messages::{
    Code, Millis, Reason,
    capacity::{Change, Grace, Lending},
    command::Action,
    subject::Role,
};
use neap_node::local::{Answer, Claim, Request};
use neap_sim::Faults;

use super::*;

/// A change that offers `gib` GiB, with a grace in seconds.
pub fn to(gib: u64, grace: Option<u64>) -> Change {
    let set = Lending { mem: Some(Memory::gib(gib)), ..Lending::default() };
    Change { set, grace: grace.map(|seconds| Grace::For(Millis::secs(seconds))), ..Change::default() }
}

/// Changes the first node's settings through the scheduler.
pub fn set(sim: &mut Sim, change: Change) {
    sim.caller.operator = true;
    sim.command(Action::SetNode { node: node(1), change }).unwrap();
}

/// Changes the first node's settings through its socket, if its agent is running.
fn set_locally(sim: &mut Sim, change: Change) {
    if let Some(answer) = sim.ask_node(&node(1), &Request::Set(change)) {
        answer.unwrap();
    }
}

/// Asks the first node for a hold on `gib` GiB that lasts for `lasts` seconds.
pub fn hold(sim: &mut Sim, name: &str, gib: u64, lasts: u64) -> Result<Answer, Code> {
    let size = Resources::new(Cpu(0), Memory::gib(gib));
    let lasts = Some(Millis::secs(lasts));
    let claim = Claim { name: name.parse().unwrap(), size, grace: None, lasts };
    sim.ask_node(&node(1), &Request::Hold(claim))
        .map_or(Err(Code::Unavailable), |answer| answer.map_err(|refusal| refusal.code))
}

/// The memory that the ledger has allocated on the first node.
pub fn allocated_gib(sim: &Sim) -> u64 {
    sim.ledger().nodes()[&node(1)].allocated.mem.0 >> 30
}

/// The first node's capacity less what is allocated, by the ledger. It is negative if the capacity has fallen below
/// that.
pub fn free_gib(sim: &Sim) -> i64 {
    (sim.ledger().nodes()[&node(1)].capacity().mem.0 >> 30) as i64 - allocated_gib(sim) as i64
}

/// Submits a job, and waits until a task of it runs.
pub fn start(sim: &mut Sim, spec: JobSpec) -> JobId {
    let job = sim.submit(spec);
    sim.run_until(|sim| running(sim, job) > 0);
    job
}

/// A node of 4 GiB that runs the job A and the newer job B, of 2 GiB each. B ends after 300 seconds.
fn full() -> (Sim, JobId, JobId) {
    let mut sim = cluster(&[4]);
    let a = start(&mut sim, array(1, 2, FOREVER));
    let b = start(&mut sim, array(1, 2, secs(300)));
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
    assert_eq!(allocated_gib(&sim), 4);
    assert_eq!(free_gib(&sim), -2);
    assert_eq!(sim.warnings().len(), 0);

    sim.run_until(|sim| state(sim, b) == State::Succeeded);
    let large = sim.submit(array(1, 3, FOREVER));
    sim.run_for(secs(5));
    assert_eq!(allocated_gib(&sim), 2);
    assert_eq!(free_gib(&sim), 0);
    assert_eq!(state(&sim, large), State::Pending);
    assert_eq!(running(&sim, a), 1);
}

#[test]
fn a_task_runs_on_while_its_node_grows_vanishes_and_returns() {
    let mut sim = cluster(&[4]);
    let a = start(&mut sim, array(1, 2, FOREVER));
    for (gib, free) in [(5, 3), (0, -2), (4, 2)] {
        set(&mut sim, to(gib, None));
        sim.run_for(secs(30));
        assert_eq!(allocated_gib(&sim), 2);
        assert_eq!(free_gib(&sim), free);
        assert_eq!(sim.capacity_on(&node(1)).unwrap().mem, Memory::gib(gib));
    }
    assert_eq!(running(&sim, a), 1);
    assert_eq!(sim.starts().len(), 1);
}

#[test]
fn with_a_grace_the_newest_task_is_warned_and_preempted_at_the_deadline() {
    for grace in [2, 0] {
        let (mut sim, a, b) = full();
        set(&mut sim, to(2, Some(grace)));
        let took = sim.run_until(|sim| preempted(sim, b));
        assert!((secs(grace)..=secs(grace) + Duration::from_millis(410)).contains(&took), "{took:?}");
        assert_eq!(allocated_gib(&sim), 2);
        assert_eq!(free_gib(&sim), 0);
        assert_eq!(running(&sim, a), 1);
        let warned: Vec<JobId> = sim.warnings().iter().map(|warning| warning.job).collect();
        assert_eq!(warned, if grace > 0 { vec![b] } else { vec![] });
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
    assert_eq!(view(&sim, b, 0).preempt_at, None);
    assert_eq!(view(&sim, b, 0).reason, None);
    assert_eq!(kinds(&sim, "task_reprieved"), 1);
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
    assert_eq!(view(&sim, b, 0).preempt_at, None);
    assert!(!preempted(&sim, b));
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
    let mut start_with = |priority, gib| start(&mut sim, JobSpec { priority, ..array(1, gib, FOREVER) });
    let large = start_with(0, 3);
    let small = start_with(0, 1);
    let important = start_with(5, 2);
    let unimportant = start_with(-1, 2);
    let named = sim.views().impact(&node(1), &to(3, Some(0))).unwrap().victims;
    assert_eq!(named.iter().map(|victim| victim.attempt.job).collect::<Vec<_>>(), [unimportant, large]);

    set(&mut sim, to(3, Some(0)));
    sim.run_for(secs(5));
    assert!(preempted(&sim, unimportant));
    assert!(preempted(&sim, large));
    assert!(!preempted(&sim, small));
    assert!(!preempted(&sim, important));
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
    for (local_changes, winning_gib) in [(1, 3), (2, 6)] {
        let mut sim = cluster(&[8]);
        sim.cut_off(Role::Node, "node-1");
        set(&mut sim, to(3, None));
        for _ in 0..local_changes {
            set_locally(&mut sim, to(6, None));
        }
        sim.run_for(secs(1));
        sim.faults().cut_off.clear();
        sim.run_for(secs(2));
        assert_eq!(free_gib(&sim), winning_gib);
        assert_eq!(sim.capacity_on(&node(1)).unwrap().mem, Memory::gib(winning_gib as u64));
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
    assert_eq!(view(&sim, job, 0).node, Some(node(2)));
    assert_eq!(view(&sim, job, 0).attempt, 1);
    assert_eq!(sim.starts().len(), 1);
}

#[test]
fn a_hold_is_granted_once_its_room_is_free_and_expires_unless_renewed() {
    let (mut sim, a, b) = full();
    assert_eq!(hold(&mut sim, "huge", 5, 60), Err(Code::TooLarge));
    assert_eq!(hold(&mut sim, "db", 1, 60), Ok(Answer::Waiting));
    sim.run_for(Duration::from_millis(10_200));
    assert_eq!(hold(&mut sim, "db", 1, 60), Ok(Answer::Waiting));
    assert_eq!(sim.running_on(&node(1)).len(), 2);
    sim.run_for(secs(1));
    assert_eq!(hold(&mut sim, "db", 1, 60), Ok(Answer::Held));
    assert!(!preempted(&sim, a));
    assert!(preempted(&sim, b));

    sim.run_for(secs(50));
    assert_eq!(hold(&mut sim, "db", 1, 60), Ok(Answer::Held));
    sim.run_for(secs(20));
    sim.start_agent(&node(1));
    assert_eq!(sim.run_until(|sim| running(sim, b) == 1).as_secs(), 40);
    assert_eq!(kinds(&sim, "hold_taken"), 1);
    assert_eq!(kinds(&sim, "hold_ended"), 1);
}

#[test]
fn a_drained_node_stays_empty_through_restarts_until_it_is_resumed() {
    let (mut sim, a, b) = full();
    let drain = |grace| Action::Drain { node: node(1), grace, why: None };
    assert_eq!(sim.command(drain(Grace::Never)).unwrap_err().code, Code::Denied);
    sim.caller.operator = true;
    sim.command(drain(Grace::Never)).unwrap();
    sim.run_for(secs(30));
    assert_eq!(allocated_gib(&sim), 4);
    assert_eq!(free_gib(&sim), 0);

    sim.command(drain(Grace::For(Millis::secs(1)))).unwrap();
    sim.run_until(|sim| preempted(sim, a) && preempted(sim, b));
    sim.start_agent(&node(1));
    sim.start_scheduler(0);
    sim.run_for(secs(30));
    assert_eq!(allocated_gib(&sim), 0);
    assert_eq!(free_gib(&sim), 4);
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
    let mut sim = Sim::new(seed);
    let mut random = fastrand::Rng::with_seed(seed);
    sim.start_planner(0);
    sim.add_node("node-1", room(8));
    let job = sim.submit(array(40, 1, secs(2)));
    *sim.faults() = Faults { loss: 0.15, duplication: 0.1, delay: Duration::from_millis(600), ..Faults::default() };
    for _ in 0..25 {
        let gib = random.u64(..9);
        let grace = random.bool().then(|| random.u64(..2));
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
