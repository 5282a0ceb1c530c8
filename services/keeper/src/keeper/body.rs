//! Carrying a container's size into the kernel, and telling its task.

use std::{
    cell::Cell,
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use neap_messages::{Class, Cpu, Launch, Memory, Resources, codec::Format};
use nix::{sys::signal, unistd};
use procfs::process::Process;
use rustix::process::Pid;
use tracing::warn;

use super::{Keeper, controls::Controls, restraint::Share};
use crate::{
    fault::{Doing, Fault},
    isolation::Group,
    sizing::{Body, Lowering},
};

pub struct Processes<'a> {
    pub keeper: &'a Keeper,
    pub controls: &'a Controls,
    pub launch: &'a Launch,
    pub group: &'a dyn Group,
    pub size_file: &'a Path,
    pub may_be_paused: Cell<bool>,
}

impl Processes<'_> {
    /// Brings its cap up to date. On cgroup v1, the quota of all containers together must at no moment be below it.
    pub fn cap(&self) {
        let share = self.controls.share.get();
        let is_rationed = share.class == Class::Opportunistic && !self.controls.is_stopping();
        let ration = self.keeper.reins.borrow().ration(share.size).filter(|_| is_rationed);
        let cap = self.launch.cpu_cap.then_some(share.size).into_iter().chain(ration).min();
        if cap != share.cap {
            self.hold(Share { cap: cap.max(share.cap), ..share });
            _ = self.group.set_cap(cap).inspect_err(|fault| warn!("{fault}"));
            self.hold(Share { cap, ..share });
        }
    }

    fn hold(&self, share: Share) {
        self.controls.share.set(share);
        self.keeper.rein_in();
    }
}

impl Body for Processes<'_> {
    fn set_share(&self, size: Cpu, class: Class) {
        let before = self.controls.share.get();
        _ = self.group.set_share(size, class).inspect_err(|fault| warn!("{fault}"));
        self.hold(Share { size, class, ..before });
        self.cap();
        if class != before.class {
            self.group.members().into_iter().for_each(|pid| self.keeper.standing(class).confer(pid));
            self.keeper.alert.notify_one();
        }
    }

    fn raise_limit(&self, limit: Memory) -> bool {
        self.group.raise_limit(limit).inspect_err(|fault| warn!("{fault}")).is_ok()
    }

    fn lower_limit(&self, limit: Memory) -> Lowering {
        self.may_be_paused.set(self.may_be_paused.get() || self.group.pauses_to_lower());
        self.group.lower_limit(limit)
    }

    fn set_paused(&self, paused: bool) {
        if self.may_be_paused.replace(paused) || paused {
            self.group.set_paused(paused);
        }
    }

    fn announce(&self, size: &Resources) {
        let draft = self.size_file.with_extension("new");
        let replaced =
            write_size(&draft, size).and_then(|()| fs::rename(&draft, self.size_file).at("replace", self.size_file));
        _ = replaced.inspect_err(|fault| warn!("{fault}"));
        if let Some(signal) = self.launch.on_resize.and_then(|signal| signal.name().parse().ok()) {
            let listeners = self.group.members().into_iter().filter(|pid| listens(*pid, signal));
            listeners.for_each(|pid| _ = signal::kill(unistd::Pid::from_raw(pid.as_raw_pid()), signal));
        }
    }
}

pub fn write_size(path: &Path, size: &Resources) -> Result<(), Fault> {
    let mut file = File::create(path).at("create", path)?;
    // Whatever the keeper's umask, a task of another account must be able to read it.
    let readable = file.set_permissions(Permissions::from_mode(0o644));
    readable.and_then(|()| file.write_all(&[Format::Json.encode(size), b"\n".into()].concat())).at("write", path)
}

/// The signal would kill any other process, such as the shell around the program that asked for it. One that blocks the
/// signal waits for it, unless it blocks them all, as shells do while they fork.
fn listens(pid: Pid, signal: signal::Signal) -> bool {
    let has = |mask: u64, signal: signal::Signal| mask & 1 << (signal as i32 - 1) != 0;
    Process::new(pid.as_raw_pid()).and_then(|process| process.status()).is_ok_and(|status| {
        has(status.sigcgt, signal) || (has(status.sigblk, signal) && !has(status.sigblk, signal::Signal::SIGILL))
    })
}
