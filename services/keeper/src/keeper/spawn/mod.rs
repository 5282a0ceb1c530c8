//! Starting a task's init process, or a further command in its container.
//!
//! The child borrows the keeper's memory until its exec, which is far cheaper than a fork. The thread that starts it stands
//! still meanwhile, and that can be for long: behind a dead file server, a FIFO as `--stdout`, or the idle class. So each
//! start has a worker thread of its own, and all of this module runs there.

mod account;
mod child;
mod files;
pub(super) mod gang;
mod image;
mod namespace;
mod parent;
mod program;
mod size_variables;
mod stack;

use std::{
    ffi::CString,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Arc, OnceLock},
};

use neap_keeper_core::{Priority, StartFailure};
use neap_messages::{Class, inherited, protection::Private, upgrade::JobOptions};
use nix::unistd::{Uid, User};
use rustix::{
    fs::{Mode, OFlags},
    process::{Pid, Resource, Rlimit, getpid, setrlimit},
};
use serde::{Deserialize, Serialize};

use self::{
    account::Account,
    child::Step,
    image::TaskImage,
    namespace::{NewNamespace, TasksNamespace},
    program::Program,
};
use super::{priority, records, scratch, size_file, stdio::Ends};
use crate::{
    RunAs, Settings,
    fault::{Doing, Fault},
    isolation::{Entrance, Init},
    protocol::{Kept, StartOrder},
};

pub struct Spawner {
    settings: Arc<Settings>,
    /// The keeper's own account. It is looked up at the first start, since a directory service may be slow.
    own_user: OnceLock<Option<User>>,
    /// The limit on open files that tasks get.
    open_files: Rlimit,
}

/// What all the processes that the keeper starts in one container have in common.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub order: StartOrder,
    pub yields: bool,
    pub private: Private,
    /// The `RLIMIT_NPROC` to set, where no cgroup limits the task's processes.
    pub limit_for_account: Option<u64>,
}

impl Setup {
    fn has_namespace(&self) -> bool {
        self.private.shm || self.order.image.is_some()
    }

    pub fn for_command(&self, command: &[String], term: Option<&str>) -> Self {
        let mut setup = self.clone();
        let launch = Arc::make_mut(&mut setup.order.launch);
        launch.command = command.to_vec();
        if let Some(term) = term {
            launch.env.insert("TERM".into(), term.into());
        }
        setup
    }
}

pub struct Request {
    pub setup: Arc<Setup>,
    pub role: Role,
    pub entrance: Entrance,
    pub priority: Priority,
    pub stdio: Ends,
    /// Filled in as soon as there is a process.
    pub process: Arc<Init>,
}

pub enum Role {
    /// The task's first process. The record is stored before that exists.
    Init { record: Box<Kept> },
    /// A further command in the container of this init process. The task's files for input and output are not for it.
    Command { init: Pid },
}

fn node_failure(fault: Fault) -> StartFailure {
    StartFailure::Node { note: fault.to_string() }
}

fn task_failure(fault: Fault) -> StartFailure {
    StartFailure::Task { code: None, note: fault.to_string() }
}

impl Spawner {
    /// `open_files` is the limit with which the keeper was started. The keeper raises its own as far as it may.
    pub fn new(settings: Arc<Settings>, open_files: Rlimit) -> Self {
        _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
        Self { settings, own_user: OnceLock::new(), open_files }
    }

    /// Blocks until the program runs, or its process has died.
    pub fn spawn(&self, request: Request) -> Result<(), StartFailure> {
        if let Role::Init { record } = &request.role {
            self.prepare_files(&request.setup, record, &request.process)?;
        }
        let account = self.account(&request.setup.order, &request.role)?;
        let namespace = tasks_namespace(&request.setup, &request.role).map_err(node_failure)?;
        let mut as_keeper = self.steps_as_keeper(&request).map_err(node_failure)?;
        let Request { setup, role, stdio, process, .. } = request;
        let image = TaskImage::of(&setup.order, &self.settings.dir, account.as_ref()).map_err(task_failure)?;
        if let (Some(image), Role::Init { .. }) = (&image, &role) {
            image.create_overlay_folder(account.as_ref()).map_err(node_failure)?;
            if process.is_cancelled() {
                // The container may have been finished already, and then nothing else would remove the folder.
                scratch::discard(&self.settings.dir.overlay(setup.order.id));
                return Err(StartFailure::GivenUp);
            }
            as_keeper.extend(image.steps_as_keeper());
        }
        let mut steps = vec![Step::StartSession];
        steps.extend(stdio_steps(stdio, account.as_ref()).map_err(task_failure)?);
        // A group may be frozen, so the child lets go of the keeper's files before it enters one.
        steps
            .push(Step::CloseKeepersFiles { except: namespace.iter().flat_map(TasksNamespace::descriptors).collect() });
        steps.extend(as_keeper);
        // No path is opened with the keeper's rights once the child is among the task's mounts.
        steps.extend(namespace.map(Step::Join));
        steps.extend(self.steps_as_task(&setup, &role, account, image.as_ref()).map_err(task_failure)?);
        child::run(&steps, &process)
    }

