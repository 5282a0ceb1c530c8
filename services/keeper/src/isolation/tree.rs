//! Without cgroups: a container is the tree below its first process, and its memory limit is polled.
//!
//! The first process is made a subreaper, so nothing can leave the tree by forking twice or starting a session. When it
//! ends, its orphans pass to the keeper. There, any child outside the sessions of other containers is such a leftover.

use std::{
    cell::{Cell, OnceCell, RefCell},
    fs,
    path::PathBuf,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use neap_messages::{ContainerId, Memory, Reason, node::Isolation};
use procfs::process::Process;
use rustix::process::{Pid, getpid, getsid};

use super::{Entrance, First, Group, Isolator, Sample};
use crate::{fault::Fault, sizing::Lowering};

#[derive(Default)]
pub struct Trees {
    firsts: Rc<RefCell<Vec<Arc<First>>>>,
}

struct Tree {
    /// Of every container.
    firsts: Rc<RefCell<Vec<Arc<First>>>>,
    first: OnceCell<Arc<First>>,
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
            firsts: self.firsts.clone(),
            first: OnceCell::new(),
            limit: limit.into(),
            over: Cell::new(0),
        }))
    }

    fn tops(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn sample(&self) -> Sample {
        let (mut children, firsts) = (children(getpid()), self.firsts.borrow());
        children.retain(|child| !firsts.iter().any(|first| first.pid() == Some(*child) && !first.has_own_memory()));
        let processes = processes(&descendants(children));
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
    fn admit(&self, first: &Arc<First>) -> Entrance {
        self.first.get_or_init(|| first.clone());
        self.firsts.borrow_mut().push(first.clone());
        Entrance::Subreaper
    }

    fn members(&self) -> Vec<Pid> {
        let Some(first) = self.first.get() else { return Vec::new() };
        if !first.is_reaped() {
            return descendants(first.pid().into_iter().collect());
        }
        // The kernel gives orphans to the main thread. First processes are the children of others.
        let mut orphans = listed_children(format!("/proc/{0}/task/{0}", getpid()).into());
        let others =
            |session: Pid| self.firsts.borrow().iter().any(|it| !Arc::ptr_eq(it, first) && it.pid() == Some(session));
        orphans.retain(|orphan| !getsid(Some(*orphan)).is_ok_and(others));
        descendants(orphans)
    }

    fn sample(&self) -> Sample {
        let has_begun = self.first.get().is_some_and(|first| first.has_own_memory());
        let processes = if has_begun { processes(&self.members()) } else { Vec::new() };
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
        self.firsts.borrow_mut().retain(|other| self.first.get().is_none_or(|first| !Arc::ptr_eq(other, first)));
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
    threads.flat_map(|thread| listed_children(thread.path())).collect()
}

fn listed_children(thread: PathBuf) -> Vec<Pid> {
    let list = fs::read_to_string(thread.join("children")).unwrap_or_default();
    list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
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
