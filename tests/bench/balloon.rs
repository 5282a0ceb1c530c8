//! A task whose memory rises to a peak, stays, and falls.

use std::{thread::sleep, time::Duration};

const STEPS: usize = 50;
const PHASE: Duration = Duration::from_millis(1500);
/// What the process takes beside its balloon.
const OWN_MIB: usize = 4;

/// It counts steps, not time, so a pause makes it later as it would real work.
pub fn rise_and_fall(peak_mib: usize) {
    let step = ((peak_mib - OWN_MIB) << 20) / STEPS;
    let mut balloon = Vec::new();
    for _ in 0..STEPS {
        balloon.push(std::hint::black_box(vec![1u8; step]));
        sleep(PHASE / STEPS as u32);
    }
    sleep(PHASE);
    while balloon.pop().is_some() {
        sleep(PHASE / STEPS as u32);
    }
}
