//! Without cgroups: a container is the tree below its first process, and its memory limit is polled.
//!
//! The first process is made a subreaper, so nothing can leave the tree by forking twice or starting a session. When it
//! ends, its orphans pass to the keeper. There, any child outside the sessions of other containers is such a leftover.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    fs,
    path::PathBuf,
    rc::Rc,
    time::Duration,
};

use neap_messages::{ContainerId, Memory, Reason, node::Isolation};
use procfs::process::Process;
use rustix::process::{Pid, getpid, getsid, set_child_subreaper};

use super::{Group, Isolator, Sample};
use crate::{
    fault::{Doing, Fault},
    sizing::Lowering,
};

#[derive(Default)]
pub struct Trees {
    /// Each container's session, which has the id of its first process.
    sessions: Rc<RefCell<HashSet<Pid>>>,
}

struct Tree {
    sessions: Rc<RefCell<HashSet<Pid>>>,
    session: Cell<Option<Pid>>,
    first: Cell<Option<Pid>>,
    limit: Cell<Memory>,
    /// Samples in a row that were over the limit. One is not enough: a `vfork` makes memory count twice for a moment.
    over: Cell<u32>,
}

impl Isolator for Trees {
    fn kind(&self) -> Isolation {
        Isolation::None
    }

    fn create(&self, _: ContainerId, limit: Memory) -> Result<Box<dyn Group>, Fault> {
        Ok(Box::new(Tree {
            sessions: self.sessions.clone(),
            session: Cell::new(None),
            first: Cell::new(None),
            limit: limit.into(),
            over: Cell::new(0),
        }))
    }

    fn tops(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn sample(&self) -> Sample {
        let processes = processes(&descendants(children(getpid())));
        let reaped = Process::myself()
            .and_then(|keeper| keeper.stat())
            .map_or(0, |stat| (stat.cutime + stat.cstime).unsigned_abs());
        Sample {
            cpu_time: cpu_time(&processes) + ticks(reaped),
            mem: Memory(processes.iter().filter_map(resident).sum()),
        }
    }
}

impl Group for Tree {
    fn enter(&self) -> Result<(), Fault> {
        set_child_subreaper(Some(getpid())).doing("become a subreaper")
    }

    fn lead(&self, first: Option<Pid>) {
        self.first.set(first);
        self.session.set(self.session.get().or(first));
        self.sessions.borrow_mut().extend(first);
    }

    fn members(&self) -> Vec<Pid> {
        let is_anothers = |pid: Pid| Some(pid) != self.session.get() && self.sessions.borrow().contains(&pid);
        let is_mine = |pid: &Pid| !is_anothers(*pid) && !getsid(Some(*pid)).is_ok_and(is_anothers);
        let leftovers = || children(getpid()).into_iter().filter(is_mine).collect();
        descendants(self.first.get().map_or_else(leftovers, |first| vec![first]))
    }

    fn sample(&self) -> Sample {
        let processes = processes(&self.members());
        let mut mem = Memory(processes.iter().filter_map(resident).sum());
        if mem > self.limit.get() {
            mem = Memory(
                processes.iter().filter_map(|process| proportional(process).or_else(|| resident(process))).sum(),
            );
        }
        self.over.set(if mem > self.limit.get() { self.over.get() + 1 } else { 0 });
        Sample { cpu_time: cpu_time(&processes), mem }
    }

    fn raise_limit(&self, limit: Memory) -> Result<(), Fault> {
        self.limit.set(limit);
        Ok(())
    }

    fn lower_limit(&self, limit: Memory) -> Lowering {
        self.limit.set(limit);
        Lowering::Done
    }

    fn pace(&self) -> Duration {
        Duration::from_millis(if self.over.get() > 0 { 10 } else { 100 })
    }

    fn starved(&self) -> Option<Reason> {
        (self.over.get() > 1).then_some(Reason::Oom)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.session.get().map(|session| self.sessions.borrow_mut().remove(&session));
    }
}

fn descendants(mut family: Vec<Pid>) -> Vec<Pid> {
    let mut visited = 0;
    while let Some(parent) = family.get(visited) {
        family.extend(children(*parent));
        visited += 1;
    }
    family
}

fn processes(pids: &[Pid]) -> Vec<Process> {
    pids.iter().filter_map(|pid| Process::new(pid.as_raw_pid()).ok()).collect()
}

/// Their own, and that of the children that they have waited for.
fn cpu_time(processes: &[Process]) -> Duration {
    let stats = processes.iter().filter_map(|process| process.stat().ok());
    ticks(stats.map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs()).sum())
}

fn ticks(count: u64) -> Duration {
    Duration::from_millis(count * 1000 / procfs::ticks_per_second())
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// Cheap, but counts a page once for each process that shares it.
fn resident(process: &Process) -> Option<u64> {
    let status = process.status().ok()?;
    Some((status.rssanon? + status.rssshmem?) * 1024)
}

/// Exact, but walks the page tables.
fn proportional(process: &Process) -> Option<u64> {
    let rollup = process.smaps_rollup().ok()?;
    let fields = &rollup.memory_map_rollup.0.first()?.extension.map;
    Some(fields.get("Pss_Anon")? + fields.get("Pss_Shmem")?)
}
