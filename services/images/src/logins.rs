//! A user's login for a registry, from the files that `docker login` and `podman login` write.

use std::{
    env, fmt, fs, io,
    path::{Path, PathBuf},
};

use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use neap_messages::{Code, Refusal};
use serde::{Deserialize, Serialize};

use crate::name::DOCKER_HUB;

/// The name under which `docker login` keeps the login for Docker Hub.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";
/// What a credential helper prints when it has no login for a registry.
const HELPER_HAS_NONE: &str = "credentials not found";

/// A user name and a password or an access token. Its `Debug` form leaves the password out.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RegistryLogin {
    pub(crate) user: String,
    pub(crate) password: String,
}

impl RegistryLogin {
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: user.into(), password: password.into() }
    }

    /// The first login for `registry` in the user's files. It runs a credential helper if a file names one.
    pub fn find(registry: &str) -> Result<Option<Self>, Refusal> {
        for file in files() {
            if let Some(login) = from_file(&file, registry)? {
                return Ok(Some(login));
            }
        }
        Ok(None)
    }
}

impl fmt::Debug for RegistryLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryLogin").field("user", &self.user).finish_non_exhaustive()
    }
}

/// In the order in which they are searched.
fn files() -> Vec<PathBuf> {
    let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(only) = variable("REGISTRY_AUTH_FILE") {
        return vec![only];
    }
    let in_home = |folder: &str| variable("HOME").map(|home| home.join(folder));
    let mut files = Vec::new();
    let podman_as_root = Path::new("/run/containers").join(rustix::process::getuid().as_raw().to_string());
    let podman = variable("XDG_RUNTIME_DIR").map_or(podman_as_root, |folder| folder.join("containers"));
    files.push(podman.join("auth.json"));
    if let Some(folder) = variable("XDG_CONFIG_HOME").or_else(|| in_home(".config")) {
        files.push(folder.join("containers/auth.json"));
    }
    if let Some(folder) = variable("DOCKER_CONFIG").or_else(|| in_home(".docker")) {
        files.push(folder.join("config.json"));
    }
    files
}

fn from_file(file: &Path, registry: &str) -> Result<Option<RegistryLogin>, Refusal> {
    let cannot = |why: String| Code::Invalid.because(format!("cannot read the login in {}: {why}", file.display()));
    let text = match fs::read(file) {
        Ok(text) if text.trim_ascii().is_empty() => return Ok(None),
        Ok(text) => text,
        // After `su`, a variable may still name another account's folder.
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
            return Ok(None);
        }
        Err(error) => return Err(cannot(error.to_string())),
    };
    let keys = if registry == DOCKER_HUB { vec![DOCKER_HUB_KEY, DOCKER_HUB] } else { vec![registry] };
    for key in keys {
        match get_credential_from_reader(&text[..], key) {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                return Ok(Some(RegistryLogin { user, password }));
            }
            // oci-client cannot trade an identity token for an access token.
            Ok(DockerCredential::IdentityToken(_)) | Err(CredentialRetrievalError::NoCredentialConfigured) => {}
            Err(CredentialRetrievalError::HelperFailure { stdout, .. }) if stdout.contains(HELPER_HAS_NONE) => {}
            Err(CredentialRetrievalError::HelperFailure { helper, stderr, .. }) => {
                return Err(cannot(format!("{helper} has failed: {}", stderr.trim())));
            }
            Err(CredentialRetrievalError::HelperCommunicationError) => {
                return Err(cannot("the credential helper that it names cannot be run".into()));
            }
            Err(CredentialRetrievalError::ConfigReadError) => return Err(cannot("it is not valid JSON".into())),
            Err(other) => return Err(cannot(other.to_string())),
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(json: &str, registry: &str) -> Result<Option<RegistryLogin>, Refusal> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, json).unwrap();
        from_file(file.path(), registry)
    }

    #[test]
    fn a_login_is_found_only_for_its_own_registry() {
        let ann = RegistryLogin::new("ann", "a:b");
        for key in ["https://index.docker.io/v1/", "docker.io"] {
            let json = format!(r#"{{"auths": {{"{key}": {{"auth": "YW5uOmE6Yg=="}}}}}}"#);
            assert_eq!(found(&json, "docker.io"), Ok(Some(ann.clone())));
            assert_eq!(found(&json, "example.org"), Ok(None));
        }
        assert_eq!(format!("{ann:?}"), r#"RegistryLogin { user: "ann", .. }"#);
    }

    #[test]
    fn an_empty_file_has_no_login_and_a_damaged_one_is_an_error() {
        assert_eq!(found("", "example.org"), Ok(None));
        assert!(found("{", "example.org").unwrap_err().message.contains("not valid JSON"));
    }
}
