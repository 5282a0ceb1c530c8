//! The real clocks, for actors to pass to their cores.

use neap_messages::{Moment, Now, Timestamp};
use rustix::time::{ClockId, clock_gettime};

/// Reads both clocks. The monotonic one is `CLOCK_BOOTTIME`, because a lease needs a clock that the agent and the keeper
/// share, and that keeps counting while the machine is suspended.
pub fn now() -> Now {
    Now { mono: Moment(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()), wall: wall() }
}

/// The time of day in whole microseconds. That is the precision of the wire, so a time is the same after it has been stored.
pub fn wall() -> Timestamp {
    Timestamp::from_micros(jiff::Timestamp::now().as_microsecond()).unwrap_or_default()
}
