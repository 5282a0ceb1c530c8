//! `neap suspend`, `continue`, `requeue`, `signal` and `update`.

use std::{num::NonZeroU32, time::Duration};

use clap::Args;
use neap_messages::{
    BadValue, Code, Indices, JobRef, Millis, QueueName, Refusal, Signal,
    control::{Control, Controlled, JobChange},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    failure::{Failure, Outcome, exit},
    flags::TaskRef,
    global::Global,
    print, words,
};

/// The pause after a request that was over the user's limit on commands.
const SLOW_DOWN_FOR: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct TasksArgs {
    /// JOB/INDICES, or JOB for all its tasks
    #[arg(required = true, value_name = "TASK")]
    tasks: Vec<TaskRef>,
}

#[derive(Args)]
pub struct SignalArgs {
    /// JOB/INDICES, or JOB for all its running tasks
    task: TaskRef,
    /// Like USR1, SIGUSR1 or 10
    signal: Signal,
    /// Signal each of a task's processes, and not only its first
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct UpdateArgs {
    job: JobRef,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
struct ChangeArgs {
    /// Among your jobs in a queue, higher goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// The longest that an attempt may run, counted from its start; it holds for running attempts too
    #[arg(long, value_name = "T|none", value_parser = time_limit)]
    time_limit: Option<Millis>,
    /// The queue to move to, with its running tasks
    #[arg(long)]
    queue: Option<QueueName>,
    /// Run at most this many tasks at once; those that are running are left to finish
    #[arg(long, value_name = "N|none", value_parser = max_parallel)]
    max_parallel: Option<u32>,
}

/// The request has 0 for no limit. A typed 0 is refused, since it could as well mean that nothing is to run.
fn time_limit(text: &str) -> Result<Millis, BadValue> {
    if text == "none" {
        return Ok(Millis(0));
    }
    let limit = Some(text.parse()?).filter(|limit| *limit > Millis(0));
    limit.ok_or_else(|| BadValue::new(text, "a time limit", "write none for no limit"))
}

fn max_parallel(text: &str) -> Result<u32, BadValue> {
    if text == "none" {
        return Ok(0);
    }
    let advice = "write a number from 1 up, or none for no limit; `neap suspend` keeps all tasks back";
    text.parse().map(NonZeroU32::get).map_err(|_| BadValue::new(text, "a limit", advice))
}

pub async fn suspend(global: &Global, args: &TasksArgs) -> Outcome {
    control(global, args, "suspended", |tasks| Control::Suspend { tasks }).await
}

pub async fn resume(global: &Global, args: &TasksArgs) -> Outcome {
    control(global, args, "continued", |tasks| Control::Continue { tasks }).await
}

pub async fn requeue(global: &Global, args: &TasksArgs) -> Outcome {
    control(global, args, "requeued", |tasks| Control::Requeue { tasks }).await
}

async fn control(global: &Global, args: &TasksArgs, done: &str, control: fn(Option<Indices>) -> Control) -> Outcome {
    let client = &global.connect().await?;
    let ask = async |task: &TaskRef| client.control(task.job.clone(), control(task.tasks.clone())).await;
    let describe = |job: &Controlled| format!("job {}: {done} {}", job.id, words::count(job.tasks, "task"));
    let jobs = for_each(global, &args.tasks, ask, describe).await?;
    if global.json {
        print::json(&json!({ done: jobs }));
    }
    Ok(exit::DONE)
}

/// Makes a request for each of `tasks`, and prints a line about it, or with `--json` returns its answer. If one is
/// refused, the others are still made.
pub async fn for_each<T>(
    global: &Global,
    tasks: &[TaskRef],
    ask: impl AsyncFn(&TaskRef) -> Result<T, Refusal>,
    describe: impl Fn(&T) -> String,
) -> Result<Vec<T>, Failure> {
    let mut answers = Vec::new();
    let mut refusals = Vec::new();
    for task in tasks {
        let mut answer = ask(task).await;
        while answer.as_ref().is_err_and(|refusal| refusal.code == Code::OverLimit) {
            sleep(SLOW_DOWN_FOR).await;
            answer = ask(task).await;
        }
        match answer {
            Ok(answer) if global.json => answers.push(answer),
            Ok(answer) => print::line(&describe(&answer)),
            Err(refusal) if refusal.code.is_outage() => return Err(refusal.into()),
            Err(refusal) => refusals.push(refusal),
        }
    }
    if let Some(first) = refusals.first() {
        let messages: Vec<String> = refusals.iter().map(Refusal::to_string).collect();
        return Err(first.code.because(messages.join("; ")).into());
    }
    Ok(answers)
}

pub async fn signal(global: &Global, SignalArgs { task, signal, all }: &SignalArgs) -> Outcome {
    let done = global.connect().await?.signal(task.job.clone(), task.tasks.clone(), *signal, *all).await?;
    if global.json {
        print::json(&done);
    } else {
        print::line(&format!("job {}: sent {signal} to {}", done.id, words::count(done.tasks, "task")));
    }
    Ok(exit::DONE)
}

pub async fn update(global: &Global, UpdateArgs { job, change: args }: &UpdateArgs) -> Outcome {
    let mut change = JobChange::default();
    change.priority = args.priority;
    change.time_limit = args.time_limit;
    change.queue.clone_from(&args.queue);
    change.max_parallel = args.max_parallel;
    let done = global.connect().await?.control(job.clone(), Control::Update { change: change.clone() }).await?;
    if global.json {
        print::json(&done);
    } else {
        print::line(&format!("job {}: {change}", done.id));
    }
    Ok(exit::DONE)
}
