//! The verbs of `scontrol` that change a job.

use std::env;

use clap::ValueEnum;
use neap_client::Client;
use neap_messages::{
    Indices, JobId, Millis,
    control::{Control, JobChange},
    resize::SizeChange,
};

use crate::{
    cluster,
    failure::Failure,
    print,
    records::{JobState, Query, Record},
    request,
    signals::Signals,
    syntax::{
        digits,
        job_id::{Selection, selections},
        time,
    },
};

/// neap has one suspension for tasks that wait and tasks that run. Slurm has verbs for each, which leave the others alone.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Verb {
    #[value(alias = "uhold")]
    Hold,
    Release,
    Suspend,
    Resume,
    Requeue,
}

impl Verb {
    fn applies_to(self, state: JobState) -> bool {
        match self {
            Self::Hold | Self::Release => state == JobState::Pending,
            Self::Suspend => state == JobState::Running,
            Self::Resume => state == JobState::Suspended,
            Self::Requeue => matches!(state, JobState::Running | JobState::Suspended),
        }
    }

    fn control(self, tasks: Option<Indices>) -> Control {
        match self {
            Self::Hold | Self::Suspend => Control::Suspend { tasks },
            Self::Release | Self::Resume => Control::Continue { tasks },
            Self::Requeue => Control::Requeue { tasks },
        }
    }
}

pub async fn steer(verb: Verb, words: &[String]) -> Result<(), Failure> {
    let ids: Vec<String> = words.iter().map(|word| word.rsplit('=').next().unwrap_or(word).to_owned()).collect();
    let named = selections(&ids).map_err(Failure::new)?;
    if named.is_empty() {
        return Err(Failure::new("too few arguments: name a job"));
    }
    // A job that requeues itself stops this process too, and submitit would take that for a failure.
    if verb == Verb::Requeue && env::var_os(request::VARIABLE).is_some() {
        Signals::catch(&[libc::SIGTERM])?;
    }
    let client = &cluster::connect().await?;
    for selection in named {
        let id = selection.job;
        let records = Query { jobs: vec![selection], ..Query::default() }.run(client).await?;
        if records.is_empty() {
            return Err(Failure::new(format!("Invalid job id specified for job {id}")));
        }
        steer_job(client, verb, &records).await?;
    }
    Ok(())
}

async fn steer_job(client: &Client, verb: Verb, records: &[Record]) -> Result<(), Failure> {
    let first = &records[0];
    let id = first.job.view.id;
    if verb == Verb::Requeue && first.request().is_stored() && !first.request().may_requeue {
        return Err(Failure::new(format!(
            "Requested operation is presently disabled for job {id}: it has --no-requeue"
        )));
    }
    let has_retried = verb == Verb::Requeue && retry_failed(client, records).await?;
    let concerned: Vec<&Record> = records.iter().filter(|record| verb.applies_to(record.state)).collect();
    if concerned.is_empty() {
        let is_unfinished = records.iter().any(|record| !record.state.is_final());
        if has_retried || (is_unfinished && matches!(verb, Verb::Hold | Verb::Release)) {
            return Ok(());
        }
        return Err(Failure::new(format!(
            "that cannot be done to job {}, which is {}",
            first.id(),
            first.state.name()
        )));
    }
    let mut tasks: Option<Indices> = None;
    for indices in concerned.iter().filter_map(|record| record.tasks()) {
        tasks.get_or_insert_default().add_all(&indices);
    }
    client.control(id, verb.control(tasks)).await?;
    Ok(())
}

/// Returns whether any of the records had failed.
async fn retry_failed(client: &Client, records: &[Record]) -> Result<bool, Failure> {
    let view = &records[0].job.view;
    let failed = records.iter().filter(|record| record.state.has_failed()).count() as u64;
    if failed == 0 {
        return Ok(false);
    }
    if records[0].request().is_array && failed < view.counts.failed {
        return Err(Failure::unsupported("a requeue of only some of an array's failed tasks", "name the whole array"));
    }
    client.retry(view.id, SizeChange::default()).await?;
    Ok(true)
}

pub async fn update(words: &[String]) -> Result<(), Failure> {
    let mut named: Option<Selection> = None;
    let mut time_limit = None;
    let mut change = JobChange::default();
    for word in words.iter().filter(|word| !word.eq_ignore_ascii_case("job")) {
        let (key, value) = word.split_once('=').unwrap_or(("jobid", word));
        let bad = |advice: String| Failure::new(format!("{word}: {advice}"));
        match key.to_ascii_lowercase().as_str() {
            "job" | "jobid" => named = Some(value.parse().map_err(bad)?),
            "timelimit" => time_limit = Some(value),
            "nice" => {
                change.priority = Some(value.parse::<i32>().map_err(|_| bad("write a number".into()))?.saturating_neg())
            }
            // Scripts change these while they run, and must not fail for that.
            "name" | "jobname" | "comment" | "mailtype" | "mailuser" => {
                print::warning(&format!("{key} stays as it is"))
            }
            "partition" => change.queue = Some(value.parse().map_err(Failure::new)?),
            "arraytaskthrottle" => {
                change.max_parallel = Some(digits(value).ok_or_else(|| bad("write a number".into()))?)
            }
            _ => {
                return Err(Failure::unsupported(
                    format!("update of {key}"),
                    "it has TimeLimit, Nice, Partition and ArrayTaskThrottle",
                ));
            }
        }
    }
    let named = named.ok_or_else(|| Failure::new("No valid entity in update command: name a job with JobId="))?;
    if named.tasks.is_some() {
        return Err(Failure::unsupported("update of one task", "name the whole array"));
    }
    let client = &cluster::connect().await?;
    if let Some(text) = time_limit {
        change.time_limit = Some(new_time_limit(client, named.job, text).await?);
    }
    if change != JobChange::default() {
        client.control(named.job, Control::Update { change }).await?;
    }
    Ok(())
}

/// With a sign in front, the time is added to the job's limit, or taken from it.
async fn new_time_limit(client: &Client, job: JobId, text: &str) -> Result<Millis, Failure> {
    let bad = |advice: &str| Failure::new(format!("TimeLimit={text}: {advice}"));
    let time = time::limit(text.strip_prefix(['+', '-']).unwrap_or(text)).map_err(|advice| bad(&advice))?;
    if !text.starts_with(['+', '-']) {
        return Ok(time);
    }
    let before = client.job(job).await?.time_limit.ok_or_else(|| bad("the job has no time limit"))?;
    let after = if text.starts_with('+') { before.0.saturating_add(time.0) } else { before.0.saturating_sub(time.0) };
    if after == 0 { Err(bad("that would leave no time")) } else { Ok(Millis(after)) }
}
