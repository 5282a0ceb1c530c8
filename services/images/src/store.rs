//! A registry or an archive. All that is read from either is checked against its digest here.

use std::io::{self, Write};

use neap_messages::{Memory, Refusal, image::Digest};

use crate::{
    ImageName, RegistryLogin,
    archive::Archive,
    digest::{self, Hashing},
    layer,
    registry::Registry,
};

/// A manifest, an index or a configuration.
pub const MAX_DOCUMENT_BYTES: Memory = Memory::mib(8);

pub enum Store {
    Registry(Box<Registry>),
    Archive(Archive),
}

/// A layer or a configuration, as a manifest names it.
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

pub fn cannot_store(error: io::Error) -> Refusal {
    layer::blame(&error).because(format!("cannot store a layer: {error}"))
}

impl Store {
    pub fn open(name: &ImageName, login: Option<&RegistryLogin>) -> Result<Self, Refusal> {
        match name {
            ImageName::Registry(name) => Ok(Self::Registry(Box::new(Registry::new(name, login)?))),
            ImageName::Archive { path, tag } => Ok(Self::Archive(Archive::open(path, tag.as_deref())?)),
        }
    }

    /// The manifest or index that the image's name stands for, with its digest.
    pub fn named_manifest(&mut self) -> Result<(Digest, Vec<u8>), Refusal> {
        let digest = match self {
            Self::Archive(archive) => archive.named()?,
            Self::Registry(registry) => match registry.name.digest.clone() {
                Some(digest) => digest,
                None => {
                    let document = registry.manifest(None)?;
                    return Ok((digest::of(&document), document));
                }
            },
        };
        let document = self.manifest(&digest)?;
        Ok((digest, document))
    }

    pub fn manifest(&mut self, digest: &Digest) -> Result<Vec<u8>, Refusal> {
        let document = match self {
            Self::Registry(registry) => registry.manifest(Some(digest))?,
            Self::Archive(archive) => archive.manifest(digest)?,
        };
        if digest::of(&document) != *digest {
            return Err(digest::mismatch(digest));
        }
        Ok(document)
    }

    /// After an error, what was written must not be used.
    pub fn copy_blob(&self, Blob { digest, size }: &Blob, to: impl Write) -> Result<(), Refusal> {
        let mut hashing = Hashing::new(to);
        match self {
            Self::Registry(registry) => registry.copy_blob(digest, *size, &mut hashing)?,
            Self::Archive(archive) => archive.copy_blob(digest, *size, &mut hashing)?,
        }
        if hashing.finish() != *digest {
            return Err(digest::mismatch(digest));
        }
        Ok(())
    }
}
