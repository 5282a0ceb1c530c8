use neap_messages::{ContainerId, Memory};
use neap_policy::sizes::promises::Bank;
use proptest::{collection::vec, prelude::*};

use crate::seeded;

/// Each task is what it holds, and its top.
fn bank(tasks: &[(u64, u64)]) -> Bank {
    let mut bank = Bank::default();
    for (id, (held, top)) in (0..).zip(tasks) {
        bank.add(ContainerId(id), Memory(*held), Some(Memory(*top)), false);
    }
    bank
}

/// Tries every order.
fn some_order_fits(tasks: &[(u64, u64)], capacity: u64) -> bool {
    let held: u64 = tasks.iter().map(|(held, _)| held).sum();
    let can_go_first = |position: usize| {
        let mut others = tasks.to_vec();
        let (own, top) = others.remove(position);
        held - own + top.max(own) <= capacity && some_order_fits(&others, capacity)
    };
    tasks.is_empty() || (0..tasks.len()).any(can_go_first)
}

#[test]
fn a_lasting_task_counts_with_its_top_for_good_and_any_other_task_not_at_all() {
    let mut bank = bank(&[(10, 50)]);
    bank.add(ContainerId(7), Memory(5), Some(Memory(20)), true);
    bank.add(ContainerId(8), Memory(3), None, true);
    bank.add(ContainerId(9), Memory(1000), None, false);
    assert_eq!(bank.capacity_needed(), Memory(50 + 20 + 3));
    assert_eq!(bank.first_in_line(), Some(ContainerId(0)));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_capacity_needed_is_the_least_at_which_some_order_fits(tasks in vec((1..20u64, 1..40u64), 1..6)) {
        let needed = bank(&tasks).capacity_needed().0;
        prop_assert!(some_order_fits(&tasks, needed));
        prop_assert!(!some_order_fits(&tasks, needed - 1));
    }

    #[test]
    fn the_first_in_line_can_grow_to_its_top_and_any_task_can_shrink(tasks in vec((1..20u64, 20..40u64), 1..6)) {
        let needed = bank(&tasks).capacity_needed();
        let first = bank(&tasks).first_in_line().unwrap().0 as usize;
        let mut grown = tasks.clone();
        grown[first].0 = grown[first].1;
        prop_assert!(bank(&grown).capacity_needed() <= needed);

        let mut shrunk = tasks.clone();
        shrunk[0].0 /= 2;
        prop_assert!(bank(&shrunk).capacity_needed() <= needed);
    }
}
