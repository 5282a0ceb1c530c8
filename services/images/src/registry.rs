//! Reading manifests and blobs from a registry. An error has the code `Conflict` if another try may succeed.

use std::{error::Error, io::Write, time::Duration};

use futures_util::TryStreamExt;
use neap_messages::{Code, Refusal, image::Digest};
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol},
    errors::{OciDistributionError, OciErrorCode},
    manifest::{
        IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
    },
    secrets::RegistryAuth,
};
use tokio::runtime::Runtime;

use crate::{RegistryLogin, RegistryName, digest, store::cannot_store};

const CONNECT_WITHIN: Duration = Duration::from_secs(15);
/// How long a registry may send nothing.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const MANIFEST_TYPES: [&str; 4] =
    [OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE];
const EVERY_HOST: &str = "*,0.0.0.0/0,::/0";

pub struct Registry {
    pub name: RegistryName,
    auth: RegistryAuth,
    client: Client,
    /// A registry on loopback is first asked in plain HTTP. This is set until its answer shows whether it wants TLS.
    may_want_tls: bool,
    runtime: Runtime,
}

impl Registry {
    pub fn new(name: &RegistryName, login: Option<&RegistryLogin>) -> Result<Self, Refusal> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let protocol = if name.is_on_loopback() { ClientProtocol::Http } else { ClientProtocol::Https };
        Ok(Self {
            name: name.clone(),
            auth: match login {
                Some(login) => RegistryAuth::Basic(login.user.clone(), login.password.clone()),
                None => RegistryAuth::Anonymous,
            },
            client: client(name, protocol)?,
            may_want_tls: name.is_on_loopback(),
            runtime: runtime.map_err(|error| Code::Unavailable.because(format!("cannot start a runtime: {error}")))?,
        })
    }

    /// Without a digest, it is the manifest or index that has the name's tag.
    pub fn manifest(&mut self, digest: Option<&Digest>) -> Result<Vec<u8>, Refusal> {
        let reference = self.reference(digest);
        let mut answer = self.ask_for_manifest(&reference);
        let is_no_http = matches!(
            answer,
            Err(OciDistributionError::ServerError { code: 400, .. } | OciDistributionError::RequestError(_))
        );
        if self.may_want_tls && is_no_http {
            self.client = client(&self.name, ClientProtocol::Https)?;
            answer = self.ask_for_manifest(&reference);
        }
        self.may_want_tls = false;
        answer.map_err(|error| match (error, digest) {
            (OciDistributionError::DigestError(_), Some(digest)) => digest::mismatch(digest),
            (error, _) => self.explain(&error),
        })
    }

    fn ask_for_manifest(&self, reference: &Reference) -> Result<Vec<u8>, OciDistributionError> {
        self.runtime.block_on(async {
            // Left to itself, the client would hide a login that is refused, and go on without it.
            if self.auth != RegistryAuth::Anonymous {
                self.client.auth(reference, &self.auth, RegistryOperation::Pull).await?;
            }
            let (bytes, _) = self.client.pull_manifest_raw(reference, &self.auth, &MANIFEST_TYPES).await?;
            Ok(bytes.into())
        })
    }

    /// Copies at most `size` bytes. The caller checks them against the digest.
    pub fn copy_blob(&self, digest: &Digest, size: u64, to: &mut impl Write) -> Result<(), Refusal> {
        self.runtime.block_on(async {
            // A manifest can name other addresses for a layer. Only the digest is passed, so those are never asked.
            let answer = self.client.pull_blob_stream(&self.reference(None), digest.as_str()).await;
            let mut chunks = answer.map_err(|error| self.explain(&error))?;
            let mut left = size;
            while left > 0 {
                let chunk = match chunks.try_next().await {
                    Ok(Some(chunk)) => chunk,
                    Ok(None) => break,
                    Err(error) => return Err(self.cannot_reach(&error)),
                };
                let wanted = &chunk[..left.min(chunk.len() as u64) as usize];
                to.write_all(wanted).map_err(cannot_store)?;
                left -= wanted.len() as u64;
            }
            Ok(())
        })
    }

    fn reference(&self, digest: Option<&Digest>) -> Reference {
        let RegistryName { registry, repository, tag, .. } = self.name.clone();
        match digest {
            Some(digest) => Reference::with_digest(registry, repository, digest.to_string()),
            None => Reference::with_tag(registry, repository, tag.unwrap_or("latest".into())),
        }
    }

    fn explain(&self, error: &OciDistributionError) -> Refusal {
        let registry = &self.name.registry;
        let missing = || Code::NotFound.because(format!("{registry} has no such image, or lacks a part of it"));
        match error {
            OciDistributionError::UnauthorizedError { .. }
            | OciDistributionError::AuthenticationFailure(_)
            | OciDistributionError::ServerError { code: 403, .. } => self.denied(),
            OciDistributionError::ServerError { code: 404, .. } => missing(),
            OciDistributionError::ServerError { code, .. } => {
                Code::Conflict.because(format!("{registry} answers with the HTTP status {code}"))
            }
            OciDistributionError::RegistryError { envelope, .. } => match envelope.errors.first() {
                Some(first) => match first.code {
                    OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::BlobUnknown => missing(),
                    OciErrorCode::Denied | OciErrorCode::Unauthorized => self.denied(),
                    _ => Code::Conflict.because(format!("{registry} says {:?}", first.message)),
                },
                None => Code::Conflict.because(format!("{registry} refuses, and gives no reason")),
            },
            OciDistributionError::RequestError(error) => self.cannot_reach(error),
            other => Code::Invalid.because(format!("cannot use the answer of {registry}: {other}")),
        }
    }

    /// Many registries answer like this for an image that they do not have, too.
    fn denied(&self) -> Refusal {
        let registry = &self.name.registry;
        Code::Denied.because(match &self.auth {
            RegistryAuth::Basic(user, _) => {
                format!("{registry} refuses the login of {user}, or has no such image for that user")
            }
            _ => format!("{registry} wants a login, or has no such image: `docker login` or `podman login` stores one"),
        })
    }

    /// The outer errors only repeat the URL, which after a redirect can hold a signature.
    fn cannot_reach(&self, mut error: &dyn Error) -> Refusal {
        while let Some(cause) = error.source() {
            error = cause;
        }
        Code::Conflict.because(format!("cannot reach {}: {error}", self.name.registry))
    }
}

