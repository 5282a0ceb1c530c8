//! What the records about queues and profiles do to the ledger.

use neap_messages::{
    ContainerId, ProfileName, QueueName, UserName, event::What, queue::Queue, queue_rules::QueueRules,
    resize::SizeRange, upgrade::Level,
};

use super::Fold;
use crate::Job;

impl Fold<'_> {
    pub(super) fn set_queue(&mut self, name: QueueName, settings: Option<Queue>, by: UserName) {
        match &settings {
            Some(settings) => {
                for above in name.lineage() {
                    self.ledger.queues.entry(above).or_default();
                }
                self.ledger.queues.insert(name.clone(), settings.clone());
            }
            None => {
                self.ledger.queues.remove(&name);
                self.ledger.rules.remove(&name);
            }
        }
        self.note_queues_changed();
        self.emit(What::QueueChanged { queue: name, by, settings });
    }

    pub(super) fn set_rules(&mut self, queue: QueueName, rules: Box<QueueRules>, by: UserName) {
        self.ledger.update_all_recent_use(self.changes.time);
        let before = self.ledger.rules.remove(&queue).unwrap_or_default();
        if !rules.is_empty() {
            self.ledger.rules.insert(queue.clone(), *rules.clone());
        }
        if rules.max_priority != before.max_priority {
            self.send_priorities_again(|job| queue.covers(&job.spec.queue));
        }
        self.note_queues_changed();
        self.emit(What::QueueRulesChanged { queue, by, rules });
    }

    /// From level 2 on, recent use is kept, and a priority above 0 counts only among its owner's jobs.
    pub(super) fn raise_level(&mut self, level: Level, by: Option<UserName>) {
        self.ledger.level = level;
        self.ledger.update_all_recent_use(self.changes.time);
        self.send_priorities_again(|job| job.spec.priority > 0 || job.is_master(Default::default()));
        self.note_queues_changed();
        self.emit(What::LevelRaised { level, by });
    }

    fn send_priorities_again(&mut self, is_concerned: impl Fn(&Job) -> bool) {
        let jobs = self.ledger.jobs.values().filter(|job| is_concerned(job));
        let containers: Vec<ContainerId> = jobs.flat_map(|job| job.containers(None)).collect();
        for container in containers {
            self.amend(container, |_| ());
        }
    }

    fn note_queues_changed(&mut self) {
        self.changes.reservations_to_review.extend(self.ledger.reserved_nodes(None).map(|node| node.name.clone()));
        self.changes.queues = true;
    }

    pub(super) fn set_profile(&mut self, profile: ProfileName, size: Option<SizeRange>) {
        match size {
            Some(size) => self.ledger.profiles.insert(profile, size),
            None => self.ledger.profiles.remove(&profile),
        };
    }
}
