use neap_messages::{
    Class, ClassChoice, Millis, Reason, Version,
    capacity::{Change, Grace, Lending},
    command::Action,
    control::Control,
    event::What,
    harvest::{Headroom, Oversubscription},
    planner::{Misfit, Place, Rejection},
    resize::{Resizing, SizeChange, SizeRange},
    subject::Role,
    view::Waiting,
};
use neap_node::local::Answer;
use neap_sim::{
    Faults, hungry_task,
    replay::{Resident, Scenario},
    steady_task,
};

use super::{
    capacity::{allocated_gib, free_gib, hold, set, start},
    resize::ask,
    *,
};

fn mib(mib: u64) -> Resources {
    Resources::new(Cpu(1), Memory::mib(mib))
}

fn in_class(class: ClassChoice, tasks: u32, mut spec: JobSpec) -> JobSpec {
    spec.work.size.class = class;
    spec.work.tasks = (0..tasks).map(TaskIndex).collect();
    spec
}

/// A guaranteed task that runs for ever, with its size and its use in MiB.
fn resident(size: u64, used: u64) -> JobSpec {
    steady_task(mib(size), &mib(used), FOREVER)
}

/// Opportunistic tasks that use all of their size.
fn opportunistic(tasks: u32, size: u64, time: Duration) -> JobSpec {
    in_class(ClassChoice::Opportunistic, tasks, steady_task(mib(size), &mib(size), time))
}

fn thresholds(sim: &mut Sim, admit: f64, reclaim: f64) {
    let admit = admit.try_into().ok();
    let reclaim = reclaim.try_into().ok();
    let oversubscription = Oversubscription {
        admit_cpu: admit,
        admit_mem: admit,
        reclaim_cpu: reclaim,
        reclaim_mem: reclaim,
        warmup: None,
    };
    set(sim, Change { set: Lending { oversubscription, ..Lending::default() }, ..Change::default() });
    sim.run_for(secs(1));
}

fn headroom(sim: &Sim) -> Option<Headroom> {
    sim.views().node_view(&sim.ledger().nodes()[&node(1)]).headroom
}

/// The indices of the evicted attempts, in order.
fn evicted(sim: &Sim) -> Vec<u32> {
    let index = |what: &What| match what {
        What::TaskEnded { reason: Reason::Evicted, index, .. } => Some(index.0),
        _ => None,
    };
    sim.events().iter().filter_map(|event| index(&event.what)).collect()
}

fn reclass(sim: &mut Sim, job: JobId, class: ClassChoice) {
    ask(sim, job, Resizing { size: SizeChange::default().in_class(Some(class)), ..Resizing::default() }).unwrap();
    sim.run_for(secs(1));
}

#[test]
fn the_room_is_the_admitted_share_less_use_and_pending_launch_whatever_heartbeats_come() {
    for (admit, room) in [(1.0, 3), (0.8, 1)] {
        let mut sim = cluster(&[10]);
        thresholds(&mut sim, admit, 1.0);
        start(&mut sim, resident(10_240, 5120));
        sim.run_for(secs(11));
        sim.submit(in_class(ClassChoice::Opportunistic, 1, array(1, 2, FOREVER)));
        sim.run_until(|sim| sim.ledger().containers().len() == 2);
        for _ in 0..500 {
            let Headroom { room: found, pending, .. } = headroom(&sim).unwrap();
            assert_eq!(found.mem, Memory::gib(room));
            assert_eq!(pending.mem, Memory::gib(2));
            sim.run_for(Duration::from_millis(7));
        }
        assert_eq!(allocated_gib(&sim), 10);
        assert_eq!(free_gib(&sim), 0);
    }
}

#[test]
fn a_task_starts_on_a_node_that_is_promised_away_only_while_that_is_little_used() {
    for (used, runs) in [(512, 1), (1500, 0)] {
        let mut sim = cluster(&[2]);
        thresholds(&mut sim, 0.75, 0.9);
        start(&mut sim, resident(1848, used));
        let job = sim.submit(opportunistic(1, 512, FOREVER));
        sim.run_for(secs(60));
        assert_eq!(running(&sim, job), runs);
        let why = sim.views().why_waiting(&sim.ledger().jobs()[&job]).map(|why| format!("{why:#}"));
        assert!(why.is_none_or(|why| why.contains("too little memory unused") && why.contains("36M: tasks use")));
    }
}

