//! Submitting a job: its profile and dependencies are looked up, its inputs are uploaded, and then the job is sent.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use neap_images::RegistryLogin;
use neap_messages::{
    Code, JobRef, JobSpec, KindName, Label, Lines, Login, Piece, PortName, ProfileName, Refusal, ResourceName,
    Shipment, Timestamp, Token,
    admin::{Profiles, Ship, Submit, Submitted, Upload},
    codec,
    control::Warn,
    gang::Gang,
    inbox::Request,
    limits,
    protection::Private,
    resize::{SizeChange, SizeRange},
    streams::LiveInput,
    task_login::TaskLogin,
    upgrade::{Capability, JobOptions, NodeChoice, SubmitWithOptions},
};

use crate::{
    client::Client,
    image::{ImageOptions, ResolvedImage},
    lines::LineTasks,
    ship,
    window::Window,
};

const RENUMBERED: &str = "the input has too many scattered blank lines to number the tasks by their lines: \
                          they are numbered from 1, without the blank lines";

/// The parts of a task's size that a user has named. The other parts come from a profile, or from the default size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SizeRequest {
    change: SizeChange,
    counted: BTreeMap<ResourceName, u64>,
}

impl SizeRequest {
    /// `change` has CPU, memory and class. `counted` has resources such as GPUs, and a count of 0 takes one away.
    pub fn new(change: SizeChange, counted: BTreeMap<ResourceName, u64>) -> Self {
        Self { change, counted }
    }

    /// Returns `base` with the named parts replaced.
    pub fn applied_to(&self, base: &SizeRange) -> SizeRange {
        let mut size = base.with(&self.change);
        size.least.counted.extend(self.counted.clone());
        size.least.counted.retain(|_, count| *count > 0);
        size
    }
}

/// What of another job a job waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dependency {
    /// Its success.
    Success,
    /// Its end, whatever that is.
    End,
    /// That it fails or is cancelled.
    Failure,
    /// Each task waits for the success of the task with the same index.
    EachTask,
}

/// A job that is ready for [`Client::submit`]. Building one needs no cluster.
#[derive(Clone)]
pub struct Submission {
    spec: JobSpec,
    options: JobOptions,
    profile: Option<(ProfileName, SizeRequest)>,
    after: Vec<(Dependency, JobRef)>,
    lines: Option<LineTasks>,
    warnings: Vec<String>,
    archive: Vec<Piece>,
    registry_login: Option<RegistryLogin>,
}

impl Submission {
    /// A job that is submitted as `spec` says.
    pub fn new(spec: JobSpec) -> Self {
        Self {
            spec,
            options: JobOptions::default(),
            profile: None,
            after: Vec::new(),
            lines: None,
            warnings: Vec::new(),
            archive: Vec::new(),
            registry_login: None,
        }
    }

    /// The job so far. The size of its profile and the ids of [`Self::after`] are filled in when it is submitted.
    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    /// Takes the tasks' size from a profile, except for the parts that `overrides` names.
    #[must_use]
    pub fn profile(mut self, name: ProfileName, overrides: SizeRequest) -> Self {
        self.profile = Some((name, overrides));
        self
    }

    /// Starts the job once another, given by name or id, has succeeded. If that one does not, this one is cancelled.
    #[must_use]
    pub fn after(self, job: impl Into<JobRef>) -> Self {
        self.depend(Dependency::Success, job)
    }

    /// Has the job wait for another in any of the ways. It starts once all its dependencies are met.
    #[must_use]
    pub fn depend(mut self, dependency: Dependency, job: impl Into<JobRef>) -> Self {
        self.after.push((dependency, job.into()));
        self
    }

    /// Starts the job no earlier than this.
    #[must_use]
    pub fn not_before(mut self, time: Timestamp) -> Self {
        self.options.not_before = Some(time);
        self
    }

    /// Starts nothing until the job is continued.
    #[must_use]
    pub fn suspended(mut self) -> Self {
        self.options.suspended = true;
        self
    }

    /// Signals each task's first process some time before a time limit or a preemption.
    #[must_use]
    pub fn warn(mut self, warn: Warn) -> Self {
        self.options.warn = Some(warn);
        self.require(Capability::JOB_CONTROL)
    }

    /// Gives the job's one task a pipe or a terminal, to which the caller writes through [`Client::first_process`].
    #[must_use]
    pub fn live_input(mut self, input: LiveInput) -> Self {
        self.options.live_input = Some(input);
        self.require(Capability::STREAMS)
    }

