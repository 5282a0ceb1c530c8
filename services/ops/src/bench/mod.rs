//! `neap bench`: simulated nodes and masters that speak the real protocol to real control services.

mod demand;
mod fleet;
mod options;
mod simulated_node;

use std::{cell::RefCell, time::Instant};

use futures_util::future::try_join_all;
use neap_client::Client;
use neap_messages::{Code, Refusal, Resources, admin::Jobs, subject::Role};
use serde::Serialize;
use tokio::{select, time::sleep};

pub use self::options::Options;
use self::{
    demand::{Master, Tally},
    fleet::Fleet,
    options::PREFIX,
};
use crate::{error::Error, signals::Signals};

#[derive(Serialize)]
pub struct Figures {
    pub allocations: usize,
    pub allocations_per_s: f64,
    /// With a backlog, this is mostly time in the queue.
    pub ask_to_grant_ms: Option<Delays>,
}

#[derive(Serialize)]
pub struct Delays {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

/// Loads an empty cluster, measures, and clears up. It returns `None` if a signal cut it short.
pub async fn bench(client: &Client, options: &Options) -> Result<Option<Figures>, Error> {
    must_be_ours(client).await?;
    let tally = RefCell::new(Tally::default());
    let mut fleet = Fleet::new(client.bus(), options, Resources::new(options.cpu, options.mem), &tally).await;
    fleet.join().await?;
    let work = async {
        let masters =
            try_join_all((0..options.jobs.get()).map(|number| Master::enter(client, options, number))).await?;
        let mut signals = Signals::new()?;
        let figures = select! {
            failed = try_join_all(masters.iter().map(|master| master.ask_away(options, &tally))) => failed.map(|_| None).map_err(Error::from),
            figures = measure(options, &tally) => Ok(Some(figures)),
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
    figures
}

/// A simulated node would fail real tasks, and a real node would run these.
async fn must_be_ours(client: &Client) -> Result<(), Refusal> {
    let node = client.nodes().await?.into_iter().find(|node| !node.name.as_str().starts_with(PREFIX));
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

async fn measure(options: &Options, tally: &RefCell<Tally>) -> Figures {
    sleep(options.warmup.duration()).await;
    let began = Instant::now();
    tally.borrow_mut().delays.clear();
    sleep(options.duration.duration()).await;
    let (mut delays, seconds) = (std::mem::take(&mut tally.borrow_mut().delays), began.elapsed().as_secs_f64());
    delays.sort_unstable();
    let at = |percent: usize| delays[(delays.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    Figures {
        allocations: delays.len(),
        allocations_per_s: delays.len() as f64 / seconds,
        ask_to_grant_ms: (!delays.is_empty()).then(|| Delays { p50: at(50), p99: at(99), max: at(100) }),
    }
}
