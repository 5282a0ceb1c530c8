//! A deployment: its hosts and its logins. Every other file is made from this one.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use neap_bus::Access;
use neap_messages::{
    ClusterName, Code, PeerName, Refusal,
    subject::{Role, Sender},
};
use serde::{Deserialize, Serialize};

use super::{
    host::Host,
    login::{Login, Secret, is_zero},
    setup::Setup,
    stage::{Rotation, Stage},
};
use crate::{error::Error, private::write_durably, text_file};

pub const FILE: &str = "deployment.json";
pub const DATA_DIR: &str = "/var/lib/neap";
/// The name of the agent's socket in the data folder.
pub const SOCKET: &str = "agent.sock";
/// A deployment of format 1 keeps that format until its first rotation, so its own release can still change it.
const FORMAT: u32 = 2;
/// A leader and one standby.
const DEFAULT_CONTROL_HOSTS: usize = 2;
const FILE_BYTES: usize = 64 << 20;
/// With this many servers or more, each stream has this many copies.
pub const COPIES: usize = 3;

/// What a new deployment is to have.
pub struct Options {
    pub cluster: ClusterName,
    /// The hosts that are to run NATS: one or three, or none if `existing` is given.
    pub servers: Vec<Host>,
    /// The addresses of NATS servers that already run.
    pub existing: Vec<String>,
    /// The certificate of the authority that signed those of the existing servers.
    pub ca: Option<PathBuf>,
    /// If the existing servers are in operator mode, the account in which `nsc` is to issue the logins.
    pub nsc_account: Option<String>,
    /// The hosts for the control services. If none is named, they are the first two servers.
    pub control: Vec<Host>,
    pub nodes: Vec<Host>,
    pub users: Vec<PeerName>,
    /// If none is named, this process's account is the operator.
    pub operators: Vec<PeerName>,
    /// The port of NATS for clients.
    pub port: u16,
    /// Where hosts keep their state.
    pub data_dir: String,
    /// How long the servers' certificates last.
    pub days: u16,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    format: u32,
    pub cluster: ClusterName,
    pub port: u16,
    pub data_dir: String,
    /// Whether its nodes give each task a private `/dev/shm` and a scratch folder. Those of 0.1.0 do not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub private_folders: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nsc_account: Option<String>,
    #[serde(flatten)]
    pub setup: Setup,
    /// The last generation that a secret was given.
    #[serde(default, skip_serializing_if = "is_zero")]
    generation: u32,
    /// The login to the system account of the deployment's own servers. Only this file has its password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
}

/// What is read of a file before the rest, which a newer release may have changed.
#[derive(Deserialize)]
struct Header {
    format: u32,
}

