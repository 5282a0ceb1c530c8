use neap_messages::{
    Code, PeerName, Refusal, Version,
    command::Action,
    event::What,
    inbox::ToMaster,
    master::{Order, Orders},
    resize::{Holdup, Resizing, SizeChange},
    subject::{Role, Sender},
};
use neap_node::local::Request;
use neap_sim::{Faults, hungry_task};

use super::{
    capacity::{allocated_gib, free_gib, set, start, to},
    *,
};

pub fn mem(span: &str) -> Resizing {
    Resizing { size: SizeChange::new(None, Some(span.parse().unwrap())), ..Resizing::default() }
}

pub fn ask(sim: &mut Sim, job: JobId, resizing: Resizing) -> Result<(), Refusal> {
    sim.command(Action::Resize { job, index: None, resizing }).map(drop)
}

/// Asks for a memory size, and gives the cluster a moment to do what it can.
pub fn resize(sim: &mut Sim, job: JobId, span: &str) {
    ask(sim, job, mem(span)).unwrap();
    sim.run_for(Duration::from_millis(20));
}

/// The memory size of a job's first task.
pub fn gib(sim: &Sim, job: JobId) -> u64 {
    view(sim, job, 0).size.mem.0 >> 30
}

#[test]
fn a_container_grows_and_shrinks_in_place() {
    for (from, to, free) in [(1, 3, 17), (3, 1, 19)] {
        let mut sim = cluster(&[20]);
        let job = start(&mut sim, array(1, from, FOREVER));
        resize(&mut sim, job, &format!("{to}G"));
        assert_eq!(gib(&sim, job), to);
        assert_eq!(free_gib(&sim), free);
        assert_eq!(sim.starts().len(), 1);
        assert_eq!(sim.sizes_on(&node(1))[0].0, size(to));
    }
}

#[test]
fn cpu_and_memory_move_in_opposite_directions_and_the_decrease_does_not_wait_for_the_increase() {
    let mut sim = cluster(&[4]);
    let job = start(&mut sim, task(Resources::new(Cpu(4000), Memory::gib(1)), FOREVER, &[0]));
    let other = start(&mut sim, array(1, 3, secs(5)));
    let size = SizeChange::new(Some("1".parse().unwrap()), Some("2G".parse().unwrap()));
    ask(&mut sim, job, Resizing { size, ..Resizing::default() }).unwrap();
    sim.run_for(secs(1));
    assert_eq!(view(&sim, job, 0).size, Resources::new(Cpu(1000), Memory::gib(1)));
    sim.run_for(secs(5));
    assert_eq!(state(&sim, other), State::Succeeded);
    assert_eq!(gib(&sim, job), 2);
}

#[test]
fn increases_are_granted_by_priority_and_then_by_age() {
    let mut sim = Sim::new(1);
    sim.add_node("node-1", room(10));
    sim.start_planner(0);
    let jobs = [0, 0, 1, 1, 2, 2, 0].map(|priority| start(&mut sim, JobSpec { priority, ..array(1, 1, FOREVER) }));
    sim.cut_off(Role::Planner, "planner-0");
    for job in jobs[..6].iter().rev() {
        ask(&mut sim, *job, mem("2G")).unwrap();
    }
    sim.faults().cut_off.clear();
    sim.start_planner(0);
    sim.run_for(secs(5));
    assert_eq!(jobs.map(|job| gib(&sim, job)), [1, 1, 2, 1, 2, 2, 1]);
}

#[test]
fn a_stale_version_is_refused_and_a_grant_is_charged_until_the_node_confirms_a_later_one() {
    let mut sim = cluster(&[20]);
    let job = start(&mut sim, array(1, 1, FOREVER));
    let at = |version, span| Resizing { version: Some(Version(version)), ..mem(span) };
    ask(&mut sim, job, at(0, "3G")).unwrap();
    sim.run_for(secs(1));
    let refusal = ask(&mut sim, job, at(0, "5G")).unwrap_err();
    assert_eq!(refusal.code, Code::StaleVersion);
    assert_eq!(refusal.version, Some(Version(1)));

    sim.cut_off(Role::Node, "node-1");
    ask(&mut sim, job, at(1, "5G")).unwrap();
    sim.run_for(secs(1));
    resize(&mut sim, job, "2G");
    assert_eq!(allocated_gib(&sim), 5);
    assert_eq!(gib(&sim, job), 3);
    assert_eq!(view(&sim, job, 0).holdup, Some(Holdup::Node { node: node(1) }));
    sim.faults().cut_off.clear();
    sim.run_for(secs(2));
    assert_eq!(allocated_gib(&sim), 2);
    assert_eq!(gib(&sim, job), 2);
    assert_eq!(view(&sim, job, 0).holdup, None);
}

