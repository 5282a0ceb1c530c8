//! The flags that make a job a gang, and that give its tasks ports.

use std::path::Path;

use clap::Args;
use neap_client::Submission;
use neap_messages::{PortName, gang::Gang};

use crate::failure::Failure;

/// In every member, one of these would start the whole MPI job once more.
const LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];

#[derive(Args, Clone)]
pub struct GangArgs {
    /// Run the tasks of --array all together or not at all; when one fails, all stop
    #[arg(long)]
    gang: bool,
    /// Put each member of the gang on a node of its own
    #[arg(long)]
    spread: bool,
    /// Run CMD only in the gang's first member, to start its work in the others; mpirun and mpiexec imply this
    #[arg(long)]
    launcher: bool,
    /// Give each task a free port, as NEAP_PORT_NAME; `neap status` shows its address
    #[arg(long, value_name = "NAME")]
    port: Vec<PortName>,
}

impl GangArgs {
    /// These flags, together with those of a job file.
    pub fn over(self, file: Self) -> Self {
        Self {
            gang: self.gang || file.gang,
            spread: self.spread || file.spread,
            launcher: self.launcher || file.launcher,
            port: [file.port, self.port].concat(),
        }
    }

    pub fn apply(&self, mut submission: Submission) -> Result<Submission, Failure> {
        for name in &self.port {
            submission = submission.port(name.clone());
        }
        if self.gang {
            let launcher = self.launcher || is_launcher(&submission.spec().work.launch.command);
            return Ok(submission.gang(Gang::new(self.spread, launcher)));
        }
        if self.spread || self.launcher {
            return Err(Failure::usage("--spread and --launcher are for a gang: add --gang"));
        }
        Ok(submission)
    }
}

/// Debian's names for them have a suffix, as in `mpiexec.mpich`.
fn is_launcher(command: &[String]) -> bool {
    let program = command.first().and_then(|program| Path::new(program).file_stem());
    program.is_some_and(|program| LAUNCHERS.iter().any(|launcher| program == *launcher))
}
