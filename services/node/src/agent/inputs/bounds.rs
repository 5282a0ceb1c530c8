//! Checking, before an archive is unpacked, that it stands for no more than a job may ship.

use std::{
    cell::Cell,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use neap_messages::{Memory, limits};

/// tar's reader keeps an entry's long name, attributes and map of holes in memory.
const MAX_HEADER_BYTES: usize = 1 << 20;

/// Reads only the headers. An archive that is too large gives an error of the kind `InvalidData`.
pub fn check(archive: impl Read + Seek) -> io::Result<()> {
    let header_bytes = Cell::new(0);
    let mut archive = tar::Archive::new(HeaderReader { archive, header_bytes: &header_bytes });
    let mut bytes: u64 = 0;
    let mut files = 0;
    let mut previous = PathBuf::new();
    for entry in archive.entries_with_seek()? {
        let entry = entry?;
        header_bytes.set(0);
        // The size of a sparse file includes its holes.
        bytes = bytes.saturating_add(entry.size());
        if bytes > limits::SHIPMENT_BYTES as u64 {
            return Err(too_large(format!(
                "they take more than the limit of {}",
                Memory(limits::SHIPMENT_BYTES as u64)
            )));
        }
        let path = entry.path()?;
        files += names_not_shared(&path, &previous).max(1);
        if files > limits::SHIPPED_FILES {
            return Err(too_large(format!(
                "they are more than the limit of {} files and folders",
                limits::SHIPPED_FILES
            )));
        }
        previous = path.into_owned();
    }
    Ok(())
}

/// An entry makes the folders above it too, unless the entry before it has done so.
fn names_not_shared(path: &Path, previous: &Path) -> usize {
    let shared = path.components().zip(previous.components()).take_while(|(one, other)| one == other).count();
    path.components().count() - shared
}

fn too_large(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

/// Refuses to read more than [`MAX_HEADER_BYTES`] since `header_bytes` was last reset.
struct HeaderReader<'a, R> {
    archive: R,
    header_bytes: &'a Cell<usize>,
}

impl<R: Read> Read for HeaderReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.header_bytes.get() > MAX_HEADER_BYTES {
            let limit = Memory(MAX_HEADER_BYTES as u64);
            return Err(too_large(format!("the name and attributes of one file take more than the limit of {limit}")));
        }
        let length = self.archive.read(buffer)?;
        self.header_bytes.set(self.header_bytes.get() + length);
        Ok(length)
    }
}

impl<R: Seek> Seek for HeaderReader<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.archive.seek(position)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use tar::{Builder, EntryType, Header};

    use super::*;

    fn check_empty_files(paths: impl IntoIterator<Item = String>) -> io::Result<()> {
        let mut archive = Builder::new(Vec::new());
        for path in paths {
            let mut header = Header::new_gnu();
            header.set_size(0);
            archive.append_data(&mut header, path, io::empty()).unwrap();
        }
        check(Cursor::new(archive.into_inner().unwrap()))
    }

    #[test]
    fn a_sparse_file_counts_with_its_holes() {
        const TERABYTE: u64 = 1 << 40;
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::GNUSparse);
        header.set_size(0);
        let gnu = header.as_gnu_mut().unwrap();
        gnu.set_real_size(TERABYTE);
        gnu.sparse[0].set_offset(TERABYTE);
        gnu.sparse[0].set_length(0);
        let mut archive = Builder::new(Vec::new());
        archive.append_data(&mut header, "hole", io::empty()).unwrap();

        let error = check(Cursor::new(archive.into_inner().unwrap())).unwrap_err();
        assert_eq!(error.to_string(), "they take more than the limit of 256M");
    }

    #[test]
    fn folders_that_only_a_path_implies_count_once() {
        const DEPTH: usize = 2000;
        let deep = "d/".repeat(DEPTH);
        let files = 0..=limits::SHIPPED_FILES / DEPTH;
        check_empty_files(files.clone().map(|file| format!("{deep}{file}"))).unwrap();

        let error = check_empty_files(files.map(|top| format!("{top}/{deep}file"))).unwrap_err();
        assert!(error.to_string().contains("files and folders"), "{error}");
    }

    #[test]
    fn a_huge_name_is_not_read_into_memory() {
        let error = check_empty_files(["n".repeat(4 * MAX_HEADER_BYTES)]).unwrap_err();
        assert!(error.to_string().contains("name and attributes"), "{error}");
    }
}
