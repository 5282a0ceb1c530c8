use neap_messages::{ContainerId, UserName};
use neap_policy::victims::{Priorities, leaving_order, leaving_places};
use proptest::{collection::vec, prelude::*};

use crate::seeded;

fn in_leaving_order<'a>(tasks: &[Priorities<'a>]) -> Vec<Priorities<'a>> {
    let mut placed: Vec<_> = leaving_places(tasks).into_iter().zip(tasks.iter().copied()).collect();
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, task)| task).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn own_priorities_choose_which_of_a_users_tasks_leaves_but_never_whose(drawn in vec((0..3usize, -1..2, 0..4), 0..12)) {
        let users: [UserName; 3] = ["ada", "ben", "cy"].map(|name| name.parse().unwrap());
        let mut tasks = Vec::new();
        for (id, (user, shared, more)) in (1..).zip(drawn) {
            tasks.push(Priorities { id: ContainerId(id), owner: &users[user], shared, own: shared + more, gang: None });
        }
        let mut modest = tasks.clone();
        modest.sort_by_key(|task| leaving_order(task.shared, task.id));

        let order = in_leaving_order(&tasks);
        prop_assert!(order.iter().map(|task| task.owner).eq(modest.iter().map(|task| task.owner)));
        for user in &users {
            let theirs = order.iter().filter(|task| task.owner == user);
            prop_assert!(theirs.is_sorted_by_key(|task| (task.shared, leaving_order(task.own, task.id))));
        }
    }
}
