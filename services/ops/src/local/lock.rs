//! The lock on the supervisor's pid file, which gives a folder one supervisor at a time.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    time::Duration,
};

use neap_messages::Code;
use tokio::time::sleep;

use crate::{error::Error, local_dir::LocalDir, pid_file};

/// This file exists from when a supervisor begins to stop until the next one starts.
const STOPPING: &str = "stopping";
const TRIES: u32 = 10;
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(5);

pub struct FolderLock {
    dir: LocalDir,
    pid_file: File,
    /// The folder of the pid file. It is kept open, so that no later folder can get its inode.
    run_folder: File,
}

impl FolderLock {
    /// Returns `None` if another supervisor has the lock. It tries several times, because a command that checks for a
    /// supervisor holds the lock for an instant. It waits for a supervisor that is stopping.
    pub async fn take(dir: &LocalDir) -> Result<Option<Self>, Error> {
        let path = &dir.pid_file("up");
        let stopping = dir.run_file(STOPPING);
        if pid_file::is_locked_elsewhere(path) {
            let problem =
                format!("{dir} shares its files with a running cluster, through hard links: make a real copy");
            return Err(Code::Conflict.because(problem).into());
        }
        let run_folder = File::open(dir.run_file("")).map_err(Error::io("open", &dir.run_file("")))?;
        let mut file = File::options().create(true).append(true).open(path).map_err(Error::io("open", path))?;
        let mut tries = 0;
        while tries < TRIES {
            if !stopping.exists() {
                tries += 1;
            }
            if file.try_lock().is_ok() {
                _ = fs::remove_file(stopping);
                file.set_len(0).map_err(Error::io("write", path))?;
                writeln!(file, "{}", std::process::id()).map_err(Error::io("write", path))?;
                return Ok(Some(Self { dir: dir.clone(), pid_file: file, run_folder }));
            }
            sleep(TRY_AGAIN_AFTER).await;
        }
        Ok(None)
    }

    /// Whether the pid file in the folder is still the one that was locked.
    pub fn is_held(&self) -> bool {
        is_still_at(&self.pid_file, &self.dir.pid_file("up"))
    }

    /// Writes and locks the pid file again, if the rest of the folder is still there. Returns whether the lock is held.
    pub async fn take_again(&mut self) -> bool {
        let has_folder =
            is_still_at(&self.run_folder, &self.dir.run_file("")) && self.dir.root().join("store").exists();
        if has_folder && let Ok(Some(lock)) = Self::take(&self.dir).await {
            *self = lock;
        }
        self.is_held()
    }

    /// Makes the next supervisor wait for this one to end.
    pub fn announce_stop(&self) {
        _ = fs::write(self.dir.run_file(STOPPING), "");
    }
}

/// A path that cannot be looked at for now is given the benefit of the doubt.
fn is_still_at(file: &File, path: &Path) -> bool {
    match path.metadata() {
        Ok(found) => file.metadata().is_ok_and(|open| pid_file::is_same_file(&found, &open)),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
