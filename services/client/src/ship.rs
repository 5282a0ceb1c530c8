//! Packing the files that a job ships to its tasks.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::{Path, PathBuf},
};

use neap_messages::{Code, Memory, Piece, Refusal, limits};

/// Cuts what is written into pieces. It refuses to grow past the limit, so that a huge folder is not read to its end.
#[derive(Default)]
struct Pieces(Vec<Piece>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        if self.0.last().is_none_or(|piece| piece.bytes.len() == limits::PAGE_BYTES) {
            if self.0.len() >= limits::SHIPMENT_BYTES / limits::PAGE_BYTES {
                let problem = format!("shipped files are limited to {}", Memory(limits::SHIPMENT_BYTES as u64));
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
            }
            self.0.push(Piece { bytes: Vec::with_capacity(limits::PAGE_BYTES) });
        }
        let piece = &mut self.0.last_mut().expect("there is a piece with room").bytes;
        let room = limits::PAGE_BYTES - piece.len();
        piece.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the pieces of a tar archive with each path under its last name. A path that ends in `.` stands for what is in that folder.
pub fn pack(paths: &[PathBuf]) -> Result<Vec<Piece>, Refusal> {
    let mut archive = tar::Builder::new(Pieces::default());
    archive.sparse(false);
    let mut names = BTreeSet::new();
    for path in paths {
        let is_content = path.as_os_str().as_encoded_bytes().ends_with(b"/.");
        let name = match path.file_name() {
            Some(name) if !is_content => name,
            _ => ".".as_ref(),
        };
        if name != "." && !names.insert(name) {
            return Err(Code::Invalid.because(format!("two shipped paths would both arrive as {name:?}")));
        }
        let added =
            if path.is_dir() { archive.append_dir_all(name, path) } else { archive.append_path_with_name(path, name) };
        added.map_err(|error| refusal(path, &error))?;
    }
    archive.into_inner().map(|archive| archive.0).map_err(|error| refusal(&paths[0], &error))
}

fn refusal(path: &Path, error: &io::Error) -> Refusal {
    let code = match error.kind() {
        io::ErrorKind::NotFound => Code::NotFound,
        io::ErrorKind::FileTooLarge => Code::TooLarge,
        _ => Code::Invalid,
    };
    let hint = if code == Code::NotFound && path.is_dir() {
        "; links are followed, and `find -xtype l` lists broken ones"
    } else {
        ""
    };
    code.because(format!("cannot ship {}: {error}{hint}", path.display()))
}
