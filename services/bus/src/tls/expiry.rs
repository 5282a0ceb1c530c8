//! When the certificates that a connection depends on expire.

use std::time::{Duration, Instant};

use async_nats::{
    ConnectOptions,
    rustls::pki_types::{CertificateDer, pem::PemObject},
};
use futures_util::future::join_all;
use neap_messages::Timestamp;
use tokio::runtime::Handle;
use x509_parser::{certificate::X509Certificate, parse_x509_certificate};

use crate::{
    Bus,
    connection::{secured, servers},
};

/// A connection outlives the certificate that it was made with, so the servers are visited again this often.
const VISIT_INTERVAL: Duration = Duration::from_secs(300);
const VISIT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateKind {
    /// One that the credentials trust.
    Authority,
    /// One that a NATS server has presented.
    Server,
}

impl CertificateKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Authority => "authority",
            Self::Server => "server",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateExpiry {
    pub kind: CertificateKind,
    /// An authority's common name, or the name under which a server is reached.
    pub name: String,
    pub expires: Timestamp,
}

impl CertificateExpiry {
    pub(super) fn of_server(name: &str, certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(certificate).ok()?;
        Some(Self { kind: CertificateKind::Server, name: name.into(), expires: end_of(&certificate) })
    }
}

fn end_of(certificate: &X509Certificate) -> Timestamp {
    // A certificate that is never to expire ends on the last day of 9999, which is just past what jiff can hold.
    Timestamp(
        jiff::Timestamp::from_second(certificate.validity().not_after.timestamp()).unwrap_or(jiff::Timestamp::MAX),
    )
}

/// Reads certificates in PEM, and passes over what it cannot read. Of several with one name, the one that lasts longest
/// counts, since that is a renewal of the others.
pub fn authority_expiries(authorities: &str) -> Vec<CertificateExpiry> {
    let mut expiries: Vec<CertificateExpiry> = Vec::new();
    for encoded in CertificateDer::pem_slice_iter(authorities.as_bytes()).map_while(Result::ok) {
        let Ok((_, certificate)) = parse_x509_certificate(&encoded) else { continue };
        let common_name = certificate.subject().iter_common_name().find_map(|name| name.as_str().ok());
        let name = common_name.map_or_else(|| certificate.subject().to_string(), String::from);
        let expires = end_of(&certificate);
        match expiries.iter_mut().find(|known| known.name == name) {
            Some(known) => known.expires = known.expires.max(expires),
            None => expiries.push(CertificateExpiry { kind: CertificateKind::Authority, name, expires }),
        }
    }
    expiries
}

impl Bus {
    /// The authorities that the credentials trust, and the certificate that each server last presented. No two have
    /// the same kind and name. Without TLS there are none.
    ///
    /// This does not wait. Every few minutes it starts [`Self::visit_servers`] in the background, so a later call
    /// knows of every server, and of certificates that have been replaced.
    pub fn certificate_expiries(&self) -> Vec<CertificateExpiry> {
        let Some(trust) = &self.trust else { return Vec::new() };
        let mut visited_at = trust.visited_at.lock().expect("a panic ends the process");
        if visited_at.is_none_or(|then| then.elapsed() > VISIT_INTERVAL)
            && let Ok(runtime) = Handle::try_current()
        {
            *visited_at = Some(Instant::now());
            let bus = self.clone();
            runtime.spawn(async move { bus.visit_servers().await });
        }
        let servers = trust.servers.lock().expect("a panic ends the process");
        trust.authorities.iter().chain(servers.values()).cloned().collect()
    }

    /// Connects to each server for a moment, to see the certificate that it has now.
    pub async fn visit_servers(&self) {
        let Some(trust) = &self.trust else { return };
        *trust.visited_at.lock().expect("a panic ends the process") = Some(Instant::now());
        let visits = servers(&self.access).unwrap_or_default().into_iter().map(async |server| {
            let options = ConnectOptions::new().connection_timeout(VISIT_TIMEOUT).ignore_discovered_servers();
            if let Ok(options) = secured(options, &self.access, Some(trust)) {
                // The handshake is all that matters. A server that is down keeps its last entry.
                _ = options.connect(server).await;
            }
        });
        join_all(visits).await;
    }
}
