//! Starting a task's first process.
//!
//! Whatever can block, such as a folder on a dead file server or a FIFO as `--stdout`, happens in the child. The keeper
//! does not wait for it: the child reports a failure through a pipe that a successful exec closes.

use std::{
    env,
    fs::File,
    io::{self, PipeReader, PipeWriter, Write},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use neap_messages::{Attempt, Class, codec, logs::Streams};
use nix::unistd::{Uid, User};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getpid, getrlimit, set_parent_process_death_signal, setrlimit, setsid,
};
use rustix::stdio::{dup2_stderr, dup2_stdout};
use serde::{Deserialize, Serialize};

use super::{account, standing::Standing};
use crate::{
    RunAs, Settings,
    fault::{Doing, Fault},
    isolation::Group,
    protocol::Order,
};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// For `ioprio_set`. The idle class is not used, because it can starve a task that holds a file system's lock.
const THIS_PROCESS: libc::c_int = 1;
const LOWEST_BEST_EFFORT: libc::c_int = 2 << 13 | 7;

pub struct Spawner {
    settings: Settings,
    /// The keeper's own.
    account: Option<User>,
    /// The limit on open files before the keeper raised its own.
    open_files: Rlimit,
    /// Whether a task would inherit anything but 0.
    has_oom_score: bool,
}

pub struct Forked {
    pub pid: Pid,
    /// Holds a [`Failure`], or nothing once the program runs.
    pub verdict: PipeReader,
    pub output: Streams<PipeReader>,
}

#[derive(Serialize, Deserialize)]
pub enum Failure {
    /// Any task would fail so here, and this one should be tried elsewhere.
    Node(String),
    /// The code is a shell's: 127 for a program that is not found, 126 for one that cannot be run.
    Task { code: Option<i32>, note: String },
}

impl Spawner {
    pub fn new(settings: &Settings) -> Self {
        let open_files = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
        let account = User::from_uid(Uid::effective()).ok().flatten();
        let has_oom_score = !std::fs::read_to_string("/proc/self/oom_score_adj").is_ok_and(|score| score.trim() == "0");
        Self { settings: settings.clone(), account, open_files, has_oom_score }
    }

    pub fn fork(
        &self,
        order: &Order,
        size_file: &Path,
        group: &dyn Group,
        standing: Standing,
        yields: bool,
    ) -> Result<Forked, Fault> {
        let pipe = || io::pipe().doing("create a pipe");
        let ((verdict, mut report), (stdout, to_stdout), (stderr, to_stderr)) = (pipe()?, pipe()?, pipe()?);
        // Until the child has dropped the keeper's handlers, a signal meant for it would be swallowed.
        mask_signals(libc::SIG_BLOCK);
        // SAFETY: the keeper has one thread, so no lock is held in the child, which may do anything that the parent may.
        let pid = unsafe { libc::fork() };
        let forked = if pid < 0 { Err(io::Error::last_os_error()) } else { Ok(Pid::from_raw(pid)) };
        if let Ok(None) = forked {
            default_signals();
        }
        mask_signals(libc::SIG_UNBLOCK);
        if let Some(pid) = forked.doing("fork")? {
            return Ok(Forked { pid, verdict, output: Streams { stdout, stderr } });
        }
        let failure = match self.confine(group, standing, yields) {
            Ok(()) => match self.prepare(order, size_file, Streams { stdout: to_stdout, stderr: to_stderr }) {
                Ok(mut command) => cannot_run(&order.launch.command[0], &command.exec()),
                Err(fault) => Failure::Task { code: None, note: fault.to_string() },
            },
            Err(fault) => Failure::Node(fault.to_string()),
        };
        _ = report.write_all(&codec::encode(&failure));
        // SAFETY: always safe to call. Unlike `exit`, it runs none of the keeper's clean-up.
        unsafe { libc::_exit(127) }
    }

