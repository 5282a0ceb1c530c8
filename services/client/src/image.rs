//! Pinning an image to its digest, and working out how a job runs in it.

use std::path::{self, Path};

use neap_images::{ARCHIVE_PREFIX, Defaults, ImageName, RegistryLogin};
use neap_messages::{
    Code, Launch, Refusal,
    image::{Digest, Image, Mount},
};
use tokio::task::spawn_blocking;

/// As a working folder, one of these would hide the programs or libraries of any image.
const SYSTEM_FOLDERS: [&str; 11] =
    ["/", "/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local"];

/// An image as its name stood at one moment. Any number of jobs can use it, with [`Submission::image`](crate::Submission::image).
#[derive(Clone, Debug)]
pub struct ResolvedImage {
    reference: String,
    digest: Digest,
    defaults: Defaults,
    pub(crate) login: Option<RegistryLogin>,
}

/// How a job's tasks run in its image.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImageOptions {
    /// Takes the place of the image's entry point. As with Docker, the image's default command is then not used either.
    pub entrypoint: Option<Vec<String>>,
    /// What the tasks see of their node, beside their working folder.
    pub mounts: Vec<Mount>,
    /// The folder in the image in which the tasks start. The default is their working folder, or else the image's
    /// `WorkingDir` if the command may depend on that.
    pub workdir: Option<String>,
}

impl ResolvedImage {
    /// Asks the registry, or reads the archive. The login is the one that Docker's or Podman's files have for the registry.
    pub async fn resolve(name: ImageName) -> Result<Self, Refusal> {
        let resolve = move || {
            let login = match &name {
                ImageName::Registry(name) => RegistryLogin::find(&name.registry)?,
                ImageName::Archive { .. } => None,
            };
            Self::resolve_blocking(name, login)
        };
        spawn_blocking(resolve).await.expect("resolving an image does not panic")
    }

    /// The same with a login of the caller's own, or with none.
    pub async fn resolve_with(name: ImageName, login: Option<RegistryLogin>) -> Result<Self, Refusal> {
        spawn_blocking(|| Self::resolve_blocking(name, login)).await.expect("resolving an image does not panic")
    }

    fn resolve_blocking(name: ImageName, login: Option<RegistryLogin>) -> Result<Self, Refusal> {
        let reference = match &name {
            ImageName::Registry(name) => name.to_string(),
            ImageName::Archive { path, .. } => {
                let absolute = path::absolute(path).ok().and_then(|path| path.into_os_string().into_string().ok());
                let absolute =
                    absolute.ok_or_else(|| Code::Invalid.because(format!("cannot use the path {path:?}")))?;
                format!("{ARCHIVE_PREFIX}{absolute}")
            }
        };
        let (digest, defaults) = neap_images::resolve(&name, login.as_ref())
            .map_err(|refusal| refusal.code.because(format!("cannot use the image {reference}: {refusal}")))?;
        Ok(Self { reference, digest, defaults, login })
    }

    /// What every task will run, wherever the tag moves.
    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// Completes the launch's command, and returns the job's option.
    pub(crate) fn apply(
        &self,
        launch: &mut Launch,
        options: ImageOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Image, Refusal> {
        if let Some(folder) = &launch.cwd
            && SYSTEM_FOLDERS.iter().any(|system| Path::new(system) == Path::new(folder))
        {
            return Err(Code::Invalid.because(format!(
                "as the working folder, {folder} would hide the image's own: name another with --cwd"
            )));
        }
        let Defaults { entrypoint, cmd, working_dir, .. } = &self.defaults;
        let has_own_words = !launch.command.is_empty();
        let mut needs_working_dir = false;
        if let Some(own_entrypoint) = options.entrypoint {
            launch.command.splice(..0, own_entrypoint);
        } else {
            needs_working_dir = !has_own_words || may_name_relative_path(entrypoint);
            if !has_own_words {
                launch.command = cmd.clone();
            }
            // An entry point of one empty word is how a Dockerfile takes back that of its base.
            if entrypoint != &[""] {
                launch.command.splice(..0, entrypoint.iter().cloned());
            }
        }
        if launch.command.is_empty() {
            return Err(Code::Invalid.because(format!("{} has no command to run: give one after --", self.reference)));
        }
        let mut image = Image::new(self.reference.clone(), self.digest.clone());
        image.mounts = options.mounts;
        image.workdir = options.workdir;
        // A job that ships only its standard input also names a folder.
        let runs_among_shipped_files = launch.ship.is_some() && launch.cwd.is_none();
        if image.workdir.is_none() && needs_working_dir && !working_dir.is_empty() && !runs_among_shipped_files {
            let folder = format!("/{}", working_dir.trim_start_matches('/'));
            if has_own_words {
                warnings.push(format!(
                    "the image's entry point starts in {folder:?}, and what it writes there is not kept: \
                     name your files by absolute paths, or choose the folder with --workdir"
                ));
            }
            image.workdir = Some(folder);
        }
        Ok(image)
    }
}

/// True of `./serve` and of `python app.py`. False of a wrapper such as `/entry.sh` or `tini -g --`.
fn may_name_relative_path(entrypoint: &[String]) -> bool {
    let Some((program, arguments)) = entrypoint.split_first() else { return false };
    let is_relative_program = program.contains('/') && !program.starts_with('/');
    is_relative_program || arguments.iter().any(|word| !word.starts_with(['/', '-']))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The command, and the folder in the image if the tasks do not start in their working folder.
    fn run(entrypoint: &str, own_entrypoint: Option<&str>, command: &str) -> (String, Option<String>) {
        let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        let defaults = Defaults {
            entrypoint: words(entrypoint),
            cmd: words("default"),
            working_dir: "/app".into(),
            env: Vec::new(),
        };
        let digest = format!("sha256:{}", "0".repeat(64)).parse().unwrap();
        let image = ResolvedImage { reference: "tool".into(), digest, defaults, login: None };
        let mut launch = Launch::new(words(command));
        let options = ImageOptions { entrypoint: own_entrypoint.map(words), ..ImageOptions::default() };
        let workdir = image.apply(&mut launch, options, &mut Vec::new()).unwrap().workdir;
        (launch.command.join(" "), workdir)
    }

    #[test]
    fn the_images_folder_is_used_when_its_own_words_may_depend_on_it() {
        let in_app = |command: &str| (command.to_owned(), Some("/app".to_owned()));
        assert_eq!(run("", None, ""), in_app("default"));
        assert_eq!(run("/entry.sh", None, ""), in_app("/entry.sh default"));
        assert_eq!(run("./serve", None, "--fast"), in_app("./serve --fast"));
        assert_eq!(run("python app.py", None, "x"), in_app("python app.py x"));
    }

    #[test]
    fn the_users_own_command_runs_in_the_working_folder() {
        let here = |command: &str| (command.to_owned(), None);
        assert_eq!(run("", None, "make"), here("make"));
        assert_eq!(run("tini -g --", None, "make"), here("tini -g -- make"));
        assert_eq!(run("./serve", Some("sh"), ""), here("sh"));
        assert_eq!(run("./serve", Some(""), "make"), here("make"));
    }
}
