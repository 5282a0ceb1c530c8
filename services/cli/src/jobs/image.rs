//! The flags that run a job in an OCI image.

use std::{
    path::{Component, Path, PathBuf},
    str::FromStr,
};

use clap::Args;
use neap_client::{ImageName, ImageOptions, ResolvedImage, Submission};
use neap_messages::{BadValue, Code, Refusal, image::Mount};

use super::submit::absolute;
use crate::{failure::Failure, print};

#[derive(Args, Clone)]
pub struct ImageArgs {
    /// Run in this OCI image, like python:3.13 or oci-archive:tool.tar; the working folder is bound in, and CMD is optional
    #[arg(long, value_name = "REF")]
    image: Option<ImageName>,
    /// Run this program instead of the image's entry point; '' runs CMD alone
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<String>,
    /// Bind a file or folder of the node into the image, at the same path or at DST; ro makes it read-only
    #[arg(long, value_name = "SRC[:DST][:ro]")]
    mount: Vec<MountArg>,
    /// The folder in the image to start in [default: the working folder, or the image's own for its own command]
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct MountArg {
    source: PathBuf,
    target: Option<String>,
    read_only: bool,
}

impl FromStr for MountArg {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let mut parts: Vec<&str> = text.split(':').collect();
        let mode = if parts.len() > 1 { parts.pop_if(|last| ["ro", "rw"].contains(last)) } else { None };
        let (source, target) = match parts[..] {
            [source] if !source.is_empty() => (source, None),
            [source, target] if !source.is_empty() && target.starts_with('/') => (source, Some(target.into())),
            _ => return Err(BadValue::new(text, "a mount", "write it like /data, data:/input or /data:/input:ro")),
        };
        Ok(Self { source: source.into(), target, read_only: mode == Some("ro") })
    }
}

impl MountArg {
    fn resolve(&self, is_node_here: bool) -> Result<Mount, Refusal> {
        let source = absolute(&self.source)?;
        if is_node_here && self.source.try_exists().is_ok_and(|exists| !exists) {
            return Err(Code::NotFound.because(format!("there is no {source:?} to mount")));
        }
        let target = self.target.clone().unwrap_or_else(|| without_dots(&source));
        Ok(Mount::new(source, target, self.read_only))
    }
}

/// Takes each `..` in an absolute path out, with the name before it.
fn without_dots(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop(),
            _ => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}

impl ImageArgs {
    pub fn is_given(&self) -> bool {
        self.image.is_some()
    }

    /// These flags, together with those of a job file.
    pub fn over(self, file: Self) -> Self {
        Self {
            image: self.image.or(file.image),
            entrypoint: self.entrypoint.or(file.entrypoint),
            mount: [file.mount, self.mount].concat(),
            workdir: self.workdir.or(file.workdir),
        }
    }

    /// A path in a job file is relative to that file's folder.
    pub fn make_relative_to(&mut self, folder: &Path) {
        if let Some(ImageName::Archive { path, .. }) = &mut self.image {
            *path = folder.join(&path);
        }
        for mount in &mut self.mount {
            mount.source = folder.join(&mount.source);
        }
    }

    /// In an image the folder is mounted at its own path, which therefore cannot have a `..`.
    pub fn working_folder(&self, named: &Path) -> Result<PathBuf, Refusal> {
        if !self.is_given() || !named.components().any(|part| part == Component::ParentDir) {
            return Ok(named.into());
        }
        named.canonicalize().map_err(|error| Code::Invalid.because(format!("cannot find {named:?}: {error}")))
    }

    /// `has_cwd` is whether the user has named the working folder. `is_node_here` is whether the nodes are this machine.
    pub async fn apply(
        &self,
        submission: Submission,
        has_cwd: bool,
        is_node_here: bool,
    ) -> Result<Submission, Failure> {
        let Some(name) = &self.image else {
            if self.entrypoint.is_some() || !self.mount.is_empty() || self.workdir.is_some() {
                return Err(Failure::usage("--entrypoint, --mount and --workdir are for an image: add --image"));
            }
            return Ok(submission);
        };
        if let ImageName::Registry(name) = name
            && name.is_on_loopback()
            && !is_node_here
        {
            print::warning(&format!("each node will ask its own {} for the image, with your login", name.registry));
        }
        let mut options = ImageOptions::default();
        options.entrypoint = match self.entrypoint.as_deref() {
            None => None,
            Some("") => Some(Vec::new()),
            Some(program) => Some(vec![program.into()]),
        };
        for mount in &self.mount {
            options.mounts.push(mount.resolve(is_node_here)?);
        }
        options.workdir = self.workdir.clone();
        if has_cwd && options.workdir.is_none() {
            options.workdir = submission.spec().work.launch.cwd.clone();
        }
        Ok(submission.image(&ResolvedImage::resolve(name.clone()).await?, options)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_has_a_source_and_may_have_a_target_and_a_mode() {
        let mount = |text: &str| text.parse::<MountArg>().unwrap().resolve(false).unwrap();
        assert_eq!(mount("/a/../b,c"), Mount::new("/a/../b,c".into(), "/b,c".into(), false));
        assert_eq!(mount("/a:ro"), Mount::new("/a".into(), "/a".into(), true));
        assert_eq!(mount("/a:/b:rw"), Mount::new("/a".into(), "/b".into(), false));
        for text in ["", ":/b", ":ro", "/a:b", "/a:/b:z", "/a:/b:ro:ro"] {
            assert!(text.parse::<MountArg>().is_err(), "{text}");
        }
    }
}