    /// Runs in the child.
    fn prepare(&self, order: &Order, size_file: &Path, pipes: Streams<PipeWriter>) -> Result<Command, Fault> {
        let Order { attempt, launch, inputs, gpus, .. } = order;
        let account = match self.settings.run_as {
            RunAs::Agent => self.account.clone(),
            RunAs::Submitter { allow_root } => {
                let account = account::find(&order.owner, allow_root)?;
                account::become_owner(&account, &self.settings.dir.inputs(order.id), [&pipes.stdout, &pipes.stderr])?;
                Some(account)
            }
        };
        // A change of account would undo this.
        set_parent_process_death_signal(Some(Signal::KILL)).doing("tie the task to its keeper")?;
        let home = account.as_ref().map_or(Path::new("/"), |account| &account.dir);
        let shipped = inputs.as_ref().and_then(|inputs| inputs.folder.as_deref());
        let fallback = if home.is_dir() { home } else { Path::new("/") };
        let folder = shipped.unwrap_or(launch.cwd.as_ref().map_or(fallback, Path::new));
        env::set_current_dir(folder).at("enter the folder", folder)?;

        let mut command = Command::new(&launch.command[0]);
        command.args(&launch.command[1..]).stdin(File::open("/dev/null").doing("open /dev/null")?);
        // One after the other, as a shell would, so that /dev/stdout and /dev/stderr mean the task's own.
        dup2_stdout(pipes.stdout).and_then(|()| dup2_stderr(pipes.stderr)).doing("redirect the output")?;
        if let Some(pattern) = &launch.stdout {
            dup2_stdout(open_output(pattern, *attempt)?).doing("redirect the output")?;
        }
        if let Some(pattern) = &launch.stderr {
            dup2_stderr(open_output(pattern, *attempt)?).doing("redirect the output")?;
        }
        command.env_clear().env("PATH", DEFAULT_PATH).env("HOME", home);
        command.envs(account.iter().map(|account| ("USER", &account.name))).envs(&launch.env);
        command.envs(launch.env.contains_key("PWD").then_some(("PWD", folder)));
        command.env("NEAP_JOB", attempt.job.to_string()).env("NEAP_INDEX", attempt.index.to_string());
        command.env("NEAP_ATTEMPT", attempt.number.to_string()).env("NEAP_NODE", self.settings.name.as_str());
        command
            .env("NEAP_SIZE_FILE", size_file)
            .env("NEAP_NODE_SOCKET", &self.settings.socket)
            .env_remove("NEAP_LINE")
            .envs(inputs.iter().flat_map(|inputs| &inputs.env));
        let list = |gpus: &Vec<u32>| gpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        command.envs(gpus.iter().map(|gpus| ("CUDA_VISIBLE_DEVICES", list(gpus))));
        Ok(command)
    }

    /// Runs in the child, while that still has the keeper's rights.
    fn confine(&self, group: &dyn Group, standing: Standing, yields: bool) -> Result<(), Fault> {
        setsid().doing("start a session")?;
        if yields || standing.class == Class::Opportunistic {
            // SAFETY: it takes only numbers. A disk whose scheduler knows no priorities ignores them.
            unsafe { libc::syscall(libc::SYS_ioprio_set, THIS_PROCESS, 0, LOWEST_BEST_EFFORT) };
        }
        if standing.class == Class::Opportunistic || standing.idle.is_some() || self.has_oom_score {
            standing.confer(getpid());
        }
        group.enter()?;
        setrlimit(Resource::Nofile, self.open_files).doing("restore the limit on open files")
    }
}

fn cannot_run(program: &str, error: &io::Error) -> Failure {
    let missing = error.kind() == io::ErrorKind::NotFound;
    let cause = match (missing, program.contains('/')) {
        (true, false) => "no such program is on PATH".into(),
        (true, true) if Path::new(program).exists() => {
            "the interpreter in its #! line is not found; does the file have Windows line endings?".into()
        }
        _ => error.to_string(),
    };
    Failure::Task { code: Some(if missing { 127 } else { 126 }), note: format!("cannot run {program:?}: {cause}") }
}

/// A first attempt replaces the file, and later ones add to it. Appending also lets both streams share one file.
fn open_output(pattern: &str, attempt: Attempt) -> Result<File, Fault> {
    let path = pattern.replace("{job}", &attempt.job.to_string()).replace("{index}", &attempt.index.to_string());
    let path = PathBuf::from(path.replace("{attempt}", &attempt.number.to_string()));
    let fresh = attempt.number == 1 || pattern.contains("{attempt}");
    let file = File::options().create(true).write(true).truncate(fresh).custom_flags(libc::O_APPEND).open(&path);
    file.at("write to", &path)
}

fn mask_signals(how: libc::c_int) {
    let mut all = std::mem::MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before `sigprocmask` reads it.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(how, all.as_ptr(), std::ptr::null_mut());
    }
}

/// A signal that the keeper was started ignoring, by `nohup` say, would stay ignored across exec.
fn default_signals() {
    for signal in 1..=libc::SIGSYS {
        // SAFETY: the default action involves no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}