    /// Has the job's tasks run all together or not at all.
    #[must_use]
    pub fn gang(mut self, gang: Gang) -> Self {
        self.options.gang = Some(gang);
        self.require(Capability::GANGS)
    }

    /// Gives each task a free port, whose number it finds in the name's [variable](PortName::variable).
    #[must_use]
    pub fn port(mut self, name: PortName) -> Self {
        self.options.ports.insert(name);
        self.require(Capability::GANGS)
    }

    /// Runs the tasks in an image. The job's command follows the image's entry point, and may be empty, for the image's own.
    /// Call it once, and after [`Self::ship`].
    pub fn image(mut self, image: &ResolvedImage, options: ImageOptions) -> Result<Self, Refusal> {
        let launch = Arc::make_mut(&mut self.spec.work.launch);
        self.options.image = Some(Box::new(image.apply(launch, options, &mut self.warnings)?));
        self.registry_login = image.login.clone();
        self.fit_task_list();
        Ok(self.require(Capability::IMAGES))
    }

    /// Checks all that can be checked without the cluster.
    pub fn validate(&self) -> Result<(), Refusal> {
        self.spec.validate()?;
        self.options.validate_for(&self.spec)
    }

    /// Places the tasks only on nodes that have this capability. A cluster whose upgrade from 0.1.0 is not finished
    /// refuses such a job with `Conflict`.
    #[must_use]
    pub fn require(mut self, capability: Capability) -> Self {
        self.options.requires.insert(capability);
        self
    }

    /// Has the tasks start with the memory that the owner's other tasks of this kind have needed.
    #[must_use]
    pub fn kind(mut self, kind: KindName) -> Self {
        self.options.kind = Some(kind);
        self
    }

    /// Keeps the tasks to some nodes, or off some.
    #[must_use]
    pub fn nodes(mut self, choice: NodeChoice) -> Self {
        self.options.nodes = Some(Box::new(choice));
        self
    }

    /// Has the top of the range of memory promised, also if the tasks run again after an interruption.
    #[must_use]
    pub fn promise_top(mut self) -> Self {
        self.options.promise_top = true;
        self
    }

    /// Lets a task's other processes live on when the kernel kills one at the memory limit. The attempt still ends as `oom`.
    #[must_use]
    pub fn outlive_oom(mut self) -> Self {
        self.options.outlives_oom = true;
        self
    }

    /// Keeps a text with the job. The job's owner finds it under `key` in the job's view.
    #[must_use]
    pub fn annotate(mut self, key: Label, text: String) -> Self {
        self.options.annotations.insert(key, text);
        self
    }

    /// Gives each task a `/dev/shm` of its own, a scratch folder, or both. They go when the task ends.
    #[must_use]
    pub fn private(mut self, private: Private) -> Self {
        self.options.private = private;
        if private.is_empty() { self } else { self.require(Capability::PRIVATE_FOLDERS) }
    }

    /// Gives each task the shipped file [`JobOptions::STDIN_FILE`] as its standard input.
    #[must_use]
    pub fn shipped_stdin(mut self) -> Self {
        self.options.stdin = true;
        self.require(Capability::STANDARD_INPUT)
    }

    /// Gives each task a file with credentials, as a job's own master needs. With `None`, those are the task's own login.
    #[must_use]
    pub fn login(mut self, login: Option<Login>) -> Self {
        if login.is_none() {
            self = self.require(Capability::TASK_LOGIN);
        }
        Arc::make_mut(&mut self.spec.work.launch).login = Some(login.unwrap_or_else(TaskLogin::request));
        self
    }

    /// Replaces the job's tasks with one for each line, which the task gets as `NEAP_LINE`.
    #[must_use]
    pub fn each_line(mut self, lines: LineTasks) -> Self {
        self.lines = Some(lines);
        self.refer_to_lines();
        self.fit_task_list();
        self
    }

    fn refer_to_lines(&mut self) {
        let Some(lines) = &self.lines else { return };
        let pages = lines.page_starts();
        Arc::make_mut(&mut self.spec.work.launch).lines = Some(Lines { upload: Token::random(), pages });
        self.spec.work.tasks = lines.tasks.clone();
    }

