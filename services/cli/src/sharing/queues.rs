//! `neap queues` and `neap queue`.

use clap::{Args, Subcommand};
use neap_messages::{
    Cpu, Memory, Millis, PeerName, QueueName, ResourceName, Token,
    admin::RemoveQueue,
    queue::{Bounds, QueueChange, QueueView, Weight},
};
use serde_json::json;

use super::rules::{RulesArgs, maximum};
use crate::{
    failure::{Outcome, exit},
    flags::pair::{self, OrNone, Pair},
    global::Global,
    print,
    words::{cell, unless_zero},
};

/// Less than this would be shown as 0.0%.
const LEAST_RECENT_SHOWN: f64 = 0.0005;

#[derive(Subcommand)]
pub enum QueueCommand {
    /// Change a queue, and create it if need be; a.b is a queue below a
    Set(Box<SetArgs>),
    /// Remove a queue that has no unfinished jobs and no queues below it
    Remove {
        /// The queue's name
        queue: QueueName,
    },
}

#[derive(Args)]
pub struct SetArgs {
    /// The queue's name
    queue: QueueName,
    /// Its claim beside that of its siblings [default: 1]
    #[arg(long, value_name = "W", allow_negative_numbers = true)]
    weight: Option<Weight>,
    /// Its minimum of CPUs, or none. Below its minimum it goes first, and takes room back from others
    #[arg(long, value_name = "C")]
    min_cpu: Option<OrNone<Cpu>>,
    /// Its minimum of memory, or none
    #[arg(long, value_name = "M")]
    min_mem: Option<OrNone<Memory>>,
    /// Its minimum of a counted resource, like gpu=2 or gpu=none
    #[arg(long, value_name = "NAME=N")]
    min_resource: Vec<Pair<ResourceName, OrNone<u32>>>,
    /// The most CPUs that its guaranteed tasks may have together, or none
    #[arg(long, value_name = "C")]
    max_cpu: Option<OrNone<Cpu>>,
    /// The most memory that they may have, or none
    #[arg(long, value_name = "M")]
    max_mem: Option<OrNone<Memory>>,
    /// The most of a counted resource that they may have, like gpu=4 or gpu=none
    #[arg(long, value_name = "NAME=N")]
    max_resource: Vec<Pair<ResourceName, OrNone<u32>>>,
    /// How long it waits below its minimum before others are preempted [default: 10s]
    #[arg(long, value_name = "T")]
    grace: Option<Millis>,
    /// The only planner that places its tasks, or builtin
    #[arg(long, value_name = "NAME")]
    planner: Option<PeerName>,
    #[command(flatten)]
    rules: RulesArgs,
}

impl SetArgs {
    fn change(&self) -> QueueChange {
        let min = Bounds {
            cpu: self.min_cpu.map(|cpu| cpu.0.unwrap_or_default()),
            mem: self.min_mem.map(|mem| mem.0.unwrap_or_default()),
            counted: pair::table(&self.min_resource, |count| count.0.map_or(0, u64::from)),
        };
        let max = maximum(self.max_cpu, self.max_mem, &self.max_resource);
        QueueChange { weight: self.weight, min, max, grace: self.grace, planner: self.planner.clone() }
    }
}

pub async fn queue(global: &Global, command: &QueueCommand) -> Outcome {
    let client = &global.connect().await?;
    match command {
        QueueCommand::Set(args) => {
            let queue = client.set_queue(args.queue.clone(), args.change(), args.rules.change()).await?;
            if global.json {
                print::json(&queue);
            } else {
                print_queues(&[queue]);
            }
        }
        QueueCommand::Remove { queue } => {
            client.ask(RemoveQueue { request: Some(Token::random()), queue: queue.clone() }).await?;
            print::removed(global.json, queue.as_str());
        }
    }
    Ok(exit::DONE)
}

pub async fn queues(global: &Global) -> Outcome {
    let client = &global.connect().await?;
    let queues = client.queues().await?;
    if global.json {
        print::json(&json!({ "queues": queues }))
    } else {
        print_queues(&queues)
    }
    Ok(exit::DONE)
}

fn print_queues(queues: &[QueueView]) {
    let row =
        |QueueView { name, settings, share, allocated, opportunistic, used, demand, jobs, recent, .. }: &QueueView| {
            [
                name.to_string(),
                settings.weight.to_string(),
                settings.min.to_string(),
                settings.max.to_string(),
                share.to_string(),
                if f64::from(*recent) < LEAST_RECENT_SHOWN {
                    String::new()
                } else {
                    format!("{:.1}%", f64::from(*recent) * 100.0)
                },
                allocated.to_string(),
                unless_zero(opportunistic),
                used.to_string(),
                demand.to_string(),
                jobs.to_string(),
                cell(settings.planner.as_ref()),
            ]
        };
    let header = [
        "QUEUE",
        "WEIGHT",
        "MIN",
        "MAX",
        "SHARE",
        "RECENT",
        "ALLOCATED",
        "OPPORTUNISTIC",
        "IN USE",
        "DEMAND",
        "JOBS",
        "PLANNER",
    ];
    print::table(header, queues.iter().map(row));
    for queue in queues {
        if !queue.rules.is_empty() {
            print::line(&format!("rules of {}: {}", queue.name, queue.rules));
        }
    }
}
