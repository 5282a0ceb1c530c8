//! Dying of a Ctrl-C that neap has caught.
//!
//! A shell ends a loop at Ctrl-C only if the command has died of SIGINT. An exit with the code 130 is not enough.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::signal::{SigHandler, Signal, raise, signal};

use crate::failure::{Failure, exit};

static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on, notes a SIGINT that comes from the terminal, and not from `kill`. Call it only once SIGINT is being caught.
pub fn watch() -> Result<(), Failure> {
    let note = |info: &libc::siginfo_t| _ = WAS_INTERRUPTED.fetch_or(info.si_code == libc::SI_KERNEL, SeqCst);
    // SAFETY: the handler only writes an atomic.
    let registered = unsafe { signal_hook_registry::register_sigaction(libc::SIGINT, note) };
    registered.map(drop).map_err(|error| Failure::broken(format!("cannot handle signals: {error}")))
}

/// Ends the process by SIGINT, if `code` stands for that signal and it came from the terminal.
pub fn die_if_interrupted(code: u8) {
    if code == exit::killed_by(libc::SIGINT as u8) && WAS_INTERRUPTED.load(SeqCst) {
        // SAFETY: the default action runs no code of this process.
        _ = unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) };
        _ = raise(Signal::SIGINT);
    }
}
