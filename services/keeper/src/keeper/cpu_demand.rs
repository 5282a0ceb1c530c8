//! The CPU that a container would use if it never had to wait for one.
//!
//! On a busy machine a task gets only a part of what it could use. A size that was advised from that part would keep
//! it slow for good. Cgroups do not count each thread's wait, so this reads it from `/proc`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use neap_messages::{Cpu, Moment};

use crate::proc_file::CpuTimes;

/// The kernel adds a wait to its count only once the wait is over, so a rate over a short time would be uneven.
const FIRST_WINDOW: Duration = Duration::from_millis(400);
const LATER_WINDOWS: Duration = Duration::from_secs(2);
/// No more of a container's threads are read. The waits of the others are estimated from theirs.
pub const THREADS_READ: usize = 32;

#[derive(Clone, Default)]
pub struct CpuDemand {
    window: Option<Window>,
    threads: BTreeMap<PathBuf, CpuTimes>,
}

#[derive(Clone, Copy)]
struct Window {
    began: Moment,
    /// The container's CPU time then.
    cpu_time: Duration,
}

impl CpuDemand {
    /// Takes the CPU time of a container that `began` then. Returns its demand whenever a window has ended.
    pub fn add(
        &mut self,
        began: Moment,
        cpu_time: Duration,
        now: Moment,
        read_threads: impl FnOnce() -> BTreeMap<PathBuf, CpuTimes>,
    ) -> Option<Cpu> {
        let shortest = if self.window.is_some() { LATER_WINDOWS } else { FIRST_WINDOW };
        let window = self.window.unwrap_or(Window { began, cpu_time: Duration::ZERO });
        let length = now.since(window.began);
        let got = cpu_time.saturating_sub(window.cpu_time);
        // A starved container may get nothing in a window. The window then goes on until it has run.
        if length < shortest || got.is_zero() {
            return None;
        }
        self.window = Some(Window { began: now, cpu_time });

        let threads = read_threads();
        let mut ran = Duration::ZERO;
        let mut runnable = Duration::ZERO;
        for (thread, times) in &threads {
            let before = self.threads.get(thread).copied().unwrap_or_default();
            let own_time = times.ran.saturating_sub(before.ran);
            ran += own_time;
            // A wait that began in an earlier window is counted in this one, but one thread is never more than one CPU.
            runnable += length.min(own_time + times.waited.saturating_sub(before.waited));
        }
        self.threads = threads;
        if ran.is_zero() {
            return None;
        }
        let mut cpus = runnable.div_duration_f64(length);
        let unseen = got.saturating_sub(ran);
        if ran >= length {
            // The threads that were read kept a whole CPU busy, so they are a fair sample of those that were not.
            cpus += cpus * unseen.div_duration_f64(ran);
        } else if unseen > ran {
            // Most of the work was done by threads that were not read, such as a shell's short commands. They are taken to
            // have waited as the others did, but not so long as to make up a further CPU.
            let unseen_cpus = unseen.div_duration_f64(length);
            cpus = cpus.max((unseen_cpus * runnable.div_duration_f64(ran)).min(unseen_cpus.ceil()));
        }
        Some(Cpu((cpus * 1000.0) as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thread(name: &str, ran_millis: u64, waited_millis: u64) -> (PathBuf, CpuTimes) {
        (name.into(), CpuTimes { ran: Duration::from_millis(ran_millis), waited: Duration::from_millis(waited_millis) })
    }

    fn at(millis: u64) -> Moment {
        Moment(Duration::from_millis(millis))
    }

    #[test]
    fn time_spent_waiting_for_a_cpu_counts_and_time_spent_asleep_does_not() {
        let mut demand = CpuDemand::default();
        let starved = || [thread("spins", 200, 800), thread("sleeps", 0, 0)].into();
        assert_eq!(demand.add(at(0), Duration::from_millis(200), at(1000), starved), Some(Cpu(1000)));

        let half_asleep = || [thread("spins", 1200, 800), thread("sleeps", 0, 0)].into();
        assert_eq!(demand.add(at(0), Duration::from_millis(1200), at(3000), half_asleep), Some(Cpu(500)));
    }

    #[test]
    fn a_long_wait_that_is_counted_late_does_not_make_one_thread_pass_for_several() {
        let mut demand = CpuDemand::default();
        let late = || [thread("spins", 10, 5000), thread("shell", 1, 1)].into();
        assert_eq!(demand.add(at(0), Duration::from_millis(11), at(1000), late), Some(Cpu(1002)));
    }

    #[test]
    fn busy_threads_that_were_read_stand_for_those_that_were_not() {
        let mut demand = CpuDemand::default();
        let half_of_them = || (0..THREADS_READ).map(|number| thread(&number.to_string(), 500, 500)).collect();
        assert_eq!(demand.add(at(0), Duration::from_secs(32), at(1000), half_of_them), Some(Cpu::cores(64)));
    }

    #[test]
    fn commands_that_have_ended_are_taken_to_have_waited_as_their_shell_did() {
        let mut demand = CpuDemand::default();
        let shell = || [thread("shell", 10, 10)].into();
        assert_eq!(demand.add(at(0), Duration::from_millis(260), at(1000), shell), Some(Cpu(500)));
    }
}
