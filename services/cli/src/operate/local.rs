//! `neap up` and `neap down`.

use std::{env, ffi::OsString, pin::pin, time::Duration};

use clap::{Args, builder::BoolishValueParser};
use neap_messages::{Cpu, Memory, Millis, node::Isolation, text::Typed, view::NodeView};
use neap_ops::{
    LocalDir,
    config::{self, Listen},
    local::{self, Ended, OnDamage, Ready, Shape, Started},
};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    failure::{Failure, Outcome, exit},
    global::Global,
    print,
    words::count,
};

/// `neap down` says what it is waiting for after this long.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct UpArgs {
    /// Stay in the foreground until interrupted
    #[arg(long)]
    foreground: bool,
    /// If the store is damaged, start from the part that is whole, and drop the rest for good
    #[arg(long)]
    salvage: bool,
    #[command(flatten)]
    shape: ShapeArgs,
    /// Run as the supervisor, and report to the `neap up` that started it
    #[arg(long, hide = true)]
    pub supervise: bool,
}

#[derive(Args)]
struct ShapeArgs {
    /// How many agents to start [default: 1]
    #[arg(long, value_name = "N")]
    nodes: Option<u16>,
    /// The CPUs that each node offers [default: its part of the machine]
    #[arg(long, value_name = "C")]
    cpu: Option<Cpu>,
    /// The memory that each node offers [default: its part of the machine]
    #[arg(long, value_name = "M")]
    mem: Option<Memory>,
    /// The time between a node's heartbeats [default: 1s]
    #[arg(long, value_name = "T", value_parser = config::heartbeat)]
    heartbeat: Option<Millis>,
    /// Let the machine's other programs have CPU and disk first [default: on]
    #[arg(long = "yield", value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    yields: Option<bool>,
    /// Hold tasks in process trees even where cgroups could be used
    #[arg(long)]
    no_cgroups: bool,
    /// Where the dashboard listens [default: on loopback, on its earlier port or a free one]
    #[arg(long, value_name = "ADDRESS|off")]
    dashboard: Option<Listen>,
}

pub async fn up(global: &Global, args: &UpArgs) -> Outcome {
    let dir = LocalDir::find()?;
    let ShapeArgs { nodes, cpu, mem, heartbeat, yields, no_cgroups, dashboard } = args.shape;
    let shape = Shape { nodes, cpu, mem, heartbeat, yields, no_cgroups, dashboard: dashboard.map(Typed) };
    let on_damage = if args.salvage { OnDamage::Salvage } else { OnDamage::Refuse };
    if args.supervise {
        return supervise_in_background(&dir, &shape, on_damage).await;
    }
    if args.foreground {
        let on_start = |started| match started {
            Started::Ready(ready) => announce(global, &dir, "is up", &ready),
            Started::AlreadyRunning => print::note(&format!("a cluster is already running in {dir}")),
        };
        return Ok(exit_code(local::supervise(&dir, &shape, on_damage, on_start, print::note).await?));
    }
    let mut supervisor_args: Vec<OsString> = env::args_os().skip(1).collect();
    supervisor_args.push("--supervise".into());
    match local::detach(&dir, &shape, &supervisor_args, print::note)? {
        Started::Ready(ready) => {
            for repair in &ready.repairs {
                print::warning(repair);
            }
            announce(global, &dir, "is up", &ready);
        }
        Started::AlreadyRunning => announce(global, &dir, "is already up", &local::join_running(&dir, &shape).await?),
    }
    Ok(exit::DONE)
}

/// Starts the local cluster in the background, with the options that it had before.
pub(super) fn start_again(dir: &LocalDir, shape: &Shape) -> Result<(), Failure> {
    let Shape { nodes, cpu, mem, heartbeat, yields, no_cgroups, dashboard } = shape;
    let options = [
        ("nodes", nodes.map(|nodes| nodes.to_string())),
        ("cpu", cpu.map(|cpu| cpu.to_string())),
        ("mem", mem.map(|mem| mem.exact())),
        ("heartbeat", heartbeat.map(|interval| format!("{}ms", interval.0))),
        ("yield", yields.map(|yields| yields.to_string())),
        ("dashboard", dashboard.map(|listen| listen.0.to_string())),
    ];
    let mut args: Vec<OsString> = vec!["up".into(), "--supervise".into()];
    for (option, value) in options {
        if let Some(value) = value {
            args.push(format!("--{option}={value}").into());
        }
    }
    if *no_cgroups {
        args.push("--no-cgroups".into());
    }
    local::detach(dir, shape, &args, print::note)?;
    Ok(())
}

/// Reports how the start went to the `neap up` that waits in [`local::detach`].
async fn supervise_in_background(dir: &LocalDir, shape: &Shape, on_damage: OnDamage) -> Outcome {
    _ = rustix::process::setsid();
    let report = |started: Result<Started, &neap_ops::Error>| {
        _ = print::try_line(&json!(started).to_string());
    };
    match local::supervise(dir, shape, on_damage, |started| report(Ok(started)), print::note).await {
        Ok(ended) => Ok(exit_code(ended)),
        Err(error) => {
            report(Err(&error));
            Err(error.into())
        }
    }
}

fn exit_code(ended: Ended) -> u8 {
    match ended {
        Ended::Stopped => exit::DONE,
        Ended::AlreadyRunning => exit::FAILED,
    }
}

fn announce(global: &Global, dir: &LocalDir, state: &str, ready: &Ready) {
    let nodes: Vec<&NodeView> = ready.nodes.iter().filter(|node| node.state.is_present()).collect();
    if global.json {
        print::json(&json!({ "dir": dir.to_string(), "nodes": nodes, "dashboard": ready.dashboard }));
    } else {
        let mut summary = format!("neap {state} in {dir}: {}", count(nodes.len() as u64, "node"));
        if let Some(node) = nodes.first() {
            summary += &format!(" of {}, with isolation {}", node.capacity, node.isolation);
        }
        print::line(&summary);
        if let Some(address) = &ready.dashboard {
            print::line(&format!("its dashboard is at {address}"));
        }
        if ready.unfinished_jobs > 0 {
            print::line(&format!("it goes on with {}: see `neap ps`", count(ready.unfinished_jobs, "unfinished job")));
        }
    }
    if let Some(refusal) = &ready.upgrade_refusal {
        print::warning(&format!("the cluster's level was not raised: {refusal}"));
    }
    if nodes.iter().any(|node| node.isolation == Isolation::None) {
        print::warning(
            "isolation is none, so memory limits are polled and CPU is not shared out by size. On a machine with \
             systemd, run `loginctl enable-linger` once. After `neap down`, `neap up` then gets a cgroup by itself",
        );
    }
}

pub async fn down(global: &Global) -> Outcome {
    let dir = LocalDir::find()?;
    if !global.target().is_local() {
        return Err(Failure::usage(
            "`down` stops only the local cluster: leave out --url and --creds, and their variables",
        ));
    }
    dir.check_permission()?;
    let mut stopping = pin!(local::stop(&dir));
    let stopped = match timeout(EXPLAIN_AFTER, &mut stopping).await {
        Ok(stopped) => stopped,
        Err(_) => {
            print::note("waiting for tasks to stop; each gets SIGKILL after its stop timeout");
            stopping.await
        }
    };
    if global.json {
        print::json(&json!({ "stopped": stopped }));
    } else if stopped {
        print::line("neap is down");
    } else {
        print::line(&format!("no cluster is running in {dir}"));
    }
    Ok(exit::DONE)
}
