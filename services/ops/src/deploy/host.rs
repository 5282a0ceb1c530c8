//! The name of a machine in a deployment.

use std::{fmt, net::Ipv4Addr, str::FromStr};

use neap_messages::{
    BadValue, PeerName,
    subject::{Role, Sender},
};
use serde::{Deserialize, Serialize};

/// A DNS name or an IPv4 address.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Host(pub PeerName);

impl Host {
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.0.as_str().parse().ok()
    }

    /// The address of NATS on this host.
    pub fn url(&self, port: u16) -> String {
        format!("tls://{self}:{port}")
    }

    /// The host's name within a NATS cluster, which may have no dot.
    pub fn server_name(&self) -> String {
        self.to_string().replace('.', "-")
    }

    /// Returns the login of one of the host's services. The masters of all hosts share one login.
    pub fn login(&self, role: Role) -> Sender {
        Sender { role, name: if role == Role::Master { PeerName::builtin() } else { self.0.clone() } }
    }
}

impl FromStr for Host {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.trim().parse() {
            Ok(name) if !text.contains('@') => Ok(Self(name)),
            _ => Err(BadValue::new(text, "a host", "give a DNS name or an IPv4 address, with no user and no port")),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
