//! What each of several sibling queues is due at their present demand.

use neap_messages::{Cpu, Memory, Resources, queue::Queue};

/// Each step halves the interval that holds the water level. This many exhaust the precision of an `f64`.
const BISECTION_STEPS: u32 = 100;

/// One of those who share.
#[derive(Clone, Copy, Debug)]
pub struct Claimant<'a> {
    pub queue: &'a Queue,
    /// What the queue has, and what its tasks wait for.
    pub demand: &'a Resources,
}

/// The share of each claimant, in their order.
///
/// Each resource is divided by itself. A claimant first gets its minimum, and all minimums are scaled down alike if
/// they do not fit together. The shares then rise in proportion to the weights, each until it reaches its demand or its
/// maximum, or until nothing is left.
pub fn divide(whole: &Resources, claimants: &[Claimant]) -> Vec<Resources> {
    let cpus = divide_resource(whole, claimants, |amount| amount.cpu.0);
    let mems = divide_resource(whole, claimants, |amount| amount.mem.0);
    let mut shares: Vec<Resources> =
        cpus.into_iter().zip(mems).map(|(cpu, mem)| Resources::new(Cpu(cpu), Memory(mem))).collect();
    for name in whole.counted.keys() {
        let counts = divide_resource(whole, claimants, |amount| amount.count(name));
        for (share, count) in shares.iter_mut().zip(counts) {
            if count > 0 {
                share.counted.insert(name.clone(), count);
            }
        }
    }
    shares
}

/// A claim on one resource.
struct Claim {
    weight: f64,
    least: f64,
    most: f64,
}

/// Divides the resource that `amount_of` reads.
fn divide_resource(whole: &Resources, claimants: &[Claimant], amount_of: impl Fn(&Resources) -> u64) -> Vec<u64> {
    let mut claims = Vec::new();
    for Claimant { queue, demand } in claimants {
        let most = amount_of(&queue.max.cap(demand));
        let least = amount_of(&queue.min.or_zero()).min(most);
        claims.push(Claim { weight: queue.weight.into(), least: least as f64, most: most as f64 });
    }
    water_fill(amount_of(whole) as f64, &claims)
}

/// Finds the highest level at which the shares, each `level × weight` within its bounds, still fit in `whole`.
fn water_fill(whole: f64, claims: &[Claim]) -> Vec<u64> {
    let minimums: f64 = claims.iter().map(|claim| claim.least).sum();
    let minimum_scale = if minimums > whole { whole / minimums } else { 1.0 };
    let shares_at = |level: f64| {
        claims.iter().map(move |claim| (level * claim.weight).min(claim.most).max(claim.least * minimum_scale))
    };

    let mut low = 0.0;
    let mut high = claims.iter().map(|claim| claim.most / claim.weight).fold(0.0, f64::max);
    for _ in 0..BISECTION_STEPS {
        let level = f64::midpoint(low, high);
        if shares_at(level).sum::<f64>() <= whole {
            low = level;
        } else {
            high = level;
        }
    }
    shares_at(low).map(|share| share.round() as u64).collect()
}
