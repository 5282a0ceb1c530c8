//! The part of a deployment that a rotation changes: its servers, its certificates and its logins.

use std::collections::{BTreeMap, BTreeSet};

use neap_messages::{
    ClusterName, Code, Refusal, Token,
    subject::{Role, Sender},
};
use serde::{Deserialize, Serialize};

use super::{
    authority::{Authority, Identity},
    host::Host,
    login::{Login, Secret},
};
use crate::error::Error;

pub const CONTROL: [Role; 4] = [Role::Scheduler, Role::Planner, Role::Master, Role::Admin];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    pub urls: Vec<String>,
    /// The hosts that run NATS. There are none if the deployment uses existing servers.
    pub servers: Vec<Host>,
    pub control: Vec<Host>,
    /// The certificate of the authority, in PEM.
    pub ca: Option<String>,
    /// Format 1 did not keep the authority's key, and that of existing servers is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authority: Option<Authority>,
    pub identities: BTreeMap<Host, Identity>,
    /// Only format 1 has one. Since then the servers know each other by their certificates alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route_password: Option<Token>,
    pub logins: Vec<Login>,
}

impl Setup {
    pub fn set_servers(&mut self, servers: Vec<Host>, port: u16) {
        self.urls = servers.iter().map(|host| host.url(port)).collect();
        self.identities.retain(|host, _| servers.contains(host));
        self.servers = servers;
    }

    pub fn servers_not_in(&self, other: &Self) -> Vec<Host> {
        self.servers.iter().filter(|host| !other.servers.contains(host)).cloned().collect()
    }

    /// Makes a new authority. No server has a certificate of it yet.
    pub fn renew_authority(&mut self, cluster: &ClusterName) -> Result<(), Error> {
        let (authority, certificate) = Authority::new(cluster).map_err(Error::broken)?;
        self.authority = Some(authority);
        self.ca = Some(certificate);
        self.identities.clear();
        Ok(())
    }

    /// Gives a certificate to each server that has none.
    pub fn certify_servers(&mut self, days: u16) -> Result<(), Error> {
        for host in &self.servers {
            if !self.identities.contains_key(host) {
                let authority = self.authority.as_ref().ok_or_else(|| Error::broken("the authority has no key"))?;
                self.identities.insert(host.clone(), authority.issue(host, days).map_err(Error::broken)?);
            }
        }
        Ok(())
    }

    /// Makes `hosts` the control hosts. Each service gets a login unless it has one, and those of other hosts lose theirs.
    pub fn set_control(&mut self, hosts: Vec<Host>, generation: u32) -> Result<(), Refusal> {
        let before = self.control_senders();
        self.control = hosts;
        let after = self.control_senders();
        self.logins.retain(|login| after.contains(&login.sender) || !before.contains(&login.sender));
        for sender in after.difference(&before) {
            self.add(Login { sender: sender.clone(), secret: Secret::new(generation) })?;
        }
        Ok(())
    }

    fn control_senders(&self) -> BTreeSet<Sender> {
        self.control.iter().flat_map(|host| CONTROL.map(|role| host.login(role))).collect()
    }

    pub fn add(&mut self, login: Login) -> Result<(), Refusal> {
        if self.login(&login.sender).is_some() {
            return Err(Code::Conflict.because(format!("there is a login for the {} already", login.sender)));
        }
        self.logins.push(login);
        Ok(())
    }

    pub fn login(&self, sender: &Sender) -> Option<&Login> {
        self.logins.iter().find(|login| login.sender == *sender)
    }

    pub fn senders(&self) -> Vec<Sender> {
        self.logins.iter().map(|login| login.sender.clone()).collect()
    }

    /// A server cannot tell which authorities and addresses a client has, but it can tell which login. So a login
    /// changes with those. People keep theirs for new addresses, since their files work while one old server is left.
    pub fn needs_new_login(&self, sender: &Sender, before: &Self) -> bool {
        self.ca != before.ca || (self.urls != before.urls && self.is_of_host(sender))
    }

    /// The logins that `other` does not have, or has with another password.
    pub fn logins_not_in(&self, other: &Self) -> Vec<&Login> {
        self.logins.iter().filter(|login| !other.logins.contains(login)).collect()
    }

    pub fn is_control(&self, sender: &Sender) -> bool {
        CONTROL.contains(&sender.role) && self.control.iter().any(|host| host.login(sender.role) == *sender)
    }

    /// Whether the login is in a host's folder, and not in `people`.
    pub fn is_of_host(&self, sender: &Sender) -> bool {
        sender.role == Role::Node || self.is_control(sender)
    }

    /// The hosts whose folders hold this login.
    pub fn hosts_with(&self, sender: &Sender) -> Vec<Host> {
        if sender.role == Role::Node {
            return vec![Host(sender.name.clone())];
        }
        if !self.is_control(sender) {
            return Vec::new();
        }
        self.control.iter().filter(|host| host.login(sender.role) == *sender).cloned().collect()
    }

    /// The hosts that run control services or tasks.
    pub fn client_hosts(&self) -> BTreeSet<Host> {
        self.logins.iter().flat_map(|login| self.hosts_with(&login.sender)).collect()
    }
}