#[test]
fn refusals_are_typed() {
    let mut sim = cluster(&[8]);
    let job = start(&mut sim, array(1, 1, FOREVER));
    let ended = sim.submit(array(1, 1, secs(0)));
    sim.run_for(secs(1));
    let mut code = |job, index: Option<u32>, resizing| {
        sim.command(Action::Resize { job, index: index.map(TaskIndex), resizing }).unwrap_err().code
    };
    assert_eq!(code(job, None, mem("9G")), Code::NeverFits);
    assert_eq!(code(job, Some(1), mem("2G")), Code::NotFound);
    assert_eq!(code(JobId(9), None, mem("2G")), Code::NotFound);
    assert_eq!(code(ended, None, mem("2G")), Code::Conflict);
    assert_eq!(code(job, None, mem("0")), Code::Invalid);
    assert_eq!(code(job, None, Resizing::default()), Code::Invalid);
    sim.caller.name = "stranger".parse().unwrap();
    assert_eq!(ask(&mut sim, job, mem("2G")).unwrap_err().code, Code::Denied);
}

#[test]
fn a_master_resizes_and_hears_the_size_that_its_node_confirms() {
    let mut sim = cluster(&[8]);
    let job = start(&mut sim, array(1, 1, FOREVER));
    let tenure = sim.ledger().jobs()[&job].tenure.unwrap();
    let mut order = |span| {
        let orders = vec![Order::Resize { index: TaskIndex(0), resizing: mem(span) }];
        sim.inject(&Sender { role: Role::Master, name: PeerName::builtin() }, Orders { job, tenure, orders });
        sim.run_for(secs(1));
        match sim.told_master().last().unwrap() {
            ToMaster::Resized(resized) => Ok((resized.version, resized.size.clone())),
            ToMaster::Refuse(refused) => Err(refused.refusal.code),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(order("3G"), Ok((Version(1), size(3))));
    assert_eq!(order("9G"), Err(Code::NeverFits));
    assert_eq!(order("3G"), Ok((Version(1), size(3))));
    assert_eq!(gib(&sim, job), 3);
    assert_eq!(&sim.sizes_on(&node(1))[0].0, &size(3));
}

#[test]
fn a_resize_reaches_a_task_that_waits_one_that_has_not_started_and_a_retry() {
    let mut sim = cluster(&[4]);
    let waiting = sim.submit(task(size(5), secs(2), &[1, 0]));
    resize(&mut sim, waiting, "2G");
    assert_eq!(running(&sim, waiting), 1);
    assert_eq!(gib(&sim, waiting), 2);

    sim.cut_off(Role::Node, "node-1");
    let mut spec = task(size(1), secs(2), &[1, 0]);
    spec.recovery.retries = 1;
    let placed = sim.submit(spec);
    sim.run_until(|sim| sim.ledger().containers().len() == 2);
    sim.command(Action::Resize { job: placed, index: Some(TaskIndex(0)), resizing: mem("2G") }).unwrap();
    sim.faults().cut_off.clear();
    sim.run_until(|sim| running(sim, placed) == 1);
    assert_eq!(gib(&sim, placed), 2);
    sim.run_until(|sim| view(sim, placed, 0).attempt == 2);
    assert_eq!(sim.sizes_on(&node(1))[0].0, size(2));
}

#[test]
fn a_decrease_waits_for_use_to_fit_and_its_room_is_not_lent_before() {
    let mut sim = cluster(&[4]);
    let course = [(0, 3), (10, 3), (11, 0), (100, 0)].map(|(time, gib)| (secs(time), Memory::gib(gib)));
    let job = start(&mut sim, hungry_task(size(4), &course));
    let next = sim.submit(array(1, 2, FOREVER));
    resize(&mut sim, job, "1G");
    sim.run_for(secs(5));
    let cramped = Holdup::Use { used: Some(Memory::gib(3)), target: Memory::gib(1) };
    assert_eq!(view(&sim, job, 0).holdup, Some(cramped));
    assert_eq!(gib(&sim, job), 4);
    assert_eq!(running(&sim, next), 0);
    sim.run_until(|sim| running(sim, next) == 1);
    assert_eq!(gib(&sim, job), 1);
    assert_eq!(view(&sim, job, 0).attempt, 1);
}

#[test]
fn a_withdrawn_request_leaves_the_task_as_it_was() {
    for span in ["1G", "4G"] {
        let mut sim = cluster(&[4]);
        let course = [(0, 2), (10, 2), (11, 0), (100, 0)].map(|(time, gib)| (secs(time), Memory::gib(gib)));
        let job = start(&mut sim, hungry_task(size(3), &course));
        start(&mut sim, array(1, 1, secs(10)));
        resize(&mut sim, job, span);
        ask(&mut sim, job, Resizing { withdraw: true, ..mem(span) }).unwrap();
        sim.run_for(secs(20));
        let task = view(&sim, job, 0);
        assert_eq!(task.size, size(3));
        assert_eq!(task.wanted, size(3));
        assert_eq!(task.holdup, None);
    }
}

#[test]
fn an_increase_that_meets_a_node_that_has_just_shrunk_is_granted_again_later() {
    let mut sim = cluster(&[4]);
    let job = start(&mut sim, array(1, 1, FOREVER));
    ask(&mut sim, job, mem("3G")).unwrap();
    sim.run_until(|sim| allocated_gib(sim) == 3);
    sim.ask_node(&node(1), &Request::Set(to(2, None)));
    sim.run_for(secs(1));
    assert_eq!(allocated_gib(&sim), 1);
    assert_eq!(free_gib(&sim), 1);
    assert_eq!(gib(&sim, job), 1);
    assert_eq!(view(&sim, job, 0).wanted, size(3));
    set(&mut sim, to(4, None));
    sim.run_for(secs(1));
    assert_eq!(gib(&sim, job), 3);
}

fn resize_amid_faults(seed: u64) {
    let mut sim = Sim::new(seed);
    let mut random = fastrand::Rng::with_seed(seed);
    for number in 0..2 {
        sim.start_planner(number);
    }
    sim.add_node("node-1", room(8));
    let jobs = [(); 4].map(|()| start(&mut sim, array(1, 1, FOREVER)));
    *sim.faults() = Faults { loss: 0.15, duplication: 0.1, delay: Duration::from_millis(600), ..Faults::default() };
    for _ in 0..40 {
        let which = random.usize(..4);
        let gib = random.u64(1..5);
        match random.u32(..12) {
            0..=5 => _ = ask(&mut sim, jobs[which], mem(&format!("{gib}G"))),
            6 => _ = sim.ask_node(&node(1), &Request::Set(to(2 * gib, None))),
            7 => sim.start_agent(&node(1)),
            8 => sim.start_scheduler(0),
            9 => sim.start_planner(which / 2),
            10 => sim.cut_off(Role::Node, "node-1"),
            _ => sim.faults().cut_off.clear(),
        }
        sim.run_for(Duration::from_millis(random.u64(..25).pow(2)));
    }
    *sim.faults() = Faults::default();
    sim.run_for(secs(5));
    set(&mut sim, to(16, None));
    sim.run_for(secs(5));

    // The answers do not tell which request was the last: a late copy of one that was refused is judged anew.
    let mut last = [1; 4];
    for event in sim.events() {
        if let What::ResizeRequested { job, size, .. } = &event.what {
            last[jobs.iter().position(|id| id == job).unwrap()] = size.mem().unwrap().least.0 >> 30;
        }
    }
    assert_eq!(jobs.map(|job| gib(&sim, job)), last);
    assert_eq!(allocated_gib(&sim), last.iter().sum::<u64>());
    for (attempt, (size, _)) in sim.running_on(&node(1)).into_iter().zip(sim.sizes_on(&node(1))) {
        assert_eq!(size, view(&sim, attempt.job, 0).size);
    }
}

/// The simulator itself checks, at every commit, that no container has more than it is charged.
#[test]
fn through_lost_messages_and_restarts_the_last_request_wins_on_every_side() {
    for_each_seed(40, resize_amid_faults);
}

#[test]
fn a_withdrawal_undoes_its_own_request_also_for_waiting_tasks_and_no_other() {
    let mut sim = cluster(&[4]);
    let job = start(&mut sim, array(3, 2, FOREVER));
    let cpu = |span: &str| Resizing { size: SizeChange::new(span.parse().ok(), None), ..Resizing::default() };
    resize(&mut sim, job, "3G");
    ask(&mut sim, job, Resizing { withdraw: true, ..mem("3G") }).unwrap();
    assert_eq!([0, 1, 2].map(|index| view(&sim, job, index).wanted), [2, 2, 2].map(size));

    resize(&mut sim, job, "3G");
    ask(&mut sim, job, cpu("2")).unwrap();
    sim.run_for(secs(1));
    ask(&mut sim, job, Resizing { withdraw: true, ..cpu("2") }).unwrap();
    let task = view(&sim, job, 0);
    assert_eq!(task.size.cpu, Cpu::cores(2));
    assert_eq!(task.wanted.mem, Memory::gib(3));
}
