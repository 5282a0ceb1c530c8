//! The real clocks, for actors to pass to their cores.

use neap_messages::{Moment, Now, Timestamp};
use rustix::time::{ClockId, clock_gettime};

/// Agent and keeper share the monotonic clock, and it counts on while the machine is suspended. A lease needs both.
pub fn now() -> Now {
    Now { mono: Moment(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()), wall: wall() }
}

/// Cut to the precision of the wire, so that a time is the same after it has been stored.
pub fn wall() -> Timestamp {
    Timestamp::from_micros(jiff::Timestamp::now().as_microsecond()).unwrap_or_default()
}
