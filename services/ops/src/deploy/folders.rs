//! Writing a deployment out: `hosts/HOST` becomes that host's /etc/neap, and `people` is handed round.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use neap_messages::{
    PeerName,
    subject::{Role, Sender},
};

use super::{
    host::Host,
    nats,
    plan::{self, CONTROL, DATA_DIR, Plan, SOCKET},
};
use crate::{
    error::Error,
    private::{make_private, write_private},
};

macro_rules! template {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../../deploy/host/", $name)))
    };
}

pub fn host(dir: &Path, name: &PeerName) -> PathBuf {
    dir.join("hosts").join(name.as_str())
}

pub fn credentials(dir: &Path, Sender { role, name }: &Sender) -> PathBuf {
    match role {
        Role::Node => host(dir, name).join("node.creds"),
        Role::User => dir.join(format!("people/{name}.creds")),
        _ => dir.join(format!("people/{name}+{role}.creds")),
    }
}

/// Files that an operator may have edited are left as they are.
pub fn write(dir: &Path, plan: &Plan) -> Result<(), Error> {
    make_private(&dir.join("people"))?;
    write_private(&dir.join(plan::FILE), &format!("{:#}\n", serde_json::json!(plan)))?;
    write_private(&dir.join(nats::ACCOUNTS), &nats::account(plan))?;
    plan.ca.iter().try_for_each(|ca| write_private(&dir.join("people/ca.pem"), ca))?;
    let mut hosts: BTreeSet<Host> = plan.servers.iter().chain(&plan.control).cloned().collect();
    for login in plan.logins.iter().filter(|login| !plan.is_control(&login.sender)) {
        if login.sender.role == Role::Node {
            hosts.insert(Host(login.sender.name.clone()));
        } else {
            write_login(&credentials(dir, &login.sender), plan, &login.sender)?;
        }
    }
    hosts.iter().try_for_each(|name| write_host(&host(dir, &name.0), plan, name))
}

fn write_login(path: &Path, plan: &Plan, sender: &Sender) -> Result<(), Error> {
    let login = plan.login(sender).ok_or_else(|| Error::broken(format!("{} lacks the {sender}", plan::FILE)))?;
    write_private(path, &toml::to_string(&plan.access(login)).map_err(Error::broken)?)
}

fn write_host(folder: &Path, plan: &Plan, host: &Host) -> Result<(), Error> {
    make_private(folder)?;
    let offer = |(name, text): (&str, &str)| {
        let path = folder.join(name);
        if path.exists() { Ok(()) } else { write_private(&path, text) }
    };
    let data = &plan.data_dir;
    if let Some(identity) = plan.identities.get(host) {
        write_private(&folder.join(nats::ACCOUNTS), &nats::account(plan))?;
        let (config, ca) = (nats::server(plan, host), plan.ca.as_deref().unwrap_or_default());
        let files = [
            ("nats.conf", &*config),
            ("ca.pem", ca),
            ("server.pem", &identity.certificate),
            ("server.key", &identity.key),
        ];
        files.into_iter().chain([template!("neap-nats.service")]).try_for_each(offer)?;
    }
    if plan.control.contains(host) {
        CONTROL
            .into_iter()
            .try_for_each(|role| write_login(&folder.join(format!("{role}.creds")), plan, &host.login(role)))?;
        let replicas = plan.replicas();
        offer(("control.toml", &format!("name = \"{host}\"\n\n[control]\nreplicas = {replicas}\n")))?;
        offer(template!("neap-control@.service"))?;
    }
    if plan.login(&host.login(Role::Node)).is_some() {
        write_login(&folder.join("node.creds"), plan, &host.login(Role::Node))?;
        let config = format!(
            "name = \"{host}\"\ncreds = \"node.creds\"\n\n[node]\ndir = \"{data}/node-{host}\"\nsocket = \"{data}/{SOCKET}\"\nstart-keeper = false\n"
        );
        [
            ("node.toml", &*config),
            template!("neap-node.service"),
            template!("neap-keeper.service"),
            template!("neap.slice"),
        ]
        .into_iter()
        .try_for_each(offer)?;
    }
    let (name, script) = template!("install.sh");
    offer((name, &script.replace(DATA_DIR, data)))?;
    fs::set_permissions(folder.join(name), Permissions::from_mode(0o700))
        .map_err(Error::io("write", &folder.join(name)))
}
