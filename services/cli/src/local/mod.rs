//! The cluster of `neap up`: a supervisor with a private NATS server, the control services and some agents.

mod dir;
mod nats;
mod stop;
mod supervisor;

use std::{
    env,
    io::{BufRead, BufReader},
    pin::pin,
    process::{Command, Stdio},
    time::Duration,
};

use clap::{Args, builder::BoolishValueParser};
use neap_messages::{Code, Cpu, Memory, Millis, node::Isolation, view::NodeView};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;

pub use self::dir::LocalDir;
use crate::{
    args::Global,
    client::Client,
    failure::{Failure, Outcome, exit},
    serve, show,
};

#[derive(Args)]
pub struct UpArgs {
    /// Stay in the foreground until interrupted
    #[arg(long)]
    foreground: bool,
    #[command(flatten)]
    shape: Shape,
    /// Run as the supervisor, and report to the `neap up` that started it
    #[arg(long, hide = true)]
    pub supervise: bool,
}

#[derive(Args, Default, PartialEq, Serialize, Deserialize)]
struct Shape {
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
    #[arg(long, value_name = "T", value_parser = serve::heartbeat)]
    heartbeat: Option<Millis>,
    /// Let the machine's other programs have CPU and disk first [default: on]
    #[arg(long = "yield", value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    yields: Option<bool>,
    /// Hold tasks in process trees even where cgroups could be used
    #[arg(long)]
    no_cgroups: bool,
    /// Where the dashboard listens [default: a free port on loopback]
    #[arg(long, value_name = "ADDRESS|off")]
    dashboard: Option<serve::Listen>,
}

#[derive(Serialize, Deserialize)]
struct Ready {
    nodes: Vec<NodeView>,
    dashboard: Option<String>,
    unfinished_jobs: u64,
}

/// What the supervisor tells the `neap up` that started it, on one line.
#[derive(Serialize, Deserialize)]
enum Started {
    Ready(Ready),
    AlreadyRunning,
}

pub async fn up(global: &Global, args: &UpArgs) -> Outcome {
    let dir = LocalDir::find()?;
    if args.supervise {
        _ = rustix::process::setsid();
        let tell = |started: Result<Started, &Failure>| _ = show::try_line(&json!(started).to_string());
        return supervisor::run(&dir, &args.shape, |started| tell(Ok(started)))
            .await
            .inspect_err(|failure| tell(Err(failure)));
    }
    if args.foreground {
        return supervisor::run(&dir, &args.shape, |started| match started {
            Started::Ready(ready) => announce(global, &dir, "is up", &ready),
            Started::AlreadyRunning => show::note(&format!("a cluster is already running in {dir}")),
        })
        .await;
    }
    match detach(&dir)? {
        Started::Ready(ready) => announce(global, &dir, "is up", &ready),
        Started::AlreadyRunning => {
            let client = Client::connect(&Global::default()).await?;
            let running = dir.shape().unwrap_or_default();
            if args.shape != Shape::default() && args.shape != running {
                let problem =
                    format!("a cluster with other options is running in {dir}: stop it with `neap down` first");
                return Err(Code::Conflict.because(problem).into());
            }
            announce(global, &dir, "is already up", &supervisor::ready(&client, &running).await?);
        }
    }
    Ok(exit::DONE)
}

fn detach(dir: &LocalDir) -> Result<Started, Failure> {
    dir.create()?;
    let program = serve::this_program()?;
    let mut command = Command::new(&program);
    command.args(env::args_os().skip(1)).arg("--supervise").env("NEAP_DIR", dir.root());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(dir.open_log("up")?);
    // On cgroup v2 the cluster can use this process's group only if it is the first to leave it.
    neap_node::isolation::make_way();
    let mut supervisor = command.spawn().map_err(Failure::io("run", &program))?;
    let line = supervisor.stdout.take().and_then(|said| BufReader::new(said).lines().next()?.ok());
    let silent = || Failure::broken(format!("the cluster did not start: see {}", dir.log("up").display()));
    line.and_then(|line| serde_json::from_str(&line).ok()).ok_or_else(silent)?
}

fn announce(global: &Global, dir: &LocalDir, verb: &str, Ready { nodes, dashboard, unfinished_jobs }: &Ready) {
    let ready: Vec<&NodeView> = nodes.iter().filter(|node| node.state.is_present()).collect();
    if global.json {
        show::json(&json!({ "dir": dir.to_string(), "nodes": ready, "dashboard": dashboard }));
    } else {
        let each = ready.first().map(|node| format!(" of {}, with isolation {}", node.capacity, node.isolation));
        show::line(&format!("neap {verb} in {dir}: {}{}", show::count(ready.len() as u64, "node"), show::cell(each)));
        dashboard.iter().for_each(|address| show::line(&format!("its dashboard is at {address}")));
        if *unfinished_jobs > 0 {
            show::line(&format!("it goes on with {}: see `neap ps`", show::count(*unfinished_jobs, "unfinished job")));
        }
    }
    if ready.iter().any(|node| node.isolation == Isolation::None) {
        show::note(
            "warning: isolation is none, so memory limits are polled and CPU is not shared out by size. To give the \
             cluster a cgroup, start it with `systemd-run --user --scope -p Delegate=yes neap up`",
        );
    }
}

pub async fn down(global: &Global) -> Outcome {
    let dir = LocalDir::find()?;
    if !global.is_local() {
        return Err(Failure::usage(
            "`down` stops only the local cluster: leave out --url and --creds, and their variables",
        ));
    }
    let mut stopping = pin!(stop::cluster(&dir));
    let stopped = match timeout(Duration::from_secs(2), &mut stopping).await {
        Ok(stopped) => stopped,
        Err(_) => {
            show::note("waiting for tasks to stop; each gets SIGKILL after its stop timeout");
            stopping.await
        }
    };
    if global.json {
        show::json(&json!({ "stopped": stopped }));
    } else {
        show::line(&if stopped { "neap is down".into() } else { format!("no cluster is running in {dir}") });
    }
    Ok(exit::DONE)
}