#[test]
fn memory_above_the_reclaim_line_is_taken_back_at_once_and_just_enough() {
    let mut sim = cluster(&[2]);
    thresholds(&mut sim, 0.75, 0.75);
    let owner = start(&mut sim, resident(2048, 0));
    sim.submit(opportunistic(6, 116, FOREVER));
    sim.run_for(secs(20));
    sim.set_use(&node(1), [(owner, mib(2000 - 6 * 116))]);
    sim.run_for(Duration::from_millis(5));
    assert_eq!(sim.use_on(&node(1), Class::Opportunistic).mem, Memory::mib(6 * 116 - 464));
    assert_eq!(evicted(&sim).len(), 4);
    sim.run_for(secs(60));
    assert_eq!(evicted(&sim).len(), 4);
}

#[test]
fn cpu_is_taken_back_only_after_several_high_samples_in_a_row() {
    let mut sim = cluster(&[2]);
    let cores = |cores| Resources::new(Cpu::cores(cores), Memory::mib(1));
    thresholds(&mut sim, 0.75, 0.75);
    let owner = start(&mut sim, steady_task(cores(1000), &cores(0), FOREVER));
    sim.submit(in_class(ClassChoice::Opportunistic, 3, steady_task(cores(100), &cores(100), FOREVER)));
    sim.run_for(secs(20));
    for (used, seconds, evictions) in [(600, 2, 0), (0, 1, 0), (600, 2, 0), (600, 2, 2)] {
        sim.set_use(&node(1), [(owner, cores(used))]);
        sim.run_for(secs(seconds));
        assert_eq!(evicted(&sim).len(), evictions);
    }
}

#[test]
fn pressure_evicts_only_while_memory_is_short() {
    let mut sim = cluster(&[2]);
    start(&mut sim, opportunistic(2, 512, FOREVER));
    for (foreign, evictions) in [(0, 0), (700, 1)] {
        sim.set_foreign_use(&node(1), mib(foreign));
        sim.stall(&node(1), Duration::from_millis(500));
        sim.run_for(secs(3));
        assert_eq!(evicted(&sim).len(), evictions);
    }
}

#[test]
fn a_guaranteed_task_starts_at_once_and_the_newest_opportunistic_ones_go_also_without_the_bus() {
    let mut sim = cluster(&[2]);
    thresholds(&mut sim, 1.0, 1.0);
    let job = sim.submit(opportunistic(3, 512, FOREVER));
    sim.run_until(|sim| running(sim, job) == 3);
    let owner = sim.submit(hungry_task(mib(1500), &[(secs(2), Memory::mib(1500)), (FOREVER, Memory::mib(1500))]));
    assert!(sim.run_until(|sim| running(sim, owner) == 1) < Duration::from_millis(10));
    sim.cut_off(Role::Node, "node-1");
    sim.run_for(secs(5));
    let left: Vec<_> = sim.running_on(&node(1)).iter().map(|attempt| (attempt.job, attempt.index.0)).collect();
    assert_eq!(left, [(job, 0), (owner, 0)]);
}

#[test]
fn promotion_and_demotion_keep_the_process_and_move_its_charge() {
    let mut sim = cluster(&[4]);
    let job = start(&mut sim, opportunistic(1, 1024, FOREVER));
    let pid = view(&sim, job, 0).pid;
    let mut version = Version(0);
    for (choice, charged) in [(ClassChoice::Guaranteed, 1), (ClassChoice::Opportunistic, 0)] {
        reclass(&mut sim, job, choice);
        let task = view(&sim, job, 0);
        let account = sim.ledger().accounts().values().next().unwrap();
        version = version.next();
        assert_eq!(task.class, choice.best());
        assert_eq!(task.pid, pid);
        assert_eq!(task.holdup, None);
        assert!(task.version >= Some(version));
        assert_eq!(allocated_gib(&sim), charged);
        assert_eq!(account.charged[Class::Guaranteed].mem, Memory::gib(charged));
        assert_eq!(sim.use_on(&node(1), choice.best()).mem, Memory::gib(1));
    }
}

