//! How a user names an image: as Docker does, or as `oci-archive:PATH[:TAG]`.

use std::{
    fmt,
    net::IpAddr,
    path::{Path, PathBuf},
    str::FromStr,
};

use neap_messages::{BadValue, image::Digest};

pub const ARCHIVE_PREFIX: &str = "oci-archive:";
pub(crate) const DOCKER_HUB: &str = "docker.io";
const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub enum ImageName {
    Registry(RegistryName),
    /// The tag chooses among several images in one archive.
    Archive {
        path: PathBuf,
        tag: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct RegistryName {
    /// A host, with its port if it has one.
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    /// It counts instead of the tag.
    pub digest: Option<Digest>,
}

impl ImageName {
    /// Reads the reference of a job. A node goes by the digest, so an archive has no tag there, and any colon is its path's.
    pub fn of_job(reference: &str) -> Result<Self, BadValue> {
        match reference.strip_prefix(ARCHIVE_PREFIX) {
            Some(path) if Path::new(path).is_absolute() => Ok(Self::Archive { path: path.into(), tag: None }),
            Some(_) => Err(BadValue::new(reference, "an image's name", "give the archive's absolute path")),
            None => reference.parse(),
        }
    }
}

impl FromStr for ImageName {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |advice: &str| BadValue::new(text, "an image's name", advice);
        let Some(archive) = text.strip_prefix(ARCHIVE_PREFIX) else {
            return RegistryName::parse(text.strip_prefix("docker://").unwrap_or(text))
                .map(Self::Registry)
                .map_err(bad);
        };
        let (path, tag) = match archive.split_once(':') {
            Some((path, tag)) if !Path::new(archive).exists() => (path, Some(tag.into())),
            _ => (archive, None),
        };
        if path.is_empty() {
            return Err(bad("write the archive's path after the colon"));
        }
        Ok(Self::Archive { path: path.into(), tag })
    }
}

impl RegistryName {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (text, digest) = match text.split_once('@') {
            Some((text, digest)) => (text, Some(digest.parse().or(Err("after @, write sha256: and 64 hex digits"))?)),
            None => (text, None),
        };
        let (registry, rest) = match text.split_once('/') {
            Some(("index.docker.io", rest)) => (DOCKER_HUB, rest),
            Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (first, rest),
            _ => (DOCKER_HUB, text),
        };
        let (repository, tag) = match rest.split_once(':') {
            Some((repository, tag)) => (repository, Some(tag)),
            None => (rest, None),
        };
        let is_valid = text.len() <= MAX_NAME_BYTES + MAX_TAG_BYTES
            && host_of(registry).is_some()
            && repository.split('/').all(is_part_of_repository)
            && tag.is_none_or(is_tag);
        if !is_valid {
            return Err(
                "write it in lower case like python:3.13 or registry.example.org/team/tool:1.2, or write oci-archive:PATH",
            );
        }
        let is_official = registry == DOCKER_HUB && !repository.contains('/');
        Ok(Self {
            registry: registry.into(),
            repository: if is_official { format!("library/{repository}") } else { repository.into() },
            tag: tag.map(String::from),
            digest,
        })
    }

    /// Whether the registry is on this machine. Only then may it be reached without TLS.
    pub fn is_on_loopback(&self) -> bool {
        let host = host_of(&self.registry).unwrap_or_default();
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

/// The host without its port and brackets. `None` if the text is no host with an optional port.
fn host_of(registry: &str) -> Option<&str> {
    let host = match registry.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => registry,
    };
    if let Some(address) = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        return address.parse::<IpAddr>().is_ok().then_some(address);
    }
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    host.split('.').all(is_label).then_some(host)
}

fn is_part_of_repository(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(is_plain) && part.ends_with(is_plain) && part.chars().all(|c| is_plain(c) || "._-".contains(c))
}

fn is_tag(tag: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= MAX_TAG_BYTES && tag.starts_with(is_word) && tag.chars().all(|c| is_word(c) || ".-".contains(c))
}

impl fmt::Display for RegistryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        if let Some(digest) = &self.digest {
            write!(f, "@{digest}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn in_full(text: &str) -> String {
        RegistryName::parse(text).unwrap().to_string()
    }

    #[test]
    fn a_name_without_a_registry_means_docker_hub() {
        assert_eq!(in_full("python:3.13"), "docker.io/library/python:3.13");
        assert_eq!(in_full("team/tool"), "docker.io/team/tool");
        assert_eq!(in_full("index.docker.io/debian"), "docker.io/library/debian");
        assert_eq!(in_full("localhost/tool"), "localhost/tool");
        assert_eq!(in_full("hub:5000/a/b:V1"), "hub:5000/a/b:V1");
    }

    #[test]
    fn only_a_registry_on_this_machine_may_do_without_tls() {
        let is_on_loopback = |registry: &str| RegistryName::parse(&format!("{registry}/a")).unwrap().is_on_loopback();
        for registry in ["localhost", "localhost:5000", "127.0.0.2:1", "[::1]:5000", "[::1]"] {
            assert!(is_on_loopback(registry), "{registry}");
        }
        for registry in ["localhost.example.org", "127.0.0.1.example.org", "10.0.0.1:5000", "[::2]:5000"] {
            assert!(!is_on_loopback(registry), "{registry}");
        }
    }

    #[test]
    fn what_is_no_name_is_refused() {
        for text in
            ["", "Python", "a:", "a/../b", "a b", "a@sha256:12", "https://a.org/b", "u:p@a.org/b", "oci-archive:"]
        {
            assert!(text.parse::<ImageName>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_colon_in_an_archives_path_begins_a_tag_unless_there_is_such_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a:b");
        let text = format!("oci-archive:{}", path.display());
        assert_eq!(text.parse(), Ok(ImageName::Archive { path: folder.path().join("a"), tag: Some("b".into()) }));
        std::fs::write(&path, "").unwrap();
        assert_eq!(text.parse(), Ok(ImageName::Archive { path, tag: None }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_name_that_is_accepted_reads_back_and_cannot_change_the_meaning_of_a_url(text in "[ab1./:]{0,9}[ab?#%@é]?") {
            if let Ok(name) = RegistryName::parse(&text) {
                let in_full = name.to_string();
                prop_assert!(!in_full.contains(['?', '#', '%', '@']) && !in_full.split('/').any(|part| part == ".."));
                prop_assert_eq!(RegistryName::parse(&in_full), Ok(name));
            }
        }
    }
}