    /// Each blank line lengthens the job's list of indices. If the job is too large for that, the gaps are closed. This follows
    /// every step that makes the job larger.
    fn fit_task_list(&mut self) {
        if let Some(lines) = &mut self.lines
            && codec::encode(&self.spec.work).len() > limits::JOB_BYTES
            && lines.close_gaps()
        {
            self.refer_to_lines();
            self.warnings.push(RENUMBERED.into());
        }
    }

    /// Reads files and folders into memory, to send them along. Each task runs in a private folder that holds a copy of
    /// each path under its last name. A path that ends in `/.` stands for the contents of that folder.
    ///
    /// Give all paths in one call, since a second call replaces the first. With no paths, nothing changes.
    pub fn ship(mut self, paths: &[PathBuf]) -> Result<Self, Refusal> {
        if paths.is_empty() {
            return Ok(self);
        }
        self.archive = ship::pack(paths)?;
        let pieces = self.archive.len() as u32;
        Arc::make_mut(&mut self.spec.work.launch).ship = Some(Shipment { upload: Token::random(), pieces });
        self.fit_task_list();
        Ok(self)
    }
}

impl Client {
    /// Submits a job, and returns its id with any warnings for the user. The job is created once, however often the
    /// request has to be repeated.
    pub async fn submit(&self, mut submission: Submission) -> Result<Submitted, Refusal> {
        if let Some((name, overrides)) = &submission.profile {
            submission.spec.work.size = overrides.applied_to(&self.profile_size(name).await?);
            submission.fit_task_list();
        }
        let Submission { mut spec, mut options, after, lines, archive, registry_login, warnings, .. } = submission;
        for (dependency, job) in after {
            let list = match dependency {
                Dependency::Success => &mut spec.after,
                Dependency::End => &mut options.after_any,
                Dependency::Failure => &mut options.after_failure,
                Dependency::EachTask => &mut options.after_each,
            };
            list.push(self.job(job).await?.id);
        }
        if let (Some(lines), Some(&Lines { upload, .. })) = (&lines, spec.work.launch.lines.as_ref()) {
            self.upload_all(lines.pages().map(|page| Upload { upload, page })).await?;
        }
        if let Some(Shipment { upload, .. }) = spec.work.launch.ship {
            self.upload_all((0..).zip(archive).map(|(number, piece)| Ship { upload, number, piece })).await?;
        }
        if let (Some(image), Some(login)) = (&mut options.image, registry_login) {
            let upload = *image.login.insert(Token::random());
            self.ask(Ship { upload, number: 0, piece: Piece { bytes: codec::encode(&login) } }).await?;
        }
        let mut submitted = self.send_job(spec, options).await.map_err(admit_doubt)?;
        submitted.warnings.extend(warnings);
        Ok(submitted)
    }

    async fn upload_all<R: Request<Reply = ()> + Clone>(&self, parts: impl Iterator<Item = R>) -> Result<(), Refusal> {
        let window = Window::for_transfer();
        let mut in_flight = FuturesUnordered::new();
        for part in parts {
            if in_flight.len() >= Window::WIDEST {
                in_flight.next().await.transpose()?;
            }
            in_flight.push(self.ask_in_transfer(part, &window));
        }
        while let Some(stored) = in_flight.next().await {
            stored?;
        }
        Ok(())
    }

    /// A job without options goes under the verb that every admin knows. An old admin would drop a job's options in
    /// silence, so a job that has any goes under a verb that such an admin refuses.
    async fn send_job(&self, job: JobSpec, options: JobOptions) -> Result<Submitted, Refusal> {
        let request = Some(Token::random());
        if options.is_empty() {
            return self.ask(Submit { request, job }).await;
        }
        let submitted = self.ask_if_known(SubmitWithOptions::new(request, job, options)).await?;
        submitted.ok_or_else(|| {
            Code::Conflict.because(
                "the cluster must be upgraded before a job can have those options: an admin runs 0.1.0, and \
                 `neap upgrade status` says what is left to do",
            )
        })
    }

    async fn profile_size(&self, name: &ProfileName) -> Result<SizeRange, Refusal> {
        let size = self.ask(Profiles {}).await?.profiles.remove(name);
        size.ok_or_else(|| {
            Code::NotFound.because(format!("there is no profile named {name}: `neap profiles` lists them"))
        })
    }
}

/// A job whose submission met an outage may have been stored all the same.
fn admit_doubt(mut refusal: Refusal) -> Refusal {
    if refusal.code.is_outage() {
        refusal.message += "; `neap ps` will show whether the job got through";
    }
    refusal
}
