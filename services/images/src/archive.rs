//! Reading manifests and blobs from an OCI archive, which is a tar file of an image layout.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use neap_messages::{Code, Refusal, image::Digest};
use oci_client::{annotations::ORG_OPENCONTAINERS_IMAGE_REF_NAME, manifest::OciImageIndex};
use rustix::fs::OFlags;

use crate::{
    digest,
    store::{MAX_DOCUMENT_BYTES, cannot_store},
};

const MAX_MEMBERS: usize = 100_000;
const CHUNK_BYTES: u64 = 256 * 1024;
const ADVICE: &str = "make one with `podman save --format oci-archive` or `skopeo copy`, and do not compress it";

pub struct Archive {
    file: File,
    tag: Option<String>,
    /// Where in the file each member's bytes are.
    members: BTreeMap<PathBuf, Range<u64>>,
}

impl Archive {
    pub fn open(path: &Path, tag: Option<&str>) -> Result<Self, Refusal> {
        // Without this flag, opening a FIFO would wait for a writer.
        let opened = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path);
        let file = opened.map_err(|error| Code::NotFound.because(format!("cannot open the archive: {error}")))?;
        let is_file = file.metadata().is_ok_and(|found| found.is_file());
        let members = if is_file { list(&file).unwrap_or_default() } else { BTreeMap::new() };
        if !members.contains_key(Path::new("index.json")) {
            return Err(Code::Invalid.because(format!("it is not a whole OCI archive: {ADVICE}")));
        }
        Ok(Self { file, tag: tag.map(String::from), members })
    }

    /// The digest of the image that has the tag, or else of the only one.
    pub fn named(&self) -> Result<Digest, Refusal> {
        let index: OciImageIndex = serde_json::from_slice(&self.document(Path::new("index.json"))?)
            .map_err(|error| Code::Invalid.because(format!("cannot read its index.json: {error}")))?;
        let mut tags = Vec::new();
        let mut chosen = Vec::new();
        for entry in &index.manifests {
            let tag = entry.annotations.as_ref().and_then(|all| all.get(ORG_OPENCONTAINERS_IMAGE_REF_NAME));
            tags.extend(tag);
            if self.tag.is_none() || self.tag.as_ref() == tag {
                chosen.push(&entry.digest);
            }
        }
        chosen.dedup();
        match chosen[..] {
            [only] => digest::parse(only),
            [] => Err(Code::NotFound.because(format!("the archive has no such image: its tags are {tags:?}"))),
            _ => Err(Code::Ambiguous.because(format!("the archive has several images: add :TAG, one of {tags:?}"))),
        }
    }

    pub fn manifest(&self, digest: &Digest) -> Result<Vec<u8>, Refusal> {
        self.document(&blob_path(digest))
    }

    /// Copies at most `size` bytes. The caller checks them against the digest.
    pub fn copy_blob(&self, digest: &Digest, size: u64, to: &mut impl Write) -> Result<(), Refusal> {
        let member = self.member(&blob_path(digest))?;
        let end = member.end.min(member.start.saturating_add(size));
        for start in (member.start..end).step_by(CHUNK_BYTES as usize) {
            let chunk = self.read(start..end.min(start + CHUNK_BYTES))?;
            to.write_all(&chunk).map_err(cannot_store)?;
        }
        Ok(())
    }

    fn document(&self, path: &Path) -> Result<Vec<u8>, Refusal> {
        let member = self.member(path)?;
        if member.end - member.start > MAX_DOCUMENT_BYTES.0 {
            return Err(Code::TooLarge.because(format!("{} is larger than {MAX_DOCUMENT_BYTES}", path.display())));
        }
        self.read(member)
    }

    fn member(&self, path: &Path) -> Result<Range<u64>, Refusal> {
        self.members.get(path).cloned().ok_or_else(|| {
            Code::NotFound.because(format!("the archive lacks {}: it is cut short, or was replaced", path.display()))
        })
    }

    fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Refusal> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let read = self.file.read_exact_at(&mut bytes, range.start);
        read.map_err(|error| Code::Invalid.because(format!("cannot read the archive: {error}")))?;
        Ok(bytes)
    }
}

fn blob_path(digest: &Digest) -> PathBuf {
    Path::new("blobs").join(digest.as_str().replace(':', "/"))
}

fn list(file: &File) -> io::Result<BTreeMap<PathBuf, Range<u64>>> {
    let mut members = BTreeMap::new();
    for entry in tar::Archive::new(file).entries_with_seek()?.take(MAX_MEMBERS) {
        let entry = entry?;
        let path = entry.path()?;
        let start = entry.raw_file_position();
        members.insert(path.strip_prefix(".").unwrap_or(&path).into(), start..start.saturating_add(entry.size()));
    }
    Ok(members)
}
