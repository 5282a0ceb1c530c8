//! All jobs, in the order of their ids.

use std::{collections::BTreeMap, ops::Index};

use neap_messages::JobId;

use super::Job;

/// Each job is boxed. A B-tree that is filled in rising order leaves half of its slots empty, and a job is a large slot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Jobs(BTreeMap<JobId, Box<Job>>);

impl Jobs {
    pub fn get(&self, id: &JobId) -> Option<&Job> {
        self.0.get(id).map(Box::as_ref)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Job> {
        self.0.values().map(Box::as_ref)
    }

    pub fn listed_from(&self, first: JobId) -> impl DoubleEndedIterator<Item = &Job> {
        self.0.range(first..).map(|(_, job)| job.as_ref())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get_mut(&mut self, id: &JobId) -> Option<&mut Job> {
        self.0.get_mut(id).map(Box::as_mut)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut Job> {
        self.0.values_mut().map(Box::as_mut)
    }

    pub(crate) fn get_or_add(&mut self, id: JobId, new: impl FnOnce() -> Job) -> &mut Job {
        self.0.entry(id).or_insert_with(|| new().into())
    }

    pub(crate) fn insert(&mut self, job: Job) {
        self.0.insert(job.id, job.into());
    }

    pub(crate) fn remove(&mut self, id: &JobId) -> Option<Box<Job>> {
        self.0.remove(id)
    }
}

impl Index<&JobId> for Jobs {
    type Output = Job;

    fn index(&self, id: &JobId) -> &Job {
        &self.0[id]
    }
}
