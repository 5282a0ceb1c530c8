//! A service that is sensitive to latency. It uses a fifth of each CPU.

use std::{
    hint::black_box,
    thread::{self, sleep},
    time::{Duration, Instant},
};

const WORK: Duration = Duration::from_millis(1);
const BETWEEN_REQUESTS: Duration = Duration::from_millis(5);

/// Prints the 99th percentile, in microseconds, of the time from when a request was due until it was done. It has a
/// worker for each CPU, and their requests come evenly spaced or, with `in_bursts`, all at the same instants.
pub fn serve(seconds: usize, in_bursts: bool) {
    let cpus = thread::available_parallelism().map_or(1, usize::from) as u32;
    let requests = Duration::from_secs(seconds as u64).div_duration_f64(BETWEEN_REQUESTS) as u32;
    let worker = move |number: u32| -> Vec<Duration> {
        let began = Instant::now() + if in_bursts { Duration::ZERO } else { BETWEEN_REQUESTS * number / cpus };
        let answer = |number| {
            let due = began + BETWEEN_REQUESTS * number;
            sleep(due.saturating_duration_since(Instant::now()));
            let done = cpu_time() + WORK;
            while black_box(cpu_time()) < done {}
            due.elapsed()
        };
        (1..=requests).map(answer).collect()
    };
    let workers: Vec<_> = (0..cpus).map(|number| thread::spawn(move || worker(number))).collect();
    let mut times: Vec<Duration> =
        workers.into_iter().flat_map(|worker| worker.join().expect("it does not panic")).collect();
    times.sort();
    println!("{}", times[times.len() * 99 / 100].as_micros());
}

fn cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
