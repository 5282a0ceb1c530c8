//! Whose turn it is, among sibling queues or among the users of one queue.

use std::cmp::Ordering;

use neap_messages::{
    JobId, Resources,
    queue::{Bounds, Weight},
};

/// The [`part_of_minimum`] of anyone who has no minimum, or has reached it.
pub const MINIMUM_MET: f64 = 1.0;

/// A queue or a user that has work waiting. The fields are compared in this order, and the lowest goes first.
#[derive(Clone, Copy, Debug)]
pub struct Contender {
    /// See [`part_of_minimum`].
    pub part_of_minimum: f64,
    /// See [`weighted_share`].
    pub weighted_share: f64,
    /// The job that would be served next. A lower id is an older job.
    pub next_job: JobId,
}

impl Contender {
    fn compare(&self, other: &Self) -> Ordering {
        let by_minimum = self.part_of_minimum.total_cmp(&other.part_of_minimum);
        let by_share = self.weighted_share.total_cmp(&other.weighted_share);
        by_minimum.then(by_share).then(self.next_job.cmp(&other.next_job))
    }
}

/// The position of the contender that is served next.
pub fn next(contenders: impl Iterator<Item = Contender>) -> Option<usize> {
    let (position, _) = contenders.enumerate().min_by(|(_, one), (_, other)| one.compare(other))?;
    Some(position)
}

/// The largest part that `used` is of any resource of the `cluster`, divided by the weight.
pub fn weighted_share(used: &Resources, cluster: &Resources, weight: Weight) -> f64 {
    used.dominant_share(cluster) / f64::from(weight)
}

/// How much of its minimum a queue has, from 0 to [`MINIMUM_MET`].
///
/// A minimum gives no precedence to jobs that want none of its resources: one for GPUs does not help a job without
/// GPUs.
pub fn part_of_minimum(minimum: &Bounds, used: &Resources, wants: &Resources) -> f64 {
    if !minimum.concern(wants) {
        return MINIMUM_MET;
    }
    minimum.reached_by(used).map_or(MINIMUM_MET, |part| part.min(MINIMUM_MET))
}
