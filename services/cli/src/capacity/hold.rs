//! `neap hold` and `neap release`.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use clap::{ArgGroup, Args};
use neap_messages::{Code, Cpu, HoldName, Memory, Millis, NodeName, Refusal, Resources, Token, capacity::Grace};
use neap_node::local::{Answer, Claim, Request};
use neap_ops::{Signals, agent_socket::AgentSocket};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::{process::Command, select, time::sleep};

use crate::{
    failure::{Outcome, exit},
    flags::SocketArgs,
    global::Global,
    keyboard, print,
};

/// If the room is not free after this long, the user is told what the command is waiting for.
const EXPLAIN_AFTER: Duration = Duration::from_secs(1);
const POLL_EVERY: Duration = Duration::from_millis(20);
const RELEASE_WITHIN: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(group(ArgGroup::new("size").required(true).multiple(true)), group(ArgGroup::new("span").required(true)))]
pub struct HoldArgs {
    /// The memory to make room for
    #[arg(long, value_name = "M", group = "size")]
    mem: Option<Memory>,
    /// The CPUs to make room for
    #[arg(long, value_name = "C", group = "size")]
    cpu: Option<Cpu>,
    /// Preempt the tasks that are in the way after this long [default: the node's]
    #[arg(long, value_name = "T|never")]
    grace: Option<Grace>,
    /// A name; with --for, the same name renews the hold
    #[arg(long)]
    name: Option<HoldName>,
    /// Print the hold's name, and keep the room for this long
    #[arg(long = "for", value_name = "T", group = "span")]
    lasts: Option<Millis>,
    /// Run this once the room is free, and give the room back when it ends
    #[arg(last = true, value_name = "CMD", group = "span")]
    pub command: Vec<String>,
    #[command(flatten)]
    node: NodeArgs,
}

#[derive(Args)]
struct NodeArgs {
    /// Needed only if several nodes run on this machine
    #[arg(long)]
    node: Option<NodeName>,
    #[command(flatten)]
    socket: SocketArgs,
}

#[derive(Args)]
pub struct ReleaseArgs {
    name: HoldName,
    #[command(flatten)]
    node: NodeArgs,
}

pub async fn hold(global: &Global, args: &HoldArgs) -> Outcome {
    let socket = args.node.socket.find(args.node.node.as_ref())?;
    let unnamed =
        || format!("hold-{:.8}", Token::random().to_string()).parse().expect("hex digits are valid in a name");
    let name = args.name.clone().unwrap_or_else(unnamed);
    let size = Resources::new(args.cpu.unwrap_or_default(), args.mem.unwrap_or_default());
    let claim = Claim { name: name.clone(), size: size.clone(), grace: args.grace, lasts: args.lasts };
    if let Err(refusal) = wait_for_room(&socket, claim).await {
        if refusal.code == Code::Unavailable && args.lasts.is_some() {
            print::note(&format!("the agent may have made the hold all the same; `neap release {name}` ends it"));
        }
        return Err(refusal.into());
    }
    let Some((program, arguments)) = args.command.split_first() else {
        if global.json {
            print::json(&json!({ "name": name, "size": size }));
        } else {
            print::line(name.as_str());
        }
        return Ok(exit::DONE);
    };
    let outcome = run(program, arguments).await;
    // If the release fails, the agent ends the hold when it sees this process end.
    _ = tokio::time::timeout(RELEASE_WITHIN, socket.ask(&Request::Release { name })).await;
    outcome
}

async fn wait_for_room(socket: &AgentSocket, claim: Claim) -> Result<(), Refusal> {
    let request = Request::Hold(claim);
    let began = Instant::now();
    let mut has_explained = false;
    while socket.ask(&request).await? == Answer::Waiting {
        if !has_explained && began.elapsed() > EXPLAIN_AFTER {
            print::note("waiting for tasks to leave the room");
            has_explained = true;
        }
        sleep(POLL_EVERY).await;
    }
    Ok(())
}

/// Runs the command, and passes signals on to it. This process must outlive the command, because the hold ends with it.
async fn run(program: &str, arguments: &[String]) -> Outcome {
    let mut signals = Signals::new()?;
    keyboard::watch()?;
    let mut child = match Command::new(program).args(arguments).spawn() {
        Ok(child) => child,
        Err(error) => {
            print::note(&format!("cannot run {program:?}: {error}"));
            return Ok(if error.kind() == io::ErrorKind::NotFound { exit::NO_SUCH_PROGRAM } else { exit::CANNOT_RUN });
        }
    };
    loop {
        select! {
            status = child.wait() => {
                let status = status.map_err(neap_ops::Error::io("wait for", program.as_ref()))?;
                return Ok(exit_code(status));
            }
            signal = signals.next() => pass_on(signal, child.id()),
        }
    }
}

fn exit_code(status: ExitStatus) -> u8 {
    match (status.code(), status.signal()) {
        (Some(code), _) => code as u8,
        (None, Some(signal)) => exit::killed_by(signal as u8),
        (None, None) => exit::BROKEN,
    }
}

fn pass_on(signal: u8, child: Option<u32>) {
    let Some(signal) = Signal::from_named_raw(signal.into()) else { return };
    // A terminal has sent its SIGINT to the command too, and a second one would tell many programs not to clean up.
    let is_in_foreground = rustix::termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp());
    if signal == Signal::INT && is_in_foreground {
        return;
    }
    if let Some(pid) = child.and_then(|pid| Pid::from_raw(pid as i32)) {
        _ = kill_process(pid, signal);
    }
}

pub async fn release(global: &Global, ReleaseArgs { name, node }: &ReleaseArgs) -> Outcome {
    node.socket.find(node.node.as_ref())?.ask(&Request::Release { name: name.clone() }).await?;
    if global.json {
        print::json(&json!({ "released": name }));
    } else {
        print::line(&format!("released {name}"));
    }
    Ok(exit::DONE)
}
