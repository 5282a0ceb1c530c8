//! Today's neap beside 0.1.0, in real processes. `make test-upgrade` builds 0.1.0, and runs these.

mod load;
mod local;
mod rolling;
mod site;

use std::{env, path::PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    Old,
    New,
}

impl Version {
    fn program(self) -> PathBuf {
        match self {
            Self::Old => released("neap"),
            Self::New => env!("CARGO_BIN_EXE_neap").into(),
        }
    }

    fn number(self) -> &'static str {
        match self {
            Self::Old => "0.1.0",
            Self::New => env!("CARGO_PKG_VERSION"),
        }
    }
}

/// A path in the folder that `build-release.sh` has filled.
fn released(path: &str) -> PathBuf {
    path_in_variable("NEAP_RELEASE").join(path)
}

fn path_in_variable(name: &str) -> PathBuf {
    env::var_os(name).unwrap_or_else(|| panic!("{name} is not set: run `make test-upgrade`")).into()
}
