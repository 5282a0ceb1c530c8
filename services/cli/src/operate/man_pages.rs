//! `neap man-pages`, with which the package is built.

use std::{fs, path::Path};

use neap_ops::Error;

use crate::failure::{Outcome, exit};

pub fn man_pages(folder: &Path, command: clap::Command) -> Outcome {
    fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
    clap_mangen::generate_to(command, folder).map_err(Error::io("write into", folder))?;
    Ok(exit::DONE)
}
