use neap_ledger::Replica;
use neap_messages::{NodeName, event::What, journal::Entry, subject::Role};
use neap_sim::Faults;

use super::*;

fn elections(sim: &Sim) -> usize {
    sim.events().iter().filter(|event| matches!(event.what, What::LeaderElected { .. })).count()
}

#[test]
fn a_standby_takes_over_from_a_silent_leader_which_then_commits_nothing() {
    let mut sim = cluster(&[4]);
    sim.start_scheduler(1);
    let job = sim.submit(array(2, 1, FOREVER));
    sim.run_for(secs(10));
    assert_eq!(elections(&sim), 1);

    sim.cut_off(Role::Scheduler, "scheduler-0");
    assert!(sim.run_until(|sim| elections(sim) == 2) < secs(3));
    sim.faults().cut_off.clear();
    let next = sim.submit(array(1, 1, secs(1)));
    sim.run_for(secs(20));
    assert_eq!((elections(&sim), running(&sim, job), state(&sim, next)), (2, 2, State::Succeeded));
    assert_eq!(sim.starts().len(), 3);
}

/// Returns the jobs that must succeed.
fn storm(sim: &mut Sim, nodes: &[NodeName], random: &mut fastrand::Rng) -> Vec<JobId> {
    let mut jobs = Vec::new();
    for _ in 0..30 {
        let node = &nodes[random.usize(..nodes.len())];
        match random.u32(..14) {
            0..=3 => {
                let mut spec = task(
                    size(random.u64(1..4)),
                    Duration::from_millis(random.u64(..3000)),
                    &[1, 0][random.usize(..2)..],
                );
                spec.work.tasks = (0..random.u32(1..6)).map(TaskIndex).collect();
                spec.work.max_parallel = random.u32(..3).try_into().ok();
                spec.recovery.retries = 1;
                jobs.push(sim.submit(spec));
            }
            4 if !jobs.is_empty() => _ = sim.cancel(jobs.swap_remove(random.usize(..jobs.len())), None).unwrap(),
            5 => sim.start_scheduler(random.usize(..2)),
            6 => sim.start_planner(random.usize(..2)),
            7 => sim.restart_master(),
            8 => sim.kill_agent(node),
            9 => sim.start_agent(node),
            10 => sim.reboot(node),
            11 => sim.cut_off(Role::Node, node.as_str()),
            12 => {
                sim.cut_off(Role::Scheduler, &format!("scheduler-{}", random.u32(..2)));
                sim.run_for(Duration::from_millis(random.u64(..4000)));
                sim.faults().cut_off.retain(|address| address.role == Role::Node);
            }
            _ => sim.faults().cut_off.clear(),
        }
        sim.run_for(Duration::from_millis(random.u64(..45).pow(2)));
    }
    jobs
}

fn weather(seed: u64) {
    let mut sim = Sim::new(seed);
    sim.start_scheduler(1);
    (0..2).for_each(|number| sim.start_planner(number));
    let nodes = ["a", "b", "c"].map(|name| sim.add_node(name, room(4)));
    *sim.faults() = Faults { loss: 0.1, duplication: 0.1, delay: Duration::from_millis(700), ..Faults::default() };

    let jobs = storm(&mut sim, &nodes, &mut fastrand::Rng::with_seed(seed));
    *sim.faults() = Faults::default();
    nodes.iter().for_each(|node| sim.start_agent(node));
    sim.run_until(Sim::is_at_rest);

    assert!(jobs.iter().all(|job| state(&sim, *job) == State::Succeeded));
    assert!(sim.ledger().containers().is_empty());
    assert!(sim.ledger().nodes().values().all(|node| node.allocated == Resources::default()));
    assert!(sim.events().iter().zip(1..).all(|(event, seq)| event.seq.0 == seq));
    let mut restored = Replica::default();
    restored.absorb(&Entry::Reset(Some(sim.books().replica().snapshot()))).unwrap();
    assert_eq!(&restored, sim.books().replica());
}

#[test]
fn through_lost_messages_crashes_and_partitions_every_job_ends_and_no_room_leaks() {
    for_each_seed(40, weather);
}
