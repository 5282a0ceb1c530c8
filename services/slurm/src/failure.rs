//! How a command fails: a message, and an exit code.

use std::{fmt::Display, io};

use neap_messages::Refusal;

/// The exit code of a command that has printed its result, or a failure that is still to be printed.
pub type Outcome = Result<u8, Failure>;

pub const DONE: u8 = 0;
pub const FAILED: u8 = 1;
/// `sbatch` and `srun` exit with this for a wrong option.
pub const BAD_OPTION: u8 = 255;

/// The code that a shell reports for a process that this signal has killed.
pub const fn killed_by(signal: i32) -> u8 {
    128u8.saturating_add(signal as u8)
}

#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub exit: u8,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), exit: FAILED }
    }

    pub fn bad_option(message: impl Display) -> Self {
        Self { message: message.to_string(), exit: BAD_OPTION }
    }

    /// For an option that would change a job's result, and that neap cannot honour.
    pub fn unsupported(option: impl Display, why: &str) -> Self {
        Self::new(format!("{option} is not supported by neap: {why}"))
    }

    pub fn cannot(action: impl Display, cause: impl Display) -> Self {
        Self::new(format!("cannot {action}: {cause}"))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}
