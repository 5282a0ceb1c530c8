//! Levels, capabilities, and what `neap upgrade status` makes of the schedulers' rosters.

use neap_admin::Rosters;
use neap_messages::{
    Code, PeerName,
    planner::Misfit,
    subject::{Role, Sender},
    upgrade::{Build, Capability, JobOptions, Level, Roster, ServiceVersion},
    view::Waiting,
};

use super::*;

fn format_of(stored: &[u8]) -> u16 {
    u16::from_be_bytes([stored[0], stored[1]])
}

fn old_cluster() -> Sim {
    let mut sim = Sim::at_level_1(1);
    sim.caller.operator = true;
    sim.start_planner(0);
    sim.add_node("node-1", room(4));
    sim
}

fn requiring_handover() -> JobOptions {
    let mut options = JobOptions::default();
    options.requires.insert(Capability::KEEPER_HANDOVER);
    options
}

/// Restarts the node's agent as one that announces nothing.
fn roll_back_agent(sim: &mut Sim, node: &NodeName) {
    sim.faults().unstated.insert(Sender { role: Role::Node, name: node.clone().into() });
    sim.start_agent(node);
    sim.run_until(|sim| sim.ledger().nodes()[node].capabilities.is_empty());
}

#[test]
fn a_new_cluster_takes_the_highest_level() {
    let sim = cluster(&[4]);
    assert_eq!(sim.ledger().level(), Level::HIGHEST);
    assert!(sim.store().batches.iter().all(|batch| format_of(batch) == Level::HIGHEST.0));
}

#[test]
fn only_the_released_formats_are_written_until_the_level_is_raised() {
    let mut sim = old_cluster();
    let job = sim.submit(array(2, 1, secs(120)));
    sim.run_for(secs(60));
    assert!(sim.store().batches.iter().all(|batch| format_of(batch) == 1));
    assert_eq!(format_of(&sim.store().snapshot.as_ref().unwrap().1), 1);

    sim.raise_level(Level::TWO).unwrap();
    sim.run_until(Sim::is_at_rest);
    assert_eq!(format_of(sim.store().batches.last().unwrap()), 2);
    assert_eq!(format_of(&sim.store().snapshot.as_ref().unwrap().1), 2);
    assert_eq!(state(&sim, job), State::Succeeded);
    assert_eq!(sim.starts().len(), 2, "no task was restarted");
}

#[test]
fn only_an_operator_raises_the_level_and_it_is_never_lowered() {
    let mut sim = old_cluster();
    sim.caller.operator = false;
    assert_eq!(sim.raise_level(Level::TWO).unwrap_err().code, Code::Denied);
    sim.caller.operator = true;
    assert_eq!(sim.raise_level(Level(Level::HIGHEST.0 + 1)).unwrap_err().code, Code::Conflict);
    assert_eq!(sim.ledger().level(), Level::ONE);

    for level in [Level::TWO, Level::TWO, Level::ONE] {
        sim.raise_level(level).unwrap();
        assert_eq!(sim.ledger().level(), Level::TWO);
    }
    assert_eq!(kinds(&sim, "level_raised"), 1);
}

#[test]
fn a_job_that_needs_a_higher_level_is_refused_with_the_reason_and_runs_once_that_is_raised() {
    let mut sim = old_cluster();
    let refusal = sim.submit_with(array(1, 1, secs(1)), requiring_handover()).unwrap_err();
    assert_eq!(refusal.code, Code::Conflict);
    assert!(
        refusal.message.contains("keeper-handover") && refusal.message.contains("neap upgrade finish"),
        "{refusal}"
    );
    assert!(sim.ledger().jobs().is_empty());

    sim.raise_level(Level::TWO).unwrap();
    let job = sim.submit_with(array(1, 1, secs(1)), requiring_handover()).unwrap();
    sim.run_for(secs(3));
    assert_eq!(state(&sim, job), State::Succeeded);
}

#[test]
fn a_job_waits_for_a_node_that_has_what_it_requires_and_holds_up_no_other() {
    let mut sim = cluster(&[4]);
    roll_back_agent(&mut sim, &node(1));
    let demanding = sim.submit_with(array(1, 1, FOREVER), requiring_handover()).unwrap();
    let plain = sim.submit(array(1, 1, FOREVER));
    sim.run_for(secs(5));
    assert_eq!(running(&sim, demanding), 0);
    assert_eq!(running(&sim, plain), 1);
    let why = sim.views().job_view(&sim.caller, &sim.ledger().jobs()[&demanding]).waiting.unwrap();
    let Waiting::NoRoom { nodes, .. } = &why else { panic!("it waits {why}") };
    assert_eq!(nodes[0].misfit, Misfit::Lacks { capability: Capability::KEEPER_HANDOVER });
    assert!(why.is_stuck());

    let upgraded = sim.add_node("node-2", room(4));
    sim.run_until(|sim| running(sim, demanding) == 1);
    assert_eq!(view(&sim, demanding, 0).node, Some(upgraded));
}

