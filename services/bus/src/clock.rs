//! The real clocks, for actors to pass to their cores.

use std::{sync::LazyLock, time::Instant};

use neap_messages::{Moment, Now, Timestamp};

pub fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { mono: Moment(START.elapsed()), wall: wall() }
}

/// Cut to the precision of the wire, so that a time is the same after it has been stored.
pub fn wall() -> Timestamp {
    Timestamp::from_micros(jiff::Timestamp::now().as_microsecond()).unwrap_or_default()
}
