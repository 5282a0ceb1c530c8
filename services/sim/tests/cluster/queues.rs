use fastrand::Rng;
use neap_messages::{
    AskId, Code, Millis, Reason,
    command::Action,
    planner::{Proposal, Reclaim, Rejection, Reservation, Waiter},
    queue::{Bounds, QueueChange},
    resize::{Resizing, SizeChange, SizeRange, Span},
};
use neap_sim::{Faults, hungry_task};

use super::*;

pub fn set(sim: &mut Sim, queue: &str, change: QueueChange) {
    sim.caller.operator = true;
    sim.command(Action::SetQueue { queue: queue.parse().unwrap(), change: Some(change) }).unwrap();
}

pub fn submit_to(sim: &mut Sim, queue: &str, job: JobSpec) -> JobId {
    if sim.ledger().must_have_queue(&queue.parse().unwrap()).is_err() {
        set(sim, queue, QueueChange::default());
    }
    sim.submit(JobSpec { queue: queue.parse().unwrap(), ..job })
}

pub fn gib(gib: u64) -> Bounds {
    Bounds { mem: Some(Memory::gib(gib)), ..Bounds::default() }
}

pub fn min(least: u64) -> QueueChange {
    QueueChange { min: gib(least), ..QueueChange::default() }
}

fn max(most: u64) -> QueueChange {
    QueueChange { max: gib(most), ..QueueChange::default() }
}

pub fn grow(sim: &mut Sim, job: JobId, index: u32, gib: u64) -> Result<(), Code> {
    let size = SizeChange::new(None, Some(Span { least: Memory::gib(gib), max: None }));
    let resize =
        Action::Resize { job, index: Some(TaskIndex(index)), resizing: Resizing { size, ..Resizing::default() } };
    sim.command(resize).map(drop).map_err(|refusal| refusal.code)
}

#[test]
fn shares_follow_weights_within_maxima_and_minima() {
    let cases = [
        ([45; 4], [0; 4], [20, 10, 10, 5]),
        ([10, 11, 30, 20], [0; 4], [10, 11, 16, 8]),
        ([45; 4], [20, 0, 5, 15], [20, 5, 5, 15]),
    ];
    for (maxima, minima, expected) in cases {
        let mut sim = cluster(&[]);
        let jobs = [0, 1, 2, 3].map(|number| {
            let weight = [2.0, 1.0, 1.0, 0.5][number].try_into().ok();
            let queue = format!("q{number}");
            set(&mut sim, &queue, QueueChange { weight, max: gib(maxima[number]), ..min(minima[number]) });
            submit_to(&mut sim, &queue, array(100, 1, FOREVER))
        });
        sim.add_node("node-1", room(45));
        sim.run_for(secs(30));

        let views = sim.views().queue_views().into_values().skip(1);
        assert_eq!(views.map(|queue| queue.share.mem).collect::<Vec<_>>(), expected.map(Memory::gib));
        assert_eq!(jobs.map(|job| running(&sim, job)), expected);
    }
}

#[test]
fn the_queue_with_the_least_dominant_share_is_served_first_unless_another_is_under_its_minimum() {
    for (least, b_goes_first) in [(0, false), (3000, true)] {
        let mut sim = cluster(&[]);
        let amount = |mib, cpus| Resources::new(Cpu::cores(cpus), Memory::mib(mib));
        let node = sim.add_node("node-1", amount(8000, 8));
        set(
            &mut sim,
            "b",
            QueueChange {
                min: Bounds { mem: Some(Memory::mib(least)), ..Bounds::default() },
                ..QueueChange::default()
            },
        );
        submit_to(&mut sim, "a", task(amount(4000, 3), FOREVER, &[0]));
        submit_to(&mut sim, "b", task(amount(2000, 5), FOREVER, &[0]));
        let small = || task(Resources::new(Cpu(1), Memory::mib(1)), FOREVER, &[0]);
        let of_b = submit_to(&mut sim, "b", small());
        let of_a = submit_to(&mut sim, "a", small());
        sim.run_for(secs(1));

        sim.alter(&node, |facts| facts.configured.cpu = Some(Cpu(8001)));
        sim.run_for(secs(2));
        let (served, passed_over) = if b_goes_first { (of_b, of_a) } else { (of_a, of_b) };
        assert_eq!(running(&sim, served), 1);
        assert_eq!(running(&sim, passed_over), 0);
    }
}

