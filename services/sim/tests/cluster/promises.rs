//! Promised tops. The watchdog checks at every step that each can be reached, and that no node gives one up.

use fastrand::Rng;
use neap_messages::{
    Class, ClassChoice, Millis, Reason,
    command::Action,
    control::Control,
    event::What,
    planner::Misfit,
    queue::{Bounds, QueueChange},
    resize::{Holdup, Resizing, SizeChange, SizeRange},
    view::Waiting,
};
use neap_node::local::{Claim, Request};
use neap_sim::{Faults, hungry_task};

use super::{
    capacity::{set, start, to},
    resize::{ask, resize},
    *,
};

/// A task with the range `64M..TOP` and no requeue. It rises to its peak in half of `time`.
pub fn promised(top_mib: u64, peak_mib: u64, time: Duration) -> JobSpec {
    promised_with_course(top_mib, &[(time / 2, Memory::mib(peak_mib)), (time, Memory::mib(peak_mib))])
}

fn promised_with_course(top_mib: u64, course: &[(Duration, Memory)]) -> JobSpec {
    let least = Resources::new(Cpu(1), Memory::mib(64));
    let range = SizeRange { max_mem: Some(Memory::mib(top_mib)), ..least.into() };
    let mut job = hungry_task(range, course);
    job.recovery.requeue = false;
    job
}

/// A promised task that rises to one use in 10 s, and then jumps to another, which it keeps for 10 s.
fn jumping(top_mib: u64, before_mib: u64, after_mib: u64) -> JobSpec {
    let after = Memory::mib(after_mib);
    let course = [(secs(10), Memory::mib(before_mib)), (Duration::from_millis(10_001), after), (secs(20), after)];
    promised_with_course(top_mib, &course)
}

fn times(tasks: u32, mut job: JobSpec) -> JobSpec {
    job.work.tasks = (0..tasks).map(TaskIndex).collect();
    job
}

fn service(gib: u64) -> JobSpec {
    let mut job = array(1, gib, FOREVER);
    job.recovery.service = true;
    job
}

fn gib(gib: u64) -> Bounds {
    Bounds { mem: Some(Memory::gib(gib)), ..Bounds::default() }
}

fn set_queue(sim: &mut Sim, name: &str, change: QueueChange) {
    sim.caller.operator = true;
    sim.command(Action::SetQueue { queue: name.parse().unwrap(), change: Some(change) }).unwrap();
}

fn finish(sim: &mut Sim, job: JobId) -> State {
    sim.run_until(|sim| state(sim, job).is_final());
    state(sim, job)
}

fn misfit(sim: &Sim, job: JobId) -> Option<Misfit> {
    match sim.views().why_waiting(&sim.ledger().jobs()[&job])? {
        Waiting::NoRoom { nodes, .. } => Some(nodes[0].misfit.clone()),
        _ => None,
    }
}

#[test]
fn tasks_with_generous_tops_run_side_by_side() {
    let mut sim = cluster(&[4]);
    let job = sim.submit(times(8, promised(3072, 100, secs(10))));
    let took = sim.run_until(|sim| state(sim, job) == State::Succeeded);
    assert!(took < secs(11), "{took:?}");
}

#[test]
fn only_a_few_tasks_of_a_kind_start_on_trust_before_one_has_succeeded() {
    let mut sim = cluster(&[4]);
    let job = sim.submit(times(30, promised(1024, 50, secs(10))));
    sim.run_for(secs(5));
    assert_eq!(running(&sim, job), 8);
    sim.run_for(secs(10));
    assert_eq!(running(&sim, job), 22);
}

#[test]
fn tasks_that_all_need_their_tops_take_turns_and_none_is_stopped() {
    let mut sim = cluster(&[4]);
    let job = sim.submit(times(6, promised(3072, 3072, secs(60))));
    let is_held = |sim: &Sim| {
        (0..6).any(|index| matches!(view(sim, job, index).holdup, Some(Holdup::Promise { pause: Some(_), .. })))
    };
    sim.run_until(is_held);
    assert_eq!(finish(&mut sim, job), State::Succeeded);
    assert_eq!(sim.starts().len(), 6);
}

#[test]
fn a_top_can_be_promised_to_tasks_that_run_again_after_an_interruption() {
    let mut sim = cluster(&[4]);
    let mut spec = times(6, promised(3072, 3072, secs(60)));
    spec.recovery.requeue = true;
    let mut options = neap_messages::upgrade::JobOptions::default();
    options.promise_top = true;
    let job = sim.submit_with(spec, options).unwrap();
    assert_eq!(finish(&mut sim, job), State::Succeeded);
    assert_eq!(sim.starts().len(), 6);
}

