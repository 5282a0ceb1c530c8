//! Well-formed but extreme messages. None may cause a panic, a reply that NATS would refuse, or a use of memory that is out
//! of proportion to the message.

mod decoders;
mod generator;
mod views;

/// What one message may cost to decode or to answer, however short it is. Its sets of indices can take most of that.
const FIXED_BYTES: u64 = 32 << 20;
/// What each byte of a message may add.
const BYTES_PER_BYTE: u64 = 100;

/// Runs `work` on a message of `length` bytes, and checks the most memory that it held at once.
#[track_caller]
fn within_proportion<T>(what: &str, length: usize, work: impl FnOnce() -> T) -> T {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(work())).bytes_max;
    assert!(peak <= FIXED_BYTES + BYTES_PER_BYTE * length as u64, "{what}: {length} bytes took {peak} of memory");
    result.expect("the work has been done")
}
