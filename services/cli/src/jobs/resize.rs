//! `neap resize`.

use std::{
    str::FromStr,
    time::{Duration, Instant},
};

use clap::{ArgGroup, Args};
use neap_client::Client;
use neap_messages::{
    BadValue, ClassChoice, Code, Cpu, JobRef, Memory, Millis, Refusal, TaskIndex, Token,
    admin::{LONGEST_WAIT, Resize, Resized},
    resize::{Resizing, SizeChange, Span},
};
use neap_node::local::{Answer, Request};
use neap_ops::agent_socket::AgentSocket;

use crate::{
    failure::{Failure, Outcome, exit},
    flags::{SocketArgs, TaskRef},
    global::Global,
    print,
};

#[derive(Args)]
#[command(group = ArgGroup::new("size").required(true).multiple(true))]
pub struct ResizeArgs {
    /// JOB/INDEX, JOB for all its tasks, or self from within a task
    #[arg(value_name = "TASK")]
    target: Target,
    /// Memory: a limit like 2G, or an elastic range like 256M..8G
    #[arg(long, value_name = "M", group = "size", allow_hyphen_values = true)]
    mem: Option<Span<Memory>>,
    /// CPU: a share like 2, or an elastic range like 0.5..4
    #[arg(long, value_name = "C", group = "size", allow_hyphen_values = true)]
    cpu: Option<Span<Cpu>>,
    /// Promote it to guaranteed, demote it to opportunistic, or let it be any
    #[arg(long, value_name = "K", group = "size")]
    class: Option<ClassChoice>,
    /// Withdraw the request after this long, with exit code 124
    #[arg(long, value_name = "T")]
    timeout: Option<Millis>,
    /// Return at once; the request stands
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    #[command(flatten)]
    socket: SocketArgs,
}

#[derive(Clone)]
enum Target {
    Own,
    Task(TaskRef),
}

impl FromStr for Target {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if text == "self" { Ok(Self::Own) } else { text.parse().map(Self::Task) }
    }
}

/// Where the request goes. A task that resizes itself asks its node's agent, which needs no credentials.
enum Route {
    Socket(AgentSocket),
    Admin(Box<Client>, JobRef, Option<TaskIndex>),
}

impl Route {
    async fn ask(&mut self, request: Token, resizing: Resizing, wait: Duration) -> Result<Resized, Refusal> {
        let wait = wait.into();
        match self {
            Self::Socket(socket) => match socket.ask(&Request::Resize { request, resizing, wait }).await? {
                Answer::Resized(resized) => Ok(*resized),
                other => Err(Code::Invalid.because(format!("the node's agent answered {other:?}"))),
            },
            Self::Admin(client, job, index) => {
                let resize = Resize { request: Some(request), job: job.clone(), index: *index, resizing, wait };
                let resized = client.ask(resize).await?;
                // Later requests use the id, because a newer job may take the name.
                *job = resized.id.into();
                Ok(resized)
            }
        }
    }
}

pub async fn resize(global: &Global, args: &ResizeArgs) -> Outcome {
    let resizing = Resizing { size: SizeChange::new(args.cpu, args.mem).in_class(args.class), ..Resizing::default() };
    resizing.size.validate()?;
    let mut route = match &args.target {
        Target::Own => Route::Socket(args.socket.find(None)?),
        Target::Task(task) => {
            let index = task.index()?;
            Route::Admin(global.connect().await?.into(), task.job.clone(), index)
        }
    };
    let patience = if args.no_wait { Duration::ZERO } else { args.timeout.map_or(Duration::MAX, Millis::duration) };
    let request = Token::random();
    let began = Instant::now();
    let left = || patience.saturating_sub(began.elapsed());
    let mut resized = route.ask(request, resizing, left().min(LONGEST_WAIT.duration())).await?;
    for warning in &resized.warnings {
        print::warning(warning);
    }
    if resized.unapplied > 0 && !left().is_zero() {
        print::note(&describe_wait(&resized));
    }
    while resized.unapplied > 0 && !left().is_zero() {
        resized = route.ask(request, resizing, left().min(LONGEST_WAIT.duration())).await?;
    }
    if resized.unapplied > 0
        && let Some(timeout) = args.timeout
    {
        let withdrawal = Resizing { withdraw: true, ..resizing };
        let task = route.ask(Token::random(), withdrawal, LONGEST_WAIT.duration()).await?.task;
        // The size may have been applied just before the withdrawal arrived.
        let was_applied = resized.tasks <= 1 && task.range.with(&resizing.size) == task.range;
        if !was_applied {
            return Err(Failure::timeout(format!("{}; withdrawn after {timeout}", describe_wait(&resized))));
        }
        resized = Resized { unapplied: 0, task, ..resized };
    }
    if global.json {
        print::json(&resized);
    } else {
        print::line(&summary(&resized));
    }
    Ok(exit::DONE)
}

fn describe_wait(Resized { id, unapplied, task, .. }: &Resized) -> String {
    let others = if *unapplied > 1 { format!(", like {} more", unapplied - 1) } else { String::new() };
    let why = task.holdup.as_ref().map_or(String::new(), |holdup| format!(": {holdup}"));
    format!("task {id}/{} waits for {}{others}{why}", task.index, task.range)
}

fn summary(resized: &Resized) -> String {
    let Resized { id, tasks, task, .. } = resized;
    match tasks {
        _ if resized.unapplied > 0 => describe_wait(resized),
        1 if task.pid.is_none() => format!("task {id}/{} will start with {}", task.index, task.range),
        1 => format!("task {id}/{} has {}", task.index, task.range),
        _ => format!("the {tasks} unfinished tasks of job {id} have {}", task.range),
    }
}
