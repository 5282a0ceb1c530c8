//! Counting the connections that each local user has open, so that none can use up the agent's descriptors.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

pub struct Quota<User> {
    most_for_one: usize,
    /// A place is a clone of its user's `Arc`, so the count of references is the count of places.
    open: BTreeMap<User, Weak<()>>,
}

/// Counts as one connection until it is dropped.
pub struct Place {
    _counted: Arc<()>,
}

impl<User: Ord> Quota<User> {
    pub fn new(most_for_one: usize) -> Self {
        Self { most_for_one, open: BTreeMap::new() }
    }

    /// `None` if the user has all the connections that one may have.
    pub fn take(&mut self, user: User) -> Option<Place> {
        self.open.retain(|_, places| places.strong_count() > 0);
        let places = self.open.entry(user).or_default();
        if places.strong_count() >= self.most_for_one {
            return None;
        }
        let counted = places.upgrade().unwrap_or_default();
        *places = Arc::downgrade(&counted);
        Some(Place { _counted: counted })
    }

    pub fn total(&self) -> usize {
        self.open.values().map(Weak::strong_count).sum()
    }
}
