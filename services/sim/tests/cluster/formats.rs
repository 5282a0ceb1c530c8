//! What a release stored or sent must be understood by every later one. `tests/fixtures/README.md` describes the files.

mod generic;
mod journals;
mod links;

use std::{fs, path::PathBuf, process::Command};

use neap_harness::released::fixture;

/// The files in a folder of fixtures, in the order of their names.
fn fixtures_in(folder: &str) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = fs::read_dir(fixture(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty(), "{folder} is empty");
    files.sort();
    files
}

#[test]
fn no_fixture_has_changed_and_each_has_a_checksum() {
    let list = "find . -mindepth 2 -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum";
    let found = Command::new("sh").args(["-c", list]).current_dir(fixture("")).output().unwrap();
    assert_eq!(String::from_utf8(found.stdout).unwrap(), fs::read_to_string(fixture("SHA256SUMS")).unwrap());
}
