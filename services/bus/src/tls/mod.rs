//! TLS with a cluster's own certificate authority, or with those of the system.

mod expiry;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Instant,
};

use async_nats::{
    ServerAddr,
    rustls::{
        self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
        client::{
            Resumption, WebPkiServerVerifier,
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        },
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    },
};

pub use self::expiry::{CertificateExpiry, CertificateKind, authority_expiries};
use crate::Access;

/// A TLS configuration that trusts only `authorities`, which is one or more certificates in PEM.
pub fn trusting(authorities: &str) -> Result<ClientConfig, String> {
    Trust::of_authorities(authorities)?.client_config()
}

#[allow(deprecated, reason = "the other provider of ciphers needs CMake to build")]
fn ciphers() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// Verifies servers as rustls does, and notes when the certificates that it accepts expire.
#[derive(Debug)]
pub(crate) struct Trust {
    verifier: Arc<WebPkiServerVerifier>,
    /// The authorities of the credentials. Those of the system are not listed.
    authorities: Vec<CertificateExpiry>,
    /// What each server last presented, by the server's name.
    servers: Mutex<BTreeMap<String, CertificateExpiry>>,
    /// The certificate that was last accepted, in DER.
    accepted: Mutex<Vec<u8>>,
    /// When a visit to all servers last began.
    visited_at: Mutex<Option<Instant>>,
}

impl Trust {
    /// Returns `None` if neither the credentials nor the addresses ask for TLS. A server may still ask for it.
    pub fn of(access: &Access, servers: &[ServerAddr]) -> Result<Option<Arc<Self>>, String> {
        if let Some(authorities) = &access.ca {
            return Self::of_authorities(authorities).map(Some);
        }
        if !servers.iter().any(ServerAddr::tls_required) {
            return Ok(None);
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            return Err("there is none, and this machine trusts no authority either".into());
        }
        Self::new(roots, Vec::new()).map(Some)
    }

    fn of_authorities(authorities: &str) -> Result<Arc<Self>, String> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(authorities.as_bytes()) {
            let certificate = certificate.map_err(|error| error.to_string())?;
            roots.add(certificate).map_err(|error| error.to_string())?;
        }
        if roots.is_empty() {
            return Err("it holds no -----BEGIN CERTIFICATE-----".into());
        }
        Self::new(roots, authority_expiries(authorities))
    }

    fn new(roots: RootCertStore, authorities: Vec<CertificateExpiry>) -> Result<Arc<Self>, String> {
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), ciphers());
        let verifier = verifier.build().map_err(|error| error.to_string())?;
        Ok(Arc::new(Self {
            verifier,
            authorities,
            servers: Mutex::default(),
            accepted: Mutex::default(),
            visited_at: Mutex::default(),
        }))
    }

    /// Whether `certificate`, in PEM, is the one that was last accepted.
    pub fn has_just_accepted(&self, certificate: &str) -> bool {
        let accepted = self.accepted.lock().expect("a panic ends the process");
        CertificateDer::from_pem_slice(certificate.as_bytes()).is_ok_and(|certificate| *certificate == **accepted)
    }

    pub fn client_config(self: &Arc<Self>) -> Result<ClientConfig, String> {
        let builder = ClientConfig::builder_with_provider(ciphers())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let mut config = builder.dangerous().with_custom_certificate_verifier(self.clone()).with_no_client_auth();
        // A resumed session shows no certificate.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verdict = self.verifier.verify_server_cert(certificate, intermediates, server, ocsp_response, now);
        // A certificate that has expired is noted too, since that is when its date matters most.
        let has_expired =
            matches!(verdict, Err(rustls::Error::InvalidCertificate(rustls::CertificateError::ExpiredContext { .. })));
        if (verdict.is_ok() || has_expired)
            && let Some(expiry) = CertificateExpiry::of_server(&server.to_str(), certificate)
        {
            self.servers.lock().expect("a panic ends the process").insert(expiry.name.clone(), expiry);
        }
        if verdict.is_ok() {
            *self.accepted.lock().expect("a panic ends the process") = certificate.to_vec();
        }
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}