impl Plan {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let Options { cluster, servers, port, data_dir, .. } = options;
        if ![0, 1, COPIES].contains(&servers.len()) || has_repeats(servers) {
            return Err(Error::usage("give one server, or three different ones: two would fail more often than one"));
        }
        if has_repeats(&options.control) {
            return Err(Error::usage("--control names a host twice"));
        }
        check_data_dir(data_dir)?;
        let mut plan = Self {
            format: FORMAT,
            cluster: cluster.clone(),
            port: *port,
            data_dir: data_dir.clone(),
            private_folders: true,
            nsc_account: options.nsc_account.clone(),
            setup: Setup::default(),
            generation: 0,
            system: None,
            rotation: None,
        };
        if servers.is_empty() {
            plan.setup.urls = options.existing.iter().map(|url| url.trim().into()).collect();
            plan.setup.ca = options.ca.as_deref().map(read_certificate).transpose()?;
        } else {
            plan.setup.set_servers(servers.clone(), *port);
            plan.setup.renew_authority(cluster)?;
            plan.setup.certify_servers(options.days)?;
            plan.system = Some(Secret::new(0));
        }
        plan.add_first_logins(options)?;
        Ok(plan)
    }

    fn add_first_logins(&mut self, options: &Options) -> Result<(), Refusal> {
        let mut control = options.control.clone();
        if control.is_empty() {
            control.extend(options.servers.iter().take(DEFAULT_CONTROL_HOSTS).cloned());
        }
        self.setup.set_control(control, 0)?;
        for host in &options.nodes {
            self.add(host.login(Role::Node))?;
        }
        if options.operators.is_empty() {
            self.add(Sender { role: Role::Operator, name: Access::default().sender().name })?;
        }
        for name in &options.operators {
            self.add(Sender { role: Role::Operator, name: name.clone() })?;
        }
        for name in &options.users {
            self.add(Sender { role: Role::User, name: name.clone() })?;
        }
        Ok(())
    }

    pub fn load(dir: &Path) -> Result<Self, Refusal> {
        let path = dir.join(FILE);
        let text = text_file::read(&path, FILE_BYTES).map_err(|refusal| {
            refusal.code.because(format!("{refusal}; is --dir the folder that `neap deploy init` wrote?"))
        })?;
        let unreadable = |error| Code::Invalid.because(format!("cannot read {}: {error}", path.display()));
        if serde_json::from_str::<Header>(&text).map_err(unreadable)?.format > FORMAT {
            return Err(Code::Invalid.because(format!("{} is from a newer release of neap", path.display())));
        }
        serde_json::from_str(&text).map_err(unreadable)
    }

    pub fn save(&self, dir: &Path) -> Result<(), Error> {
        write_durably(&dir.join(FILE), &format!("{:#}\n", serde_json::json!(self)))
    }

    /// In format 1, each server's routes are in its `nats.conf`, and have a password.
    pub fn is_format_1(&self) -> bool {
        self.format < FORMAT
    }

    /// Returns a generation that no secret has had. The plan is of today's format from then on.
    pub fn next_generation(&mut self) -> u32 {
        self.format = FORMAT;
        self.generation += 1;
        self.generation
    }

    /// A login that is added during a rotation works at once.
    pub fn add(&mut self, sender: Sender) -> Result<(), Refusal> {
        // nsc keeps a user until its script is run, so a login that comes back must do so under another name.
        let generation = if self.nsc_account.is_some() { self.generation } else { 0 };
        let mut login = Login { sender, secret: Secret::new(generation) };
        if let Some(rotation) = &mut self.rotation {
            rotation.before.add(login.clone())?;
            // In the first stage its file gets the old authority and addresses, so it has to switch with the others.
            if rotation.stage == Stage::Accept && self.setup.needs_new_login(&login.sender, &rotation.before) {
                login.secret = Secret::new(self.next_generation());
            }
        }
        self.setup.add(login)
    }

    pub fn remove(&mut self, sender: &Sender) -> Result<(), Refusal> {
        if self.setup.login(sender).is_none() || self.setup.is_control(sender) {
            return Err(Code::NotFound.because(format!("there is no {sender} to remove")));
        }
        self.setup.logins.retain(|login| login.sender != *sender);
        if let Some(rotation) = &mut self.rotation {
            rotation.before.logins.retain(|login| login.sender != *sender);
        }
        if self.nsc_account.is_some() {
            self.next_generation();
        }
        Ok(())
    }

    /// Whether the servers are part of the deployment.
    pub fn has_own_servers(&self) -> bool {
        !self.setup.servers.is_empty()
    }

    pub fn replicas(&self) -> usize {
        if self.setup.urls.len() >= COPIES { COPIES } else { 1 }
    }

    /// The credentials of a login, as services and people are to have them now.
    pub fn access(&self, login: &Login) -> Access {
        Access {
            url: Some(self.of_clients().urls.join(",")),
            cluster: self.cluster.clone(),
            role: Some(login.sender.role),
            name: Some(login.sender.name.clone()),
            user: Some(login.user(&self.cluster)),
            password: Some(login.secret.password.to_string()),
            ca: self.trusted_by_clients(),
        }
    }

    /// The login to the system account, for any address.
    pub fn system_access(&self) -> Option<Access> {
        let secret = self.system.as_ref()?;
        Some(Access {
            user: Some(secret.user(format!("neap.{}.system", self.cluster))),
            password: Some(secret.password.to_string()),
            ca: self.trusted(),
            ..Access::default()
        })
    }
}

pub fn has_repeats(hosts: &[Host]) -> bool {
    // Two hosts whose names differ only by a dot or a dash would be one server to NATS.
    BTreeSet::from_iter(hosts.iter().map(Host::server_name)).len() < hosts.len()
}

/// The path goes into a shell script and into settings files without escaping.
fn check_data_dir(data_dir: &str) -> Result<(), Error> {
    let is_plain = data_dir.chars().all(|c| c.is_alphanumeric() || "/._- ".contains(c));
    if !data_dir.starts_with('/') || !is_plain {
        return Err(Error::usage(format!(
            "--data-dir is {data_dir:?}: give an absolute path of letters, digits, spaces, '.', '_' and '-'"
        )));
    }
    // The unit of NATS has ProtectHome and ProtectSystem.
    let protected = ["/home", "/root", "/usr", "/etc"];
    if protected.iter().any(|folder| Path::new(data_dir).starts_with(folder)) {
        return Err(Error::usage(format!(
            "--data-dir is {data_dir:?}, where the unit of NATS may not write: choose another"
        )));
    }
    Ok(())
}

pub fn read_certificate(file: &Path) -> Result<String, Error> {
    let certificate = text_file::read(file, FILE_BYTES)?;
    if let Err(problem) = neap_bus::trusting(&certificate) {
        return Err(Error::usage(format!("--ca is not a certificate in PEM: {problem}")));
    }
    Ok(certificate)
}
