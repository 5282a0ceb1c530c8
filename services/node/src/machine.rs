//! The size of the machine, as far as this process's cgroup lets it be used.

use std::io;

use neap_messages::{Cpu, Memory, Resources};
use procfs::{Current, Meminfo};

use crate::{
    fault::{Doing, Fault},
    isolation::Home,
};

pub fn physical() -> Result<Resources, Fault> {
    let cores = rustix::thread::sched_getaffinity(None).doing("count the CPUs")?.count();
    let memory = Meminfo::current().map_err(io::Error::other).doing("read /proc/meminfo")?.mem_total;
    let (cpu_limit, mem_limit) = Home::find().map_or((Cpu::MAX, Memory::MAX), |home| home.limits());
    Ok(Resources::new(Cpu::cores(cores.into()).min(cpu_limit), Memory(memory).min(mem_limit)))
}

/// Every CPU, and the memory less a reserve for the system: a tenth, up to 1 GiB.
pub fn default_offer(physical: &Resources) -> Resources {
    let reserve = (physical.mem.0 / 10).min(Memory::gib(1).0);
    Resources::new(physical.cpu, Memory::mib((physical.mem.0 - reserve) >> 20))
}
