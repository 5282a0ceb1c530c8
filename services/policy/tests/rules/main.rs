//! Properties of the rules, tried on generated inputs with a fixed seed.

mod admission;
mod gangs;
mod learning;
mod priorities;
mod promises;
mod shares;
mod sizes;
mod victims;

use neap_messages::{Cpu, Memory, Resources};
use proptest::{prelude::*, test_runner::RngSeed};

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn size(cores: u64, gib: u64) -> Resources {
    Resources::new(Cpu::cores(cores), Memory::gib(gib))
}

/// Up to 8 CPUs and 8G, in whole units, so that ties and exact fits are common.
fn any_size() -> impl Strategy<Value = Resources> {
    (0..=8u64, 0..=8u64).prop_map(|(cores, gib)| size(cores, gib))
}
