//! A waiting gang neither starves nor blocks others.

use super::*;

/// Tasks that end at different times, so that no two slots come free together.
fn stream_of_small_tasks(sim: &mut Sim) {
    for seconds in [7, 11, 13] {
        let mut job = array(10_000, 1, secs(seconds));
        job.work.max_parallel = 3.try_into().ok();
        sim.submit(job);
    }
}

#[test]
fn a_stream_of_small_tasks_does_not_starve_a_gang() {
    let mut sim = cluster(&[4, 4]);
    stream_of_small_tasks(&mut sim);
    sim.run_for(secs(20));
    act_as(&mut sim, "ben");
    let gang = spread(&mut sim, array(2, 4, secs(5)));
    let waited = sim.run_until(|sim| running(sim, gang) == 2);
    assert!(waited < secs(15), "it waited {waited:?}");
}

#[test]
fn small_tasks_do_not_starve_a_gang_of_its_queues_maximum_or_its_owners_limit() {
    for is_limit_on_tasks in [false, true] {
        let mut sim = cluster(&[16, 16]);
        sim.caller.operator = true;
        if is_limit_on_tasks {
            let mut rules = RulesChange::default();
            rules.max_user_tasks = Some(4);
            sim.set_rules(Default::default(), rules).unwrap();
        } else {
            let change = Some(QueueChange { max: queues::gib(4), ..QueueChange::default() });
            sim.command(Action::SetQueue { queue: Default::default(), change }).unwrap();
        }
        for seconds in [7, 11, 13] {
            start(&mut sim, array(1, 1, secs(seconds)));
        }
        let gangs = [(); 2].map(|()| packed(&mut sim, array(4, 1, secs(5))));
        let later = sim.submit(array(10_000, 1, secs(3)));
        let waited = sim.run_until(|sim| gangs.iter().all(|gang| state(sim, *gang) == State::Succeeded));
        assert!(waited < secs(30), "they waited {waited:?}");
        sim.run_until(|sim| running(sim, later) == 4);
    }
}

#[test]
fn a_gang_that_a_service_keeps_over_its_queues_maximum_blocks_nobody() {
    let mut sim = cluster(&[16]);
    sim.caller.operator = true;
    let change = Some(QueueChange { max: queues::gib(4), ..QueueChange::default() });
    sim.command(Action::SetQueue { queue: Default::default(), change }).unwrap();
    let mut service = array(1, 1, FOREVER);
    service.recovery.service = true;
    start(&mut sim, service);
    packed(&mut sim, array(4, 1, secs(5)));
    let later = sim.submit(array(6, 1, secs(3)));
    assert!(sim.run_until(|sim| state(sim, later) == State::Succeeded) < secs(10));
}

#[test]
fn what_a_kind_has_needed_never_makes_a_gang_too_large_for_the_cluster() {
    let mut sim = cluster(&[2, 2, 2]);
    let mut job = hungry_task(SizeRange::default(), &[(secs(5), Memory::mib(1200))]);
    job.name = "solve".parse().ok();
    let alone = sim.submit(job.clone());
    assert_eq!(ended(&mut sim, alone), State::Succeeded);

    job.work = hungry_task(SizeRange::default(), &[(secs(5), Memory::mib(100))]).work;
    job.work.tasks = "0-7".parse().unwrap();
    let gang = packed(&mut sim, job);
    assert_eq!(ended(&mut sim, gang), State::Succeeded);
}

#[test]
fn a_task_in_reserved_room_cannot_be_given_more_time_and_one_that_was_there_before_can() {
    let mut sim = cluster(&[4]);
    let earlier = start(&mut sim, limited(array(1, 3, secs(290)), 300));
    packed(&mut sim, array(2, 2, secs(5)));
    let lent = start(&mut sim, limited(array(1, 1, secs(50)), 60));
    let to = |seconds| controls::change(move |change| change.time_limit = Some(Millis::secs(seconds)));
    for longer in [0, 61] {
        assert!(sim.control(lent, to(longer)).unwrap_err().message.contains("reserved for job 2"));
    }
    sim.control(lent, to(59)).unwrap();
    sim.control(earlier, to(400)).unwrap();
}