#[test]
fn a_demotion_frees_room_only_once_the_node_confirms_it() {
    let mut sim = cluster(&[4]);
    let job = start(&mut sim, array(1, 3, FOREVER));
    sim.cut_off(Role::Node, "node-1");
    reclass(&mut sim, job, ClassChoice::Opportunistic);
    assert_eq!(allocated_gib(&sim), 3);
    assert_eq!(free_gib(&sim), 1);
    sim.faults().cut_off.clear();
    sim.run_until(|sim| allocated_gib(sim) == 0 && free_gib(sim) == 4);
}

#[test]
fn a_task_of_any_class_starts_on_unused_room_and_is_promoted_in_its_turn() {
    let mut sim = cluster(&[4]);
    start(&mut sim, array(1, 4, secs(20)));
    let earlier = sim.submit(array(1, 4, secs(20)));
    let job = start(&mut sim, in_class(ClassChoice::Any, 1, array(1, 1, FOREVER)));
    let later = sim.submit(array(1, 4, FOREVER));
    sim.run_until(|sim| running(sim, earlier) == 1);
    assert_eq!(view(&sim, job, 0).class, Class::Opportunistic);
    sim.run_for(secs(21));
    assert_eq!(view(&sim, job, 0).class, Class::Guaranteed);
    assert_eq!(view(&sim, job, 0).attempt, 1);
    assert_eq!(running(&sim, later), 0);
}

#[test]
fn tasks_that_are_slow_to_reach_their_size_are_not_overbooked() {
    let mut sim = cluster(&[2]);
    thresholds(&mut sim, 1.0, 1.0);
    let course = [(secs(4), Memory(0)), (secs(5), Memory::mib(500)), (secs(14), Memory::mib(500))];
    let job = sim.submit(in_class(ClassChoice::Opportunistic, 100, hungry_task(mib(500), &course)));
    for _ in 0..25 {
        sim.run_for(secs(7));
        assert_eq!(sim.running_on(&node(1)).len(), 4);
        sim.run_for(secs(7));
    }
    sim.run_for(secs(1));
    assert_eq!(state(&sim, job), State::Succeeded);
    assert_eq!(sim.starts().len(), 100);
}

#[test]
fn a_neighbour_that_swings_around_the_reclaim_line_causes_few_evictions_and_ever_fewer() {
    let mut sim = cluster(&[2]);
    sim.submit(opportunistic(1, 512, FOREVER));
    let mut evictions_so_far = Vec::new();
    for _ in 0..12 {
        for (foreign, seconds) in [(200, 45), (1500, 5)] {
            sim.set_foreign_use(&node(1), mib(foreign));
            sim.run_for(secs(seconds));
        }
        evictions_so_far.push(evicted(&sim).len());
    }
    assert_eq!(evictions_so_far, [1, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4, 4]);
}

#[test]
fn an_evicted_task_backs_off_spends_no_retry_and_goes_elsewhere() {
    let mut sim = cluster(&[8]);
    let job = start(&mut sim, opportunistic(1, 512, secs(30)));
    sim.add_node("node-2", room(2));
    sim.set_foreign_use(&node(1), mib(7900));
    sim.run_until(|sim| sim.views().why_waiting(&sim.ledger().jobs()[&job]) == Some(Waiting::BackOff));
    sim.start_scheduler(0);
    assert!(sim.run_until(|sim| running(sim, job) == 1) >= secs(1));
    sim.run_until(|sim| state(sim, job) == State::Succeeded);
    let [first, second] = [1, 2].map(|number| sim.ledger().nodes()[&node(number)].harvest);
    assert_eq!(first.lost.attempts, 1);
    assert_eq!(first.harvested.attempts, 0);
    assert_eq!(second.harvested.attempts, 1);
    assert_eq!(second.harvested.cpu_time, Millis(30));
}

#[test]
fn new_room_is_used_without_waiting_for_a_heartbeat() {
    let mut sim = cluster(&[]);
    sim.heartbeat = Millis::secs(60);
    sim.add_node("node-1", room(2));
    let job = sim.submit(opportunistic(100, 1000, Duration::from_millis(10)));
    assert!(sim.run_until(|sim| state(sim, job) == State::Succeeded) < secs(2));

    sim.start_scheduler(0);
    let job = sim.submit(opportunistic(1, 1000, secs(0)));
    assert!(sim.run_until(|sim| state(sim, job) == State::Succeeded) < secs(2));
}

