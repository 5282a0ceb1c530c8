//! Which of the node's files and folders a task sees in its image.

use std::{
    ffi::CString,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

use neap_messages::image::Mount;

use super::calls::Bind;
use crate::{NodeDir, fault::Fault, keeper::spawn::c_path, program, protocol::StartOrder};

const KERNELS_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
const NETWORKS_FILES: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

struct Wanted {
    source: PathBuf,
    target: PathBuf,
    read_only: bool,
    /// It is left out if the node lacks it, or the account cannot reach it.
    is_optional: bool,
}

impl Wanted {
    fn in_place(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { source: path.clone(), target: path, read_only: false, is_optional: false }
    }
}

/// In the order in which they are attached, so that none hides one that is further in.
pub fn of_task(
    order: &StartOrder,
    dir: &NodeDir,
    working_folder: Option<&Path>,
    for_gpus: &[Mount],
) -> Result<Vec<Rc<Bind>>, Fault> {
    let mut all = Vec::from(KERNELS_FOLDERS.map(Wanted::in_place));
    for file in NETWORKS_FILES {
        all.push(Wanted { read_only: true, is_optional: true, ..Wanted::in_place(file) });
    }
    // Bound over the image's root, the node's own would take its place.
    let working_folder = working_folder.filter(|folder| folder.parent().is_some());
    all.extend(working_folder.map(Wanted::in_place));
    for own in neaps_own(dir) {
        if !working_folder.is_some_and(|folder| own.source.starts_with(folder)) {
            all.push(Wanted { is_optional: true, ..own });
        }
    }
    for mount in for_gpus.iter().chain(order.image.iter().flat_map(|image| &image.mounts)) {
        let Mount { source, target, read_only, .. } = mount;
        all.push(Wanted { source: source.into(), target: target.into(), read_only: *read_only, is_optional: false });
    }
    all.sort_by_key(|wanted| wanted.target.components().count());

    let mut binds = Vec::new();
    for Wanted { source, target, read_only, is_optional } in all {
        binds.push(Rc::new(Bind {
            source: c_path(&source)?,
            folders: folders_down_to(target.parent().unwrap_or(&target))?,
            target: c_path(&target)?,
            read_only,
            is_optional,
            opened: Default::default(),
        }));
    }
    Ok(binds)
}

/// The node's folder has the task's size file, inputs and scratch folder, and the agent's socket. Size file and socket are
/// replaced while the task runs, so they could not be bound one by one.
fn neaps_own(dir: &NodeDir) -> Vec<Wanted> {
    let mut own = vec![Wanted::in_place(&dir.0)];
    if let Ok(socket) = fs::read_link(dir.agent_socket()) {
        // A folder such as /run or /tmp must stay the image's.
        let own_folder = socket.parent().filter(|folder| folder.ancestors().count() > 2);
        own.push(Wanted::in_place(own_folder.unwrap_or(&socket)));
    }
    if let Ok(program) = program::path() {
        own.push(Wanted { read_only: true, ..Wanted::in_place(program) });
    }
    own
}

/// The folder, and those that lead to it, from the outermost in.
pub fn folders_down_to(folder: &Path) -> Result<Vec<CString>, Fault> {
    let mut folders: Vec<&Path> = folder.ancestors().filter(|folder| folder.parent().is_some()).collect();
    folders.reverse();
    folders.into_iter().map(c_path).collect()
}