    fn prepare_files(
        &self,
        Setup { order, private, .. }: &Setup,
        record: &Kept,
        init: &Init,
    ) -> Result<(), StartFailure> {
        // After a restore of the store, another job may have had this id.
        _ = fs::remove_dir_all(self.settings.dir.logs(order.attempt));
        let size_file = self.settings.dir.size_file(order.id);
        let write_size_file = || size_file::write(&size_file, &order.grant.size);
        // Somebody may have deleted one of the node's folders. Most tasks need only the one that has the size files.
        let needs_more_folders = private.scratch
            || order.image.is_some()
            || order.peers.is_some()
            || order.launch.ship.is_some()
            || order.launch.login.is_some();
        if needs_more_folders || write_size_file().is_err() {
            self.settings.dir.mend(self.settings.run_as).map_err(node_failure)?;
            write_size_file().map_err(node_failure)?;
        }
        records::save(&self.settings.dir, record, None);
        gang::write_files(order, &self.settings.dir).map_err(node_failure)?;
        let scratch = self.settings.dir.scratch(order.id);
        if private.scratch {
            scratch::create(&scratch).map_err(node_failure)?;
        }
        if init.is_cancelled() {
            // The container may have been finished already, and then nothing else would remove these files.
            records::delete(&self.settings.dir, order.id);
            _ = fs::remove_file(&size_file);
            scratch::discard(&scratch);
            return Err(StartFailure::GivenUp);
        }
        Ok(())
    }

    /// `None` if the task keeps the keeper's account.
    fn account(&self, order: &StartOrder, role: &Role) -> Result<Option<Account>, StartFailure> {
        let RunAs::Submitter { allow_root } = self.settings.run_as else { return Ok(None) };
        let account = Account::find(&order.owner, allow_root)?;
        if matches!(role, Role::Command { .. }) {
            return Ok(Some(account));
        }
        // The account itself has unpacked the shipped files. It gets the folder after the credentials in there, so that
        // it cannot put a link in their place.
        let inputs = self.settings.dir.inputs(order.id);
        for path in [inputs.join("creds"), inputs, self.settings.dir.scratch(order.id)] {
            account.hand_over(&path).map_err(node_failure)?;
        }
        Ok(Some(account))
    }

    /// The steps that need the keeper's rights.
    fn steps_as_keeper(&self, request: &Request) -> Result<Vec<Step>, Fault> {
        let is_opportunistic = request.priority.class == Class::Opportunistic;
        let mut steps = Vec::new();
        if request.setup.yields || is_opportunistic {
            steps.push(Step::LowerIoPriority);
        }
        // A task cannot lower a score that root has written, so this comes before the change of account.
        steps.push(Step::SetOomScore(priority::oom_score(request.priority)));
        if let Some(policy) = priority::policy(request.priority) {
            steps.push(Step::SetPolicy(policy));
        }
        match &request.entrance {
            Entrance::Subreaper => steps.push(Step::BecomeSubreaper),
            Entrance::Files(files) => {
                for file in files {
                    steps.push(Step::EnterGroup(c_path(file)?));
                }
            }
        }
        if let Some(limit) = request.setup.limit_for_account {
            steps.push(Step::LimitProcesses(Rlimit { current: Some(limit), maximum: Some(limit) }));
        }
        if request.setup.has_namespace() && matches!(request.role, Role::Init { .. }) {
            let Setup { order, private, .. } = &*request.setup;
            steps.push(Step::Unshare(NewNamespace::new(order.private.shm || order.image.is_some())));
            if private.shm {
                steps.push(Step::MountShm { is_jobs_wish: order.private.shm });
            }
        }
        Ok(steps)
    }

