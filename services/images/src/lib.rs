//! OCI images: their names, the registries and archives that hold them, and the unpacking of their layers.
//!
//! A client calls [`resolve`] when a job is submitted. A node runs the [`puller`] as a process of its own. Every function
//! here blocks, so async code calls it on another thread.

pub mod puller;

mod archive;
mod digest;
mod layer;
mod logins;
mod manifest;
mod name;
mod registry;
mod store;

use neap_messages::{Refusal, image::Digest};

use crate::store::Store;
pub use crate::{
    logins::RegistryLogin,
    manifest::Defaults,
    name::{ARCHIVE_PREFIX, ImageName, RegistryName},
};

/// Returns the digest that `name` stands for now, and what that image says about how to run it.
///
/// The nodes may have another architecture than this machine, so any image for Linux is accepted.
pub fn resolve(name: &ImageName, login: Option<&RegistryLogin>) -> Result<(Digest, Defaults), Refusal> {
    let mut store = Store::open(name, login)?;
    let (digest, document) = store.named_manifest()?;
    let contents = manifest::read(&mut store, document, manifest::Architecture::PreferablyOwn)?;
    Ok((digest, contents.defaults))
}
