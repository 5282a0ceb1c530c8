//! Without cgroups: which container each of the keeper's children belongs to.
//!
//! Each init process leads a session. A process that has begun another session is known by the `NEAP_SIZE_FILE` in its
//! environment. Failing that, it belongs to the container that sees it first, which is the one whose init process has
//! just ended: until then it was that process's child.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use procfs::process::Process;
use rustix::process::{Pid, getpid};

use super::Init;

/// What `getsid` returns for a process that has been reaped.
const GONE: i32 = -1;

#[derive(Clone, Default)]
pub struct Families(Arc<Mutex<Vec<Family>>>);

struct Family {
    /// The container's id.
    name: String,
    init: Arc<Init>,
    /// The sessions of its orphans, other than that of its init process.
    other_sessions: BTreeSet<i32>,
    /// The sessions of the further commands that have been run in it, while those have any process.
    commands: BTreeSet<i32>,
}

impl Family {
    fn has_session(&self, session: i32) -> bool {
        self.init.pid().is_some_and(|pid| pid.as_raw_pid() == session)
            || self.other_sessions.contains(&session)
            || self.commands.contains(&session)
    }
}

impl Families {
    fn lock(&self) -> MutexGuard<'_, Vec<Family>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, name: &str, init: &Arc<Init>) {
        self.lock().push(Family {
            name: name.into(),
            init: init.clone(),
            other_sessions: BTreeSet::new(),
            commands: BTreeSet::new(),
        });
    }

    pub fn add_command(&self, init: &Arc<Init>, leader: Pid) {
        if let Some(family) = self.lock().iter_mut().find(|family| Arc::ptr_eq(&family.init, init)) {
            family.commands.insert(leader.as_raw_pid());
        }
    }

    /// Those of the keeper's `children` that are the container's further commands, or the orphans of those.
    pub fn commands_of(&self, init: &Arc<Init>, children: impl FnOnce() -> Vec<Pid>) -> Vec<Pid> {
        let mut families = self.lock();
        let family = families.iter_mut().find(|family| Arc::ptr_eq(&family.init, init));
        let Some(family) = family.filter(|family| !family.commands.is_empty()) else { return Vec::new() };
        let mut found = children();
        found.retain(|child| family.commands.contains(&session_of(*child)));
        // The id of a session that has ended may pass to another.
        family.commands = found.iter().map(|child| session_of(*child)).filter(|session| *session != GONE).collect();
        found
    }

    pub fn remove(&self, init: &Arc<Init>) {
        self.lock().retain(|family| !Arc::ptr_eq(&family.init, init));
    }

    /// Those of the keeper's `children` that belong to the container whose init process was `init`.
    pub fn orphans_of(&self, init: &Arc<Init>, children: Vec<Pid>) -> Vec<Pid> {
        // The sessions are read before the init processes, so that one which is being started is known by one or the other.
        let sessions: Vec<(Pid, i32)> = children.into_iter().map(|child| (child, session_of(child))).collect();
        let mut families = self.lock();
        let Some(own) = families.iter().position(|family| Arc::ptr_eq(&family.init, init)) else { return Vec::new() };
        let mut orphans = Vec::new();
        for (child, session) in sessions {
            // A child in the keeper's own session is still starting a task, or works for the keeper.
            if session == GONE || session == session_of(getpid()) {
                continue;
            }
            if !families.iter().any(|family| family.has_session(session)) {
                let named = container_named_by(child);
                let owner = families.iter().position(|family| Some(&family.name) == named.as_ref());
                families[owner.unwrap_or(own)].other_sessions.insert(session);
            }
            if families[own].has_session(session) {
                orphans.push(child);
            }
        }
        orphans
    }
}

/// [`GONE`] if there is no such process, and 0 if the session's leader is outside the keeper's pid namespace.
fn session_of(pid: Pid) -> i32 {
    // SAFETY: it takes only a number.
    unsafe { libc::getsid(pid.as_raw_pid()) }
}

fn container_named_by(pid: Pid) -> Option<String> {
    let environment = Process::new(pid.as_raw_pid()).ok()?.environ().ok()?;
    let size_file = Path::new(environment.get(OsStr::new("NEAP_SIZE_FILE"))?);
    Some(size_file.file_stem()?.to_str()?.into())
}
