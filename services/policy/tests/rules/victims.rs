use std::time::Duration;

use neap_messages::{
    Attempt, ContainerId, JobId, Memory, Millis, QueueName, Resources, TaskIndex,
    capacity::{Grace, Impact, Lending, Supply, Tenant, take_victims},
    resize::SizeRange,
};
use neap_policy::victims::{self, Candidate, Neighbours, Paused, leaving_order};
use proptest::{collection::vec, option, prelude::*};

use crate::{any_size, seeded, size};

fn tenant(id: u64, priority: i32, size: Resources) -> Tenant {
    let attempt = Attempt { job: JobId(id), index: TaskIndex(0), number: 1 };
    Tenant { id: ContainerId(id), attempt, priority, least: size.clone(), size }
}

fn any_tenants() -> impl Strategy<Value = Vec<Tenant>> {
    let numbered = |tasks: Vec<(i32, Resources)>| {
        (1..).zip(tasks).map(|(id, (priority, size))| tenant(id, priority, size)).collect::<Vec<_>>()
    };
    vec((0..3, any_size()), 0..8).prop_map(numbered).prop_shuffle()
}

fn any_room() -> impl Strategy<Value = Resources> {
    any_size().prop_map(|size| size.times(3))
}

fn any_grace() -> impl Strategy<Value = Grace> {
    option::of(0..100u64).prop_map(|seconds| seconds.map_or(Grace::Never, |seconds| Grace::For(Millis::secs(seconds))))
}

fn total(tenants: &[Tenant]) -> Resources {
    tenants.iter().map(|tenant| &tenant.least).sum()
}

fn ids(tenants: &[Tenant]) -> Vec<ContainerId> {
    tenants.iter().map(|tenant| tenant.id).collect()
}

fn candidate<'a>(tenant: &'a Tenant, queue: &'a QueueName) -> Candidate<'a> {
    Candidate { id: tenant.id, priority: tenant.priority, size: &tenant.size, queue }
}

/// A task that ran for 8 minutes, and has just been paused a little past its size.
fn paused(id: u64, gib: u64, range: &SizeRange) -> Paused<'_> {
    Paused {
        id: ContainerId(id),
        priority: 0,
        range,
        size: Memory::gib(gib),
        used: Memory(Memory::gib(gib).0 + 1),
        has_run: Duration::from_secs(480),
        has_waited: Duration::ZERO,
        is_overdue: false,
        is_promised: false,
    }
}

fn full_node(tasks: usize) -> Neighbours {
    Neighbours { count: tasks, capacity: Memory::gib(64), booked: Memory::gib(64), has_given_up_promises: false }
}

#[test]
fn the_lowest_priority_leaves_first_and_among_equals_the_newest() {
    let old_and_low = tenant(1, -1, size(1, 1));
    let old = tenant(2, 0, size(1, 1));
    let new = tenant(3, 0, size(1, 1));
    let mut tenants = vec![old.clone(), new.clone(), old_and_low.clone()];
    assert_eq!(victims::to_fit(&mut tenants, &size(1, 1)), [old_and_low, new]);
    assert_eq!(tenants, [old]);
}

#[test]
fn a_task_in_a_full_queue_is_preempted_although_the_node_has_room() {
    let full: QueueName = "full".parse().unwrap();
    let other: QueueName = "other".parse().unwrap();
    let in_full = tenant(1, 0, size(1, 1));
    let in_other = tenant(2, 0, size(1, 1));
    let candidates = vec![candidate(&in_full, &full), candidate(&in_other, &other)];
    let full_queue = |gone: &[ContainerId]| (!gone.contains(&in_full.id)).then(|| full.clone());
    let chosen = victims::for_minimum(candidates, &Resources::default(), full_queue, |_| true).unwrap();
    assert_eq!(chosen.iter().map(|victim| victim.id).collect::<Vec<_>>(), [in_full.id]);
}

#[test]
fn the_newer_paused_task_gives_way_after_an_eighth_of_its_running_time() {
    let range = SizeRange::default();
    let older = paused(1, 2, &range);
    let newer = paused(2, 2, &range);
    let after = |seconds| [Paused { has_waited: Duration::from_secs(seconds), ..older }, newer];
    assert_eq!(victims::among_paused(&after(59), full_node(3)), None);
    assert_eq!(victims::among_paused(&after(60), full_node(3)), Some(newer.id));
    assert_eq!(victims::among_paused(&after(0), full_node(2)), Some(newer.id), "no other task could free memory");
}

#[test]
fn what_a_promised_task_holds_past_its_size_is_no_room_for_the_other_paused_tasks() {
    let range = SizeRange::default();
    let promised = |id| Paused { is_promised: true, used: Memory::gib(3), ..paused(id, 1, &range) };
    let ordinary = Paused { used: Memory::gib(5), ..paused(3, 4, &range) };
    let node = Neighbours { capacity: Memory::gib(9), booked: Memory::gib(6), ..full_node(3) };
    assert_eq!(victims::among_paused(&[promised(1), promised(2), ordinary], node), Some(ordinary.id));
}

