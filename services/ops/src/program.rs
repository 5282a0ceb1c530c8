//! The path of the running `neap` binary, from which services and keepers are started.

use std::{io, path::PathBuf, sync::LazyLock};

use crate::error::Error;

/// Symbolic links are not resolved, so that what is started from this path follows an upgrade that repoints one.
pub fn this_program() -> Result<PathBuf, Error> {
    static PROGRAM: LazyLock<io::Result<PathBuf>> = LazyLock::new(neap_keeper::program::path);
    PROGRAM.as_ref().cloned().map_err(|error| Error::broken(format!("cannot find neap's own program: {error}")))
}
