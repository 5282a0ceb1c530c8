//! The real clocks.

use neap_messages::{Moment, Now, Timestamp};
use rustix::time::{ClockId, clock_gettime};

/// Reads `CLOCK_BOOTTIME`, as the agent does. A lease needs a clock that both share, and that counts on during a suspend.
pub fn now() -> Now {
    let since_boot = clock_gettime(ClockId::Boottime).try_into().unwrap_or_default();
    Now { mono: Moment(since_boot), wall: wall() }
}

/// The time of day, in whole microseconds as it is stored and sent.
pub fn wall() -> Timestamp {
    let micros = jiff::Timestamp::now().as_microsecond();
    Timestamp::from_micros(micros).unwrap_or_default()
}
