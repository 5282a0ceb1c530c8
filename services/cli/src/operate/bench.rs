//! `neap bench`.

use std::num::{NonZeroU16, NonZeroU32};

use clap::Args;
use neap_messages::{Cpu, Memory, Millis};
use neap_ops::{
    bench::{self, Delays, Options},
    config,
};

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print,
};

#[derive(Args)]
pub struct BenchArgs {
    /// Simulated nodes
    #[arg(long, default_value = "1000")]
    nodes: NonZeroU32,
    /// The CPUs that each offers
    #[arg(long, default_value = "64")]
    cpu: Cpu,
    /// The memory that each offers
    #[arg(long, default_value = "256G")]
    mem: Memory,
    /// The time between a node's heartbeats
    #[arg(long, value_name = "T", default_value = "1s", value_parser = config::heartbeat)]
    heartbeat: Millis,
    /// Jobs, whose tasks have from 1 CPU and 2G to 4 CPUs and 8G
    #[arg(long, default_value = "200")]
    jobs: NonZeroU16,
    /// Queues, over which the jobs are spread
    #[arg(long, default_value = "10")]
    queues: NonZeroU16,
    /// How long tasks run: from half of this, in the first job, to one and a half times, in the last
    #[arg(long, value_name = "T", default_value = "1s")]
    task_time: Millis,
    /// Keep so many tasks waiting, to find the highest rate
    #[arg(long, value_name = "N", default_value = "100000", conflicts_with = "rate")]
    waiting: NonZeroU32,
    /// Ask for so many tasks a second, to find the delay from ask to grant
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// Ask for no more than so many in all
    #[arg(long, value_name = "N")]
    tasks: Option<u32>,
    /// How long to run before measuring
    #[arg(long, value_name = "T", default_value = "3s")]
    warmup: Millis,
    /// How long to measure
    #[arg(long, value_name = "T", default_value = "10s")]
    duration: Millis,
}

pub async fn bench(global: &Global, args: &BenchArgs) -> Outcome {
    let BenchArgs { nodes, cpu, mem, heartbeat, jobs, queues, task_time, waiting, rate, tasks, warmup, duration } =
        *args;
    let options =
        Options { nodes, cpu, mem, heartbeat, jobs, queues, task_time, waiting, rate, tasks, warmup, duration };
    let Some(figures) = bench::bench(&global.connect().await?, &options).await? else { return Ok(exit::FAILED) };
    if global.json {
        print::json(&figures);
        return Ok(exit::DONE);
    }
    print::line(&format!("{:.0} allocations a second, on {nodes} simulated nodes", figures.allocations_per_s));
    if rate.is_some()
        && let Some(Delays { p50, p99, max }) = figures.ask_to_grant_ms
    {
        print::line(&format!("ask to grant: median {p50:.1} ms, 99th percentile {p99:.1} ms, at most {max:.1} ms"));
    }
    Ok(exit::DONE)
}