#[test]
fn a_line_of_gangs_does_not_starve_another_users_tasks() {
    let mut sim = cluster(&[5, 5]);
    for _ in 0..20 {
        spread(&mut sim, array(2, 4, secs(10)));
    }
    sim.run_for(secs(15));
    act_as(&mut sim, "ben");
    let small = sim.submit(array(2, 2, secs(5)));
    let waited = sim.run_until(|sim| state(sim, small) == State::Succeeded);
    assert!(waited < secs(30), "it waited {waited:?}");
}

#[test]
fn two_gangs_never_hold_half_each() {
    let mut sim = cluster(&[4, 4, 4]);
    sim.submit(array(3, 3, secs(20)));
    sim.run_for(secs(1));
    let first = spread(&mut sim, array(2, 4, secs(5)));
    act_as(&mut sim, "ben");
    let second = spread(&mut sim, array(2, 4, secs(5)));
    sim.submit(array(100, 1, secs(3)));
    sim.run_for(secs(5));
    assert_eq!(reserved_nodes(&sim, first), 2);
    assert_eq!(reserved_nodes(&sim, second), 0);

    sim.run_until(|sim| {
        assert!([first, second].iter().all(|gang| [0, 2].contains(&reserved_nodes(sim, *gang))));
        state(sim, first) == State::Succeeded && state(sim, second) == State::Succeeded
    });
}

#[test]
fn only_a_task_that_will_end_in_time_uses_reserved_room() {
    let mut sim = cluster(&[4, 4]);
    sim.submit(limited(array(2, 3, secs(290)), 300));
    sim.run_for(secs(1));
    let gang = spread(&mut sim, array(2, 4, secs(5)));
    let unlimited = sim.submit(array(1, 1, secs(1)));
    let too_long = sim.submit(limited(array(1, 1, secs(1)), 400));
    let short = sim.submit(limited(array(6, 1, secs(50)), 60));
    sim.run_for(secs(200));
    assert_eq!(state(&sim, short), State::Succeeded);
    assert_eq!(starts_of(&sim, unlimited), 0);
    assert_eq!(starts_of(&sim, too_long), 0);
    assert!(shortage(&sim, gang).starts_by.is_some());

    sim.run_until(|sim| running(sim, gang) == 2);
    assert!(sim.elapsed() < secs(300));
}

#[test]
fn a_gang_that_can_never_fit_blocks_nobody_and_says_what_it_lacks() {
    let mut sim = cluster(&[4, 4, 1]);
    let gang = spread(&mut sim, array(3, 2, secs(5)));
    let small = sim.submit(array(20, 1, secs(2)));
    assert_eq!(ended(&mut sim, small), State::Succeeded);
    assert_eq!(kinds(&sim, "reservation_made"), 0);
    assert!(why(&sim, gang).is_stuck());
    assert_eq!(
        why(&sim, gang).to_string(),
        "needs 3 times 0.001 CPUs, 2G at once, each on a node of its own: even empty, the nodes have room for 2, \
         1 node is too small in memory"
    );
}

#[test]
fn a_gang_behind_a_task_that_never_ends_gives_its_room_up_until_that_has_gone() {
    let mut sim = cluster(&[4, 4]);
    let endless = start(&mut sim, array(1, 1, FOREVER));
    let gang = spread(&mut sim, array(2, 4, secs(5)));
    let small = sim.submit(array(10_000, 1, secs(7)));
    sim.run_for(secs(10));
    assert_eq!(running(&sim, small), 0);
    sim.run_for(secs(60));
    assert_eq!(reserved_nodes(&sim, gang), 0);
    assert!(running(&sim, small) > 0);

    sim.cancel(endless, None).unwrap();
    let waited = sim.run_until(|sim| running(sim, gang) == 2);
    assert!(waited < secs(15), "it waited {waited:?}");
}

#[test]
fn a_gang_counts_whole_against_its_queues_maximum() {
    let mut sim = cluster(&[8, 8]);
    sim.caller.operator = true;
    let change = Some(QueueChange { max: queues::gib(5), ..QueueChange::default() });
    sim.command(Action::SetQueue { queue: Default::default(), change }).unwrap();
    let gang = spread(&mut sim, array(2, 3, secs(5)));
    sim.run_for(secs(5));
    assert_eq!(starts_of(&sim, gang), 0);
    assert!(matches!(why(&sim, gang), Waiting::QueueLimit { .. }));
    assert!(why(&sim, gang).is_stuck());
}
