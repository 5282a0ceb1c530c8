//! `neap node set` and `neap node reset`.

use clap::{Args, builder::BoolishValueParser};
use neap_messages::{
    Cpu, Label, Memory, NodeName, ResourceName, Token,
    admin::SetNode,
    capacity::{Change, Grace, Impact, Lending, Tenant},
};
use neap_node::local::{Answer, Request};

use crate::{
    failure::{Failure, Outcome, exit},
    flags::{
        SocketArgs, ThresholdArgs,
        pair::{self, OrNone, Pair},
    },
    global::Global,
    print, words,
};

#[derive(Args)]
pub struct Target {
    node: NodeName,
    /// Preempt what no longer fits after this long [default: never]
    #[arg(long, value_name = "T|never")]
    grace: Option<Grace>,
    /// Change nothing, and name the tasks that would be preempted
    #[arg(long)]
    dry_run: bool,
    /// A reason, for the event
    #[arg(long, value_name = "TEXT")]
    why: Option<String>,
    /// Go through the node's own socket, which works without the bus
    #[arg(long)]
    local: bool,
    #[command(flatten)]
    socket: SocketArgs,
}

#[derive(Args)]
pub struct SetArgs {
    /// The CPUs that it offers
    #[arg(long, value_name = "C")]
    cpu: Option<Cpu>,
    /// The memory that it offers
    #[arg(long, value_name = "M")]
    mem: Option<Memory>,
    /// Another counted resource that it offers, like gpu=4
    #[arg(long, value_name = "NAME=N")]
    resource: Vec<Pair<ResourceName, u32>>,
    /// A label that jobs can ask for; K= takes it away
    #[arg(long, value_name = "K=V")]
    label: Vec<Pair<Label, OrNone<Label>>>,
    #[command(flatten)]
    target: Target,
    /// Lend only what the machine's other programs leave
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    follow: Option<bool>,
    /// When following, leave this much memory unused
    #[arg(long, value_name = "M")]
    margin_mem: Option<Memory>,
    /// When following, never go below this much memory
    #[arg(long, value_name = "M")]
    floor_mem: Option<Memory>,
    /// When following, never go below this much CPU
    #[arg(long, value_name = "C")]
    floor_cpu: Option<Cpu>,
    /// Let the machine's other programs have CPU and disk first
    #[arg(long = "yield", value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    yields: Option<bool>,
    /// The grace for holds, and for memory that following takes back
    #[arg(long, value_name = "T|never")]
    default_grace: Option<Grace>,
    #[command(flatten)]
    thresholds: ThresholdArgs,
}

pub async fn set(global: &Global, args: &SetArgs) -> Outcome {
    let &SetArgs { cpu, mem, follow, margin_mem, floor_mem, floor_cpu, yields, default_grace, ref target, .. } = args;
    let set = Lending {
        cpu,
        mem,
        counted: pair::table(&args.resource, u64::from),
        labels: pair::table(&args.label, |value| value.0),
        follow,
        margin_mem,
        floor_mem,
        floor_cpu,
        yields,
        default_grace,
        oversubscription: args.thresholds.chosen(),
    };
    if set == Lending::default() && target.grace.is_none() {
        return Err(Failure::usage(
            "there is nothing to set: give --cpu, --mem, or another option of `neap node set --help`",
        ));
    }
    change(global, target, false, set).await
}

pub async fn reset(global: &Global, target: &Target) -> Outcome {
    change(global, target, true, Lending::default()).await
}

async fn change(global: &Global, target: &Target, reset: bool, set: Lending) -> Outcome {
    let change = Change { reset, set, grace: target.grace, why: target.why.clone(), dry_run: target.dry_run };
    let impact = if target.local {
        match target.socket.find(Some(&target.node))?.ask(&Request::Set(change)).await? {
            Answer::Changed(impact) => impact,
            other => return Err(Failure::broken(format!("the node's agent answered {other:?}"))),
        }
    } else {
        let request = SetNode { request: Some(Token::random()), node: target.node.clone(), change };
        global.connect().await?.ask(request).await?
    };
    for warning in &impact.warnings {
        print::warning(warning);
    }
    if global.json {
        print::json(&impact);
    } else {
        describe(target, &impact);
    }
    Ok(exit::DONE)
}

fn describe(target: &Target, Impact { offered, capacity, allocated, victims, grace, .. }: &Impact) {
    let offers = if target.dry_run { "would offer" } else { "offers" };
    let will = if target.dry_run { "would" } else { "will" };
    print::line(&format!("{} {offers} {offered}; allocated: {}", target.node, words::share(allocated, capacity)));
    for Tenant { attempt: task, size, .. } in victims {
        print::line(&format!("task {}/{} ({size}) {will} be preempted after {grace}", task.job, task.index));
    }
    if victims.is_empty() && !allocated.fits_in(capacity) {
        print::line(&format!("nothing {will} start there until enough has ended; to make room sooner, give --grace"));
    }
}
