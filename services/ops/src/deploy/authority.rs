//! Certificates for the NATS servers, and the authority that signs them.

use neap_messages::{ClusterName, Token};
use rcgen::{
    BasicConstraints, CertificateParams, DnType,
    ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth},
    IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use super::host::Host;

/// How long a server's certificate lasts, unless the operator says otherwise.
pub const SERVER_DAYS: u16 = 730;
pub const AUTHORITY_DAYS: u16 = 3650;
/// A certificate is valid from this long ago, for hosts whose clocks are behind.
const BACKDATING: Duration = Duration::days(1);
/// The length of the random word that tells an authority's name from those of its predecessors.
const SUFFIX_LETTERS: usize = 8;

/// A server's certificate and private key, in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

/// What it takes to sign a certificate.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    name: String,
    key: String,
    /// Seconds since 1970.
    expires: i64,
}

impl Authority {
    /// Returns a new authority, and its certificate.
    pub fn new(cluster: &ClusterName) -> Result<(Self, String), rcgen::Error> {
        let name = format!("neap {cluster} {}", &Token::random().to_string()[..SUFFIX_LETTERS]);
        let key = KeyPair::generate()?;
        let params = valid_for(AUTHORITY_DAYS, authority_params(&name));
        let certificate = params.self_signed(&key)?.pem();
        Ok((Self { name, key: key.serialize_pem(), expires: params.not_after.unix_timestamp() }, certificate))
    }

    /// Whether a certificate that is signed now can be used for this many days.
    pub fn outlasts(&self, days: u16) -> bool {
        (OffsetDateTime::now_utc() + Duration::days(days.into())).unix_timestamp() < self.expires
    }

    pub fn issue(&self, host: &Host, days: u16) -> Result<Identity, rcgen::Error> {
        let mut server = valid_for(days, CertificateParams::new([host.to_string()])?);
        server.distinguished_name.push(DnType::CommonName, host.to_string());
        // Servers are each other's clients.
        server.extended_key_usages = vec![ServerAuth, ClientAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let issuer = Issuer::new(authority_params(&self.name), KeyPair::from_pem(&self.key)?);
        Ok(Identity { certificate: server.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }
}

impl Identity {
    /// The SHA-256 of the public key, as NATS wants it in `pinned_certs`.
    pub fn fingerprint(&self) -> Result<String, rcgen::Error> {
        let public_key = KeyPair::from_pem(&self.key)?.subject_public_key_info();
        Ok(digest(&SHA256, &public_key).as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

fn authority_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn valid_for(days: u16, mut params: CertificateParams) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    params.not_before = now - BACKDATING;
    params.not_after = now + Duration::days(days.into());
    params
}