#[test]
fn the_memory_of_a_service_is_not_counted_on_and_a_new_service_waits_for_promises() {
    let mut sim = cluster(&[4]);
    let first_service = start(&mut sim, service(2));
    let job = sim.submit(promised(3072, 3000, secs(60)));
    sim.run_for(secs(30));
    assert_eq!(misfit(&sim, job), Some(Misfit::Promised));

    sim.cancel(first_service, None).unwrap();
    sim.run_until(|sim| running(sim, job) == 1);
    let second_service = sim.submit(service(2));
    sim.run_for(secs(5));
    assert_eq!(misfit(&sim, second_service), Some(Misfit::Promised));
    assert_eq!(finish(&mut sim, job), State::Succeeded);
    sim.run_until(|sim| running(sim, second_service) == 1);
}

#[test]
fn a_task_does_not_start_where_its_top_would_depend_on_a_suspended_one() {
    let mut sim = cluster(&[4]);
    let held = start(&mut sim, promised(3072, 1536, secs(100)));
    sim.run_for(secs(60));
    sim.control(held, Control::Suspend { tasks: None }).unwrap();
    let small = sim.submit(promised(1024, 100, secs(20)));
    let large = sim.submit(promised(3072, 3000, secs(20)));
    assert_eq!(finish(&mut sim, small), State::Succeeded);
    sim.run_for(secs(10));
    assert_eq!(misfit(&sim, large), Some(Misfit::Promised));

    sim.control(held, Control::Continue { tasks: None }).unwrap();
    sim.run_until(|sim| running(sim, large) == 1);
    assert_eq!(state(&sim, held), State::Running);
    assert_eq!(finish(&mut sim, large), State::Succeeded);
}

#[test]
fn a_promised_task_waits_for_a_fixed_one_however_long_and_outstays_an_elastic_one() {
    let mut sim = cluster(&[4]);
    start(&mut sim, array(1, 2, secs(300)));
    let elastic = start(&mut sim, hungry_task(SizeRange::default(), &[(secs(10), Memory::gib(2))]));
    let job = start(&mut sim, promised(3072, 3000, secs(20)));
    assert_eq!(finish(&mut sim, job), State::Succeeded);
    assert!(sim.elapsed() > secs(300));
    assert_eq!(finish(&mut sim, elastic), State::Succeeded);
    assert!(view(&sim, elastic, 0).attempt > 1);
}

#[test]
fn a_task_that_jumps_far_past_its_size_goes_on_if_its_top_fits_beside_a_fixed_one() {
    let mut sim = cluster(&[4]);
    start(&mut sim, array(1, 1, FOREVER));
    let job = start(&mut sim, jumping(3072, 1500, 2900));
    sim.run_for(secs(30));
    assert_eq!(state(&sim, job), State::Succeeded);
}

#[test]
fn a_demoted_task_runs_on_past_its_size_like_any_other() {
    let mut sim = cluster(&[4]);
    let job = start(&mut sim, jumping(3072, 100, 500));
    let size = SizeChange::default().in_class(Some(ClassChoice::Opportunistic));
    ask(&mut sim, job, Resizing { size, ..Resizing::default() }).unwrap();
    sim.run_for(secs(1));
    sim.faults().outage = true;
    sim.run_for(secs(14));
    assert_eq!(sim.use_on(&node(1), Class::Opportunistic).mem, Memory::mib(500));
    sim.run_for(secs(10));
    assert_eq!(sim.use_on(&node(1), Class::Opportunistic).mem, Memory(0), "it has not ended");
}

#[test]
fn a_task_goes_only_to_a_node_that_offers_its_top() {
    let mut sim = cluster(&[1, 4]);
    let job = start(&mut sim, promised(3072, 2000, secs(10)));
    assert_eq!(view(&sim, job, 0).node, Some(node(2)));
}

#[test]
fn a_top_above_every_node_gets_a_warning_and_a_node_to_itself() {
    let mut sim = cluster(&[2]);
    let job = sim.submit(times(2, promised(8192, 2000, secs(10))));
    let warnings = sim.views().warnings(&sim.ledger().jobs()[&job]);
    assert!(warnings[0].contains("no node offers 8G"), "{warnings:?}");
    sim.run_for(secs(2));
    assert_eq!(running(&sim, job), 1);
    assert_eq!(finish(&mut sim, job), State::Succeeded);

    let too_large = sim.submit(promised(8192, 2400, secs(10)));
    assert_eq!(finish(&mut sim, too_large), State::Failed);
    assert_eq!(view(&sim, too_large, 0).reason, Some(Reason::Oom));
}

