use neap_messages::{
    AskId,
    command::Action,
    planner::{Place, Proposal, Rejection, Reservation, Waiter},
    resize::Holdup,
};

use super::{
    capacity::{allocated_gib, free_gib, set, start, to},
    resize::{gib, resize},
    *,
};

/// What a reservation wants and what it holds so far, in GiB.
#[derive(Debug, PartialEq)]
struct Reserved {
    wants: u64,
    holds: u64,
}

/// The first node's reservation.
fn reserved(sim: &Sim) -> Option<Reserved> {
    let node = &sim.ledger().nodes()[&node(1)];
    node.reserved
        .as_ref()
        .map(|reserved| Reserved { wants: reserved.wants.mem.0 >> 30, holds: node.kept().mem.0 >> 30 })
}

/// A node of 8 GiB runs the jobs A, of 1 GiB, and B, of 2 GiB. A has asked for 7 GiB.
fn growing() -> (Sim, JobId, JobId) {
    let mut sim = cluster(&[8]);
    let a = start(&mut sim, array(1, 1, secs(60)));
    let b = start(&mut sim, array(1, 2, secs(120)));
    resize(&mut sim, a, "7G");
    assert_eq!(reserved(&sim), Some(Reserved { wants: 6, holds: 5 }));
    (sim, a, b)
}

#[test]
fn room_accumulates_for_an_increase_and_small_tasks_cannot_take_it() {
    let (mut sim, a, b) = growing();
    let small = sim.submit(array(3, 1, FOREVER));
    sim.run_for(secs(10));
    assert_eq!(running(&sim, small), 0);
    assert!(matches!(view(&sim, a, 0).holdup, Some(Holdup::Room { reserved: true, .. })));

    sim.cancel(small, None).unwrap();
    sim.cancel(b, None).unwrap();
    sim.run_for(secs(1));
    assert_eq!(gib(&sim, a), 7);
    assert_eq!(reserved(&sim), None);
    assert_eq!(allocated_gib(&sim), 7);
    assert_eq!(free_gib(&sim), 1);
}

#[test]
fn a_reservation_ends_as_soon_as_it_is_of_no_use() {
    let causes: [fn(&mut Sim, JobId); 7] = [
        |sim, a| resize(sim, a, "1G"),
        |sim, a| resize(sim, a, "512M"),
        |sim, a| _ = sim.run_until(|sim| state(sim, a) == State::Succeeded),
        |sim, a| _ = sim.cancel(a, None),
        |sim, _| set(sim, to(6, None)),
        |sim, _| {
            sim.caller.operator = true;
            sim.command(Action::Drain { node: node(1), grace: Default::default(), why: None }).unwrap();
        },
        |sim, _| {
            sim.kill_agent(&node(1));
            sim.run_until(|sim| kinds(sim, "node_lost") == 1);
        },
    ];
    for cause in causes {
        let (mut sim, a, _) = growing();
        cause(&mut sim, a);
        assert_eq!(reserved(&sim), None);
        sim.run_for(secs(5));
        assert_eq!(kinds(&sim, "reservation_made"), 1);
        assert_eq!(kinds(&sim, "reservation_ended"), 1);
    }
}

#[test]
fn a_reservation_yields_to_higher_priority() {
    let (mut sim, ..) = growing();
    let urgent = sim.submit(JobSpec { priority: 1, ..array(1, 4, FOREVER) });
    sim.run_for(secs(1));
    assert_eq!(running(&sim, urgent), 1);
    assert_eq!(reserved(&sim), Some(Reserved { wants: 6, holds: 1 }));
}

#[test]
fn two_increases_that_wait_for_each_other_hold_no_room() {
    let (mut sim, a, b) = growing();
    resize(&mut sim, b, "8G");
    let small = sim.submit(array(5, 1, FOREVER));
    sim.run_for(secs(1));
    assert_eq!(reserved(&sim), None);
    assert_eq!(running(&sim, small), 5);
    assert_eq!(gib(&sim, a), 1);
    assert_eq!(gib(&sim, b), 2);
}

