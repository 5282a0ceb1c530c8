//! Tasks that take memory.

use std::{thread::sleep, time::Duration};

const STEPS: usize = 50;
const PHASE: Duration = Duration::from_millis(1500);
/// What the process takes beside its balloon.
const OWN_MIB: usize = 4;

/// Rises to a peak, stays, and falls. It counts steps, not time, so a pause makes it later as it would real work.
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

/// Takes memory as fast as the kernel can hand it out: a thread for each CPU calls `mmap` with `MAP_POPULATE`.
pub fn gulp(mib: usize) {
    let threads = std::thread::available_parallelism().map_or(1, Into::into);
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
    let take = || {
        // SAFETY: a fresh anonymous mapping touches nothing that exists, and is never used.
        let mapped = unsafe { libc::mmap(std::ptr::null_mut(), (mib << 20) / threads, protection, flags, -1, 0) };
        assert_ne!(mapped, libc::MAP_FAILED);
    };
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(take);
        }
    });
}
