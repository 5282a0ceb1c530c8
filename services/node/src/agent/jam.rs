//! Paused containers whose node has no room for them, and which of them must leave so that the others can go on.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use neap_messages::{
    Class, ContainerId, Memory, Moment, Now, Timestamp,
    node::Status,
    resize::{Applied, Pause},
};

use super::containers::{Containers, Local};

/// The time that the other containers get to give back what they can spare.
const SQUEEZE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Jam(BTreeMap<ContainerId, Wait>);

struct Wait {
    since: Moment,
    deadline: Moment,
    /// Tells one pause from the next.
    label: Timestamp,
}

struct Stuck<'a> {
    id: ContainerId,
    local: &'a Local,
    wait: &'a Wait,
    /// `None` if its range allows it no more.
    lacks: Option<u64>,
}

impl Jam {
    pub fn note(&mut self, id: ContainerId, applied: &Applied, now: Now) {
        match applied.pause {
            None => _ = self.0.remove(&id),
            Some(pause) if self.0.get(&id).is_some_and(|wait| wait.label == pause.deadline) => {}
            Some(Pause { deadline: label, .. }) => {
                let deadline = now.mono + label.since(now.wall).min(Pause::LONGEST);
                self.0.insert(id, Wait { since: now.mono, deadline, label });
            }
        }
    }

    /// The least important of those that are stuck leaves when another's deadline comes, if that helps. It leaves sooner
    /// if nothing else runs that could free room, or if a new start costs it little beside what the other has waited.
    pub fn victim(&mut self, containers: &Containers, class: Class, capacity: Memory, now: Now) -> Option<ContainerId> {
        self.0.retain(|id, _| containers.all().get(id).is_some_and(Local::is_staying));
        if self.0.is_empty() {
            return None;
        }
        let peers = || containers.all().values().filter(|local| local.booked() == class);
        let booked: i128 = peers().filter(|local| local.is_staying()).map(|local| i128::from(local.charge.mem.0)).sum();
        // An opportunistic container is paused only once there has proved to be no room for it.
        let spare = if class == Class::Guaranteed { i128::from(capacity.0) - booked } else { 0 };
        let stuck = self.0.iter().filter_map(|(id, wait)| Stuck::new(*id, &containers.all()[id], wait, spare));
        let mut stuck: Vec<Stuck> = stuck.filter(|stuck| stuck.local.booked() == class).collect();
        stuck.sort_by_key(|stuck| (Reverse(stuck.local.priority), stuck.id));
        let Some(last) = stuck.last() else {
            // The node has room for them, so it is their queue that has none.
            let is_overdue = |(id, wait): &(&ContainerId, &Wait)| {
                containers.all()[*id].booked() == class && now.mono >= wait.deadline
            };
            return self.0.iter().find(is_overdue).map(|(id, _)| *id);
        };
        let can_be_helped = |position: usize| {
            let behind: u64 = stuck[position + 1..].iter().map(|other| other.local.charge.mem.0).sum();
            stuck[position].lacks.is_some_and(|lacks| lacks <= behind)
        };
        if let Some(overdue) = stuck.iter().position(|stuck| now.mono >= stuck.wait.deadline) {
            return Some(if can_be_helped(overdue) { last.id } else { stuck[overdue].id });
        }
        let waited = now.mono.since(stuck[(0..stuck.len()).find(|position| can_be_helped(*position))?].wait.since);
        let all_are_stuck = stuck.len() == peers().filter(|local| !local.is_over()).count();
        (all_are_stuck || waited >= SQUEEZE.max(last.has_run(now) / 8)).then_some(last.id)
    }
}

impl<'a> Stuck<'a> {
    fn new(id: ContainerId, local: &'a Local, wait: &'a Wait, spare: i128) -> Option<Self> {
        let (pause, has) = (local.applied.pause?, local.charge.mem);
        let needs = pause.needs(&local.grant.range);
        if needs < pause.used {
            return Some(Self { id, local, wait, lacks: None });
        }
        let lacks = u64::try_from(i128::from(needs.0) - i128::from(has.0) - spare).ok().filter(|lacks| *lacks > 0);
        (needs > has && lacks.is_some()).then_some(Self { id, local, wait, lacks })
    }

    fn has_run(&self, now: Now) -> Duration {
        let Some(Status::Running { start }) = self.local.status() else { return Duration::ZERO };
        now.wall.since(start.time).saturating_sub(now.mono.since(self.wait.since))
    }
}
