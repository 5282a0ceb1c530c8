use neap_messages::{
    Cpu, JobId, Resources,
    queue::{Bounds, Queue, Weight},
};
use neap_policy::shares::{
    division::{self, Claimant},
    turns::{self, Contender, MINIMUM_MET},
};
use proptest::{collection::vec, option, prelude::*};

use crate::{any_size, seeded, size};

fn cpus(cores: Option<u64>) -> Bounds {
    Bounds { cpu: cores.map(Cpu::cores), ..Bounds::default() }
}

fn any_weight() -> impl Strategy<Value = Weight> {
    (1..5u32).prop_map(|weight| f64::from(weight).try_into().unwrap())
}

prop_compose! {
    fn any_queue()(weight in any_weight(), min in option::of(1..4u64), max in option::of(4..8u64)) -> Queue {
        Queue { weight, min: cpus(min), max: cpus(max), ..Queue::default() }
    }
}

/// What each queue has once turns have filled the cluster. Each queue has any number of tasks of one size.
fn fill_by_turns(cluster: &Resources, queues: &[(Weight, Resources)]) -> Vec<Resources> {
    let mut used = vec![Resources::default(); queues.len()];
    loop {
        let contenders = queues.iter().zip(&used).map(|((weight, _), used)| Contender {
            part_of_minimum: MINIMUM_MET,
            weighted_share: turns::weighted_share(used, cluster, *weight),
            next_job: JobId(1),
        });
        let next = turns::next(contenders).unwrap();
        let (_, task) = &queues[next];
        if !task.fits_in(&cluster.minus(&used.iter().sum())) {
            return used;
        }
        used[next] += task;
    }
}

#[test]
fn a_minimum_counts_before_a_share_and_a_share_before_age() {
    let old = Contender { part_of_minimum: MINIMUM_MET, weighted_share: 0.5, next_job: JobId(1) };
    let new = Contender { next_job: JobId(2), ..old };
    let has_less = Contender { weighted_share: 0.4, ..new };
    let below_minimum = Contender { part_of_minimum: 0.9, weighted_share: 0.9, ..new };
    assert_eq!(turns::next([new, old].into_iter()), Some(1));
    assert_eq!(turns::next([old, has_less].into_iter()), Some(1));
    assert_eq!(turns::next([has_less, below_minimum].into_iter()), Some(1));
}

#[test]
fn a_minimum_gives_no_precedence_to_jobs_that_want_none_of_it() {
    let minimum = cpus(Some(4));
    let used = size(1, 1);
    assert_eq!(turns::part_of_minimum(&minimum, &used, &size(1, 1)), 0.25);
    assert_eq!(turns::part_of_minimum(&minimum, &used, &size(0, 1)), MINIMUM_MET);
}

/// The example in the module's documentation.
#[test]
fn turns_and_the_division_differ_when_tasks_differ_in_shape() {
    let cluster = size(12, 24);
    let by_turns = fill_by_turns(&cluster, &[(Weight::default(), size(1, 4)), (Weight::default(), size(2, 1))]);
    assert_eq!(by_turns, [size(4, 16), size(8, 4)]);

    let queue = Queue::default();
    let demands = [size(1, 4).times(100), size(2, 1).times(100)];
    let claimants = demands.each_ref().map(|demand| Claimant { queue: &queue, demand });
    assert_eq!(division::divide(&cluster, &claimants), [size(6, 12), size(6, 12)]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn turns_and_the_division_both_follow_the_weights_when_tasks_are_alike(weights in vec(any_weight(), 1..5)) {
        let task = size(1, 1);
        let due: Vec<Resources> = weights.iter().map(|weight| task.times(5 * f64::from(*weight) as u64)).collect();
        let cluster: Resources = due.iter().sum();
        let tasks: Vec<_> = weights.iter().map(|weight| (*weight, task.clone())).collect();
        prop_assert_eq!(&fill_by_turns(&cluster, &tasks), &due);

        let queues: Vec<Queue> = weights.iter().map(|&weight| Queue { weight, ..Queue::default() }).collect();
        let claimants: Vec<Claimant> = queues.iter().map(|queue| Claimant { queue, demand: &cluster }).collect();
        prop_assert_eq!(&division::divide(&cluster, &claimants), &due);
    }

    #[test]
    fn a_division_keeps_to_the_bounds_and_leaves_nothing_that_is_wanted(
        queues in vec((any_queue(), any_size()), 1..5),
        whole in any_size().prop_map(|size| size.times(2)),
    ) {
        let claimants: Vec<Claimant> = queues.iter().map(|(queue, demand)| Claimant { queue, demand }).collect();
        let shares = division::divide(&whole, &claimants);
        let most: Vec<Resources> = queues.iter().map(|(queue, demand)| queue.max.cap(demand)).collect();
        let least: Vec<Resources> = queues.iter().map(|(queue, demand)| queue.min.or_zero().meet(demand)).collect();

        let minimums_fit = least.iter().sum::<Resources>().fits_in(&whole);
        for (position, share) in shares.iter().enumerate() {
            prop_assert!(share.fits_in(&most[position]));
            prop_assert!(!minimums_fit || least[position].fits_in(share));
        }
        let given: Resources = shares.iter().sum();
        let due = whole.meet(&most.iter().sum());
        let rounding = shares.len() as u64;
        prop_assert!(given.cpu.0.abs_diff(due.cpu.0) <= rounding, "{given} of {due}");
        prop_assert!(given.mem.0.abs_diff(due.mem.0) <= rounding, "{given} of {due}");
    }
}
