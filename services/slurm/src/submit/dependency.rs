//! `--dependency`.

use neap_client::{Client, Dependency, Submission};
use neap_messages::{Code, JobId, State, admin::TaskFilter, search::JobFilter};

use crate::{cluster, failure::Failure, options::JobOptions, request::Request, syntax::job_id::Selection};

pub async fn add(
    client: &Client,
    mut submission: Submission,
    options: &JobOptions,
    name: &str,
) -> Result<Submission, Failure> {
    let text = options.dependency.as_deref().unwrap_or_default();
    if text.contains('?') {
        return Err(Failure::unsupported("--dependency with ?", "a job can wait only for all of its dependencies"));
    }
    // A bare id goes with the type before it, as in `afterok:1,2`.
    let mut dependency = Dependency::End;
    for entry in text.split(',').filter(|entry| !["", "0"].contains(entry)) {
        if entry.eq_ignore_ascii_case("singleton") {
            for other in unfinished_named(client, name).await? {
                submission = submission.depend(Dependency::End, other);
            }
            continue;
        }
        let mut ids = entry;
        if !entry.starts_with(|c: char| c.is_ascii_digit()) {
            let (word, rest) = entry.split_once(':').unwrap_or((entry, ""));
            dependency = named(word)?;
            ids = rest;
        }
        for id in ids.split(':') {
            let other: Selection =
                id.parse().map_err(|_| problem(&format!("{entry} needs job ids, like afterok:29")))?;
            check(client, &other).await?;
            submission = submission.depend(dependency, other.job);
        }
    }
    Ok(submission)
}

fn problem(text: &str) -> Failure {
    Failure::new(format!("Job dependency problem: {text}"))
}

fn named(word: &str) -> Result<Dependency, Failure> {
    match word.to_ascii_lowercase().as_str() {
        "afterok" => Ok(Dependency::Success),
        "afterany" => Ok(Dependency::End),
        "afternotok" => Ok(Dependency::Failure),
        "aftercorr" => Ok(Dependency::EachTask),
        _ => Err(Failure::unsupported(
            format!("--dependency {word}"),
            "it has afterok, afterany, afternotok, aftercorr and singleton",
        )),
    }
}

/// The job must exist. Some of its tasks can stand for it only if it has no others.
async fn check(client: &Client, other: &Selection) -> Result<(), Failure> {
    let filter =
        TaskFilter { except: other.tasks.clone().unwrap_or_default(), limit: Some(1), ..TaskFilter::default() };
    match client.tasks(other.job, filter).await {
        Ok(others) if other.tasks.is_some() && !others.tasks.is_empty() => Err(Failure::unsupported(
            "--dependency on one task of an array",
            "wait for the whole array, or for each task with aftercorr",
        )),
        Ok(_) => Ok(()),
        Err(refusal) if refusal.code == Code::NotFound => Err(problem(&refusal.message)),
        Err(refusal) => Err(refusal.into()),
    }
}

async fn unfinished_named(client: &Client, name: &str) -> Result<Vec<JobId>, Failure> {
    let mut filter = JobFilter::default();
    filter.users = vec![cluster::own_user()?];
    filter.states = vec![State::Pending, State::Running];
    filter.name = Some(super::neap_name(name).to_string());
    let jobs = client.find_jobs(filter).await?;
    Ok(jobs.iter().filter(|job| Request::of(job).name == name).map(|job| job.id).collect())
}
