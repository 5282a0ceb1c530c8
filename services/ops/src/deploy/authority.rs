//! Certificates for the NATS servers. The authority's key is thrown away, so nothing else can ever be signed with it.

use std::collections::BTreeMap;

use neap_messages::ClusterName;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth},
    IsCa, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

use super::host::Host;

/// A server's certificate and private key, in PEM.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

/// Returns the authority's certificate, and each server's identity. None of them expires.
pub fn issue(cluster: &ClusterName, servers: &[Host]) -> Result<(String, BTreeMap<Host, Identity>), rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, format!("neap {cluster}"));
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut identities = BTreeMap::new();
    for host in servers {
        let mut server = CertificateParams::new([host.to_string()])?;
        server.distinguished_name.push(DnType::CommonName, host.to_string());
        // Servers are each other's clients.
        server.extended_key_usages = vec![ServerAuth, ClientAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = server.signed_by(&key, &authority)?.pem();
        identities.insert(host.clone(), Identity { certificate, key: key.serialize_pem() });
    }
    Ok((authority.pem(), identities))
}
