//! `neap bench`: simulated nodes and masters that speak the real protocol to real control services.

mod demand;
mod fleet;
mod phantom;

use std::{
    cell::RefCell,
    num::{NonZeroU16, NonZeroU32},
    time::{Duration, Instant},
};

use clap::Args;
use futures_util::future::try_join_all;
use neap_messages::{Code, Cpu, Memory, Millis, Refusal, Resources, admin::Jobs, subject::Role};
use serde::Serialize;
use tokio::{select, time::sleep};

use self::{
    demand::{Master, Tally},
    fleet::Fleet,
};
use crate::{
    client::Client,
    failure::{Failure, Outcome, exit},
    serve::{self, Signals},
    show,
};

/// What the names of its nodes, queues and jobs begin with.
const PREFIX: &str = "bench-";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct BenchArgs {
    /// Simulated nodes
    #[arg(long, default_value = "1000")]
    nodes: NonZeroU32,
    /// What each offers
    #[arg(long, default_value = "64")]
    cpu: Cpu,
    #[arg(long, default_value = "256G")]
    mem: Memory,
    #[arg(long, value_name = "T", default_value = "1s", value_parser = serve::heartbeat)]
    heartbeat: Millis,
    /// Jobs, whose tasks have from 1 CPU and 2G to 4 CPUs and 8G
    #[arg(long, default_value = "200")]
    jobs: NonZeroU16,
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

#[derive(Serialize)]
struct Figures {
    allocations: usize,
    allocations_per_s: f64,
    /// With a backlog, this is mostly time in the queue.
    ask_to_grant_ms: Option<Delays>,
}

#[derive(Serialize)]
struct Delays {
    p50: f64,
    p99: f64,
    max: f64,
}

pub async fn bench(client: &Client, args: &BenchArgs) -> Outcome {
    must_be_ours(client).await?;
    let tally = RefCell::new(Tally::default());
    let mut fleet = Fleet::new(client.bus(), args, Resources::new(args.cpu, args.mem), &tally).await;
    fleet.join().await?;
    let work = async {
        let masters = try_join_all((0..args.jobs.get()).map(|number| Master::enter(client, args, number))).await?;
        let mut signals = Signals::new()?;
        let figures = select! {
            failed = try_join_all(masters.iter().map(|master| master.ask_away(args, &tally))) => failed.map(|_| None).map_err(Failure::from),
            figures = measure(args, &tally) => Ok(Some(figures)),
            _ = signals.next() => Ok(None),
        };
        select! {
            left = try_join_all(masters.iter().map(Master::leave)) => drop(left?),
            _ = signals.next() => {}
        }
        figures
    };
    let figures = select! {
        figures = work => figures,
        () = fleet.run_until(|_| false) => unreachable!("it runs for ever"),
    };
    fleet.close().await;
    let Some(figures) = figures? else { return Ok(exit::FAILED) };
    if client.json {
        show::json(&figures);
    } else {
        show::line(&format!(
            "{:.0} allocations a second, on {} simulated nodes",
            figures.allocations_per_s, args.nodes
        ));
        if let Some(Delays { p50, p99, max }) = figures.ask_to_grant_ms.filter(|_| args.rate.is_some()) {
            show::line(&format!("ask to grant: median {p50:.1} ms, 99th percentile {p99:.1} ms, at most {max:.1} ms"));
        }
    }
    Ok(exit::DONE)
}

/// A simulated node would fail real tasks, and a real node would run these.
async fn must_be_ours(client: &Client) -> Result<(), Refusal> {
    let node = show::all_nodes(client).await?.into_iter().find(|node| !node.name.as_str().starts_with(PREFIX));
    let jobs = client.ask(Jobs::default()).await?.jobs;
    let job = jobs.iter().find(|job| !job.name.as_ref().is_some_and(|name| name.as_str().starts_with(PREFIX)));
    if let Some(stranger) =
        node.map(|node| format!("the node {}", node.name)).or(job.map(|job| format!("the job {}", job.id)))
    {
        let advice = "give the benchmark a cluster of its own, as by `neap up --nodes 0` in another NEAP_DIR";
        return Err(Code::Conflict.because(format!("this cluster has {stranger}: {advice}")));
    }
    let needs = "the benchmark needs an operator's login that may also speak for any node";
    let is_allowed = client.bus().me().role == Role::Operator
        && client.bus().may_publish(client.bus().subjects().store("bench")).await;
    is_allowed.then_some(()).ok_or_else(|| Code::Denied.because(needs))
}

async fn measure(args: &BenchArgs, tally: &RefCell<Tally>) -> Figures {
    sleep(args.warmup.duration()).await;
    let began = Instant::now();
    tally.borrow_mut().delays.clear();
    sleep(args.duration.duration()).await;
    let (mut delays, seconds) = (std::mem::take(&mut tally.borrow_mut().delays), began.elapsed().as_secs_f64());
    delays.sort_unstable();
    let at = |percent: usize| delays[(delays.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    Figures {
        allocations: delays.len(),
        allocations_per_s: delays.len() as f64 / seconds,
        ask_to_grant_ms: (!delays.is_empty()).then(|| Delays { p50: at(50), p99: at(99), max: at(100) }),
    }
}
