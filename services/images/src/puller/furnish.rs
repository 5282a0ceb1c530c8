//! What every task needs in its root, and an image may lack. It is added once, so that no start has to.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use rustix::fs::OFlags;

use super::Account;
use crate::layer::{Root, confine};

/// The keeper mounts the node's own over these. In an image they can be links that lead nowhere.
const MOUNTED_FOLDERS: [&str; 3] = ["dev", "proc", "sys"];
const MOUNTED_FILES: [&str; 2] = ["etc/hosts", "etc/resolv.conf"];
const MAX_TABLE_BYTES: u64 = 16 << 20;

pub fn furnish(root: &Root, account: &Account) -> io::Result<()> {
    let uncounted = &mut 0;
    for folder in MOUNTED_FOLDERS {
        root.place(Path::new(folder), uncounted)?.make_folder(0o755)?;
    }
    for file in MOUNTED_FILES {
        root.place(Path::new(file), uncounted)?.make_file(0o644)?;
    }
    // A task can do without either, so an image that has something else in their place is no error.
    for folder in ["/tmp", &account.home] {
        _ = confine(Path::new(folder)).and_then(|folder| root.folder(&folder, uncounted));
    }

    let Account { name, home, uid, gid, .. } = account;
    let users = read(root, "etc/passwd");
    // The first line for an id counts. The image's line for that id stays behind it, so that its name is still known.
    let own_line = format!("{name}:x:{uid}:{gid}::{home}:/bin/sh\n");
    write(root, "etc/passwd", &[own_line.as_bytes(), &users].concat())?;
    let groups = read(root, "etc/group");
    let has_group =
        String::from_utf8_lossy(&groups).lines().any(|line| line.split(':').nth(2) == Some(&gid.to_string()));
    if !has_group {
        write(root, "etc/group", &[format!("{name}:x:{gid}:\n").as_bytes(), &groups].concat())?;
    }
    Ok(())
}

/// A file that is missing reads as empty.
fn read(root: &Root, path: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Ok(file) = root.open(Path::new(path), OFlags::RDONLY) {
        _ = File::from(file).take(MAX_TABLE_BYTES).read_to_end(&mut bytes);
    }
    bytes
}

fn write(root: &Root, path: &str, bytes: &[u8]) -> io::Result<()> {
    root.place(Path::new(path), &mut 0)?.make_file(0o644)?.write_all(bytes)
}
