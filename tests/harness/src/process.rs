//! Child processes that cannot outlive a test, or hang it.

use std::{
    io::Read,
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread::{self, JoinHandle},
};

use procfs::process::Process;
pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};

use crate::PATIENCE;

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).expect("a pid is positive"), signal).expect("the process is there");
}

pub fn is_alive(pid: u32) -> bool {
    Process::new(pid as i32).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

/// Killed when dropped.
pub struct Running {
    child: Child,
    command: String,
    output: Vec<JoinHandle<String>>,
}

#[derive(Debug)]
pub struct Ran {
    pub command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        fn gather(mut pipe: impl Read + Send + 'static) -> JoinHandle<String> {
            thread::spawn(move || {
                let mut bytes = Vec::new();
                _ = pipe.read_to_end(&mut bytes);
                String::from_utf8_lossy(&bytes).into()
            })
        }
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("the program can be run");
        let output = child.stdout.take().map(gather).into_iter().chain(child.stderr.take().map(gather)).collect();
        Self { child, command: format!("{:.300}", format!("{:?}", command.get_args().collect::<Vec<_>>())), output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn finish(mut self) -> Ran {
        let pid = Pid::from_child(&self.child);
        let (ended, end) = mpsc::channel();
        // `WNOWAIT` leaves the child to be reaped below, so its pid cannot be reused meanwhile.

        thread::spawn(move || {
            ended.send(waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).is_ok())
        });
        assert!(end.recv_timeout(PATIENCE).is_ok(), "{} hangs", self.command);
        let code = self.child.wait().expect("it has ended").code();
        let mut output = self.output.drain(..).map(|reader| reader.join().expect("reading does not panic"));
        let stdout = output.next().unwrap_or_default();
        let stderr = output.next().unwrap_or_default();
        Ran { command: self.command.clone(), code, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Ran {
    /// Expects success, and returns standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0, "").stdout
    }

    /// Expects this exit code, and these words on standard error.
    #[track_caller]
    pub fn exits(self, code: i32, saying: &str) -> Self {
        let as_expected = self.code == Some(code) && self.stderr.contains(saying);
        assert!(
            as_expected,
            "expected exit {code} and {saying:?} from {}, but got {:?} and:\n{}",
            self.command, self.code, self.stderr
        );
        self
    }
}
