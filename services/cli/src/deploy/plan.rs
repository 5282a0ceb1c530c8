//! A deployment: its hosts and its logins. Every other file is made from this one.

use std::{collections::BTreeMap, fmt, net::Ipv4Addr, path::Path, str::FromStr};

use clap::ValueEnum;
use neap_bus::Access;
use neap_messages::{
    BadValue, ClusterName, Code, PeerName, Refusal, Token,
    subject::{Role, Sender},
};
use serde::{Deserialize, Serialize};

use super::{
    InitArgs,
    authority::{self, Identity},
};
use crate::{failure::Failure, text_file};

pub const FILE: &str = "deployment.json";
const FORMAT: u32 = 1;
const FILE_BYTES: usize = 64 << 20;
pub const CONTROL: [Role; 4] = [Role::Scheduler, Role::Planner, Role::Master, Role::Admin];

#[derive(Serialize, Deserialize)]
pub struct Plan {
    format: u32,
    pub cluster: ClusterName,
    pub urls: Vec<String>,
    /// Empty if NATS is someone else's.
    pub servers: Vec<Host>,
    pub control: Vec<Host>,
    pub port: u16,
    pub data_dir: String,
    pub ca: Option<String>,
    pub identities: BTreeMap<Host, Identity>,
    pub route_password: Token,
    pub logins: Vec<Login>,
}

#[derive(Serialize, Deserialize)]
pub struct Login {
    #[serde(flatten)]
    pub sender: Sender,
    pub password: Token,
}

/// A DNS name or an IPv4 address.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Host(pub PeerName);

/// The logins that come and go.
#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Node,
    User,
    Operator,
    /// Can only read
    Monitor,
    /// A planner of your own
    Planner,
}

impl Kind {
    pub fn login(self, name: &PeerName) -> Sender {
        let role = match self {
            Self::Node => Role::Node,
            Self::User => Role::User,
            Self::Operator => Role::Operator,
            Self::Monitor => Role::Monitor,
            Self::Planner => Role::Planner,
        };
        Sender { role, name: name.clone() }
    }
}

impl Host {
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.0.as_str().parse().ok()
    }

    /// The login of one of its services. Every host's master has the same.
    pub fn login(&self, role: Role) -> Sender {
        Sender { role, name: if role == Role::Master { PeerName::builtin() } else { self.0.clone() } }
    }
}

impl FromStr for Host {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let name = text.trim().parse().ok().filter(|_| !text.contains('@'));
        name.map(Self).ok_or_else(|| {
            BadValue::new(text, "a host", "give a DNS name or an IPv4 address, with no user and no port")
        })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Plan {
    pub fn new(cluster: ClusterName, args: &InitArgs) -> Result<Self, Failure> {
        let InitArgs { servers, port, data_dir, .. } = args;
        let (authority, identities) = authority::issue(&cluster, servers).map_err(Failure::broken)?;
        if ![0, 1, 3].contains(&servers.len()) || identities.len() != servers.len() {
            return Err(Failure::usage("give one server, or three different ones: two would fail more often than one"));
        }
        if !data_dir.starts_with('/') || !data_dir.chars().all(|c| c.is_alphanumeric() || "/._- ".contains(c)) {
            return Err(Failure::usage(format!(
                "--data-dir is {data_dir:?}: give an absolute path of letters, digits, spaces, '.', '_' and '-'"
            )));
        }
        if ["/home", "/root", "/usr", "/etc"].into_iter().any(|closed| Path::new(data_dir).starts_with(closed)) {
            return Err(Failure::usage(format!(
                "--data-dir is {data_dir:?}, where the unit of NATS may not write: choose another"
            )));
        }
        let own_urls = servers.iter().map(|host| format!("tls://{host}:{port}"));
        let theirs = args.ca.as_deref().map(|file| text_file::read(file, FILE_BYTES)).transpose()?;
        if let Some(Err(problem)) = theirs.as_deref().map(neap_bus::trusting) {
            return Err(Failure::usage(format!("--ca is not a certificate in PEM: {problem}")));
        }
        let mut plan = Self {
            format: FORMAT,
            cluster,
            urls: own_urls.chain(args.existing.iter().map(|url| url.trim().into())).collect(),
            servers: servers.clone(),
            control: if args.control.is_empty() {
                servers.iter().take(2).cloned().collect()
            } else {
                args.control.clone()
            },
            port: *port,
            data_dir: data_dir.clone(),
            ca: if servers.is_empty() { theirs } else { Some(authority) },
            identities,
            route_password: Token::random(),
            logins: Vec::new(),
        };
        let services = plan.control.iter().enumerate().flat_map(|(position, host)| {
            CONTROL.into_iter().filter(move |role| *role != Role::Master || position == 0).map(|role| host.login(role))
        });
        let you = args.operators.is_empty().then(|| Access::default().sender().name);
        let logins: Vec<Sender> = services
            .chain(args.nodes.iter().map(|host| host.login(Role::Node)))
            .chain(args.operators.iter().chain(&you).map(|name| Kind::Operator.login(name)))
            .chain(args.users.iter().map(|name| Kind::User.login(name)))
            .collect();
        logins.into_iter().try_for_each(|login| plan.add(login))?;
        Ok(plan)
    }

    pub fn load(dir: &Path) -> Result<Self, Refusal> {
        let path = dir.join(FILE);
        let text = text_file::read(&path, FILE_BYTES).map_err(|refusal| {
            refusal.code.because(format!("{refusal}; is --dir the folder that `neap deploy init` wrote?"))
        })?;
        match serde_json::from_str::<Self>(&text) {
            Ok(plan) if plan.format <= FORMAT => Ok(plan),
            Ok(_) => Err(Code::Invalid.because(format!("{} is from a newer release of neap", path.display()))),
            Err(error) => Err(Code::Invalid.because(format!("cannot read {}: {error}", path.display()))),
        }
    }

    pub fn add(&mut self, sender: Sender) -> Result<(), Refusal> {
        if self.login(&sender).is_some() {
            return Err(Code::Conflict.because(format!("there is a login for the {sender} already")));
        }
        self.logins.push(Login { sender, password: Token::random() });
        Ok(())
    }

    pub fn remove(&mut self, sender: &Sender) -> Result<(), Refusal> {
        if self.login(sender).is_none() || self.is_control(sender) {
            return Err(Code::NotFound.because(format!("there is no {sender} to remove")));
        }
        self.logins.retain(|login| login.sender != *sender);
        Ok(())
    }

    pub fn login(&self, sender: &Sender) -> Option<&Login> {
        self.logins.iter().find(|login| login.sender == *sender)
    }

    pub fn replicas(&self) -> usize {
        if self.urls.len() >= 3 { 3 } else { 1 }
    }

    pub fn is_control(&self, sender: &Sender) -> bool {
        CONTROL.contains(&sender.role) && self.control.iter().any(|host| host.login(sender.role) == *sender)
    }

    pub fn access(&self, Login { sender, password }: &Login) -> Access {
        Access {
            url: Some(self.urls.join(",")),
            cluster: self.cluster.clone(),
            role: Some(sender.role),
            name: Some(sender.name.clone()),
            user: Some(format!("neap.{}.{}.{}", self.cluster, sender.role, sender.name)),
            password: Some(password.to_string()),
            ca: self.ca.clone(),
        }
    }
}
