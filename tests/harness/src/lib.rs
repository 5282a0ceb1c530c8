//! A real cluster in a folder of its own, driven through the `neap` binary as a user would.

pub mod released;

mod enclosure;
mod image;
mod installation;
mod kernel_counter;
mod process;
mod registry;
mod slow_link;
mod terminal;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use tempfile::TempDir;

pub use crate::{
    enclosure::Enclosure,
    image::{Layer, TestImage},
    installation::{Installation, free_port},
    kernel_counter::KernelCounter,
    process::{Ran, Running, Signal, is_alive, signal},
    registry::Registry,
    slow_link::SlowLink,
    terminal::Terminal,
};

/// How long a test waits for anything. It is long because the tests also run on an emulated CPU.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The nats-server that `NEAP_NATS_SERVER` names, or else the one that `make` would use.
pub fn nats_server() -> &'static Path {
    static SERVER: LazyLock<PathBuf> = LazyLock::new(|| {
        env::var_os("NEAP_NATS_SERVER").map(PathBuf::from).unwrap_or_else(|| {
            let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/get-nats.sh");
            Running::start(&mut Command::new(script)).finish().ok().trim().into()
        })
    });
    &SERVER
}

/// Polls until `probe` finds what it is looking for.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Asserts that the events are numbered from 1, and that no number is missing or repeated.
#[track_caller]
pub fn assert_no_gap(events: &[Value]) {
    for (seq, event) in (1..).zip(events) {
        assert_eq!(event["seq"], seq, "an event is missing or repeated");
    }
}

/// Stopped when dropped. Commands run in its `work` folder.
pub struct Cluster {
    pub program: PathBuf,
    root: TempDir,
}

impl Cluster {
    /// Makes the folders, and starts nothing.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let root = tempfile::Builder::new().prefix("neap test ").tempdir().expect("a temporary folder can be made");
        fs::create_dir(root.path().join("work")).expect("a folder can be made");
        Self { program: program.into(), root }
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// A path in `NEAP_DIR`.
    pub fn state(&self, path: &str) -> PathBuf {
        self.root().join("state").join(path)
    }

    /// A path in the working folder.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join("work").join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(path), content).expect("the working folder is writable");
    }

    /// Reads a file in the working folder. A missing file reads as empty.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// Any program, in a clean environment that leads `neap` to this cluster.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = self.program.parent().map(Into::into).into_iter().chain(env::split_paths(&path));
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", env::join_paths(folders).expect("PATH can be put back together"));
        command.env("NEAP_DIR", self.state("")).env("NEAP_NATS_SERVER", nats_server());
        command.current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    /// `words` is split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(&self.program);
        command.args(words.split_whitespace());
        command
    }

    /// `neap WORDS -- sh -c SCRIPT`.
    pub fn script(&self, words: &str, script: &str) -> Command {
        let mut command = self.command(words);
        command.args(["--", "sh", "-c", script]);
        command
    }

    #[track_caller]
    pub fn neap(&self, words: &str) -> Ran {
        Running::start(&mut self.command(words)).finish()
    }

    /// A command line for a shell, in which `neap` is on PATH.
    #[track_caller]
    pub fn shell(&self, line: &str) -> Ran {
        Running::start(self.program("sh").args(["-c", line])).finish()
    }

    #[track_caller]
    pub fn run(&self, options: &str, script: &str) -> Ran {
        Running::start(&mut self.script(&format!("run {options}"), script)).finish()
    }

    /// Returns the job's id.
    #[track_caller]
    pub fn submit(&self, options: &str, script: &str) -> String {
        Running::start(&mut self.script(&format!("submit {options}"), script)).finish().ok().trim().into()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.neap(&format!("--json {words}")).ok()).expect("--json prints one object")
    }

    #[track_caller]
    pub fn events(&self, options: &str) -> Vec<Value> {
        let lines = self.neap(&format!("events --json {options}")).ok();
        lines.lines().map(|line| serde_json::from_str(line).expect("each event is one object")).collect()
    }

    /// The first task of `JOB`, or the task `JOB/INDEX`.
    #[track_caller]
    pub fn task(&self, task: &str) -> Value {
        self.json(&format!("status {task}"))["tasks"][0].take()
    }

    #[track_caller]
    pub fn task_when(&self, task: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("task {task} is as expected"), || Some(self.task(task)).filter(&holds))
    }

    /// Waits for the task to run, and returns its pid.
    #[track_caller]
    pub fn started(&self, task: &str) -> u32 {
        self.task_when(task, |task| task["state"] == "running")["pid"].as_u64().expect("a running task has a pid")
            as u32
    }

    /// The cgroups below which a node makes its containers' cgroups. A node without cgroups has none.
    pub fn top_groups(&self, node: &str) -> Vec<PathBuf> {
        let list = fs::read_to_string(self.state(&format!("nodes/{node}/cgroups")));
        list.expect("the node lists its groups").lines().map(PathBuf::from).collect()
    }

    /// The pid in a file of `NEAP_DIR`.
    #[track_caller]
    pub fn pid(&self, file: &str) -> u32 {
        eventually(&format!("{file} holds a pid"), || fs::read_to_string(self.state(file)).ok()?.trim().parse().ok())
    }

    /// Kills a supervised process with SIGKILL, and waits until its successor has been started.
    #[track_caller]
    pub fn kill(&self, process: &str) {
        let file = format!("run/{process}.pid");
        let victim = self.pid(&file);
        signal(victim, Signal::KILL);
        wait_until("it has been started again", || self.pid(&file) != victim);
    }

    /// A failed test may leave tasks that ignore SIGTERM, and `neap down` would wait out their stop timeouts. This
    /// must not panic, since it is called during a panic.
    fn kill_unfinished_jobs(&self) {
        let Ok(listing) = self.command("ps --json").output() else { return };
        let listing: Value = serde_json::from_slice(&listing.stdout).unwrap_or_default();
        for job in listing["jobs"].as_array().into_iter().flatten() {
            _ = self.command(&format!("cancel --force {}", job["id"])).output();
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            self.kill_unfinished_jobs();
        }
        _ = self.command("down").stdout(Stdio::null()).status();
        if thread::panicking() {
            let paths =
                |folder| fs::read_dir(self.state(folder)).into_iter().flatten().flatten().map(|file| file.path());
            for log in paths("logs").chain(paths("nodes").map(|node| node.join("keeper.log"))) {
                let text = fs::read_to_string(&log).unwrap_or_default();
                let tail: Vec<&str> = text.lines().rev().take(15).collect();
                eprintln!("--- the end of {:?}", log.file_name().unwrap());
                for line in tail.iter().rev() {
                    eprintln!("{line}");
                }
            }
        }
    }
}