/// Three nodes of 8 GiB that each run a task of 4 GiB, and an ask for 5 GiB with a reservation on the first node. There
/// is no planner. Returns the job of the three tasks, the reservation, and a way to place the ask on a node.
fn large_ask() -> (Sim, JobId, Reservation, impl Fn(u32) -> Place) {
    let mut sim = Sim::new(1);
    for number in 1..=3 {
        sim.add_node(node(number).as_str(), room(8));
    }
    let others = sim.submit(array(3, 4, FOREVER));
    let large = sim.submit(array(1, 5, FOREVER));
    sim.run_until(|sim| sim.ledger().jobs().values().all(|job| job.sealed));
    let place = |job, index, number| placement(job, index, node(number));
    assert_eq!(sim.propose(&[0, 1, 2].map(|index| place(others, index, index + 1))), [Ok(()), Ok(()), Ok(())]);
    let waiter = Waiter::Task { job: large, ask: AskId(0), index: TaskIndex(0) };
    let reservation = Reservation { node: node(1), waiter };
    assert_eq!(sim.propose_any(vec![Proposal::Reserve(reservation.clone())]), vec![Ok(())]);
    assert_eq!(reserved(&sim), Some(Reserved { wants: 5, holds: 4 }));
    (sim, others, reservation, move |number| place(large, 0, number))
}

fn end(sim: &mut Sim, job: JobId, indices: &str) {
    sim.cancel(job, Some(indices.parse().unwrap())).unwrap();
    sim.run_for(secs(1));
}

#[test]
fn an_ask_runs_where_room_appears_and_its_reservation_elsewhere_goes() {
    let (mut sim, others, _, place) = large_ask();
    sim.start_planner(0);
    end(&mut sim, others, "1");
    assert_eq!(view(&sim, place(2).job, 0).node, Some(node(2)));
    assert_eq!(reserved(&sim), None);
}

#[test]
fn a_proposal_that_fulfils_a_reservation_makes_one_container_however_often_it_is_committed() {
    let (mut sim, others, _, place) = large_ask();
    end(&mut sim, others, "0");
    let verdicts = [(); 3].map(|()| sim.propose(&[place(1)]).remove(0));
    assert_eq!(verdicts, [Ok(()), Err(Rejection::NotWaiting), Err(Rejection::NotWaiting)]);
    assert_eq!(allocated_gib(&sim), 5);
    assert_eq!(free_gib(&sim), 3);
    assert_eq!(reserved(&sim), None);
}

#[test]
fn of_two_proposals_that_serve_an_ask_elsewhere_and_drop_its_reservation_the_second_is_refused() {
    let (mut sim, others, reservation, place) = large_ask();
    end(&mut sim, others, "1-2");
    let mut serve =
        |number| sim.propose_any(vec![Proposal::Unreserve(reservation.clone()), Proposal::Place(place(number))]);
    assert_eq!(serve(2), [Ok(()), Ok(())]);
    assert_eq!(serve(3), [Err(Rejection::ReservationChanged), Err(Rejection::NotWaiting)]);
}

#[test]
fn an_endless_supply_of_small_tasks_does_not_starve_a_large_one() {
    let cpus = |count| Resources::new(Cpu::cores(count), Memory::mib(1));
    let mut sim = cluster(&[]);
    sim.add_node("node-1", Resources::new(Cpu::cores(8), Memory::gib(8)));
    // Each slot is out of step with the others, so the node is never empty by chance.
    for slot in 1..=8 {
        start(&mut sim, task(cpus(1), Duration::from_millis(250 * slot), &[0]));
    }
    let mut small = task(cpus(1), secs(2), &[0]);
    small.work.tasks = "1-100000".parse().unwrap();
    let small = sim.submit(small);
    sim.run_for(secs(7));

    let large = sim.submit(task(cpus(8), secs(1), &[0]));
    assert!(sim.run_until(|sim| running(sim, large) == 1) < secs(5));
    sim.run_until(|sim| running(sim, small) == 8);
}
