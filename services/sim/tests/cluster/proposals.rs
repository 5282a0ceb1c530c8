use neap_messages::{
    Generation, NodeName, PeerName, Token,
    command::Action,
    master::{Orders, Tenure},
    planner::{Misfit, Place, Rejection},
    subject::{Role, Sender},
};

use super::*;

/// A node of 8 GiB, and proposals for a job's two tasks of 5 GiB each. The test is the only planner.
fn two_of_five() -> (Sim, [Place; 2]) {
    let mut sim = Sim::new(1);
    let node: NodeName = sim.add_node("node-1", room(8));
    let job = sim.submit(array(2, 5, FOREVER));
    sim.run_until(|sim| sim.ledger().jobs()[&job].sealed);
    (sim, [placement(job, 0, node.clone()), placement(job, 1, node)])
}

#[test]
fn of_two_proposals_for_the_same_room_the_second_is_refused() {
    let (mut sim, both) = two_of_five();
    let full = Rejection::Misfit { misfit: Misfit::Full { resource: "memory".into() } };
    assert_eq!(sim.propose(&both), [Ok(()), Err(full)]);
    assert_eq!(sim.ledger().nodes()[&both[0].node].allocated.mem, Memory::gib(5));
    assert_eq!(sim.ledger().containers().len(), 1);
}

#[test]
fn a_proposal_can_be_used_once() {
    let (mut sim, [first, _]) = two_of_five();
    assert_eq!(sim.propose(&[first.clone(), first.clone()]), [Ok(()), Err(Rejection::NotWaiting)]);

    sim.run_until(|sim| running(sim, first.job) == 1);
    sim.reboot(&first.node);
    sim.run_until(|sim| sim.ledger().jobs()[&first.job].asks[&first.ask].waiting.len() == 2);
    assert_eq!(sim.propose(&[first.clone(), Place { turn: 1, ..first }]), [Err(Rejection::NotWaiting), Ok(())]);
}

#[test]
fn a_proposal_is_refused_after_its_job_was_cancelled() {
    let (mut sim, [first, _]) = two_of_five();
    sim.cancel(first.job, None).unwrap();
    assert_eq!(sim.propose(&[first]), [Err(Rejection::JobGone)]);
}

#[test]
fn a_proposal_is_refused_after_its_master_was_replaced() {
    let (mut sim, [first, _]) = two_of_five();
    let tenure = Tenure { generation: Generation(2), instance: Token::random() };
    sim.inject(
        &Sender { role: Role::Master, name: PeerName::builtin() },
        Orders { job: first.job, tenure, orders: vec![] },
    );
    sim.run_for(secs(1));
    assert_eq!(sim.propose(&[first]), [Err(Rejection::MasterReplaced)]);
}

#[test]
fn a_proposal_is_refused_after_its_node_was_lost() {
    let (mut sim, [first, _]) = two_of_five();
    sim.kill_agent(&first.node);
    sim.run_for(secs(12));
    assert_eq!(sim.propose(&[first]), [Err(Rejection::Misfit { misfit: Misfit::NotReady })]);
}

#[test]
fn a_proposal_is_refused_after_its_node_was_drained() {
    let (mut sim, [first, _]) = two_of_five();
    sim.caller.operator = true;
    sim.command(Action::Drain { node: first.node.clone(), grace: Default::default(), why: None }).unwrap();
    assert_eq!(sim.propose(&[first]), [Err(Rejection::Misfit { misfit: Misfit::Draining })]);
}

#[test]
fn racing_planners_place_each_task_exactly_once() {
    for planners in 1..=3 {
        let mut sim = Sim::new(planners as u64);
        for number in 0..planners {
            sim.start_planner(number);
        }
        for number in 0..10 {
            sim.add_node(&format!("node-{number}"), room(20));
        }
        sim.faults().delay = Duration::from_millis(5);

        let jobs = [20, 40, 60].map(|tasks| sim.submit(array(tasks, 1, FOREVER)));
        sim.run_for(secs(5));

        assert_eq!(jobs.map(|job| running(&sim, job)), [20, 40, 60]);
        assert_eq!(sim.ledger().containers().len(), 120);
        assert_eq!(sim.starts().len(), 120);
    }
}