#[test]
fn an_overdue_task_leaves_itself_if_no_victim_would_help() {
    let range = SizeRange::default();
    let large = Paused { is_overdue: true, ..paused(1, 32, &range) };
    let small = paused(2, 1, &range);
    assert_eq!(victims::among_paused(&[large, small], full_node(3)), Some(large.id));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_rest_fit_and_no_victim_could_have_stayed(tenants in any_tenants(), room in any_room()) {
        let mut staying = tenants.clone();
        let chosen = victims::to_fit(&mut staying, &room);
        prop_assert_eq!(chosen.len() + staying.len(), tenants.len());
        prop_assert!(total(&staying).fits_in(&room));
        prop_assert!(chosen.is_sorted_by_key(|victim| leaving_order(victim.priority, victim.id)));
        for victim in &chosen {
            prop_assert!(!total(&staying).plus(&victim.least).fits_in(&room), "{} could have stayed", victim.id);
        }
    }

    #[test]
    fn eviction_frees_the_excess_and_counts_tasks_that_are_already_leaving(
        staying in any_tenants(),
        leaving in any_size(),
        excess in any_size(),
    ) {
        let chosen = victims::to_evict(staying.clone(), &leaving, &excess);
        let can_be_freed = excess.meet(&total(&staying).plus(&leaving));
        prop_assert!(can_be_freed.fits_in(&total(&chosen).plus(&leaving)));
        prop_assert_eq!(chosen.is_empty(), can_be_freed.fits_in(&leaving));
    }

    #[test]
    fn a_minimum_takes_just_enough_and_only_what_queues_can_spare(tenants in any_tenants(), lacking in any_size()) {
        let queue = QueueName::default();
        let can_spare = |id: ContainerId| !id.0.is_multiple_of(3);
        let candidates = tenants.iter().map(|tenant| candidate(tenant, &queue)).collect();
        let chosen = victims::for_minimum(candidates, &lacking, |_| None, |candidate| can_spare(candidate.id));

        let spare: Resources = tenants.iter().filter(|tenant| can_spare(tenant.id)).map(|tenant| &tenant.size).sum();
        prop_assert_eq!(chosen.is_some(), lacking.fits_in(&spare));
        if let Some(chosen) = chosen {
            let freed: Resources = chosen.iter().map(|victim| victim.size).sum();
            prop_assert!(lacking.fits_in(&freed));
            for victim in &chosen {
                prop_assert!(can_spare(victim.id));
                prop_assert!(!lacking.fits_in(&freed.minus(victim.size)), "{} could have stayed", victim.id);
            }
        }
    }

    #[test]
    fn a_deadline_always_ends_a_wait_and_only_the_newest_task_leaves_before_its_own(
        tasks in vec((1..32u64, 0..120u64, proptest::bool::weighted(0.2)), 1..5),
        running in 0..2usize,
    ) {
        let range = SizeRange::default();
        let task = |(id, (gib, waited, is_overdue))| {
            Paused { has_waited: Duration::from_secs(waited), is_overdue, ..paused(id, gib, &range) }
        };
        let tasks: Vec<Paused> = (1..).zip(tasks).map(task).collect();
        let victim = victims::among_paused(&tasks, full_node(tasks.len() + running));
        prop_assert!(victim.is_some() || !tasks.iter().any(|task| task.is_overdue));
        if let Some(position) = tasks.iter().position(|task| Some(task.id) == victim) {
            let gives_way = position > 0 && position == tasks.len() - 1;
            prop_assert!(tasks[position].is_overdue || gives_way);
        }
    }

    /// Admin predicts the victims that a node will choose, and either of the two can be of 0.1.0.
    #[test]
    fn victims_agree_with_those_of_0_1_0(
        tenants in any_tenants(),
        offered in any_room(),
        foreign in option::of(any_room()),
        grace in option::of(any_grace()),
        default_grace in option::of(any_grace()),
    ) {
        let released = take_victims(&mut tenants.clone(), &offered);
        prop_assert_eq!(ids(&victims::to_fit(&mut tenants.clone(), &offered)), ids(&released));

        let supply = Supply { physical: size(20, 20), ..Supply::default() };
        let lending = Lending { cpu: Some(offered.cpu), mem: Some(offered.mem), default_grace, ..Lending::default() };
        let released = Impact::of(&supply, foreign.as_ref(), &lending, grace, tenants.clone());
        prop_assert_eq!(victims::impact(&supply, foreign.as_ref(), &lending, grace, tenants), released);
    }
}
