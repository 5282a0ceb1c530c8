//! Making an image a task's root: an overlay on the image's files, with the node's own folders bound in.
//!
//! Only the overlay is made with the keeper's rights, from paths that no account can change. Every other path is resolved
//! after the change to the task's account, so a mount gives the task nothing that it could not reach without it.

mod binds;
mod calls;

use std::{
    ffi::{CStr, OsStr},
    fs::{self, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::Path,
    rc::Rc,
};

use neap_keeper_core::image::{Edits, UnpackedImage};
use rustix::process::geteuid;

pub use self::calls::ImageStep;
use self::calls::{Capabilities, LOWER, Overlay, UPPER, WORK};
use super::{account::Account, c_path, child::Step, program::gpu_ids};
use crate::{
    NodeDir,
    fault::{Doing, Fault},
    keeper::scratch,
    protocol::StartOrder,
};

/// The image of one task.
pub struct TaskImage<'a> {
    pub unpacked: &'a UnpackedImage,
    /// What its GPUs need.
    pub edits: Edits,
    order: &'a StartOrder,
    dir: &'a NodeDir,
    overlay: Rc<Overlay>,
    /// A task of root keeps root's capabilities, as it does without an image.
    is_root: bool,
}

impl<'a> TaskImage<'a> {
    /// `None` if the task has no image.
    pub fn of(order: &'a StartOrder, dir: &'a NodeDir, account: Option<&Account>) -> Result<Option<Self>, Fault> {
        if order.image.is_none() {
            return Ok(None);
        }
        let refuse = |why: String| Fault { action: "use the image".into(), cause: std::io::Error::other(why) };
        let unpacked = order.inputs.as_ref().and_then(|inputs| inputs.image.as_deref());
        let unpacked = unpacked.ok_or_else(|| refuse("the agent has not fetched it".into()))?;
        let edits = unpacked.edits_for(&gpu_ids(order)).map_err(|gpu| {
            refuse(format!("no CDI file of this node has nvidia.com/gpu={gpu}: `nvidia-ctk cdi generate` writes one"))
        })?;
        let overlay = Rc::new(Overlay::new(c_path(&dir.overlay(order.id))?));
        let is_root = account.map_or(geteuid().is_root(), |account| account.user.uid.is_root());
        Ok(Some(Self { unpacked, edits, order, dir, overlay, is_root }))
    }

    /// Makes the folder that takes what the task writes to its root.
    pub fn create_overlay_folder(&self, account: Option<&Account>) -> Result<(), Fault> {
        let folder = self.dir.overlay(self.order.id);
        scratch::create(&folder)?;
        let path_of = |layer: &CStr| folder.join(OsStr::from_bytes(layer.to_bytes()));
        // With a link here, no path has to be written into a mount option, where a comma or a colon has a meaning.
        symlink(&self.unpacked.root, path_of(LOWER)).at("write to", &folder)?;
        for name in [UPPER, WORK] {
            fs::create_dir(path_of(name)).at("write to", &folder)?;
        }
        // The task's `/` has the owner and the mode of the upper layer.
        let upper = path_of(UPPER);
        fs::set_permissions(&upper, Permissions::from_mode(0o755)).at("write to", &folder)?;
        account.map_or(Ok(()), |account| account.hand_over(&upper))
    }

    /// These come once the process has a mount namespace of its own, and before the change of account.
    pub fn steps_as_keeper(&self) -> Vec<Step> {
        let mut steps = vec![Step::Image(ImageStep::MakeOverlay(self.overlay.clone()))];
        steps.extend(self.set(Capabilities::KeptThroughChangeOfAccount));
        steps
    }

    /// This comes right after the change of account.
    pub fn set_capabilities_aside(&self) -> Option<Step> {
        self.set(Capabilities::SetAside)
    }

    /// After these, every path means one in the image. `working_folder` is bound in, and `start_folder` is made if need be.
    pub fn steps_to_enter(&self, working_folder: Option<&Path>, start_folder: &Path) -> Result<Vec<Step>, Fault> {
        let binds = binds::of_task(self.order, self.dir, working_folder, &self.edits.mounts)?;
        let mut steps = Vec::new();
        steps.extend(binds.iter().cloned().map(ImageStep::OpenSource).map(Step::Image));
        steps.extend(self.set(Capabilities::ForMounts));
        steps.extend(binds.iter().cloned().map(ImageStep::CopyMounts).map(Step::Image));
        steps.push(Step::Image(ImageStep::EnterRoot(self.overlay.clone())));
        steps.extend(binds.into_iter().map(ImageStep::Attach).map(Step::Image));
        steps.extend(self.set(Capabilities::GivenUp));
        for (link, target) in &self.edits.links {
            let folders = binds::folders_down_to(link.parent().unwrap_or(link))?;
            steps.push(Step::Image(ImageStep::Link { folders, link: c_path(link)?, target: c_path(target)? }));
        }
        steps.push(Step::Image(ImageStep::MakeFolders(binds::folders_down_to(start_folder)?)));
        Ok(steps)
    }

    fn set(&self, capabilities: Capabilities) -> Option<Step> {
        if self.is_root { None } else { Some(Step::Image(ImageStep::Set(capabilities))) }
    }
}
