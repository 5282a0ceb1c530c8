//! Settings of a deployed node's operating system that harm running tasks. `install.sh` overrides both.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use super::{Check, Verdict};
use crate::local_dir::DEPLOYED_SETTINGS;

const NEEDRESTART_SETTINGS: &str = "/etc/needrestart";

pub fn examine() -> Vec<Check> {
    let mut checks = Vec::new();
    if Path::new(DEPLOYED_SETTINGS).join("node.toml").exists() {
        checks.extend(logouts());
        checks.extend(updates());
    }
    checks
}

/// Asks the running logind, since the default differs between distributions. Without logind there is nothing to check.
fn logouts() -> Option<Check> {
    let property = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager", "RemoveIPC"];
    let answer = Command::new("busctl").arg("get-property").args(property).stdin(Stdio::null()).output().ok()?;
    match answer.stdout.trim_ascii() {
        b"b false" => Some(Check::new("logouts", "logind leaves the shared memory of a user who logs out")),
        b"b true" => Some(
            Check::new("logouts", "when a user logs out, logind deletes the shared memory of their running tasks").but(
                Verdict::Warning,
                "run this version's install.sh, or set RemoveIPC=no in logind.conf and restart systemd-logind",
            ),
        ),
        _ => None,
    }
}

/// Without needrestart there is nothing to check.
fn updates() -> Option<Check> {
    let settings = Path::new(NEEDRESTART_SETTINGS);
    let mut text = fs::read_to_string(settings.join("needrestart.conf")).ok()?;
    for file in fs::read_dir(settings.join("conf.d")).into_iter().flatten().flatten() {
        if file.path().extension().is_some_and(|extension| extension == "conf") {
            text += "\n";
            text += &fs::read_to_string(file.path()).unwrap_or_default();
        }
    }
    let exempts_keeper = text.lines().any(|line| !line.trim_start().starts_with('#') && line.contains("neap"));
    if exempts_keeper {
        return Some(Check::new("updates", "needrestart has a rule for neap's units"));
    }
    Some(
        Check::new("updates", "after a library update, needrestart may restart the keeper, which stops its tasks")
            .but(Verdict::Warning, "run this version's install.sh, which exempts neap-keeper and neap-tasks"),
    )
}
