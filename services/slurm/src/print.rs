//! Printing results, warnings and errors, as Slurm's commands do.

use std::{
    io::{self, IsTerminal, Write},
    process,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use neap_client::console;

use crate::failure::{FAILED, killed_by};

/// The release of Slurm whose behaviour these commands have. Some tools choose their options by it.
pub const VERSION: &str = "22.05.8";

static COMMAND: OnceLock<String> = OnceLock::new();
static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Sets the name with which each message begins.
pub fn speak_as(command: &str) {
    COMMAND.get_or_init(|| command.into());
}

/// From now on, only errors are printed on standard error.
pub fn be_quiet() {
    IS_QUIET.store(true, Relaxed);
}

/// Prints a line of the result, and ends the process if that cannot be done.
pub fn line(text: &str) {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Ok(()) => {}
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => process::exit(killed_by(libc::SIGPIPE).into()),
        Err(cause) => {
            error(&format!("cannot write the output: {cause}"));
            process::exit(FAILED.into());
        }
    }
}

/// Prints a table in one write. A reader that takes only its first lines, such as `head`, then causes no error.
pub fn lines(lines: &[String]) {
    if !lines.is_empty() {
        line(&lines.join("\n"));
    }
}

pub fn note(text: &str) {
    if !IS_QUIET.load(Relaxed) {
        to_stderr(text);
    }
}

pub fn warning(text: &str) {
    note(&format!("warning: {text}"));
}

pub fn error(text: &str) {
    to_stderr(&format!("error: {text}"));
}

fn to_stderr(text: &str) {
    let command = COMMAND.get().map_or("neap", String::as_str);
    let end = if console::is_raw() && io::stderr().is_terminal() { "\r\n" } else { "\n" };
    // One write keeps the line whole, in a file that a job's other processes write too.
    _ = io::stderr().write_all(format!("{command}: {text}{end}").as_bytes());
}
