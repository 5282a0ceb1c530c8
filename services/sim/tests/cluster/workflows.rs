//! Replaying a workflow, as `neap simulate --workflow` does.

use neap_sim::workflow::{Sizing, Task, replay};

use super::*;

fn tasks(count: usize, requested_gib: u64, peak_mib: u64) -> Vec<Task> {
    let requested = Resources::new(Cpu::cores(1), Memory::gib(requested_gib));
    vec![Task { kind: "step".parse().unwrap(), requested, peak: Memory::mib(peak_mib), run_time: secs(30) }; count]
}

fn seconds(tasks: &[Task], sizing: Sizing) -> u64 {
    let outcome = replay(tasks, &Resources::new(Cpu::cores(4), Memory::gib(16)), sizing, || ());
    assert_eq!(outcome.interrupted, 0);
    outcome.time.as_secs()
}

#[test]
fn generous_requests_run_one_at_a_time_and_as_promised_tops_fill_the_cpus() {
    let tasks = tasks(8, 12, 500);
    assert_eq!(seconds(&tasks, Sizing::AsRequested), 8 * 30);
    assert_eq!(seconds(&tasks, Sizing::Promised), 2 * 30);
}

#[test]
fn requests_that_are_used_in_full_gain_nothing_and_lose_little() {
    let tasks = tasks(12, 8, 8192);
    assert_eq!(seconds(&tasks, Sizing::AsRequested), 6 * 30);
    assert!((150..=7 * 30).contains(&seconds(&tasks, Sizing::Promised)));
}
