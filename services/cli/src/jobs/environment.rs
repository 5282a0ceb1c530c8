//! The environment that a job takes along from the shell that submits it.

use std::{collections::BTreeMap, env, path};

use neap_messages::{Code, Refusal, inherited};
use rustix::{fs::Mode, process::umask};

use crate::print;

/// These are always passed on, as are the locale's `LC_` variables. They change what ordinary programs print.
const ALWAYS_PASSED_ON: [&str; 4] = ["PATH", "LANG", "LANGUAGE", "TZ"];

/// `settings` are those of `--env`, and `all` is `--env-all`. An image has its own programs and locales, so a job that has
/// one takes none of the usual variables along.
pub fn environment(settings: &[String], all: bool, has_image: bool) -> Result<BTreeMap<String, String>, Refusal> {
    let mut environment: BTreeMap<String, String> = BTreeMap::new();
    for (key, value) in env::vars_os() {
        let is_usual = key.to_str().is_some_and(|key| ALWAYS_PASSED_ON.contains(&key) || key.starts_with("LC_"));
        let is_wanted = if has_image { all && key != "PATH" } else { all || is_usual };
        if !is_wanted || key == inherited::TASK_LOGIN {
            continue;
        }
        if let (Some(key), Some(value)) = (key.to_str(), value.to_str()) {
            environment.insert(key.into(), value.into());
        } else {
            print::warning(&format!("the variable {key:?} is not UTF-8 text, and is left out"));
        }
    }
    environment.insert(inherited::UMASK.into(), format!("{:03o}", own_umask().bits()));
    // Inside a task, TMPDIR may be that task's scratch folder, which goes when it ends.
    if env::var_os("TMPDIR") == env::var_os("NEAP_SCRATCH") {
        environment.remove("TMPDIR");
    } else if let Some(folder) = env::var_os("TMPDIR").and_then(|folder| path::absolute(folder).ok())
        && let Some(folder) = folder.to_str()
    {
        environment.insert(inherited::TMPDIR.into(), folder.into());
    }
    // Inside a task, a thread count that the node has set is right only for that task.
    if let Ok(cpus) = env::var("NEAP_CPUS") {
        environment.retain(|key, value| !inherited::THREAD_COUNTS.contains(&key.as_str()) || *value != cpus);
    }
    for setting in settings {
        if let Some((key, value)) = setting.split_once('=') {
            environment.insert(key.into(), value.into());
        } else {
            let value = env::var(setting).map_err(|error| {
                Code::Invalid.because(format!("cannot pass {setting:?} on ({error}): write --env {setting}=VALUE"))
            })?;
            environment.insert(setting.clone(), value);
        }
    }
    Ok(environment)
}

/// The system call tells the mask only by setting another.
fn own_umask() -> Mode {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    mask
}
