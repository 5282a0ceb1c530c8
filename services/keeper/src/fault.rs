//! Trouble with the machine, told with the path that it concerns.

use std::{io, path::Path};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Fault {
    pub action: String,
    pub cause: io::Error,
}

pub trait Doing<T> {
    /// Completes "cannot …".
    fn doing(self, action: &str) -> Result<T, Fault>;

    fn at(self, verb: &str, path: &Path) -> Result<T, Fault>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &str) -> Result<T, Fault> {
        self.map_err(|cause| Fault { action: action.into(), cause: cause.into() })
    }

    fn at(self, verb: &str, path: &Path) -> Result<T, Fault> {
        self.map_err(|cause| Fault { action: format!("{verb} {}", path.display()), cause: cause.into() })
    }
}
