//! Applying an image's layers to its root, one over the other.
//!
//! Every file belongs to the account that unpacks. Owners, extended attributes, setuid and setgid bits, device nodes and
//! FIFOs are left out.

mod root;
#[cfg(test)]
mod tests;

use std::{
    cell::Cell,
    collections::BTreeSet,
    ffi::OsStr,
    io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use flate2::bufread::MultiGzDecoder;
use neap_messages::{Code, Memory, Refusal, shorten};
use rustix::io::Errno;
use tar::{Entry, EntryType};

pub use self::root::{Root, confine};

/// The files, folders and links of all layers together.
const MAX_ENTRIES: u64 = 2_000_000;
/// Each file, folder and link counts as at least this, as it takes about that on a disk.
const BLOCK_BYTES: u64 = 4096;
/// The tar crate reads an entry's long name and attributes into memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const BUFFER_BYTES: usize = 256 * 1024;
const QUOTED_PATH_BYTES: usize = 100;

const WHITEOUT_PREFIX: &[u8] = b".wh.";
const OPAQUE_MARKER: &str = ".wh..wh..opq";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

pub struct Unpacker {
    root: Root,
    limit: Memory,
    /// What the layers have held so far, whether or not a later layer has removed it.
    bytes: u64,
    entries: u64,
}

impl Unpacker {
    pub fn new(root: Root, limit: Memory) -> Self {
        Self { root, limit, bytes: 0, entries: 0 }
    }

    pub fn finish(self) -> (Root, Memory) {
        (self.root, Memory(self.bytes))
    }

    /// The layer is a tar file, which may be packed with gzip or zstd.
    pub fn apply(&mut self, layer: impl Read) -> Result<(), Refusal> {
        let unreadable = |error: io::Error| blame(&error).because(format!("cannot read a layer: {error}"));
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let mut archive =
            tar::Archive::new(Rationed { inner: decompress(layer).map_err(unreadable)?, allowance: &allowance });
        // A whiteout hides only what lower layers have, wherever in its own layer it stands.
        let mut own_paths = BTreeSet::new();
        for entry in archive.entries().map_err(unreadable)? {
            let mut entry = entry.map_err(unreadable)?;
            self.charge(1, entry.size())?;
            allowance.set(entry.size());
            let mut folders_made = 0;
            self.apply_entry(&mut entry, &mut own_paths, &mut folders_made).map_err(|error| {
                let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                blame(&error).because(format!("cannot unpack {:?}: {error}", shorten(&path, QUOTED_PATH_BYTES)))
            })?;
            self.charge(folders_made, 0)?;
            io::copy(&mut entry, &mut io::sink()).map_err(unreadable)?;
            allowance.set(MAX_HEADER_BYTES);
        }
        Ok(())
    }

    fn charge(&mut self, entries: u64, bytes: u64) -> Result<(), Refusal> {
        self.entries += entries;
        self.bytes = self.bytes.saturating_add(bytes.max(entries * BLOCK_BYTES));
        if self.entries > MAX_ENTRIES {
            return Err(Code::TooLarge.because(format!("it has more than {MAX_ENTRIES} files and folders")));
        }
        if self.bytes > self.limit.0 {
            return Err(past_limit(self.limit));
        }
        Ok(())
    }

    fn apply_entry(
        &self,
        entry: &mut Entry<impl Read>,
        own_paths: &mut BTreeSet<PathBuf>,
        folders_made: &mut u64,
    ) -> io::Result<()> {
        let kind = entry.header().entry_type();
        let path = confine(&entry.path()?)?;
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        if name == OPAQUE_MARKER {
            return self.root.empty(folder, own_paths);
        }
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT_PREFIX) {
            if matches!(hidden, b"" | b"." | b"..") {
                return Err(io::Error::other("a whiteout must name a file in its own folder"));
            }
            return self.root.remove(&folder.join(OsStr::from_bytes(hidden)), own_paths);
        }

        if is_sparse_in_pax_form(entry)? {
            return Err(io::Error::other("it is a sparse file in PAX form: pack the layer without --sparse"));
        }

        let place = self.root.place(&path, folders_made)?;
        // Root can use a file whatever its mode, so images have modes that would lock their new owner out.
        let mode = entry.header().mode()?;
        match kind {
            EntryType::Directory => place.make_folder(mode & 0o1777 | 0o700)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let file = place.make_file(mode & 0o777 | 0o400)?;
                let mut buffered = BufWriter::with_capacity(entry.size().min(BUFFER_BYTES as u64) as usize, &file);
                if io::copy(entry, &mut buffered)? != entry.size() {
                    return Err(io::Error::other("the layer is cut short"));
                }
                buffered.flush()?;
                // Python trusts a compiled module only if its source has the same time as before.
                let seconds = entry.header().mtime().unwrap_or_default();
                if let Some(time) = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)) {
                    file.set_modified(time)?;
                }
            }
            EntryType::Symlink => place.make_symlink(&link_target(entry)?)?,
            EntryType::Link => {
                let original = confine(&link_target(entry)?)?;
                // GNU tar writes a file that it is given twice as a link to itself.
                if original != path {
                    place.make_hard_link(&self.root.place(&original, folders_made)?)?;
                }
            }
            EntryType::Char | EntryType::Block | EntryType::Fifo => place.clear()?,
            _ => return Err(io::Error::other("it is of an unknown type")),
        }
        for own in path.ancestors() {
            if !own_paths.insert(own.into()) {
                break;
            }
        }
        Ok(())
    }
}

pub fn past_limit(limit: Memory) -> Refusal {
    Code::TooLarge.because(format!("it takes more than {limit}, which is this node's image-limit"))
}

/// A disk that is full or broken is the node's fault. All else comes of what the image holds.
pub fn blame(error: &io::Error) -> Code {
    let is_of_disk = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::ReadOnlyFilesystem)
        || Errno::from_io_error(error) == Some(Errno::IO);
    if is_of_disk { Code::Unavailable } else { Code::Invalid }
}

/// The tar crate would give such a file another name, and the map of its holes as its content.
fn is_sparse_in_pax_form(entry: &mut Entry<impl Read>) -> io::Result<bool> {
    let mut attributes = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(attributes.any(|attribute| attribute.key_bytes().starts_with(b"GNU.sparse.")))
}

fn link_target(entry: &Entry<impl Read>) -> io::Result<PathBuf> {
    entry.link_name()?.as_deref().map(Path::to_owned).ok_or_else(|| io::Error::other("the link has no target"))
}

/// It goes by the first bytes, because tools label layers wrongly.
fn decompress<'a>(layer: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut layer = BufReader::with_capacity(BUFFER_BYTES, layer);
    let start = layer.fill_buf()?;
    if start.starts_with(&GZIP_MAGIC) {
        Ok(Box::new(MultiGzDecoder::new(layer)))
    } else if start.starts_with(&ZSTD_MAGIC) {
        Ok(Box::new(zstd::Decoder::with_buffer(layer)?))
    } else {
        Ok(Box::new(layer))
    }
}

/// Gives out no more bytes than it has been allowed.
struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let allowed = self.allowance.get().min(buffer.len() as u64) as usize;
        if allowed == 0 && !buffer.is_empty() {
            return Err(io::Error::other(format!(
                "a file's name and attributes take more than {}",
                Memory(MAX_HEADER_BYTES)
            )));
        }
        let read = self.inner.read(&mut buffer[..allowed])?;
        self.allowance.set(self.allowance.get() - read as u64);
        Ok(read)
    }
}