#[test]
fn shares_go_down_the_tree_and_then_to_users_and_what_is_idle_is_lent() {
    let mut sim = cluster(&[]);
    let mut jobs = Vec::new();
    for (queue, user, tasks) in
        [("a.x", "ann", 99), ("a.y", "ann", 99), ("a.y", "bob", 99), ("b", "bob", 99), ("c", "bob", 4)]
    {
        sim.caller.name = user.parse().unwrap();
        jobs.push(submit_to(&mut sim, queue, array(tasks, 1, FOREVER)));
    }
    sim.add_node("node-1", room(36));
    sim.run_for(secs(2));
    assert_eq!(jobs.iter().map(|job| running(&sim, *job)).collect::<Vec<_>>(), [8, 4, 4, 16, 4]);
}

#[test]
fn a_queue_gets_its_minimum_back_after_its_grace_and_no_more() {
    let mut sim = cluster(&[4, 4]);
    set(&mut sim, "owner", QueueChange { grace: Some(Millis::secs(5)), ..min(3) });
    let borrower = submit_to(&mut sim, "borrower", JobSpec { priority: 9, ..array(8, 1, FOREVER) });
    sim.run_until(|sim| running(sim, borrower) == 8);

    let owner = submit_to(&mut sim, "owner", array(8, 1, FOREVER));
    let waited = sim.run_until(|sim| kinds(sim, "task_warned") > 0);
    assert!((secs(5)..secs(6)).contains(&waited), "{waited:?}");
    sim.run_for(secs(120));
    assert_eq!(running(&sim, owner), 3);
    assert_eq!(running(&sim, borrower), 5);
    assert_eq!(kinds(&sim, "task_ended"), 3);
    let victim = (0..8).map(|index| view(&sim, borrower, index)).find(|task| task.state == State::Pending).unwrap();
    assert_eq!(victim.reason, Some(Reason::Preempted));
    assert_eq!(victim.note.as_deref(), Some("the queue owner was below its minimum"));
}

#[test]
fn a_queue_gets_its_minimum_from_siblings_that_have_filled_their_common_maximum() {
    let mut sim = cluster(&[16]);
    set(&mut sim, "team", max(4));
    set(&mut sim, "team.b", min(2));
    let first = submit_to(&mut sim, "team.a", array(9, 1, FOREVER));
    sim.run_until(|sim| running(sim, first) == 4);
    for _ in 0..10 {
        submit_to(&mut sim, "team.b", array(1, 3, FOREVER));
    }
    let second = submit_to(&mut sim, "team.b", array(1, 2, FOREVER));
    sim.run_for(secs(100));
    assert_eq!(running(&sim, first), 2);
    assert_eq!(running(&sim, second), 1);
    assert_eq!(kinds(&sim, "task_ended"), 2);
}

#[test]
fn a_minimum_of_gpus_does_nothing_for_tasks_without_any() {
    let mut sim = cluster(&[]);
    let min = Bounds { counted: [("gpu".parse().unwrap(), 1)].into(), ..Bounds::default() };
    set(&mut sim, "ml", QueueChange { min, ..QueueChange::default() });
    let jobs = ["other", "ml"].map(|queue| submit_to(&mut sim, queue, array(9, 1, FOREVER)));
    sim.add_node("node-1", room(4));
    sim.run_for(secs(60));
    assert_eq!(jobs.map(|job| running(&sim, job)), [2, 2]);
    assert_eq!(kinds(&sim, "task_ended"), 0);
}

#[test]
fn minima_that_add_up_to_more_than_the_cluster_cause_no_endless_preemption() {
    let mut sim = cluster(&[4]);
    for queue in ["a", "b"] {
        set(&mut sim, queue, min(3));
    }
    let first = submit_to(&mut sim, "a", array(9, 1, FOREVER));
    sim.run_until(|sim| running(sim, first) == 4);
    let second = submit_to(&mut sim, "b", array(9, 1, FOREVER));
    sim.run_for(secs(200));
    assert_eq!(running(&sim, first), 3);
    assert_eq!(running(&sim, second), 1);
    assert_eq!(kinds(&sim, "task_ended"), 1);
}

