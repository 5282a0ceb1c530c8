use neap_messages::{
    AskId, Code, MasterKind, Millis, Token,
    command::Action,
    event::What,
    master::{Attach, Order, Orders, Tenure},
};

use super::*;

fn attach(sim: &mut Sim, job: JobId) -> Tenure {
    sim.command(Action::Attach(Attach { job, instance: Token::random() })).unwrap();
    sim.ledger().jobs()[&job].progress.own_tenure.unwrap()
}

fn ask(sim: &mut Sim, job: JobId, tenure: Tenure, tasks: &str) -> Result<(), Code> {
    let mut ask = array(1, 1, FOREVER).work;
    ask.tasks = tasks.parse().unwrap();
    let id = AskId(ask.tasks.iter().next().unwrap().0);
    let orders = vec![Order::Ask { id, ask }];
    sim.command(Action::Order(Orders { job, tenure, orders })).map(drop).map_err(|refusal| refusal.code)
}

#[test]
fn a_master_is_preempted_last_and_is_not_missed_while_it_waits_for_room() {
    let mut sim = cluster(&[4]);
    let other = sim.submit(JobSpec { priority: 9, ..array(1, 1, FOREVER) });
    let job = sim.submit(JobSpec { master: MasterKind::Container, ..array(1, 1, FOREVER) });
    sim.run_until(|sim| running(sim, job) == 1);
    let tenure = attach(&mut sim, job);
    ask(&mut sim, job, tenure, "1-2").unwrap();
    sim.run_until(|sim| running(sim, job) == 3);

    capacity::set(&mut sim, capacity::to(1, Some(0)));
    sim.run_for(secs(2));
    assert_eq!(running(&sim, other), 0);
    assert_eq!(running(&sim, job), 1);
    assert_eq!(view(&sim, job, 0).state, State::Running);

    capacity::set(&mut sim, capacity::to(0, Some(0)));
    sim.run_for(secs(200));
    assert_eq!(state(&sim, job), State::Pending);
}

#[test]
fn orders_can_be_repeated_and_come_only_from_the_owners_latest_instance() {
    let mut sim = cluster(&[4]);
    let job = sim.submit(JobSpec::outside());
    let old = attach(&mut sim, job);
    let new = attach(&mut sim, job);
    assert_eq!(ask(&mut sim, job, old, "1-2"), Err(Code::Conflict));
    assert_eq!(ask(&mut sim, job, new, "1-2"), Ok(()));
    assert_eq!(ask(&mut sim, job, new, "1-2"), Ok(()), "a repeat is no conflict");
    assert_eq!(ask(&mut sim, job, new, "2-3"), Err(Code::Conflict));
    sim.caller.name = "stranger".parse().unwrap();
    assert_eq!(ask(&mut sim, job, new, "7"), Err(Code::Denied));
    sim.run_for(secs(1));
    assert_eq!(sim.starts().len(), 2);
}

#[test]
fn a_masters_silence_counts_from_its_last_order_and_anew_under_a_new_leader() {
    let mut sim = cluster(&[4]);
    let job = sim.submit(JobSpec::outside());
    let tenure = attach(&mut sim, job);
    sim.run_for(secs(50));
    ask(&mut sim, job, tenure, "1").unwrap();
    sim.run_for(secs(50));
    sim.start_scheduler(0);
    let waited = sim.run_until(|sim| state(sim, job) == State::Failed);
    assert!((secs(60)..secs(65)).contains(&waited), "{waited:?}");
    sim.run_until(Sim::is_at_rest);
}

#[test]
fn a_service_backs_off_while_it_keeps_ending_early_but_not_after_a_long_run() {
    for (runs_for, expected) in [(1, [1, 2, 4, 8]), (100, [1; 4])] {
        let mut sim = cluster(&[1]);
        let mut service = task(size(1), secs(runs_for), &[0, 1]);
        service.recovery.service = true;
        sim.submit(service);
        sim.run_until(|sim| sim.starts().len() == 5);
        let rests = sim.events().iter().filter_map(|event| match event.what {
            What::TaskRequeued { after, .. } => Some(after),
            _ => None,
        });
        assert_eq!(rests.collect::<Vec<_>>(), expected.map(Millis::secs));
    }
}

#[test]
fn a_failure_cancels_a_long_chain_of_jobs_that_were_to_follow() {
    let mut sim = cluster(&[1]);
    let first = sim.submit(task(size(1), secs(60), &[1]));
    let last = (0..300).fold(first, |before, _| sim.submit(JobSpec { after: vec![before], ..array(1, 1, secs(1)) }));
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, last), State::Cancelled);
    assert_eq!(sim.starts().len(), 1);
}
