//! Whose turn it is, among sibling queues or among the users of one queue.

use std::{cmp::Ordering, collections::BTreeMap};

use neap_messages::{
    JobId, ResourceName, Resources,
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

/// What a queue or a user has had lately, on average. The units are those of [`Resources`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recent {
    pub cpu: f64,
    pub mem: f64,
    pub counted: BTreeMap<ResourceName, f64>,
}

impl Recent {
    pub fn add(&mut self, other: &Self) {
        self.cpu += other.cpu;
        self.mem += other.mem;
        for (name, count) in &other.counted {
            *self.counted.entry(name.clone()).or_default() += count;
        }
    }
}

/// The largest part that `used` and `recent` together are of any resource of the `cluster`, divided by the weight.
///
/// Present use alone would forget whose turn it has been: one GPU is unused at every moment at which it can be given
/// out. Recent use alone would give all free room to one contender, since it takes a while to rise.
pub fn weighted_share(used: &Resources, recent: &Recent, cluster: &Resources, weight: Weight) -> f64 {
    let part = |used: u64, recent: f64, whole: u64| if whole > 0 { (used as f64 + recent) / whole as f64 } else { 0.0 };
    let mut share = part(used.cpu.0, recent.cpu, cluster.cpu.0).max(part(used.mem.0, recent.mem, cluster.mem.0));
    for (name, whole) in cluster.counted.iter() {
        share = share.max(part(used.count(name), recent.counted.get(name).copied().unwrap_or_default(), *whole));
    }
    share / f64::from(weight)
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