#[test]
fn a_top_counts_in_full_against_the_maximum_of_its_queue() {
    let mut sim = cluster(&[16]);
    set_queue(&mut sim, "default", QueueChange { max: gib(4), ..QueueChange::default() });
    let job = sim.submit(times(4, promised(2048, 2048, secs(10))));
    sim.run_for(secs(2));
    assert_eq!(running(&sim, job), 2);
    assert_eq!(finish(&mut sim, job), State::Succeeded);
}

#[test]
fn a_top_above_the_maximum_of_its_queue_can_be_reached_up_to_that_maximum() {
    let mut sim = cluster(&[16]);
    set_queue(&mut sim, "default", QueueChange { max: gib(4), ..QueueChange::default() });
    for (peak_mib, end) in [(4050, State::Succeeded), (4096, State::Succeeded), (4300, State::Failed)] {
        let job = sim.submit(promised(8192, peak_mib, secs(20)));
        assert_eq!(finish(&mut sim, job), end, "{peak_mib}");
    }
}

#[test]
fn a_queue_s_minimum_preempts_the_promised_task_that_keeps_its_service_out_and_no_other() {
    let mut sim = cluster(&[8]);
    set_queue(&mut sim, "web", QueueChange { min: gib(2), grace: Some(Millis(500)), ..QueueChange::default() });
    let in_the_way = start(&mut sim, promised(8192, 100, FOREVER));
    let bystanders = [start(&mut sim, array(1, 1, FOREVER)), start(&mut sim, promised(1024, 100, FOREVER))];
    let web = sim.submit(JobSpec { queue: "web".parse().unwrap(), ..service(2) });
    sim.run_until(|sim| running(sim, web) == 1);
    assert_eq!(view(&sim, in_the_way, 0).reason, Some(Reason::Preempted));
    for bystander in bystanders {
        assert_eq!((running(&sim, bystander), view(&sim, bystander, 0).attempt), (1, 1));
    }
}

#[test]
fn nothing_is_preempted_for_a_top_that_is_above_the_minimum_of_its_queue() {
    let mut sim = cluster(&[8]);
    set_queue(&mut sim, "team", QueueChange { min: gib(1), grace: Some(Millis(500)), ..QueueChange::default() });
    let in_the_way = start(&mut sim, service(4));
    let job = sim.submit(JobSpec { queue: "team".parse().unwrap(), ..promised(8192, 100, FOREVER) });
    sim.run_for(secs(30));
    assert_eq!((running(&sim, in_the_way), view(&sim, in_the_way, 0).attempt), (1, 1));
    assert_eq!(running(&sim, job), 0);
}

#[test]
fn a_stream_of_promised_tasks_does_not_starve_the_increase_of_a_service() {
    let mut sim = cluster(&[16]);
    let growing = start(&mut sim, service(1));
    for number in 0..4 {
        let mut stream = times(10_000, promised(12 * 1024, 800, Duration::from_millis(5000 + 1370 * number)));
        stream.name = "stream".parse().ok();
        sim.submit(stream);
    }
    sim.run_for(secs(30));
    resize(&mut sim, growing, "4G");
    sim.run_for(secs(30));
    assert_eq!(view(&sim, growing, 0).size.mem, Memory::gib(4));
}

#[test]
fn a_stream_of_fixed_tasks_does_not_starve_the_paused_task_whose_turn_it_is() {
    let mut sim = cluster(&[8]);
    let first = start(&mut sim, promised(8000, 7900, secs(60)));
    sim.run_for(secs(15));
    let second = start(&mut sim, promised(7000, 3000, secs(4)));
    sim.run_until(|sim| view(sim, second, 0).holdup.is_some());
    for number in 0..40 {
        let small = Resources::new(Cpu(1), Memory::mib(100));
        let mut stream = times(10_000, task(small, Duration::from_millis(5000 + 137 * number), &[0]));
        stream.work.max_parallel = 1.try_into().ok();
        sim.submit(stream);
    }
    assert_eq!(finish(&mut sim, first), State::Succeeded);
}

#[test]
fn a_top_that_a_service_puts_out_of_reach_gets_a_warning_and_holds_up_no_larger_one() {
    let mut sim = cluster(&[4]);
    start(&mut sim, service(1));
    let whole = sim.submit(promised(4096, 100, secs(2)));
    let warnings = sim.views().warnings(&sim.ledger().jobs()[&whole]);
    assert!(warnings[0].contains("beside its services"), "{warnings:?}");
    let larger = sim.submit(promised(8192, 100, secs(2)));
    assert_eq!(finish(&mut sim, larger), State::Succeeded);
}

