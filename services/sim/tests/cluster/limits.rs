//! One user's jobs and orders must not stop the others.

use neap_messages::{
    Code, Indices, Token,
    command::Action,
    master::{Attach, Order, Orders},
};

use super::*;

#[test]
fn a_master_can_fill_a_message_with_releases() {
    // Orders for single tasks are joined, and the others are not.
    for (tasks, tasks_per_order) in [(18_000, 1), (22_000, 2)] {
        let mut sim = cluster(&[]);
        sim.caller.name = "n".repeat(64).parse().unwrap();
        let job = sim.submit(JobSpec::outside());
        sim.command(Action::Attach(Attach { job, instance: Token::random() })).unwrap();
        let tenure = sim.ledger().jobs()[&job].progress.own_tenure.unwrap();
        let ask = array(50_000, 1, FOREVER).work;
        sim.command(Action::Order(Orders { job, tenure, orders: vec![Order::Ask { id: AskId(0), ask }] })).unwrap();
        let released: Vec<TaskIndex> = (0..tasks).map(TaskIndex).collect();
        let orders =
            released.chunks(tasks_per_order).map(|tasks| Order::Release { tasks: Indices::from_iter(tasks.to_vec()) });
        sim.command(Action::Order(Orders { job, tenure, orders: orders.collect() })).unwrap();
        assert_eq!(sim.ledger().jobs()[&job].counts().cancelled, released.len() as u64);
    }
}

#[test]
fn a_user_who_has_filled_the_cluster_with_jobs_keeps_nobody_else_out() {
    let mut sim = Sim::with_settings(1, neap_scheduler::Settings { max_jobs: 200, ..Default::default() });
    let mut submit_until_refused = |user: &str| {
        sim.caller.name = user.parse().unwrap();
        let mut accepted = 0;
        loop {
            match sim.command(Action::Submit { job: array(1, 1, FOREVER) }) {
                Ok(_) => accepted += 1,
                Err(refusal) => return (accepted, refusal.code),
            }
        }
    };
    assert_eq!(submit_until_refused("ada"), (200, Code::OverLimit));
    assert_eq!(submit_until_refused("ben"), (2, Code::OverLimit));
}

#[test]
fn short_messages_that_stand_for_much_memory_are_limited_for_each_user() {
    let mut sim = cluster(&[]);
    let mut job = array(1, 1, FOREVER);
    job.work.tasks = "0-4294967295:65536".parse().unwrap();
    let mut answers = (0..100).map(|_| sim.command(Action::Submit { job: job.clone() }));
    let refusal = answers.find_map(Result::err).expect("each job takes tens of megabytes");
    assert!(refusal.message.contains("their limit of 1G"), "{refusal}");
    sim.caller.name = "ben".parse().unwrap();
    sim.submit(job);
}

#[test]
fn retry_does_no_work_for_each_task_and_each_keeps_its_history() {
    let mut sim = cluster(&[4]);
    let mut job = task(size(1), secs(1), &[1, 1, 1, 1, 0]);
    job.work.tasks = (0..40).map(TaskIndex).collect();
    job.recovery.retries = 1;
    let job = sim.submit(job);
    for attempts in [2, 4] {
        sim.run_until(Sim::is_at_rest);
        assert_eq!(sim.ledger().jobs()[&job].counts().failed, 40);
        sim.command(Action::Retry { job }).unwrap();
        assert!(sim.ledger().jobs()[&job].progress.tasks.len() <= 4, "a task has an entry only once it is placed");
        assert_eq!((view(&sim, job, 39).state, view(&sim, job, 39).attempt), (State::Pending, attempts));
    }
    sim.run_until(Sim::is_at_rest);
    assert_eq!((state(&sim, job), view(&sim, job, 39).attempt), (State::Succeeded, 5));
}
