//! The variables that tell a task its size.

use std::collections::BTreeMap;

use neap_messages::{
    Cpu, Memory,
    inherited::{CPU_IS_STATED, THREAD_COUNTS},
    node::Grant,
    resize::{Axis, SizeRange},
};

/// `job_env` has the variables that the job sets itself. No thread count among those is replaced.
pub fn size_variables(grant: &Grant, job_env: &BTreeMap<String, String>) -> Vec<(&'static str, u64)> {
    let Grant { size, range, .. } = grant;
    let has_open_top = range.cpu().top() == Cpu::OPEN;
    let cpus = cpus(grant);
    let mib = |memory: Memory| memory.0 / Memory::mib(1).0;

    let mut variables = vec![("NEAP_CPUS", cpus), ("NEAP_MEM_MIB", mib(size.mem))];
    if range.mem().top() != Memory::OPEN {
        variables.push(("NEAP_MEM_LIMIT_MIB", mib(range.mem().top())));
    }
    let is_stated = range.cpu() != SizeRange::default().cpu() || job_env.contains_key(CPU_IS_STATED);
    if is_stated && !has_open_top {
        // The BLAS libraries would prefer their own variables to an OMP_NUM_THREADS that the job has set.
        let [openmp, .., go] = THREAD_COUNTS;
        let names: &[&str] = if job_env.contains_key(openmp) { &[go] } else { &THREAD_COUNTS };
        for name in names.iter().filter(|name| !job_env.contains_key(**name)) {
            variables.push((name, cpus));
        }
    }
    variables
}

/// The whole CPUs that a task should keep busy. It could never grow to the top of a range of CPU with fewer threads.
pub fn cpus(Grant { size, range, .. }: &Grant) -> u64 {
    let most = if range.cpu().top() == Cpu::OPEN { size.cpu } else { range.cpu().top() };
    most.0.div_ceil(Cpu::cores(1).0)
}
