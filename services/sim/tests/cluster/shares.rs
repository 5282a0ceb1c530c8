//! Sharing that remembers.

use neap_messages::{Millis, queue::QueueChange};

use neap_sim::steady_task;

use super::{
    queue_rules::set_rules,
    queues::{set, submit_to},
    *,
};

fn with_gpu(mut amount: Resources) -> Resources {
    amount.counted.insert("gpu".parse().unwrap(), 1);
    amount
}

fn cluster_with_one_gpu() -> Sim {
    let mut sim = cluster(&[]);
    sim.add_node("node-1", with_gpu(room(64)));
    sim
}

fn gpu_tasks(time: Duration) -> JobSpec {
    let mut job = array(1000, 1, time);
    job.work.size = with_gpu(size(1)).into();
    job
}

fn succeeded(sim: &Sim, job: JobId) -> u64 {
    sim.ledger().jobs()[&job].counts().succeeded
}

#[test]
fn queues_with_weights_of_1_and_9_share_one_gpu_in_that_ratio() {
    let mut sim = cluster_with_one_gpu();
    set(&mut sim, "heavy", QueueChange { weight: 9.0.try_into().ok(), ..QueueChange::default() });
    let light = submit_to(&mut sim, "light", gpu_tasks(secs(1)));
    let heavy = submit_to(&mut sim, "heavy", gpu_tasks(secs(1)));
    sim.run_until(|sim| succeeded(sim, light) + succeeded(sim, heavy) == 200);
    assert!((19..=21).contains(&succeeded(&sim, light)), "{}", succeeded(&sim, light));
}

#[test]
fn users_share_one_gpu_by_time_however_long_their_tasks_are() {
    let mut sim = cluster_with_one_gpu();
    act_as(&mut sim, "ada");
    let long = sim.submit(gpu_tasks(secs(10)));
    act_as(&mut sim, "ben");
    let short = sim.submit(gpu_tasks(secs(2)));
    sim.run_until(|sim| succeeded(sim, long) == 20);
    assert!((94..=101).contains(&succeeded(&sim, short)), "{}", succeeded(&sim, short));
}

#[test]
fn past_use_fades_with_the_half_life_and_outlasts_a_new_planner() {
    // After a pause of 0, 1 or 20 half-lives, the newcomer has the GPU until the two have had as much.
    for (pause, head_start) in [(0, 38..=44), (1, 20..=26), (20, 0..=2)] {
        let mut sim = cluster_with_one_gpu();
        set_rules(&mut sim, "default", |rules| rules.half_life = Some(Millis::secs(300)));
        act_as(&mut sim, "ada");
        let earlier = sim.submit(gpu_tasks(secs(1)));
        sim.run_until(|sim| succeeded(sim, earlier) == 46);
        sim.cancel(earlier, None).unwrap();
        sim.run_for(secs(pause * 300 + 2));
        sim.start_planner(0);

        act_as(&mut sim, "ben");
        let newcomer = sim.submit(gpu_tasks(secs(1)));
        act_as(&mut sim, "ada");
        let again = sim.submit(gpu_tasks(secs(1)));
        sim.run_until(|sim| succeeded(sim, again) == 1);
        assert!(head_start.contains(&succeeded(&sim, newcomer)), "{pause}: {}", succeeded(&sim, newcomer));
    }
}

#[test]
fn with_a_half_life_of_0_only_present_use_counts() {
    let mut sim = cluster_with_one_gpu();
    set_rules(&mut sim, "default", |rules| rules.half_life = Some(Millis(0)));
    act_as(&mut sim, "ada");
    let older = sim.submit(gpu_tasks(secs(1)));
    act_as(&mut sim, "ben");
    let newer = sim.submit(gpu_tasks(secs(1)));
    sim.run_until(|sim| succeeded(sim, older) == 20);
    assert_eq!(succeeded(&sim, newer), 0);
}

#[test]
fn the_share_that_is_shown_is_what_the_planner_gives_tasks_of_different_shapes() {
    let amount = |cores, gib| Resources::new(Cpu::cores(cores), Memory::gib(gib));
    let mut sim = cluster(&[]);
    for (queue, size) in [("tall", amount(1, 4)), ("wide", amount(2, 1))] {
        let mut job = steady_task(size.clone(), &size, FOREVER);
        job.work.tasks = (0..100).map(TaskIndex).collect();
        submit_to(&mut sim, queue, job);
    }
    sim.add_node("node-1", amount(12, 24));
    sim.run_for(secs(60));
    let views: Vec<_> = sim.views().queue_views().into_values().skip(1).collect();
    assert_eq!(views[0].share, amount(4, 16));
    assert_eq!(views[1].share, amount(8, 4));
    for view in views {
        assert_eq!(view.share, view.allocated);
        assert!(f64::from(view.recent) > 0.0);
    }
}
