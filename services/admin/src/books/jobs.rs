//! Finding jobs, and describing them.

use neap_ledger::Job;
use neap_messages::{
    Code, JobId, JobName, JobRef, Refusal,
    admin::{JobPage, Jobs},
    command::Caller,
    limits, shorten,
    view::{JobView, Waiting},
};

use super::{Books, page, sizes::enough};

impl Books {
    /// A name means the caller's newest job of that name.
    pub fn find(&self, caller: &Caller, job: &JobRef) -> Result<&Job, Refusal> {
        match job {
            JobRef::Id(id) => self.ledger().job(*id),
            JobRef::Name(name) => self.named(caller, name).next().ok_or_else(|| {
                Code::NotFound.because(format!("you have no job named {job}: `neap ps --all` lists the jobs"))
            }),
        }
    }

    /// For cancelling, a name means the one unfinished job of that name.
    pub fn find_to_cancel(&self, caller: &Caller, job: &JobRef) -> Result<JobId, Refusal> {
        let unfinished: Vec<JobId> = match job {
            JobRef::Id(_) => Vec::new(),
            JobRef::Name(name) => {
                self.named(caller, name).filter(|job| job.ended.is_none()).map(|job| job.id).collect()
            }
        };
        if unfinished.len() > 1 {
            let ids: Vec<String> = unfinished.iter().rev().map(JobId::to_string).collect();
            let ids = shorten(&ids.join(", "), 200);
            return Err(Code::Ambiguous.because(format!("{job} names the unfinished jobs {ids}: cancel them by id")));
        }
        unfinished.first().copied().map_or_else(|| self.find(caller, job).map(|job| job.id), Ok)
    }

    fn named(&self, caller: &Caller, name: &JobName) -> impl Iterator<Item = &Job> + use<'_> {
        let (owner, name) = (caller.name.clone(), Some(name.clone()));
        self.ledger().jobs().values().rev().filter(move |job| job.owner == owner && job.spec.name == name)
    }

    pub fn jobs(&self, caller: &Caller, &Jobs { all, from }: &Jobs) -> JobPage {
        let listed = self.ledger().jobs().range(from..).map(|(_, job)| job).filter(|job| all || job.ended.is_none());
        let (jobs, next) = page(listed, limits::PAGE_ITEMS);
        JobPage { jobs: jobs.into_iter().map(|job| self.job_view(caller, job)).collect(), next: next.map(|job| job.id) }
    }

    pub fn job_view(&self, caller: &Caller, job: &Job) -> JobView {
        JobView {
            requires: Default::default(),
            id: job.id,
            name: job.spec.name.clone(),
            owner: job.owner.clone(),
            queue: job.spec.queue.clone(),
            priority: job.spec.priority,
            state: job.state(),
            counts: job.counts(),
            master: job.spec.master,
            note: job.note().cloned(),
            size: job.spec.work.size.with(&job.resized.sum),
            peak: job.peak.clone(),
            enough: enough(job),
            command: caller.owns(&job.owner).then(|| shorten(&job.spec.work.launch.command.join(" "), 200)),
            submitted: job.submitted,
            ended: job.ended,
            waiting: self.why_waiting(job),
        }
    }

    pub fn why_waiting(&self, job: &Job) -> Option<Waiting> {
        self.ledger().why_waiting(job, &self.loads)
    }

    /// Nodes can grow and join, so work that none can take is accepted all the same.
    pub fn warnings(&self, job: &Job) -> Vec<String> {
        let stuck = self.why_waiting(job).filter(Waiting::is_stuck);
        stuck.map(|why| format!("no node can run this job now, so it will wait ({why:#})")).into_iter().collect()
    }
}
