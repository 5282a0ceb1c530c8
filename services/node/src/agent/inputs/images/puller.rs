//! Running the process that pulls an image. [`neap_images::puller`] is its other side.

use std::{cell::Cell, path::PathBuf, process::Stdio};

use neap_images::puller::{Order, Pulled, Report};
use neap_keeper::fault::Doing;
use neap_messages::{Code, Memory, Refusal};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    runtime::Handle,
    task::spawn_blocking,
};

use super::folders;
use crate::agent::inputs::own_fault;

/// This is the agent's own version, even after an upgrade has replaced the file.
const THIS_PROGRAM: &str = "/proc/self/exe";

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub done: Memory,
    pub total: Memory,
}

/// The folder of an image that is not whole yet. If this is dropped, the process is killed and the folder is removed.
pub struct Draft {
    folder: Option<PathBuf>,
    process: Option<Child>,
}

impl Draft {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder: Some(folder), process: None }
    }

    pub async fn pull(&mut self, order: &Order, progress: &Cell<Progress>) -> Result<Pulled, Refusal> {
        let mut command = Command::new(THIS_PROGRAM);
        command.arg0("neap").args(["serve", "puller"]).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        // A start waits for the program to be read from its disk.
        let started = spawn_blocking(move || command.spawn()).await.expect("starting a process does not panic");
        let process = self.process.insert(started.doing("start a process to pull the image").map_err(own_fault)?);
        let (Some(input), Some(output)) = (&mut process.stdin, &mut process.stdout) else {
            unreachable!("both are pipes")
        };

        // The login goes through the pipe, since a process's arguments and environment can be read by others.
        let line = serde_json::to_string(order).map_err(|error| Code::Invalid.because(error.to_string()))? + "\n";
        // If the process has died, its missing report says so.
        _ = input.write_all(line.as_bytes()).await;
        let mut lines = BufReader::new(output).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            match serde_json::from_str(&line) {
                Ok(Report::Progress { done, total }) => progress.set(Progress { done, total }),
                Ok(Report::Ended(result)) => return result,
                Err(_) => break,
            }
        }
        Err(Code::Invalid.because("the process that pulls it has died, perhaps for lack of memory"))
    }

    /// The folder now holds a whole image.
    pub fn keep(mut self) {
        self.folder = None;
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // An agent that is ending leaves the folder to the next one.
        let Ok(runtime) = Handle::try_current() else { return };
        let process = self.process.take();
        let folder = self.folder.take();
        runtime.spawn(async move {
            if let Some(mut process) = process {
                _ = process.kill().await;
            }
            if let Some(folder) = folder {
                spawn_blocking(move || folders::remove(&folder));
            }
        });
    }
}