#[test]
fn without_fresh_measurements_there_is_no_room_and_a_proposal_is_refused() {
    let mut sim = Sim::new(1);
    sim.add_node("node-1", room(2));
    let job = sim.submit(opportunistic(3, 1000, FOREVER));
    sim.run_for(secs(1));
    let place = |index, class| Place { class, ..placement(job, index, node(1)) };
    let refused = |misfit| Err(Rejection::Misfit { misfit });
    let proposals = [place(0, Class::Guaranteed), place(0, Class::Opportunistic), place(1, Class::Opportunistic)];
    assert_eq!(
        sim.propose(&proposals),
        [Err(Rejection::NotWaiting), Ok(()), refused(Misfit::InUse { resource: "memory".into() })]
    );

    sim.cut_off(Role::Node, "node-1");
    sim.run_for(secs(5));
    assert_eq!(headroom(&sim), None);
    assert_eq!(sim.propose(&proposals[2..]), vec![refused(Misfit::Unmeasured)]);
}

#[test]
fn agents_on_one_machine_split_its_room() {
    let mut sim = cluster(&[10, 10]);
    for number in [1, 2] {
        sim.alter(&node(number), |facts| facts.machine = 7);
    }
    sim.run_for(secs(2));
    assert_eq!(headroom(&sim).unwrap().room.mem, Memory::gib(4));
}

#[test]
fn unused_room_is_shared_evenly_among_queues() {
    let mut sim = cluster(&[10]);
    let jobs = ["a", "b"].map(|queue| queues::submit_to(&mut sim, queue, opportunistic(100, 1024, secs(20))));
    sim.run_for(secs(210));
    assert_eq!(jobs.map(|job| sim.ledger().jobs()[&job].counts().succeeded), [40, 40]);
}

#[test]
fn elastic_opportunistic_tasks_grow_into_unused_room_and_all_finish() {
    let mut sim = cluster(&[2]);
    start(&mut sim, resident(2048, 100));
    let size = SizeRange { max_mem: Some(Memory::MAX), ..mib(64).into() };
    let course = [(secs(5), Memory::mib(600)), (secs(10), Memory::mib(600))];
    let job = sim.submit(in_class(ClassChoice::Opportunistic, 6, hungry_task(size, &course)));
    sim.run_until(|sim| state(sim, job).is_final());
    assert_eq!(state(&sim, job), State::Succeeded);
    assert_eq!(allocated_gib(&sim), 2);
    assert_eq!(free_gib(&sim), 0);
}

#[test]
fn a_hold_waits_for_opportunistic_tasks_to_leave_and_a_drain_takes_them_too() {
    let mut sim = cluster(&[4]);
    let job = sim.submit(opportunistic(3, 1024, FOREVER));
    sim.run_for(secs(1));
    assert_eq!(hold(&mut sim, "db", 2, 600), Ok(Answer::Waiting));
    sim.run_for(secs(1));
    assert_eq!(hold(&mut sim, "db", 2, 600), Ok(Answer::Held));
    assert_eq!(running(&sim, job), 1);

    sim.caller.operator = true;
    sim.command(Action::Drain { node: node(1), grace: Grace::For(Millis::secs(5)), why: None }).unwrap();
    assert_eq!(sim.run_until(|sim| sim.running_on(&node(1)).is_empty()).as_secs(), 5);
}

#[test]
fn a_replay_harvests_what_an_oracle_would_from_steady_use_and_loses_work_to_a_surprise() {
    let amount = |gib| Resources::new(Cpu::cores(gib), Memory::gib(gib));
    let scenario =
        Scenario { step: secs(60), oversubscription: Default::default(), task: amount(1), task_time: secs(590) };
    let mut resident = Resident { size: amount(10), uses: vec![amount(2); 121] };
    let steady = scenario.replay(&[resident.clone()]);
    assert_eq!(steady.harvest.harvested.attempts, 72);
    assert_eq!(steady.harvest.lost.attempts, 0);
    assert_eq!(steady.oracle, 73);

    resident.uses[65] = amount(7);
    assert_eq!(scenario.replay(&[resident]).harvest.lost.attempts, 4);
}

