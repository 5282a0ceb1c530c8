//! The folder into which an image is unpacked. No path or link can lead out of it.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{
        AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, fchmod, linkat, mkdirat, openat, openat2, statat,
        symlinkat, unlinkat,
    },
    io::Errno,
};

/// How many folders deep a path may be.
const MAX_DEPTH: usize = 256;
const FOLDER_MODE: u32 = 0o755;
const AS_FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct Root(pub OwnedFd);

/// A path as a layer writes it, made relative to the root. A leading slash stands for the image's root.
pub fn confine(path: &Path) -> io::Result<PathBuf> {
    let mut confined = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => confined.push(name),
            Component::RootDir | Component::CurDir => {}
            Component::ParentDir | Component::Prefix(_) => {
                return Err(io::Error::other("a path with .. could leave the image's root"));
            }
        }
    }
    if confined.components().count() > MAX_DEPTH {
        return Err(too_deep());
    }
    Ok(confined)
}

fn too_deep() -> io::Error {
    io::Error::other(format!("folders may nest at most {MAX_DEPTH} deep"))
}

/// The folder that holds a confined path, and its name there.
fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| io::Error::other("the image's root must be a folder"))
}

impl Root {
    /// The kernel resolves each link on the way as if this folder were `/`.
    pub fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        loop {
            match openat2(&self.0, Path::new(".").join(path), flags | OFlags::CLOEXEC, Mode::empty(), resolve) {
                // Something was renamed or mounted on the machine while the kernel followed a `..` in a link.
                Err(Errno::AGAIN) => {}
                opened => return opened,
            }
        }
    }

    /// Opens a folder, and first makes it and those that lead to it if they are missing. `made` counts those.
    pub fn folder(&self, path: &Path, made: &mut u64) -> io::Result<OwnedFd> {
        match self.open(path, AS_FOLDER) {
            Err(Errno::NOENT) => {}
            opened => return Ok(opened?),
        }
        let (parent, name) = split(path)?;
        match mkdirat(self.folder(parent, made)?, name, Mode::from_raw_mode(FOLDER_MODE)) {
            Err(Errno::EXIST) => return Err(io::Error::other("a link on its path leads to nothing inside the image")),
            result => result?,
        }
        *made += 1;
        Ok(self.open(path, AS_FOLDER)?)
    }

    /// The place of a confined path. Missing folders on the way are made, and `made` counts them.
    pub fn place<'a>(&self, path: &'a Path, made: &mut u64) -> io::Result<Place<'a>> {
        let (parent, name) = split(path)?;
        Ok(Place { folder: self.folder(parent, made)?, name })
    }

    /// Removes what is at `path`, except for the paths in `keep`. With each path, `keep` has the folders that lead to it.
    pub fn remove(&self, path: &Path, keep: &BTreeSet<PathBuf>) -> io::Result<()> {
        let (parent, name) = split(path)?;
        match self.open(parent, AS_FOLDER) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
            folder => remove(&folder?, name, path, keep, 0),
        }
    }

    /// Like [`Self::remove`], for all that is in a folder.
    pub fn empty(&self, path: &Path, keep: &BTreeSet<PathBuf>) -> io::Result<()> {
        match self.open(path, AS_FOLDER) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
            folder => empty(&folder?, path, keep, 0),
        }
    }
}

/// A name in an open folder. Whatever is made there replaces what was there, and a link in that place is never followed.
pub struct Place<'a> {
    folder: OwnedFd,
    name: &'a OsStr,
}

impl Place<'_> {
    /// A folder that is there already keeps its contents.
    pub fn make_folder(&self, mode: u32) -> io::Result<()> {
        if !is_folder(&self.folder, self.name) {
            self.clear()?;
            mkdirat(&self.folder, self.name, Mode::RWXU)?;
        }
        let folder = openat(&self.folder, self.name, AS_FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
        Ok(fchmod(folder, Mode::from_raw_mode(mode))?)
    }

    pub fn make_file(&self, mode: u32) -> io::Result<File> {
        self.clear()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(openat(&self.folder, self.name, flags, Mode::from_raw_mode(mode))?.into())
    }

    pub fn make_symlink(&self, target: &Path) -> io::Result<()> {
        self.clear()?;
        Ok(symlinkat(target, &self.folder, self.name)?)
    }

    pub fn make_hard_link(&self, original: &Place) -> io::Result<()> {
        self.clear()?;
        Ok(linkat(&original.folder, original.name, &self.folder, self.name, AtFlags::empty())?)
    }

    pub fn clear(&self) -> io::Result<()> {
        remove(&self.folder, self.name, Path::new(""), &BTreeSet::new(), 0)
    }
}

fn is_folder(folder: &OwnedFd, name: &OsStr) -> bool {
    statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|found| FileType::from_raw_mode(found.st_mode).is_dir())
}

fn remove(folder: &OwnedFd, name: &OsStr, path: &Path, keep: &BTreeSet<PathBuf>, depth: usize) -> io::Result<()> {
    let mut flags = AtFlags::empty();
    if is_folder(folder, name) {
        empty(&openat(folder, name, AS_FOLDER | OFlags::NOFOLLOW, Mode::empty())?, path, keep, depth + 1)?;
        flags = AtFlags::REMOVEDIR;
    }
    if keep.contains(path) {
        return Ok(());
    }
    match unlinkat(folder, name, flags) {
        Err(Errno::NOENT) => Ok(()),
        removed => Ok(removed?),
    }
}

fn empty(folder: &OwnedFd, path: &Path, keep: &BTreeSet<PathBuf>, depth: usize) -> io::Result<()> {
    // Through links, a layer can make a tree that is deeper than any of its paths.
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    for entry in Dir::read_from(folder)?.collect::<Result<Vec<_>, _>>()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            remove(folder, name, &path.join(name), keep, depth)?;
        }
    }
    Ok(())
}
