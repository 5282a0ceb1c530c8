//! A step: the tasks that one `srun` runs inside a job.
//!
//! `srun` [places](placement) the tasks on the job's nodes, and has an [agent] on each of those. The agent on its own node is
//! part of its process. The others are started with `neap exec`, and are [linked](link) through their standard streams. All
//! output, input, signals and [PMI](pmi) pass through `srun`, in its [supervisor].

pub mod agent;
pub mod environment;
mod forwarding;
mod link;
mod placement;
mod pmi;
mod protocol;
pub mod streams;
mod supervisor;

use std::{env, fs::OpenOptions, io::Write, mem};

use neap_messages::codec;

use self::placement::{Share, Wish};
use crate::{
    commands::srun::Arguments,
    failure::{FAILED, Failure, Outcome},
    job::{Job, Status, folder::Registration},
    options::JobOptions,
    pause::Pause,
    print,
};

/// A step that has been placed.
pub struct Step<'a> {
    job: &'a Job,
    arguments: &'a Arguments,
    id: u32,
    shares: Vec<Share>,
    wish: Wish,
}

pub async fn run(job: &Job, arguments: &Arguments) -> Result<Status, Failure> {
    let wish = Wish::new(job, arguments)?;
    let options = &arguments.job;
    if options.begin.is_some() || options.dependency.is_some() || options.hold {
        return Err(Failure::unsupported("--begin, --dependency or --hold for a step", "give it to sbatch"));
    }
    if options.signal.is_some() {
        print::warning("--signal is ignored for a step: give it to sbatch");
    }
    if options.test_only {
        return Ok(Status::SUCCESS);
    }
    // A step inside a step would wait for the CPUs of that one.
    let overlaps = arguments.overlap || env::var_os("SLURM_STEP_ID").is_some();
    let (shares, registration) = wait_for_room(job, &wish, overlaps).await?;
    supervisor::run(&Step { job, arguments, id: registration.id, shares, wish }, registration).await
}

/// The step of an `srun` that has made a job for it. The job ends as the step does.
pub async fn run_as_only_step(command_line: &[String]) -> Outcome {
    let job = Job::expected().await?;
    let mut outcome = OpenOptions::new().write(true).open(job.folder.outcome()?)?;
    let (mut arguments, _) = Arguments::read(command_line)?;
    // These have been applied to the job.
    arguments.job = JobOptions {
        chdir: None,
        export: None,
        time: None,
        begin: None,
        dependency: None,
        hold: false,
        signal: None,
        nodes: None,
        nodelist: None,
        exclude: None,
        ntasks: Some(job.request.layout.tasks),
        ..arguments.job
    };
    let status = run(&job, &arguments).await;
    outcome.write_all(&codec::encode(status.as_ref().unwrap_or(&Status::Exited(FAILED))))?;
    // The job ends when the FIFO is closed, which must not be before this process has its exit code.
    mem::forget(outcome);
    Ok(status?.exit_code())
}

/// The step of an `srun --jobid` from outside the job.
pub async fn run_as_extra_step(command_line: &[String]) -> Outcome {
    let (arguments, _) = Arguments::read(command_line)?;
    Ok(run(&Job::expected().await?, &arguments).await?.exit_code())
}

/// As in Slurm, a step waits while the job's other steps use the CPUs or GPUs that it needs.
async fn wait_for_room(job: &Job, wish: &Wish, overlaps: bool) -> Result<(Vec<Share>, Registration), Failure> {
    let layout = &job.request.layout;
    let Some(in_empty_job) = wish.place(layout, &[]) else {
        return Err(Failure::new(format!(
            "Unable to create step for job {}: More processors requested than permitted. It has {} × [{}]",
            job.plain_id(),
            layout.nodes,
            layout.size(job.request.memory)
        )));
    };
    let cannot = |error| Failure::cannot("add a step to the job", error);
    let mut pause = Pause::default();
    loop {
        let mut lock = job.folder.lock_steps().map_err(cannot)?;
        if overlaps {
            return Ok((in_empty_job, job.folder.add_step(&mut lock, &Vec::<Share>::new()).map_err(cannot)?));
        }
        let claimed: Vec<Share> = job.folder.claims::<Vec<Share>>(&lock).concat();
        if let Some(shares) = wish.place(layout, &claimed) {
            let registration = job.folder.add_step(&mut lock, &shares).map_err(cannot)?;
            return Ok((shares, registration));
        }
        drop(lock);
        if pause.is_first() {
            print::note(&format!("Job {} step creation temporarily disabled, retrying", job.plain_id()));
        }
        pause.take().await;
    }
}

impl Step<'_> {
    fn tasks(&self) -> u32 {
        self.wish.tasks
    }

    /// The position in `shares` of the node that has a task.
    fn node_id_of(&self, task: u32) -> usize {
        self.shares.partition_point(|share| share.tasks.end <= task)
    }

    fn node_name(&self, node_id: usize) -> &str {
        &self.job.members[self.shares[node_id].member].node
    }

    /// One task on `srun`'s own node gets `srun`'s streams themselves, with no pipe between.
    fn is_direct(&self) -> bool {
        self.tasks() == 1 && self.shares[0].member == self.job.here && !self.arguments.label
    }

    fn has_pmi(&self) -> bool {
        self.tasks() > 1 && self.arguments.mpi.as_deref() != Some("none")
    }
}
