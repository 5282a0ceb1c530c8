//! Finding jobs, and describing them.

use std::collections::BTreeMap;

use neap_ledger::{Job, Promise};
use neap_messages::{
    Code, JobId, JobName, JobRef, Refusal,
    admin::{JobPage, Jobs},
    command::Caller,
    limits,
    search::{FindJobs, JobFilter},
    shorten,
    view::{JobView, Waiting},
};
use wildmatch::WildMatch;

use super::{Views, page, sizes::enough};

/// A command, or a list of ids, is cut to this length.
const MAX_TEXT_LENGTH: usize = 200;

impl Views {
    /// Finds a job by its id or its name. A name means the caller's newest job of that name.
    pub fn find(&self, caller: &Caller, job: &JobRef) -> Result<&Job, Refusal> {
        match job {
            JobRef::Id(id) => self.ledger().job(*id),
            JobRef::Name(name) => self.named(caller, name).next().ok_or_else(|| {
                Code::NotFound.because(format!("you have no job named {job}: `neap ps --all` lists the jobs"))
            }),
        }
    }

    /// Like [`Self::find`], but a name means the caller's unfinished job of that name, and is refused if there are several.
    pub fn find_unfinished(&self, caller: &Caller, job: &JobRef) -> Result<JobId, Refusal> {
        let unfinished: Vec<JobId> = match job {
            JobRef::Id(_) => Vec::new(),
            JobRef::Name(name) => {
                self.named(caller, name).filter(|job| job.ended.is_none()).map(|job| job.id).collect()
            }
        };
        if unfinished.len() > 1 {
            let ids: Vec<String> = unfinished.iter().rev().map(JobId::to_string).collect();
            let ids = shorten(&ids.join(", "), MAX_TEXT_LENGTH);
            return Err(Code::Ambiguous.because(format!("{job} names the unfinished jobs {ids}: give an id")));
        }
        match unfinished.first() {
            Some(id) => Ok(*id),
            None => Ok(self.find(caller, job)?.id),
        }
    }

