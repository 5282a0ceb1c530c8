//! The pages and pieces that were read lately, so that many nodes cost the store one read.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use neap_messages::{JobId, Moment, Timestamp};
use tokio::sync::OnceCell;

/// A page or a piece takes about 128 KiB, so this makes 64 MiB.
const MAX_OBJECTS: usize = 512;
pub const KEPT_FOR: Duration = Duration::from_secs(30);

/// A user chooses an upload's id, and may use it again for other content. So each job reads its objects anew.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub job: JobId,
    /// A restored backup can give a job's id out twice, and this time tells the two jobs apart.
    pub submitted: Timestamp,
    pub object: String,
}

/// The first request fills the slot, and the others wait for that. It holds `None` for an object that is lost.
pub type Slot = Rc<OnceCell<Option<Bytes>>>;

#[derive(Default)]
pub struct Cache {
    slots: BTreeMap<Key, Slot>,
    /// Each key with the time when its slot was made, oldest first.
    ages: VecDeque<(Key, Moment)>,
}

impl Cache {
    pub fn slot(&mut self, key: &Key, now: Moment) -> Slot {
        if let Some(slot) = self.slots.get(key) {
            return slot.clone();
        }
        if self.slots.len() >= MAX_OBJECTS {
            self.forget_oldest();
        }
        self.ages.push_back((key.clone(), now));
        self.slots.entry(key.clone()).or_default().clone()
    }

    pub fn expire(&mut self, now: Moment) {
        while self.ages.front().is_some_and(|(_, made)| now.since(*made) >= KEPT_FOR) {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some((key, _)) = self.ages.pop_front() {
            self.slots.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(job: u64, object: usize) -> Key {
        Key { job: JobId(job), submitted: Timestamp::default(), object: object.to_string() }
    }

    #[test]
    fn readers_of_one_job_share_an_object_until_it_is_old_or_crowded_out() {
        let mut cache = Cache::default();
        let start = Moment::default();
        let first = cache.slot(&key(1, 0), start);
        assert!(Rc::ptr_eq(&first, &cache.slot(&key(1, 0), start)));
        assert!(!Rc::ptr_eq(&first, &cache.slot(&key(2, 0), start)), "another job reads for itself");

        for object in 1..=MAX_OBJECTS {
            cache.slot(&key(1, object), start);
        }
        assert_eq!(cache.slots.len(), MAX_OBJECTS);
        assert!(!Rc::ptr_eq(&first, &cache.slot(&key(1, 0), start + KEPT_FOR / 2)));

        cache.expire(start + KEPT_FOR);
        assert_eq!(cache.slots.len(), 1, "only the newest is left");
    }
}
