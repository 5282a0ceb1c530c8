//! The benchmark: simulated nodes and masters that speak the real protocol to real control services.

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
    /// The time from asking for a task until its node has it. With a backlog, this is mostly time in the queue.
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
    check_cluster(client).await?;
    let tally = RefCell::new(Tally::default());
    let mut fleet = Fleet::new(client.bus(), options, Resources::new(options.cpu, options.mem), &tally).await;
    fleet.join().await?;
    let work = async {
        let masters =
            try_join_all((0..options.jobs.get()).map(|number| Master::enter(client, options, number))).await?;
        let mut signals = Signals::new()?;
        let asking = try_join_all(masters.iter().map(|master| master.keep_asking(options, &tally)));
        let figures = select! {
            Err(refusal) = asking => Err(Error::from(refusal)),
            figures = measure(options, &tally) => Ok(Some(figures)),
            _ = signals.next() => Ok(None),
        };
        select! {
            left = try_join_all(masters.iter().map(Master::leave)) => {
                left?;
            }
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

/// Refuses a cluster that is in use. A simulated node would fail real tasks, and a real node would run the benchmark's.
async fn check_cluster(client: &Client) -> Result<(), Refusal> {
    let in_use = |stranger: String| {
        let advice = "give the benchmark a cluster of its own, as by `neap up --nodes 0` in another NEAP_DIR";
        Code::Conflict.because(format!("this cluster has {stranger}: {advice}"))
    };
    if let Some(node) = client.nodes().await?.iter().find(|node| !node.name.as_str().starts_with(PREFIX)) {
        return Err(in_use(format!("the node {}", node.name)));
    }
    for job in client.ask(Jobs::default()).await?.jobs {
        let is_ours = job.name.is_some_and(|name| name.as_str().starts_with(PREFIX));
        if !is_ours {
            return Err(in_use(format!("the job {}", job.id)));
        }
    }
    let bus = client.bus();
    let may_speak_for_nodes = bus.me().role == Role::Operator && bus.may_publish(bus.subjects().store("bench")).await;
    if !may_speak_for_nodes {
        return Err(Code::Denied.because("the benchmark needs an operator's login that may also speak for any node"));
    }
    Ok(())
}

async fn measure(options: &Options, tally: &RefCell<Tally>) -> Figures {
    sleep(options.warmup.duration()).await;
    let began = Instant::now();
    tally.borrow_mut().delays.clear();
    sleep(options.duration.duration()).await;
    let mut delays = std::mem::take(&mut tally.borrow_mut().delays);
    let seconds = began.elapsed().as_secs_f64();
    delays.sort_unstable();
    let at = |percent: usize| delays[(delays.len() - 1) * percent / 100].as_secs_f64() * 1000.0;
    Figures {
        allocations: delays.len(),
        allocations_per_s: delays.len() as f64 / seconds,
        ask_to_grant_ms: if delays.is_empty() { None } else { Some(Delays { p50: at(50), p99: at(99), max: at(100) }) },
    }
}
