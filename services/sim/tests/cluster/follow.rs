use neap_messages::{
    Code,
    capacity::{Change, Grace, Lending},
};
use neap_node::local::{Answer, Claim, Request};

use super::*;
use crate::capacity::{hold, preempted, set, start};

fn amount(cores: u64, gib: u64) -> Resources {
    Resources::new(Cpu::cores(cores), Memory::gib(gib))
}

/// Nodes of 8 CPUs and 25 GiB that follow other programs' use, with a margin of 1 GiB and a floor of 2 GiB.
fn following(nodes: u32) -> Sim {
    let mut sim = cluster(&[]);
    for number in 1..=nodes {
        sim.add_node(node(number).as_str(), amount(8, 25));
        sim.alter(&node(number), |facts| {
            let margin_mem = Some(Memory::gib(1));
            let floor_mem = Some(Memory::gib(2));
            facts.configured = Lending { follow: None, margin_mem, floor_mem, ..facts.configured.clone() };
        });
    }
    sim.run_for(secs(1));
    sim
}

fn capacity(sim: &Sim) -> Resources {
    sim.ledger().nodes()[&node(1)].capacity().clone()
}

#[test]
fn capacity_falls_at_once_stops_at_the_floor_and_rises_slowly() {
    let mut sim = following(1);
    assert_eq!(capacity(&sim), amount(8, 24));
    sim.set_foreign_use(&node(1), amount(0, 10));
    assert!(sim.run_until(|sim| capacity(sim) == amount(8, 14)) < secs(1));
    sim.set_foreign_use(&node(1), amount(8, 25));
    sim.run_for(secs(3));
    assert_eq!(capacity(&sim), amount(1, 2));

    sim.set_foreign_use(&node(1), amount(0, 0));
    assert!(sim.run_until(|sim| capacity(sim) == amount(8, 24)) > secs(29));
}

#[test]
fn a_neighbour_whose_use_swings_does_not_make_capacity_flap() {
    let mut sim = following(1);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..600 {
        sim.set_foreign_use(&node(1), Resources::new(Cpu(random.u64(..200)), Memory::mib(random.u64(9000..10_000))));
        sim.run_for(secs(1));
    }
    assert!((2..=10).contains(&kinds(&sim, "capacity_changed")), "{}", kinds(&sim, "capacity_changed"));
    assert_eq!(capacity(&sim).cpu, Cpu::cores(8));
}

#[test]
fn a_large_task_goes_to_the_node_without_foreign_cpu_load() {
    let mut sim = following(3);
    for number in [1, 2] {
        sim.set_foreign_use(&node(number), amount(4, 0));
    }
    sim.run_for(secs(3));
    let job = start(&mut sim, task(amount(6, 1), FOREVER, &[0]));
    assert_eq!(view(&sim, job, 0).node, Some(node(3)));
}

#[test]
fn following_takes_memory_back_after_the_default_grace_but_never_cpu() {
    let mut sim = following(1);
    let [a, b] = [(); 2].map(|()| start(&mut sim, task(amount(4, 8), FOREVER, &[0])));
    sim.set_foreign_use(&node(1), amount(7, 0));
    sim.run_for(secs(60));
    assert_eq!(capacity(&sim).cpu, Cpu::cores(1));
    assert_eq!(running(&sim, a), 1);
    assert_eq!(running(&sim, b), 1);

    sim.set_foreign_use(&node(1), amount(7, 9));
    assert_eq!(sim.run_until(|sim| preempted(sim, b)).as_secs(), 10);
    sim.run_for(secs(60));
    assert_eq!(running(&sim, a), 1);
}

#[test]
fn a_hold_frees_room_and_its_use_is_not_counted_twice() {
    let mut sim = following(1);
    sim.set_foreign_use(&node(1), amount(0, 10));
    sim.run_for(secs(1));
    assert_eq!(hold(&mut sim, "db", 4, 600), Ok(Answer::Held));
    for (foreign, left) in [(10, 10), (14, 10), (16, 8)] {
        sim.set_foreign_use(&node(1), amount(0, foreign));
        sim.run_for(secs(1));
        assert_eq!(capacity(&sim), amount(8, left));
    }
    set(&mut sim, Change { set: Lending { follow: Some(false), ..Lending::default() }, ..Change::default() });
    assert_eq!(capacity(&sim), amount(8, 21));
}

#[test]
fn the_default_offer_follows_the_machines_size() {
    let mut sim = cluster(&[2]);
    sim.alter(&node(1), |facts| facts.configured.mem = None);
    let job = sim.submit(array(1, 3, FOREVER));
    sim.run_for(secs(5));
    sim.alter(&node(1), |facts| facts.physical.mem = Memory::gib(4));
    assert!(sim.run_until(|sim| running(sim, job) == 1) < secs(2));
    assert_eq!(kinds(&sim, "node_joined"), 1);
}

#[test]
fn a_commands_hold_has_its_own_grace_and_gives_its_room_back_at_once() {
    let mut sim = following(1);
    let job = start(&mut sim, task(amount(1, 20), FOREVER, &[0]));
    let claim = Claim { name: "db".parse().unwrap(), size: amount(0, 8), grace: Some(Grace::Never), lasts: None };
    sim.ask_node(&node(1), &Request::Hold(claim.clone()));
    sim.set_foreign_use(&node(1), amount(0, 3));
    sim.run_for(secs(60));
    assert!(!preempted(&sim, job));

    sim.set_foreign_use(&node(1), amount(0, 0));
    sim.ask_node(&node(1), &Request::Release { name: claim.name });
    assert!(sim.run_until(|sim| capacity(sim) == amount(8, 24)) < secs(1));
}

#[test]
fn a_hold_on_memory_that_other_programs_use_is_refused() {
    let mut sim = following(1);
    sim.set_foreign_use(&node(1), amount(0, 10));
    sim.run_for(secs(1));
    assert_eq!(hold(&mut sim, "db", 16, 60), Err(Code::TooLarge));
}

#[test]
fn a_dry_run_of_following_names_the_victims_whose_deadline_then_outlasts_a_restart() {
    let mut sim = cluster(&[25]);
    let job = start(&mut sim, array(1, 20, FOREVER));
    sim.set_foreign_use(&node(1), amount(0, 10));
    sim.run_for(secs(2));
    let change = Change { set: Lending { follow: Some(true), ..Lending::default() }, ..Change::default() };
    assert_eq!(sim.views().impact(&node(1), &change).unwrap().victims.len(), 1);

    set(&mut sim, change);
    sim.run_for(secs(6));
    sim.start_agent(&node(1));
    assert_eq!(sim.run_until(|sim| preempted(sim, job)).as_secs(), 4);
    assert_eq!(kinds(&sim, "capacity_changed"), 1);
}
