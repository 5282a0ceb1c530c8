//! A job's private folder, in which its processes on one node find each other.
//!
//! It is the folder of the job's shipped files, so neap makes it for each attempt, and removes it afterwards.
//!
//! | file | holds |
//! |---|---|
//! | `slurm_script` | The batch script |
//! | `script.pid`, `keeper.pid` | The ids of the script's process, and of the node's keeper |
//! | `next-step` | The id of the next step. Whoever has locked it may add a step |
//! | `steps/N` | A FIFO that the step's `srun` reads signals from. The step runs for as long as it has a reader |
//! | `steps/N.json` | What the step has claimed of the job's nodes |
//! | `outcome` | A FIFO through which the only step of a job tells the first process how it has ended |

use std::{
    env,
    fs::{self, File, OpenOptions},
    io::{self, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::PathBuf,
};

use rustix::{
    fs::{CWD, Mode, mkfifoat},
    io::Errno,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::net::unix::pipe;

pub const SCRIPT: &str = "slurm_script";

pub struct Folder(PathBuf);

#[derive(Clone, Copy)]
pub enum Process {
    Script,
    Keeper,
}

impl Process {
    fn file(self) -> &'static str {
        match self {
            Self::Script => "script.pid",
            Self::Keeper => "keeper.pid",
        }
    }
}

/// While this lives, no other process adds a step.
pub struct StepsLock(File);

/// A step's place in the folder. It is given up when this is dropped.
pub struct Registration {
    pub id: u32,
    /// Each byte is the number of a signal.
    pub signals: pipe::Receiver,
    fifo: PathBuf,
}

impl Folder {
    pub fn of_this_task() -> Option<Self> {
        env::var_os("NEAP_SHIPPED").map(|folder| Self(folder.into()))
    }

    pub fn script(&self) -> PathBuf {
        self.0.join(SCRIPT)
    }

    pub fn note_pid(&self, process: Process, pid: u32) -> io::Result<()> {
        fs::write(self.0.join(process.file()), pid.to_string())
    }

    pub fn pid_of(&self, process: Process) -> Option<i32> {
        fs::read_to_string(self.0.join(process.file())).ok()?.parse().ok()
    }

    /// For a process that the keeper has started itself.
    pub fn note_parent_as_keeper(&self) -> io::Result<()> {
        if self.pid_of(Process::Keeper).is_some() {
            return Ok(());
        }
        self.note_pid(Process::Keeper, std::os::unix::process::parent_id())
    }

    /// Either end may be the first to ask.
    pub fn outcome(&self) -> io::Result<PathBuf> {
        let path = self.0.join("outcome");
        match mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR) {
            Ok(()) | Err(Errno::EXIST) => Ok(path),
            Err(error) => Err(error.into()),
        }
    }

    fn steps(&self) -> PathBuf {
        self.0.join("steps")
    }

    pub fn lock_steps(&self) -> io::Result<StepsLock> {
        fs::create_dir_all(self.steps())?;
        let file =
            OpenOptions::new().read(true).write(true).create(true).truncate(false).open(self.0.join("next-step"))?;
        file.lock()?;
        Ok(StepsLock(file))
    }

    pub fn add_step(&self, StepsLock(counter): &mut StepsLock, claim: &impl Serialize) -> io::Result<Registration> {
        let mut text = String::new();
        counter.read_to_string(&mut text)?;
        let id: u32 = text.parse().unwrap_or(0);
        counter.write_all_at((id + 1).to_string().as_bytes(), 0)?;
        let fifo = self.steps().join(id.to_string());
        fs::write(fifo.with_extension("json"), serde_json::to_vec(claim)?)?;
        mkfifoat(CWD, &fifo, Mode::RUSR | Mode::WUSR)?;
        let signals = pipe::OpenOptions::new().read_write(true).open_receiver(&fifo)?;
        Ok(Registration { id, signals, fifo })
    }

    /// The id of each step that runs, and the end of its FIFO that takes signals.
    pub fn running_steps(&self) -> impl Iterator<Item = (u32, File)> {
        fs::read_dir(self.steps()).into_iter().flatten().flatten().filter_map(|entry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            // This fails if the FIFO has no reader.
            let fifo = OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(entry.path()).ok()?;
            Some((id, fifo))
        })
    }

    /// What the steps that run have claimed.
    pub fn claims<T: DeserializeOwned>(&self, _: &StepsLock) -> Vec<T> {
        let read = |id: u32| serde_json::from_slice(&fs::read(self.steps().join(format!("{id}.json"))).ok()?).ok();
        self.running_steps().filter_map(|(id, _)| read(id)).collect()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.fifo);
        _ = fs::remove_file(self.fifo.with_extension("json"));
    }
}
