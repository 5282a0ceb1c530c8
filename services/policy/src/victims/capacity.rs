//! Victims on one node that has less room than its tasks take.

use std::mem;

use neap_messages::{
    Cpu, Resources,
    capacity::{Grace, Impact, Lending, Supply, Tenant},
    limits,
};

use super::leaving_order;

/// Removes just enough of `tenants` for the others to fit in `room`, and returns them in the order of leaving.
///
/// A tenant counts with its `least` size, since shrinking a task is better than stopping one. Tenants of one job that have
/// the same place are members of a gang, and stay or leave together.
pub fn to_fit(tenants: &mut Vec<Tenant>, room: &Resources) -> Vec<Tenant> {
    tenants.sort_by_key(|tenant| leaving_order(tenant.priority, tenant.id));
    let all = mem::take(tenants);
    let mut staying = least_of(&all);
    let mut leaving = Vec::new();
    for together in all.chunk_by(|one, other| one.priority == other.priority && one.attempt.job == other.attempt.job) {
        if staying.fits_in(room) {
            tenants.extend_from_slice(together);
        } else {
            staying -= &least_of(together);
            leaving.push(together);
        }
    }

    // A large victim may have made those before it needless. The most important are spared first.
    for position in (0..leaving.len()).rev() {
        let with_victim = staying.plus(&least_of(leaving[position]));
        if with_victim.fits_in(room) {
            staying = with_victim;
            tenants.extend_from_slice(leaving.remove(position));
        }
    }
    leaving.concat()
}

fn least_of(tenants: &[Tenant]) -> Resources {
    tenants.iter().map(|tenant| &tenant.least).sum()
}

/// The opportunistic tasks to evict so that a node's use falls by `excess`.
///
/// The `least` size of each of `staying` is its measured use. `leaving` is the use of the tasks that have already been
/// told to stop, which counts as freed.
pub fn to_evict(mut staying: Vec<Tenant>, leaving: &Resources, excess: &Resources) -> Vec<Tenant> {
    let used = least_of(&staying);
    to_fit(&mut staying, &used.plus(leaving).minus(excess))
}

/// What would happen to a node's guaranteed tasks if its settings became `lending`, with the given `grace`.
///
/// `foreign` is what the machine's other programs use. It matters for a change that turns following on, because the
/// supply has no such figure until then.
pub fn impact(
    supply: &Supply,
    foreign: Option<&Resources>,
    lending: &Lending,
    grace: Option<Grace>,
    mut tenants: Vec<Tenant>,
) -> Impact {
    let mut supply = supply.clone();
    if supply.claimed.is_none() {
        supply.claimed = foreign.map(|foreign| foreign.plus(&supply.held()));
    }
    let offered = lending.offered(&supply.physical);
    let mut impact = Impact {
        offered: offered.clone(),
        capacity: supply.capacity(lending),
        allocated: tenants.iter().map(|tenant| &tenant.size).sum(),
        victims: Vec::new(),
        grace: lending.default_grace(),
        warnings: Vec::new(),
    };

    // The change itself preempts only if it is given a grace.
    if let Some(grace @ Grace::For(_)) = grace {
        impact.victims = to_fit(&mut tenants, &supply.lent(lending));
        if !impact.victims.is_empty() {
            impact.grace = grace;
        }
    }
    // Other programs get their memory back after the node's default grace. They never preempt for CPU.
    if lending.default_grace() != Grace::Never
        && let Some(left) = supply.left(lending)
    {
        let room = Resources { cpu: Cpu::MAX, mem: left.mem, ..offered.clone() };
        impact.victims.extend(to_fit(&mut tenants, &room));
    }
    impact.victims.truncate(limits::PAGE_ITEMS);

    if offered.cpu > supply.physical.cpu || offered.mem > supply.physical.mem {
        impact.warnings.push(format!("that offers {offered} on a machine that has {}", supply.physical));
    }
    impact
}