#[test]
fn a_planner_can_neither_pass_a_maximum_nor_preempt_without_cause_nor_serve_anothers_queue() {
    let mut sim = Sim::new(1);
    let node = sim.add_node("node-1", room(8));
    set(&mut sim, "a", max(1));
    set(&mut sim, "b", QueueChange { planner: "other".parse().ok(), ..QueueChange::default() });
    let jobs = ["a.x", "b.x", "c"].map(|queue| submit_to(&mut sim, queue, array(2, 1, FOREVER)));
    sim.run_for(secs(1));
    let place = |job, index| placement(job, index, node.clone());
    let full = Rejection::QueueLimit { queue: "a".parse().unwrap() };
    assert_eq!(
        sim.propose(&[place(jobs[0], 0), place(jobs[0], 1), place(jobs[1], 0)]),
        [Ok(()), Err(full), Err(Rejection::OtherPlanner)]
    );

    let reservation = Reservation { node, waiter: Waiter::Task { job: jobs[2], ask: AskId(0), index: TaskIndex(0) } };
    let reclaim = Reclaim { reservation, victims: vec![sim.ledger().last_container()] };
    assert_eq!(sim.propose_any(vec![Proposal::Reclaim(reclaim)]), [Err(Rejection::NotEntitled)]);
}

#[test]
fn increases_and_reservations_count_against_the_maximum() {
    let mut sim = cluster(&[6]);
    set(&mut sim, "a", max(5));
    let grower = submit_to(&mut sim, "a", array(1, 1, FOREVER));
    sim.submit(array(1, 3, FOREVER));
    sim.add_node("node-2", room(2));
    sim.run_for(secs(1));
    assert_eq!(grow(&mut sim, grower, 0, 6), Err(Code::OverLimit));

    grow(&mut sim, grower, 0, 5).unwrap();
    sim.run_until(|sim| kinds(sim, "reservation_made") == 1);
    let next = submit_to(&mut sim, "a", array(1, 1, FOREVER));
    sim.run_for(secs(5));
    assert_eq!(running(&sim, next), 0);
    grow(&mut sim, grower, 0, 1).unwrap();
    sim.run_until(|sim| running(sim, next) == 1);
}

#[test]
fn an_elastic_task_that_outgrows_its_queue_ends_and_says_so() {
    let mut sim = cluster(&[8]);
    set(&mut sim, "a", max(1));
    let job = submit_to(&mut sim, "a", hungry_task(SizeRange::default(), &[(secs(20), Memory::gib(2))]));
    sim.run_until(|sim| state(sim, job) == State::Failed);
    let task = view(&sim, job, 0);
    assert_eq!(task.reason, Some(Reason::Oom));
    assert_eq!(task.note.as_deref(), Some("its queue has a maximum of 1G"));
}

/// The simulator's watchdog checks every commit against the queues' maxima.
fn contend(seed: u64) {
    let mut sim = Sim::new(seed);
    let random = &mut Rng::with_seed(seed);
    for number in 0..2 {
        sim.start_planner(number);
    }
    for name in ["x", "y"] {
        sim.add_node(name, room(8));
    }
    *sim.faults() = Faults { loss: 0.05, duplication: 0.1, delay: Duration::from_millis(100), ..Faults::default() };
    let queues = ["a", "a.x", "a.y", "b"];
    let mut jobs = Vec::new();
    for _ in 0..40 {
        let queue = queues[random.usize(..4)];
        match random.u32(..6) {
            0 => set(
                &mut sim,
                queue,
                QueueChange { max: gib(random.u64(3..9)), grace: Some(Millis(500)), ..min(random.u64(..4)) },
            ),
            1 | 2 if !jobs.is_empty() => _ = grow(&mut sim, jobs[random.usize(..jobs.len())], 0, random.u64(1..4)),
            _ => {
                jobs.push(submit_to(&mut sim, queue, array(random.u32(1..5), random.u64(1..4), secs(random.u64(1..8)))))
            }
        }
        sim.run_for(Duration::from_millis(random.u64(..600)));
    }
    *sim.faults() = Faults::default();
    sim.run_until(Sim::is_at_rest);
    assert!(jobs.iter().all(|job| state(&sim, *job) == State::Succeeded));
}

#[test]
fn no_commit_takes_a_queue_past_its_maximum() {
    for_each_seed(20, contend);
}
