//! The far end of `neap remote-shell`: running a launcher's command inside the member that it has named.

use std::{
    env, fs, io,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use neap_messages::gang::MEMBER_HOST;
use rustix::{
    process::{getegid, geteuid},
    system::sethostname,
};

use super::remote_shell::{Helper, host_name, variable};
use crate::failure::{Failure, Outcome, exit};

/// A helper that is missing, or lacks a library, has exited by then.
const FAILS_WITHIN: Duration = Duration::from_millis(100);

pub fn run(callers_host_name: &str, line: &str) -> Outcome {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]);
    match Helper::started_by(line) {
        Some(Helper::Mpich) => return detach(shell).map_err(|error| cannot_run(&error)),
        Some(Helper::OpenMpi) if shares_machine(callers_host_name)? => {
            take_own_host_name()?;
            // UCX may not read the memory of a process that is outside the new user namespace.
            if !geteuid().is_root() && env::var_os("UCX_TLS").is_none() {
                shell.env("UCX_TLS", "^posix,cma");
            }
        }
        Some(Helper::OpenMpi) | None => {}
    }
    Err(cannot_run(&shell.exec()))
}

fn cannot_run(error: &io::Error) -> Failure {
    Failure::broken(format!("cannot run /bin/sh: {error}"))
}

/// Open MPI's helper detaches by itself, and MPICH's is made to. Its life then does not hang on a stream through NATS, which
/// ends after a long suspension or outage, and of which a node allows only so many. It talks to its launcher directly.
fn detach(mut shell: Command) -> io::Result<u8> {
    let mut helper = shell.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    thread::sleep(FAILS_WITHIN);
    match helper.try_wait()?.and_then(|status| status.code()).map(|code| code as u8) {
        // It also exits with the code of a rank that has failed, which its launcher knows.
        Some(code @ (exit::CANNOT_RUN | exit::NO_SUCH_PROGRAM)) => Ok(code),
        Some(_) | None => Ok(exit::DONE),
    }
}

/// Whether an earlier member is on the same machine.
fn shares_machine(callers_host_name: &str) -> Result<bool, Failure> {
    let rank: usize = variable("NEAP_RANK")?;
    let hosts: String = variable("NEAP_GANG_HOSTS")?;
    let own_address: String = variable("NEAP_ADDRESS")?;
    let shares_address = hosts.split(',').take(rank).any(|address| address == own_address);
    Ok(shares_address || (rank > 0 && host_name() == callers_host_name))
}

/// Open MPI tells machines apart by their host names. Two of its helpers under one name share memory that they should not,
/// and crash or compute wrong sums.
fn take_own_host_name() -> Result<(), Failure> {
    let name = format!("{MEMBER_HOST}{}", variable::<u32>("NEAP_INDEX")?);
    rename_host_for_this_process(&name).map_err(|error| {
        Failure::broken(format!(
            "for Open MPI, members that share a machine need root or user namespaces ({error}): give each a machine of \
             its own, with --spread"
        ))
    })
}

/// The process must have only one thread.
fn rename_host_for_this_process(name: &str) -> io::Result<()> {
    let uid = geteuid();
    let gid = getegid();
    let user_namespace = if uid.is_root() { 0 } else { libc::CLONE_NEWUSER };
    // SAFETY: it takes only a number, and no open file or memory of this process depends on these namespaces.
    if unsafe { libc::unshare(libc::CLONE_NEWUTS | user_namespace) } < 0 {
        return Err(io::Error::last_os_error());
    }
    if !uid.is_root() {
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    Ok(sethostname(name.as_bytes())?)
}
