use neap_messages::{
    Class, Cpu, JobId, QueueName, Resources, UserName,
    queue::{Bounds, Queue, Weight},
};
use neap_policy::shares::{
    tree::{Member, Members, Tree, Waiting},
    turns::{self, Contender, MINIMUM_MET, Recent},
};
use proptest::{collection::vec, prelude::*};

use crate::{seeded, size};

fn any_weight() -> impl Strategy<Value = Weight> {
    (1..5u32).prop_map(|weight| f64::from(weight).try_into().unwrap())
}

/// A queue with any number of tasks of one size.
#[derive(Default)]
struct Rival {
    weight: Weight,
    task: Resources,
    recent: Recent,
}

/// What each queue has once turns have filled the cluster.
fn fill(cluster: &Resources, rivals: &[Rival]) -> Vec<Resources> {
    let user: UserName = "ada".parse().unwrap();
    let names: Vec<QueueName> = (0..rivals.len()).map(|number| format!("q{number}").parse().unwrap()).collect();
    let queues: Vec<Queue> = rivals.iter().map(|rival| Queue { weight: rival.weight, ..Queue::default() }).collect();
    let mut members = Members::new();
    for (number, rival) in rivals.iter().enumerate() {
        let waiting = Waiting { next_job: JobId(number as u64), wants: rival.task.clone(), work: number };
        let member = Member { recent: rival.recent.clone(), waiting: Some(waiting), ..Member::default() };
        members.insert((&names[number], &user), member);
    }
    let mut tree = Tree::new(members, |name| &queues[names.iter().position(|other| other == name).unwrap()]);
    let mut used = vec![Resources::default(); rivals.len()];
    let mut serve = |number: &mut usize| {
        let task = &rivals[*number].task;
        if !task.fits_in(&cluster.minus(&used.iter().sum())) {
            return None;
        }
        used[*number] += task;
        Some(task.clone())
    };
    while tree.take_turn(cluster, Class::Guaranteed, &mut serve).is_some() {}
    used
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
    let minimum = Bounds { cpu: Some(Cpu::cores(4)), ..Bounds::default() };
    let used = size(1, 1);
    assert_eq!(turns::part_of_minimum(&minimum, &used, &size(1, 1)), 0.25);
    assert_eq!(turns::part_of_minimum(&minimum, &used, &size(0, 1)), MINIMUM_MET);
}

#[test]
fn queues_whose_tasks_differ_in_shape_get_equal_parts_of_their_scarcest_resources() {
    let rivals = [size(1, 4), size(2, 1)].map(|task| Rival { task, ..Rival::default() });
    assert_eq!(fill(&size(12, 24), &rivals), [size(4, 16), size(8, 4)]);
}

#[test]
fn a_queue_that_has_lately_had_half_of_the_cluster_gets_a_quarter_beside_a_newcomer() {
    let half = Recent { cpu: Cpu::cores(6).0 as f64, ..Recent::default() };
    let rivals = [half, Recent::default()].map(|recent| Rival { task: size(1, 0), recent, ..Rival::default() });
    assert_eq!(fill(&size(12, 24), &rivals), [size(3, 0), size(9, 0)]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn turns_follow_the_weights_when_tasks_are_alike(weights in vec(any_weight(), 1..5)) {
        let task = size(1, 1);
        let due: Vec<Resources> = weights.iter().map(|weight| task.times(5 * f64::from(*weight) as u64)).collect();
        let rivals: Vec<_> = weights.iter().map(|&weight| Rival { weight, task: task.clone(), ..Rival::default() }).collect();
        prop_assert_eq!(fill(&due.iter().sum(), &rivals), due);
    }
}
