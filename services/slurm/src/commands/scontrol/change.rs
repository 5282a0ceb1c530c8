//! The verbs of `scontrol` that change a job.

use neap_client::Client;
use neap_messages::{
    Indices,
    control::{Control, JobChange},
    resize::SizeChange,
};

use crate::{
    cluster,
    failure::Failure,
    records::{JobState, Query, Record},
    syntax::{
        digits,
        job_id::{Selection, selections},
        time,
    },
};

pub async fn steer(verb: &str, words: &[String]) -> Result<(), Failure> {
    let ids: Vec<String> = words.iter().map(|word| word.rsplit('=').next().unwrap_or(word).to_owned()).collect();
    let named = selections(&ids).map_err(Failure::new)?;
    if named.is_empty() {
        return Err(Failure::new(format!("too few arguments for keyword:{verb}")));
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

/// neap has one suspension for tasks that wait and tasks that run. Slurm has a verb for each, which leaves the others alone.
async fn steer_job(client: &Client, verb: &str, records: &[Record]) -> Result<(), Failure> {
    let (id, request) = (records[0].job.view.id, records[0].request());
    if verb == "requeue" && !request.may_requeue && !request.folder.is_empty() {
        return Err(Failure::new(format!(
            "Requested operation is presently disabled for job {id}: it has --no-requeue"
        )));
    }
    let states: &[JobState] = match verb {
        "suspend" => &[JobState::Running],
        "resume" => &[JobState::Suspended],
        "requeue" => &[JobState::Running, JobState::Suspended],
        _ => &[JobState::Pending],
    };
    let concerned: Vec<&Record> = records.iter().filter(|record| states.contains(&record.state)).collect();
    if concerned.is_empty() {
        return nothing_to_steer(client, verb, records).await;
    }
    let mut tasks: Option<Indices> = None;
    for indices in concerned.iter().filter_map(|record| record.tasks()) {
        tasks.get_or_insert_default().add_all(&indices);
    }
    let control = match verb {
        "release" | "resume" => Control::Continue { tasks },
        "requeue" => Control::Requeue { tasks },
        _ => Control::Suspend { tasks },
    };
    client.control(id, control).await?;
    Ok(())
}

async fn nothing_to_steer(client: &Client, verb: &str, records: &[Record]) -> Result<(), Failure> {
    let view = &records[0].job.view;
    let has_failed = |record: &&Record| {
        record.state.is_final() && !matches!(record.state, JobState::Completed | JobState::Cancelled)
    };
    let failed = records.iter().filter(has_failed).count() as u64;
    // A retry takes all of a job's failed tasks.
    if verb == "requeue" && failed > 0 && (failed == view.counts.failed || !records[0].request().is_array) {
        client.retry(view.id, SizeChange::default()).await?;
        return Ok(());
    }
    let is_unfinished = records.iter().any(|record| !record.state.is_final());
    if is_unfinished && ["hold", "uhold", "release"].contains(&verb) {
        return Ok(());
    }
    Err(Failure::cannot(format!("{verb} job {}", records[0].id()), format!("it is {}", records[0].state.name())))
}

pub async fn update(words: &[String]) -> Result<(), Failure> {
    let mut named: Option<Selection> = None;
    let mut change = JobChange::default();
    for word in words.iter().filter(|word| !word.eq_ignore_ascii_case("job")) {
        let (key, value) = word.split_once('=').unwrap_or(("jobid", word));
        let bad = |advice: String| Failure::new(format!("{word}: {advice}"));
        match key.to_ascii_lowercase().as_str() {
            "job" | "jobid" => named = Some(value.parse().map_err(bad)?),
            "timelimit" => change.time_limit = Some(time::limit(value).map_err(bad)?),
            "partition" => change.queue = Some(value.parse().map_err(Failure::new)?),
            "arraytaskthrottle" => {
                change.max_parallel = Some(digits(value).ok_or_else(|| bad("write a number".into()))?)
            }
            _ => {
                return Err(Failure::unsupported(
                    format!("update of {key}"),
                    "it has TimeLimit, Partition and ArrayTaskThrottle",
                ));
            }
        }
    }
    match named {
        None => Err(Failure::new("No valid entity in update command: name a job with JobId=")),
        Some(Selection { tasks: Some(_), .. }) => {
            Err(Failure::unsupported("update of one task", "name the whole array"))
        }
        Some(Selection { job, .. }) => {
            cluster::connect().await?.control(job, Control::Update { change }).await?;
            Ok(())
        }
    }
}
