//! Starting a task's first process.
//!
//! The child borrows the keeper's memory until its exec, which is far cheaper than a fork. The thread that made it stands
//! still meanwhile, and that can be for long: behind a dead file server, a FIFO as `--stdout`, or the idle class. So each
//! start has a thread of its own.

mod account;
mod child;
mod program;

use std::{
    ffi::CString,
    io::PipeWriter,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
    sync::Arc,
};

use neap_messages::{Attempt, Class, Reason, logs::Streams};
use nix::unistd::{Uid, User};
use rustix::{
    fs::OFlags,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use tokio::{select, task::spawn_blocking};

use self::{account::Account, child::Step, program::Program};
use super::standing::Standing;
use crate::{
    RunAs, Settings,
    fault::{Doing, Fault},
    isolation::{Entrance, First},
    protocol::Order,
};

pub struct Spawner {
    settings: Settings,
    /// The keeper's own.
    user: Option<User>,
    /// The limit on open files before the keeper raised its own.
    open_files: Rlimit,
    /// Whether a task would inherit anything but 0.
    has_oom_score: bool,
}

/// What a process is put under, while it still has the keeper's rights.
pub struct Confinement {
    pub entrance: Entrance,
    pub standing: Standing,
    pub yields: bool,
}

pub enum Failure {
    /// Any task would fail so here, and this one should be tried elsewhere.
    Node(Fault),
    /// The code is a shell's: 127 for a program that is not found, 126 for one that cannot be run.
    Task { code: Option<i32>, note: String },
    /// It was stopped before it had a process.
    Stopped(Reason),
}

impl Failure {
    fn of_task(fault: Fault) -> Self {
        Self::Task { code: None, note: fault.to_string() }
    }
}

impl Spawner {
    pub fn new(settings: &Settings) -> Self {
        // Once it has one thread, tokio waits for that where no more can be made. With none it would panic.
        drop(spawn_blocking(|| ()));
        let open_files = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
        let user = User::from_uid(Uid::effective()).ok().flatten();
        let has_oom_score = !std::fs::read_to_string("/proc/self/oom_score_adj").is_ok_and(|score| score.trim() == "0");
        Self { settings: settings.clone(), user, open_files, has_oom_score }
    }

    /// Returns once the program runs, or its process has died. `first` is filled in as soon as there is a process.
    pub async fn spawn(
        &self,
        order: &Order,
        confinement: Confinement,
        pipes: Streams<PipeWriter>,
        first: Arc<First>,
        stopped: impl Future<Output = Reason>,
    ) -> Result<(), Failure> {
        let account = select! {
            account = self.account(order) => account.map_err(Failure::of_task)?,
            reason = stopped => return Err(Failure::Stopped(reason)),
        };
        let mut steps = self.confine(confinement).map_err(Failure::Node)?;
        steps.extend(self.prepare(order, account, pipes).map_err(Failure::of_task)?);
        blocking(move || child::run(&steps, &first)).await
    }

    /// `None` if the task keeps the keeper's.
    async fn account(&self, order: &Order) -> Result<Option<Account>, Fault> {
        let RunAs::Submitter { allow_root } = self.settings.run_as else { return Ok(None) };
        let (owner, inputs) = (order.owner.clone(), self.settings.dir.inputs(order.id));
        blocking(move || Account::take_on(&owner, allow_root, &inputs)).await.map(Some)
    }

    fn confine(&self, Confinement { entrance, standing, yields }: Confinement) -> Result<Vec<Step>, Fault> {
        let (is_opportunistic, mut steps) = (standing.class == Class::Opportunistic, vec![Step::StartSession]);
        steps.extend((yields || is_opportunistic).then_some(Step::LowerIoPriority));
        steps.extend((is_opportunistic || self.has_oom_score).then(|| Step::SetOomScore(standing.oom_score())));
        steps.extend(standing.policy().map(Step::SetPolicy));
        match entrance {
            Entrance::Subreaper => steps.push(Step::BecomeSubreaper),
            Entrance::Files(files) => {
                for file in files {
                    steps.push(Step::EnterGroup(c_path(&file)?));
                }
            }
        }
        steps.push(Step::LimitOpenFiles(self.open_files));
        Ok(steps)
    }

    fn prepare(&self, order: &Order, account: Option<Account>, pipes: Streams<PipeWriter>) -> Result<Vec<Step>, Fault> {
        let Order { attempt, launch, inputs, .. } = order;
        let user = account.as_ref().map(|account| &account.user).or(self.user.as_ref());
        let home = user.map_or(Path::new("/"), |user| &user.dir);
        let shipped = inputs.as_ref().and_then(|inputs| inputs.folder.as_deref());
        let folder = shipped.or(launch.cwd.as_ref().map(Path::new));
        let enter = Step::EnterFolder { path: c_path(folder.unwrap_or(home))?, may_be_missing: folder.is_none() };
        let program = Program::new(order, &self.settings, user, folder.unwrap_or(home))?;

        let pipes: [OwnedFd; 2] = [pipes.stdout.into(), pipes.stderr.into()];
        let mut steps = Vec::new();
        if let Some(account) = account {
            // It could not otherwise open them as /dev/stdout and /dev/stderr.
            pipes.iter().try_for_each(|pipe| account.give(pipe))?;
            steps.push(Step::Become(account));
        }
        // A change of account would undo the first.
        steps.extend([Step::TieToKeeper, enter]);
        steps.push(Step::Open { path: c"/dev/null".into(), flags: OFlags::RDONLY, stream: libc::STDIN_FILENO });
        // One after the other, as a shell would, so that /dev/stdout and /dev/stderr mean the task's own.
        let streams = [libc::STDOUT_FILENO, libc::STDERR_FILENO];
        steps.extend(pipes.into_iter().zip(streams).map(|(pipe, stream)| Step::Connect { pipe, stream }));
        for (pattern, stream) in [&launch.stdout, &launch.stderr].into_iter().zip(streams) {
            steps.extend(pattern.as_ref().map(|pattern| open_output(pattern, *attempt, stream)).transpose()?);
        }
        steps.push(Step::Run(program));
        Ok(steps)
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(work).await.expect("a panic ends the process")
}

fn c_path(path: &Path) -> Result<CString, Fault> {
    CString::new(path.as_os_str().as_bytes()).at("use", path)
}

/// A first attempt replaces the file, and later ones add to it. Appending also lets both streams share one file.
fn open_output(pattern: &str, attempt: Attempt, stream: i32) -> Result<Step, Fault> {
    let path = pattern.replace("{job}", &attempt.job.to_string()).replace("{index}", &attempt.index.to_string());
    let path = c_path(path.replace("{attempt}", &attempt.number.to_string()).as_ref())?;
    let mut flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND;
    flags.set(OFlags::TRUNC, attempt.number == 1 || pattern.contains("{attempt}"));
    Ok(Step::Open { path, flags, stream })
}