    /// The change to the task's account, and the steps that follow it.
    fn steps_as_task(
        &self,
        Setup { order, private, .. }: &Setup,
        role: &Role,
        account: Option<Account>,
        image: Option<&TaskImage>,
    ) -> Result<Vec<Step>, Fault> {
        let StartOrder { launch, inputs, has_stdin, .. } = order;
        let user = match &account {
            Some(account) => Some(&account.user),
            None => self.own_user.get_or_init(|| User::from_uid(Uid::effective()).ok().flatten()).as_ref(),
        };
        let home = user.map_or(Path::new("/"), |user| &user.dir);
        let shipped_folder = inputs.as_ref().and_then(|inputs| inputs.folder.as_deref());
        let chosen_folder = working_folder(order);
        let folder = chosen_folder.unwrap_or(home);
        let workdir = order.image.as_ref().and_then(|image| image.workdir.as_deref()).map(Path::new);
        let start_folder = workdir.unwrap_or(folder);
        let may_be_missing = workdir.or(chosen_folder).is_none();
        let enter_folder = Step::EnterFolder { path: c_path(start_folder)?, may_be_missing };
        let is_init = matches!(role, Role::Init { .. });
        let open_output = if is_init { files::output_steps(order, folder)? } else { Vec::new() };
        let program = Program::new(order, &self.settings, user, start_folder, private.scratch, image)?;
        let image_to_enter = image.filter(|_| is_init);
        let enter_image = image_to_enter.map(|image| image.steps_to_enter(chosen_folder, start_folder)).transpose()?;

        let mut steps = Vec::new();
        if let Some(account) = account {
            steps.push(Step::Become(account));
        }
        steps.extend(image_to_enter.and_then(TaskImage::set_capabilities_aside));
        // A change of account would clear the signal of `DieWith`, so that comes afterwards.
        steps.extend([Step::DieWith(getpid()), Step::LimitOpenFiles(self.open_files)]);
        let mut last_steps = Vec::new();
        if image.is_some() {
            // The files for input and output are the node's, so they are opened before the image is entered.
            last_steps.extend(enter_image.into_iter().flatten());
            last_steps.extend([Step::DenyNewPrivileges, enter_folder]);
        } else {
            steps.push(enter_folder);
        }
        if let Some(mask) = launch.env.get(inherited::UMASK) {
            steps.push(Step::SetUmask(parse_umask(mask)?));
        }
        if let Some(folder) = shipped_folder
            && *has_stdin
            && is_init
        {
            let path = c_path(&folder.join(JobOptions::STDIN_FILE))?;
            steps.push(Step::Open { path, flags: OFlags::RDONLY, stream: libc::STDIN_FILENO });
        }
        steps.extend(open_output);
        steps.extend(last_steps);
        steps.push(Step::Run(program));
        Ok(steps)
    }
}

/// `None` if the job has chosen none.
fn working_folder(StartOrder { launch, inputs, has_stdin, .. }: &StartOrder) -> Option<&Path> {
    let shipped = inputs.as_ref().and_then(|inputs| inputs.folder.as_deref());
    let named = launch.cwd.as_ref().map(Path::new);
    if *has_stdin { named.or(shipped) } else { shipped.or(named) }
}

/// `None` unless the process is a further command in a task that has mounts of its own.
fn tasks_namespace(setup: &Setup, role: &Role) -> Result<Option<TasksNamespace>, Fault> {
    match role {
        Role::Command { init } if setup.has_namespace() => {
            TasksNamespace::of(*init).map(Some).doing("share the task's mounts")
        }
        _ => Ok(None),
    }
}

fn stdio_steps(
    Ends { input, output: pipes, is_terminal }: Ends,
    account: Option<&Account>,
) -> Result<Vec<Step>, Fault> {
    if let Some(account) = account {
        // The task could not otherwise open its pipes as /dev/stdin, /dev/stdout and /dev/stderr.
        for pipe in input.iter().chain([&pipes.stdout, &pipes.stderr]) {
            account.give(pipe)?;
        }
    }
    let mut steps = vec![
        match input {
            Some(pipe) => Step::Connect { pipe, stream: libc::STDIN_FILENO },
            None => Step::Open { path: c"/dev/null".into(), flags: OFlags::RDONLY, stream: libc::STDIN_FILENO },
        },
        // The pipes are connected before any file, so that /dev/stdout and /dev/stderr mean the task's own.
        Step::Connect { pipe: pipes.stdout, stream: libc::STDOUT_FILENO },
        Step::Connect { pipe: pipes.stderr, stream: libc::STDERR_FILENO },
    ];
    if is_terminal {
        steps.push(Step::TakeTerminal);
    }
    Ok(steps)
}

fn c_path(path: &Path) -> Result<CString, Fault> {
    CString::new(path.as_os_str().as_bytes()).at("use", path)
}

fn parse_umask(text: &str) -> Result<Mode, Fault> {
    let mask = u32::from_str_radix(text, 8).ok().filter(|mask| *mask <= 0o777);
    let mask = mask.ok_or_else(|| io::Error::other("write it in octal, like 022"));
    mask.map(Mode::from_raw_mode).doing(&format!("use {}={text} as the umask", inherited::UMASK))
}