fn churn(seed: u64) {
    let mut sim = Sim::new(seed);
    let mut random = fastrand::Rng::with_seed(seed);
    for number in 0..2 {
        sim.start_planner(number);
    }
    sim.add_node("node-1", room(8));
    *sim.faults() = Faults { loss: 0.1, duplication: 0.1, delay: Duration::from_millis(400), ..Faults::default() };
    let mut jobs = Vec::new();
    let classes = [ClassChoice::Guaranteed, ClassChoice::Opportunistic, ClassChoice::Any];
    for _ in 0..25 {
        let class = classes[random.usize(..3)];
        let gib = random.u64(1..4);
        match random.u32(..7) {
            0 | 1 => jobs.push(sim.submit(in_class(class, 2, steady_task(size(gib), &mib(600 * gib), secs(4))))),
            2 | 3 if !jobs.is_empty() => {
                let size = SizeChange::new(None, format!("{}G", gib + 1).parse().ok()).in_class(Some(class));
                _ = ask(&mut sim, jobs[random.usize(..jobs.len())], Resizing { size, ..Resizing::default() });
            }
            4 => sim.start_agent(&node(1)),
            5 => set(&mut sim, capacity::to(2 * gib + 2, None)),
            _ => sim.set_foreign_use(&node(1), mib(1024 * gib)),
        }
        sim.run_for(Duration::from_millis(random.u64(..800)));
    }
    *sim.faults() = Faults::default();
    sim.set_foreign_use(&node(1), Resources::default());
    set(&mut sim, capacity::to(8, None));
    sim.run_until(Sim::is_at_rest);
    assert!(jobs.iter().all(|job| state(&sim, *job) == State::Succeeded));
    assert!(sim.ledger().accounts().is_empty());
}

#[test]
fn through_changes_of_class_lost_messages_and_evictions_nothing_is_overbooked_and_all_finishes() {
    for_each_seed(20, churn);
}

#[test]
fn the_room_of_a_guaranteed_task_that_was_evicted_is_taken_back_before_its_next_start_and_not_lent_again() {
    let mut sim = cluster(&[10]);
    set(&mut sim, capacity::to(9, None));
    let owner = start(&mut sim, resident(6144, 1024));
    let filler = sim.submit(opportunistic(20, 1024, FOREVER));
    sim.run_for(secs(60));
    assert_eq!(running(&sim, filler), 6);

    // While the task waits for its next attempt, opportunistic ones fill the node.
    sim.set_foreign_use(&node(1), mib(10_240));
    sim.run_until(|sim| running(sim, owner) == 0);
    sim.control(owner, Control::Suspend { tasks: None }).unwrap();
    sim.set_foreign_use(&node(1), Resources::default());
    sim.run_until(|sim| running(sim, filler) == 7);

    sim.control(owner, Control::Continue { tasks: None }).unwrap();
    sim.run_until(|sim| running(sim, owner) == 1);
    // The reclaim line is at 8.1G.
    assert_eq!(sim.use_on(&node(1), Class::Opportunistic).mem, Memory::gib(2));
    sim.run_for(secs(600));
    assert_eq!(running(&sim, filler), 2);
}

#[test]
fn lent_memory_is_taken_back_by_what_tasks_use_and_in_one_go() {
    let mut sim = cluster(&[10]);
    set(&mut sim, capacity::to(9, None));
    let owner = start(&mut sim, resident(6144, 1024));
    sim.set_foreign_use(&node(1), mib(10_240));
    sim.run_until(|sim| running(sim, owner) == 0);
    sim.control(owner, Control::Suspend { tasks: None }).unwrap();
    sim.set_foreign_use(&node(1), Resources::default());
    let filler = sim.submit(in_class(ClassChoice::Opportunistic, 10, steady_task(mib(2048), &mib(512), FOREVER)));
    sim.run_until(|sim| running(sim, filler) == 10);
    sim.run_for(secs(20));

    sim.control(owner, Control::Continue { tasks: None }).unwrap();
    sim.run_for(Duration::from_millis(200));
    assert_eq!(running(&sim, owner), 1);
    assert_eq!(running(&sim, filler), 4);
}
