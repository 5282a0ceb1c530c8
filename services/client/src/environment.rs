//! The environment that a job takes along from the shell that submits it.

use std::{collections::BTreeMap, env, path};

use neap_messages::inherited;
use rustix::{fs::Mode, process::umask};

/// These are passed on by default, as are the locale's `LC_` variables. They change what ordinary programs print.
const USUAL: [&str; 4] = ["PATH", "LANG", "LANGUAGE", "TZ"];

/// Which of this process's variables a job takes along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inherit {
    /// None. An image has its own programs and locales.
    Nothing,
    /// `PATH`, the locale and the time zone.
    Usual,
    /// Every variable but `PATH`, which would be wrong in an image.
    AllButPath,
    /// Every variable.
    All,
}

/// Returns the variables for a job's [`Launch`](neap_messages::Launch), with the umask and `TMPDIR` as a node reads them.
/// `warn` is told of each variable that has to be left out.
pub fn shell_environment(inherit: Inherit, warn: impl Fn(&str)) -> BTreeMap<String, String> {
    let mut environment: BTreeMap<String, String> = BTreeMap::new();
    for (key, value) in env::vars_os() {
        let is_wanted = match inherit {
            Inherit::Nothing => false,
            Inherit::Usual => key.to_str().is_some_and(|key| USUAL.contains(&key) || key.starts_with("LC_")),
            Inherit::AllButPath => key != "PATH",
            Inherit::All => true,
        };
        if !is_wanted || key == inherited::TASK_LOGIN {
            continue;
        }
        if let (Some(key), Some(value)) = (key.to_str(), value.to_str()) {
            environment.insert(key.into(), value.into());
        } else {
            warn(&format!("the variable {key:?} is not UTF-8 text, and is left out"));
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
    environment
}

/// The system call tells the mask only by setting another.
fn own_umask() -> Mode {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    mask
}
