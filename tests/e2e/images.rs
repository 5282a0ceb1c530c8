//! Tasks in OCI images, which the tests build and push to a real registry on loopback.

mod accounts;
mod busy_registry;
mod cache;
mod gpus;
mod isolation;
mod logins;
mod running;

use std::{fs, path::PathBuf};

use neap_harness::{Layer, Registry, TestImage};

use super::*;
use crate::isolation::skip;

/// Whether this machine has a registry to test with, and lets this account mount an image. If not, the test is skipped.
fn can_run_images() -> bool {
    if !Registry::is_available() {
        skip("tests/get-registry.sh cannot fetch docker-registry");
        return false;
    }
    let can_mount = rustix::process::geteuid().is_root() || has_user_namespaces(std::process::Command::new("unshare"));
    if !can_mount {
        skip("it needs root or user namespaces");
    }
    can_mount
}

fn has_user_namespaces(mut unshare: std::process::Command) -> bool {
    unshare.args(["--map-root-user", "--mount", "true"]).status().is_ok_and(|status| status.success())
}

fn with_registry() -> Option<(Cluster, Registry)> {
    can_run_images().then(|| (up(""), Registry::start()))
}

fn folders_in(cluster: &Cluster, folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(cluster.state(&format!("nodes/node-1/{folder}")));
    entries.into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// What each image in the node's cache has in its `/version`.
fn cached_versions(cluster: &Cluster) -> Vec<String> {
    let version = |folder: &PathBuf| fs::read_to_string(folder.join("root/version")).unwrap_or_default().trim().into();
    let mut versions: Vec<String> = folders_in(cluster, "images").iter().map(version).collect();
    versions.sort();
    versions
}

/// Adds lines to the node's file, and starts the cluster again.
fn configure(cluster: &Cluster, lines: &str) {
    cluster.neap("down").ok();
    let file = cluster.state("nodes/node-1/node.toml");
    let text = fs::read_to_string(&file).unwrap();
    fs::write(file, text.replace("[node]\n", &format!("[node]\n{lines}\n"))).unwrap();
    cluster.neap("up").ok();
}

#[test]
fn the_guide_to_images_works_as_written() {
    if !can_run_images() {
        return;
    }
    let registry = Registry::start();
    let image = registry.push("busybox:1", &TestImage::busybox("1"));
    let guide = include_str!("../../docs/guides/run-an-image.md").replace("docker.io/library/busybox:1.37", &image);
    assert!(!guide.contains("docker.io"), "the test must not leave this machine");
    follow_guide(&guide, &["2 words.txt", "Read-only file system", "/bin/busybox", "hello from the task"]);
}
