//! A cgroup below the test's own.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Cluster, Running, wait_until};

/// The cgroup is removed on drop. Declare it before the cluster that runs in it, so that the cluster stops first.
pub struct Enclosure(pub PathBuf);

impl Enclosure {
    pub fn below(parent: &Path, name: &str) -> Self {
        let group = parent.join(format!("neap-test-{name}-{}", std::process::id()));
        fs::create_dir(&group).expect("a cgroup can be made");
        Self(group)
    }

    pub fn set(&self, file: &str, value: impl ToString) {
        fs::write(self.0.join(file), value.to_string()).expect("the kernel takes the value");
    }

    pub fn limit_memory(&self, bytes: u64) {
        self.set(if self.0.join("memory.max").exists() { "memory.max" } else { "memory.limit_in_bytes" }, bytes);
    }

    /// A shell line that runs in this group.
    pub fn shell(&self, cluster: &Cluster, line: &str) -> Command {
        // neap moves to a leaf on cgroup v2, after which the group itself can hold no process.
        let leaf = self.0.join("neap-services");
        let group = if leaf.exists() { leaf } else { self.0.clone() };
        let mut shell = cluster.program("sh");
        shell.args(["-c", &format!("echo $$ > \"$0/cgroup.procs\" && exec {line}")]).arg(group);
        shell
    }

    pub fn up(&self, cluster: &Cluster, options: &str) {
        Running::start(&mut self.shell(cluster, &format!("neap up {options}"))).finish().ok();
    }
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        wait_until("the group is empty", || {
            _ = fs::remove_dir(self.0.join("neap-services"));
            fs::remove_dir(&self.0).is_ok()
        });
    }
}