#[test]
fn a_node_that_is_rolled_back_keeps_what_runs_but_does_not_start_what_it_cannot_serve() {
    let mut sim = cluster(&[4]);
    let started = sim.submit_with(array(1, 1, FOREVER), requiring_handover()).unwrap();
    sim.run_until(|sim| running(sim, started) == 1);
    sim.kill_agent(&node(1));
    let placed = sim.submit_with(array(1, 1, FOREVER), requiring_handover()).unwrap();
    sim.run_until(|sim| sim.ledger().containers().len() == 2);

    roll_back_agent(&mut sim, &node(1));
    sim.run_for(secs(5));
    let jobs_started: Vec<JobId> = sim.starts().iter().map(|attempt| attempt.job).collect();
    assert_eq!(jobs_started, [started]);
    assert_eq!(running(&sim, started), 1);

    sim.add_node("node-2", room(4));
    sim.run_until(|sim| running(sim, placed) == 1);
}

#[test]
fn capabilities_outlast_a_failover() {
    let mut sim = cluster(&[4]);
    sim.faults().unstated.insert(Sender { role: Role::Node, name: node(1).into() });
    sim.start_scheduler(0);
    let job = sim.submit_with(array(1, 1, secs(1)), requiring_handover()).unwrap();
    sim.run_until(|sim| state(sim, job) == State::Succeeded);
}

#[test]
fn a_job_runs_without_the_built_in_master_which_is_needed_only_for_a_retry() {
    for mut sim in [cluster(&[4]), old_cluster()] {
        sim.cut_off(Role::Master, PeerName::builtin().as_str());
        let first = sim.submit(array(2, 1, secs(1)));
        let mut flaky = task(size(1), secs(1), &[1, 0]);
        flaky.after = vec![first];
        flaky.recovery.retries = 1;
        let flaky = sim.submit(flaky);
        sim.run_for(secs(10));
        assert_eq!(state(&sim, first), State::Succeeded);
        assert_eq!(view(&sim, flaky, 0).exit_code, Some(1));

        sim.faults().cut_off.clear();
        sim.run_until(|sim| state(sim, flaky) == State::Succeeded);
    }
}

#[test]
fn large_jobs_that_are_set_free_together_are_opened_batch_by_batch_and_do_not_crowd_out_other_input() {
    const NATS_PAYLOAD: usize = 1 << 20;
    let mut sim = old_cluster();
    let first = sim.submit(array(1, 1, secs(30)));
    for _ in 0..60 {
        let mut job = array(1, 1, secs(1));
        job.after = vec![first];
        std::sync::Arc::make_mut(&mut job.work.launch).env.insert("BULK".into(), "x".repeat(130_000));
        sim.submit(job);
    }
    sim.run_until(|sim| state(sim, first) == State::Succeeded);
    sim.submit(array(1, 1, secs(1)));
    assert!(!sim.ledger().unopened().is_empty(), "the submit was answered before all of them had been opened");
    sim.run_until(Sim::is_at_rest);
    assert!(sim.ledger().jobs().values().all(|job| job.state() == State::Succeeded));
    assert!(sim.store().batches.iter().all(|batch| batch.len() < NATS_PAYLOAD));
}

fn service(role: Role, name: &str, build: &Build) -> ServiceVersion {
    ServiceVersion::new(role, Some(name.parse().unwrap()), build)
}

/// The blockers, if one upgraded leader has heard these services, beside this many old schedulers.
fn blockers(sim: &Sim, heard: Vec<ServiceVersion>, old_schedulers: usize) -> Vec<String> {
    let mut leader = service(Role::Scheduler, "a", &Build::current());
    leader.leads = true;
    let rosters = Rosters { answers: vec![Roster::new(leader, heard, Vec::new())], old_schedulers };
    sim.views().upgrade_report(&"a".parse().unwrap(), &rosters, &[]).blockers
}

#[test]
fn the_level_is_blocked_by_each_control_service_that_is_old_or_has_not_been_heard() {
    let sim = old_cluster();
    let planner = service(Role::Planner, "a", &Build::current());
    let master = service(Role::Master, "builtin", &Build::current());
    let old_admin = service(Role::Admin, "b", &Build::unstated());

    assert_eq!(blockers(&sim, vec![planner.clone(), master.clone()], 0), [""; 0]);
    assert_eq!(blockers(&sim, vec![planner.clone(), master.clone()], 1), ["upgrade a scheduler that runs 0.1.0"]);
    assert_eq!(blockers(&sim, vec![planner, master.clone(), old_admin], 0), ["upgrade the admin b, which runs 0.1.0"]);
    assert_eq!(blockers(&sim, vec![master], 0), ["upgrade or start the planner: none has stated its version"]);
}
