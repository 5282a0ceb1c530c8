//! Paused containers whose node has no room for them, and which of them must leave so that the others can go on.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{Class, ContainerId, Memory, Moment, Now, Timestamp, node::Status, resize::Applied};
use neap_policy::{
    sizes::limits::LONGEST_PAUSE,
    victims::{self, Neighbours, Paused},
};

use super::containers::{Containers, Local};

#[derive(Default)]
pub struct Pauses(BTreeMap<ContainerId, Wait>);

struct Wait {
    since: Moment,
    deadline: Moment,
    /// The deadline as the keeper stated it, which tells one pause from the next.
    stated_deadline: Timestamp,
}

impl Pauses {
    /// Takes note of whether a container is paused.
    pub fn note(&mut self, id: ContainerId, applied: &Applied, now: Now) {
        let Some(pause) = applied.pause else {
            self.0.remove(&id);
            return;
        };
        let is_known = self.0.get(&id).is_some_and(|wait| wait.stated_deadline == pause.deadline);
        if !is_known {
            // The wall clock may have been set since the keeper read it, so what it gives is capped.
            let deadline = now.mono + pause.deadline.since(now.wall).min(LONGEST_PAUSE);
            self.0.insert(id, Wait { since: now.mono, deadline, stated_deadline: pause.deadline });
        }
    }

    /// The paused container of `class` that must leave now, if any.
    pub fn victim(
        &mut self,
        containers: &Containers,
        class: Class,
        capacity: Memory,
        has_given_up_promises: bool,
        now: Now,
    ) -> Option<ContainerId> {
        self.0.retain(|id, _| containers.all().get(id).is_some_and(Local::is_staying));
        if self.0.is_empty() {
            return None;
        }
        let mut paused = Vec::new();
        for (id, wait) in &self.0 {
            let local = &containers.all()[id];
            if local.booked() == class
                && let Some(pause) = local.applied.pause
            {
                let has_waited = now.mono.since(wait.since);
                paused.push(Paused {
                    id: *id,
                    priority: local.priority,
                    range: &local.grant.range,
                    size: local.charge.mem,
                    used: pause.used,
                    has_run: age(local, now).saturating_sub(has_waited),
                    has_waited,
                    is_overdue: now.mono >= wait.deadline,
                    is_promised: class == Class::Guaranteed && local.promise.top.is_some_and(|top| pause.used <= top),
                });
            }
        }
        let priorities: Vec<_> = paused.iter().map(|task| containers.priorities(task.id)).collect();
        for (task, place) in paused.iter_mut().zip(victims::leaving_places(&priorities)) {
            task.priority = place;
        }
        victims::among_paused(&paused, neighbours(containers, class, capacity, has_given_up_promises))
    }
}

fn age(local: &Local, now: Now) -> Duration {
    match local.status() {
        Some(Status::Running { start }) => now.wall.since(start.time),
        _ => Duration::ZERO,
    }
}

fn neighbours(containers: &Containers, class: Class, capacity: Memory, has_given_up_promises: bool) -> Neighbours {
    let of_class = || containers.all().values().filter(|local| local.booked() == class);
    let booked = Memory(of_class().filter(|local| local.is_staying()).map(|local| local.charge.mem.0).sum());
    let capacity = match class {
        Class::Guaranteed => capacity,
        // An opportunistic container is paused only when the node has proved to have no memory free for it.
        Class::Opportunistic => booked,
    };
    Neighbours { count: of_class().filter(|local| !local.is_over()).count(), capacity, booked, has_given_up_promises }
}