#[allow(deprecated, reason = "the other provider of ciphers needs CMake to build")]
fn client(name: &RegistryName, protocol: ClientProtocol) -> Result<Client, Refusal> {
    // It fails only if the program has chosen its ciphers already.
    _ = rustls::crypto::ring::default_provider().install_default();
    let mut config = ClientConfig {
        protocol,
        tls_certs_only: authorities()?,
        connect_timeout: Some(CONNECT_WITHIN),
        read_timeout: Some(LONGEST_SILENCE),
        user_agent: concat!("neap/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    };
    if name.is_on_loopback() {
        // The environment's proxy would get the login in plain text. Naming a proxy that is for no host turns that one off.
        config.http_proxy = Some(format!("http://{}", name.registry));
        config.no_proxy = Some(EVERY_HOST.into());
    }
    Client::try_from(config).map_err(|error| Code::Conflict.because(format!("cannot set up TLS: {error}")))
}

/// The machine's certificate authorities. oci-client panics on a machine that has none, even if it is not to use TLS.
fn authorities() -> Result<Vec<Certificate>, Refusal> {
    let mut authorities = Vec::new();
    for certificate in rustls_native_certs::load_native_certs().certs {
        if rustls::RootCertStore::empty().add(certificate.clone()).is_ok() {
            authorities.push(Certificate { encoding: CertificateEncoding::Der, data: certificate.to_vec() });
        }
    }
    if authorities.is_empty() {
        let advice = "install the package ca-certificates, or set SSL_CERT_FILE";
        return Err(Code::Conflict.because(format!("this machine knows no certificate authority: {advice}")));
    }
    Ok(authorities)
}