#[test]
fn paused_tasks_wait_out_a_hold_and_a_new_agent_still_knows_their_promises() {
    let mut sim = cluster(&[4]);
    let job = sim.submit(times(3, promised(3072, 3000, secs(20))));
    sim.run_until(|sim| running(sim, job) == 3);
    let size = Resources::new(Cpu(0), Memory::gib(2));
    let claim = Claim { name: "db".parse().unwrap(), size, grace: None, lasts: Some(Millis::secs(300)) };
    sim.ask_node(&node(1), &Request::Hold(claim)).unwrap().unwrap();
    sim.run_for(secs(100));
    assert!(sim.ledger().containers().values().all(|container| container.sizes.applied().pause.is_some()));

    let why = view(&sim, job, 2).holdup.unwrap().to_string();
    assert!(why.contains("the capacity of node-1 has fallen"), "{why}");

    sim.faults().outage = true;
    sim.start_agent(&node(1));
    sim.run_for(secs(10));
    sim.faults().outage = false;
    assert_eq!(finish(&mut sim, job), State::Succeeded);
}

#[test]
fn after_the_offer_has_fallen_tasks_that_fit_finish_and_one_that_cannot_does_not_wait_for_ever() {
    let mut sim = cluster(&[4]);
    let modest = sim.submit(times(3, promised(3072, 1500, secs(20))));
    sim.run_until(|sim| running(sim, modest) == 3);
    set(&mut sim, to(2, None));
    assert_eq!(finish(&mut sim, modest), State::Succeeded);

    set(&mut sim, to(4, None));
    let large = start(&mut sim, promised(3072, 3000, secs(20)));
    set(&mut sim, to(2, None));
    assert_eq!(finish(&mut sim, large), State::Failed);
}

#[test]
fn a_stream_of_small_promised_tasks_does_not_starve_a_large_one() {
    let mut sim = cluster(&[4]);
    let large = start(&mut sim, promised(4000, 3900, secs(20)));
    let mut stream = times(100_000, promised(1024, 200, Duration::from_millis(3100)));
    stream.work.max_parallel = 6.try_into().ok();
    sim.submit(stream);
    assert_eq!(finish(&mut sim, large), State::Succeeded);
}

/// Any mix of work, on a bad network, with restarts of everything that tasks outlive.
fn keep_promises(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut sim = Sim::new(seed);
    for number in 0..2 {
        sim.start_planner(number);
    }
    let nodes = [sim.add_node("a", room(4)), sim.add_node("b", room(3))];
    for node in &nodes {
        // The tasks take gigabytes a second. This leaves the machine some slack for what they take before they are paused.
        sim.alter(node, |facts| facts.physical.mem.0 += Memory::gib(1).0);
    }
    *sim.faults() =
        Faults { loss: 0.1 * random.f64(), delay: Duration::from_millis(random.u64(..300)), ..Faults::default() };
    let mut with_promise = Vec::new();
    let mut services = Vec::new();
    for number in 0..12 {
        let time = Duration::from_millis(random.u64(2000..8000));
        let top = random.u64(512..=4096);
        let mut job = times(random.u32(1..4), promised(top, random.u64(100..=top), time));
        job.name = format!("kind-{}", number % 5).parse().ok();
        match random.u32(..8) {
            0 => services.push(sim.submit(service(1))),
            1 => _ = sim.submit(hungry_task(SizeRange::default(), &[(time, Memory::mib(top / 2))])),
            2 => _ = sim.submit(array(2, 1, time)),
            _ => with_promise.push(sim.submit(job)),
        }
        match random.u32(..8) {
            0 => sim.start_scheduler(0),
            1 => sim.start_agent(&nodes[random.usize(..2)]),
            _ => {}
        }
        sim.run_for(Duration::from_millis(random.u64(..1500)));
    }
    // What has started must finish beside the services. What has not may need their memory.
    let has_placed_tasks = |sim: &Sim, job: &JobId| sim.ledger().jobs()[job].containers(None).next().is_some();
    sim.run_until(|sim| !with_promise.iter().any(|job| has_placed_tasks(sim, job)));
    for job in services {
        sim.cancel(job, None).unwrap();
    }
    sim.run_until(Sim::is_at_rest);
    for event in sim.events() {
        if let What::TaskEnded { job, reason, .. } = &event.what {
            assert!(!with_promise.contains(job) || *reason == Reason::Exited, "{event:?}");
        }
    }
    assert!(with_promise.iter().all(|job| state(&sim, *job) == State::Succeeded));
}

#[test]
fn in_any_mix_of_work_every_promised_task_succeeds_at_its_first_attempt() {
    for_each_seed(12, keep_promises);
}
