//! `scancel`.

use clap::Parser;
use neap_client::Client;
use neap_messages::{Attempt, Code, Signal};

use crate::{
    cluster,
    failure::{DONE, FAILED, Failure, Outcome},
    job::{self, signal::Target},
    options::getopt,
    print,
    records::{JobState, Query, Record, States},
    syntax::{
        hostlist,
        job_id::{Selection, selections},
    },
};

/// Cancel neap's jobs, or signal their steps.
#[derive(Parser)]
#[command(name = "scancel")]
struct Arguments {
    /// Send this signal to the job's steps, and let the job go on
    #[arg(short, long)]
    signal: Option<Signal>,
    /// Signal only the batch script
    #[arg(short, long)]
    batch: bool,
    /// Signal every process of the job
    #[arg(short, long)]
    full: bool,
    /// Only jobs with these names
    #[arg(short, long, alias = "jobname", value_delimiter = ',')]
    name: Vec<String>,
    /// Only jobs of these users [default: you, unless jobs are named]
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<String>,
    /// Only your jobs
    #[arg(long)]
    me: bool,
    /// Only jobs in these states
    #[arg(short = 't', long)]
    state: Option<States>,
    /// Only jobs in these queues
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs of these accounts
    #[arg(short = 'A', long, value_delimiter = ',')]
    account: Vec<String>,
    /// Only jobs on these nodes
    #[arg(short = 'w', long)]
    nodelist: Option<String>,
    /// Do not report a job that has ended
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// Jobs, tasks of arrays or steps, like 29, 29_1, 29_[1-3] or 29.0
    ids: Vec<String>,
}

pub async fn run(command_line: &[String]) -> Outcome {
    let arguments: Arguments = getopt::parse(command_line)?;
    let named = selections(&arguments.ids).map_err(Failure::new)?;
    let mut states = arguments
        .state
        .clone()
        .map_or(vec![JobState::Pending, JobState::Running, JobState::Suspended], |states| states.0);
    states.retain(|state| !state.is_final());
    let mut query = Query {
        users: cluster::users_named_exactly(&arguments.user, arguments.me)?,
        names: arguments.name.clone(),
        partitions: arguments.partition.clone(),
        accounts: arguments.account.clone(),
        nodes: hostlist::expand(arguments.nodelist.as_deref().unwrap_or_default()).map_err(Failure::new)?,
        states: Some(states),
        ..Query::default()
    };
    if arguments.nodelist.is_some() && query.nodes.is_empty() {
        return Err(Failure::new("--nodelist names no node"));
    }
    let lists = [&query.names, &query.partitions, &query.accounts, &query.nodes];
    let has_filter = lists.iter().any(|list| !list.is_empty()) || !query.users.is_empty() || arguments.state.is_some();
    if named.is_empty() && !has_filter {
        return Err(Failure::new("No job identification provided"));
    }
    let client = &cluster::connect().await?;
    if named.is_empty() {
        // As with `neap cancel`, an operator reaches the jobs of others only by naming those users.
        if query.users.is_empty() {
            query.users.push(cluster::own_user()?);
        }
        return Ok(act_on_all(client, &arguments, &query.run(client).await?, None).await);
    }
    let mut code = DONE;
    for selection in named {
        let outcome = if has_filter || selection.step.is_some() || !arguments.cancels() {
            query.jobs = vec![selection.clone()];
            act_on_named(client, &arguments, &query, &selection).await
        } else {
            cancel(client, &selection).await
        };
        code = code.max(outcome.unwrap_or_else(|failure| report(&selection.job.to_string(), &failure)));
    }
    Ok(code)
}

impl Arguments {
    fn cancels(&self) -> bool {
        self.signal.is_none_or(|signal| signal.number() == libc::SIGKILL && !self.batch)
    }
}

fn report(id: &str, failure: &Failure) -> u8 {
    print::error(&format!("Kill job error on job id {id}: {}", failure.message));
    FAILED
}

/// A job that has ended, or does not exist, is no error.
async fn cancel(client: &Client, selection: &Selection) -> Outcome {
    match client.cancel(selection.job, selection.tasks.clone()).await {
        Err(refusal) if refusal.code != Code::NotFound => Err(refusal.into()),
        Ok(_) | Err(_) => Ok(DONE),
    }
}

async fn act_on_named(client: &Client, arguments: &Arguments, query: &Query, selection: &Selection) -> Outcome {
    let records = query.run(client).await?;
    if records.is_empty() && !arguments.cancels() && !arguments.quiet {
        return Err(Failure::new("Invalid job id specified"));
    }
    Ok(act_on_all(client, arguments, &records, selection.step.as_deref()).await)
}

async fn act_on_all(client: &Client, arguments: &Arguments, records: &[Record], step: Option<&str>) -> u8 {
    let mut code = DONE;
    // An array's rest is last. It goes first, so that none of it starts in the room that the others leave.
    for record in records.iter().rev() {
        let outcome = if arguments.cancels() && step.is_none() {
            cancel(client, &Selection { job: record.job.view.id, tasks: record.tasks(), step: None }).await
        } else {
            signal(client, arguments, record, step).await
        };
        code = code.max(outcome.unwrap_or_else(|failure| report(&record.id(), &failure)));
    }
    code
}

async fn signal(client: &Client, arguments: &Arguments, record: &Record, step: Option<&str>) -> Outcome {
    if record.state == JobState::Pending {
        return Ok(DONE);
    }
    let Some(task) = &record.task else { return Ok(DONE) };
    let signal = arguments.signal.or(Signal::from_number(libc::SIGKILL)).expect("SIGKILL is a signal");
    let id = record.job.view.id;
    // A job of `neap submit` has neither a script nor steps.
    let has_steps = record.request().is_stored();
    if step.is_some() && !has_steps {
        return Err(Failure::new("Invalid job id specified: the job has no steps"));
    }
    if step.is_none() && (arguments.full || !has_steps) {
        client.signal(id, record.tasks(), signal, arguments.full).await?;
        return Ok(DONE);
    }
    let target = match step {
        Some(step) => step.parse().map_err(Failure::new)?,
        None if arguments.batch => Target::Script,
        None => Target::Steps,
    };
    job::signal::send(client, Attempt { job: id, index: task.index, number: task.attempt }, signal.number(), &target)
        .await?;
    Ok(DONE)
}
