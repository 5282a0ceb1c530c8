//! The real clocks.

use std::time::Duration;

use neap_messages::{Moment, Now, Timestamp};
use rustix::time::{ClockId, clock_gettime};

/// Reads `CLOCK_BOOTTIME`, as the agent does. A lease needs a clock that both share, and that counts on during a suspend.
pub fn now() -> Now {
    let since_boot = clock_gettime(ClockId::Boottime).try_into().unwrap_or_default();
    Now { mono: Moment(since_boot), wall: wall() }
}

/// How long the machine has been suspended since its boot. If this thread is preempted in between, the result is too small.
pub fn time_suspended() -> Duration {
    let with_suspends = now().mono.0;
    with_suspends.saturating_sub(clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default())
}

/// How long the calling thread has had a CPU.
pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// The time of day, in whole microseconds as it is stored and sent.
pub fn wall() -> Timestamp {
    let micros = jiff::Timestamp::now().as_microsecond();
    Timestamp::from_micros(micros).unwrap_or_default()
}