    /// The caller's jobs that have this name, newest first.
    fn named(&self, caller: &Caller, name: &JobName) -> impl Iterator<Item = &Job> + use<'_> {
        let owner = caller.name.clone();
        let name = Some(name.clone());
        self.ledger().jobs().values().rev().filter(move |job| job.owner == owner && job.spec.name == name)
    }

    pub fn jobs(&self, caller: &Caller, &Jobs { all, from }: &Jobs) -> JobPage {
        let listed = self.ledger().jobs().listed_from(from).filter(|job| all || job.ended.is_none());
        self.job_page(caller, listed)
    }

    pub fn find_jobs(&self, caller: &Caller, FindJobs { filter, from, .. }: &FindJobs) -> Result<JobPage, Refusal> {
        filter.validate()?;
        Ok(self.job_page(caller, self.matching_from(filter, *from)))
    }

    /// The jobs that match a filter which has been validated, by id.
    pub fn matching<'a>(&'a self, filter: &'a JobFilter) -> impl DoubleEndedIterator<Item = &'a Job> {
        self.matching_from(filter, JobId::default())
    }

    fn matching_from<'a>(&'a self, filter: &'a JobFilter, from: JobId) -> impl DoubleEndedIterator<Item = &'a Job> {
        let JobFilter { users, queues, states, suspended, since, active_since, name, .. } = filter;
        let pattern = name.as_deref().map(WildMatch::new_case_insensitive);
        self.ledger().jobs().listed_from(from).filter(move |job| {
            let name = job.spec.name.as_ref().map_or("", JobName::as_str);
            let is_in_state = states.contains(&job.state()) || (*suspended && job.count_suspended() > 0);
            (users.is_empty() || users.contains(&job.owner))
                && (queues.is_empty() || queues.iter().any(|queue| queue.covers(&job.spec.queue)))
                && (!filter.names_a_state() || is_in_state)
                && since.is_none_or(|since| job.submitted >= since)
                && active_since.zip(job.ended).is_none_or(|(since, ended)| ended >= since)
                && pattern.as_ref().is_none_or(|pattern| pattern.matches(name))
        })
    }

    fn job_page<'a>(&'a self, caller: &Caller, listed: impl Iterator<Item = &'a Job>) -> JobPage {
        let (jobs, next) = page(listed, limits::PAGE_ITEMS);
        let reasons = self.ledger().why_each_waits(&jobs, &self.loads);
        let next = jobs.get(reasons.len()).copied().or(next).map(|job| job.id);
        let jobs = jobs.into_iter().zip(reasons).map(|(job, waiting)| self.describe(caller, job, waiting)).collect();
        JobPage { jobs, next }
    }

    pub fn job_view(&self, caller: &Caller, job: &Job) -> JobView {
        self.describe(caller, job, self.why_waiting(job))
    }

    fn describe(&self, caller: &Caller, job: &Job, waiting: Option<Waiting>) -> JobView {
        // The command, and what may be made from it, is only for the job's owner.
        let is_owner = caller.owns(&job.owner);
        let image = if is_owner { job.options.image.as_ref() } else { None };
        JobView {
            gang: job.options.gang,
            failed_member: job.progress.gang.as_ref().and_then(|gang| gang.cause),
            image: image.map(|image| shorten(&image.reference, MAX_TEXT_LENGTH)),
            image_digest: image.map(|image| image.digest.clone()),
            requires: job.options.requires.clone(),
            id: job.id,
            name: job.spec.name.clone(),
            owner: job.owner.clone(),
            queue: job.spec.queue.clone(),
            priority: job.spec.priority,
            state: job.state(),
            counts: job.counts(),
            master: job.spec.master,
            note: job.note().cloned().or_else(|| self.note_on_skipped(job)),
            time_limit: job.spec.work.launch.time_limit,
            max_parallel: job.spec.work.max_parallel,
            suspended: job.count_suspended(),
            size: job.spec.work.size.with(&job.progress.resized.sum),
            peak: job.progress.peak.clone(),
            cpu_time: job.progress.cpu_time,
            enough: enough(job),
            command: is_owner.then(|| shorten(&job.spec.work.launch.without_env().command.join(" "), MAX_TEXT_LENGTH)),
            submitted: job.submitted,
            ended: job.ended,
            waiting,
            held_back: self.held_back(job),
            kind: if is_owner { job.options.kind.clone() } else { None },
            annotations: if is_owner { job.options.annotations.clone() } else { BTreeMap::new() },
        }
    }

    fn note_on_skipped(&self, job: &Job) -> Option<String> {
        let cause = self.ledger().cause_of_skipping(job, job.indices())?;
        Some(format!("tasks were cancelled since the same tasks of job {cause} did not succeed"))
    }

    pub fn why_waiting(&self, job: &Job) -> Option<Waiting> {
        self.ledger().why_waiting(job, &self.loads)
    }

    /// Warns of a job that no node can run. Such a job is accepted all the same, because nodes can grow and join.
    pub fn warnings(&self, job: &Job) -> Vec<String> {
        if let Some(why) = self.why_waiting(job).filter(Waiting::is_stuck) {
            return vec![format!("no node can run this job now, so it will wait ({why:#})")];
        }
        match self.ledger().top_out_of_reach(job) {
            Some(Promise { top, least_offer, .. }) if least_offer < top => vec![format!(
                "no node offers {top}, the top of this job's range, so each task is promised only what its node has for \
                 tasks when it starts, and waits for other promised tasks to leave that node: give a lower top to run more at once"
            )],
            Some(Promise { top, .. }) => vec![format!(
                "no node has {top}, the top of this job's range, beside its services, holds and the machine's other programs, so \
                 the job waits until one has: give a lower top to start sooner"
            )],
            None => Vec::new(),
        }
    }
}
