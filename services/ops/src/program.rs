//! The path of the running `neap` binary, from which services and keepers are started.

use std::{env, io, path::PathBuf, sync::LazyLock};

use crate::error::Error;

/// The first answer is kept, because `/proc/self/exe` changes once an upgrade has replaced the file.
pub fn this_program() -> Result<PathBuf, Error> {
    static PROGRAM: LazyLock<io::Result<PathBuf>> = LazyLock::new(env::current_exe);
    PROGRAM.as_ref().cloned().map_err(|error| Error::broken(format!("cannot find neap's own program: {error}")))
}
