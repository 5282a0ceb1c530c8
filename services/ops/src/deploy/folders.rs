//! The files of a deployment. `hosts/HOST` becomes that host's /etc/neap, and those in `people` are handed out.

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

const INSTALLER: &str = "install.sh";

macro_rules! template {
    ($name:literal) => {
        DeployedFile::new($name, Kind::Template, include_str!(concat!("../../../../deploy/host/", $name)))
    };
}

/// Decides when a file that exists is written again.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Settings and certificates belong to the operator, and are never written again.
    Setting,
    /// Credentials are written when logins are added or removed.
    Credentials,
    /// Units and the installer come with each version of neap, and are written by a refresh.
    Template,
    /// NATS's logins and permissions are written on both occasions.
    Accounts,
}

pub struct DeployedFile {
    /// Relative to the deployment's folder.
    pub path: PathBuf,
    pub kind: Kind,
    pub text: String,
}

impl DeployedFile {
    fn new(path: impl Into<PathBuf>, kind: Kind, text: impl Into<String>) -> Self {
        Self { path: path.into(), kind, text: text.into() }
    }

    /// Writes the file below `dir`.
    pub fn write(&self, dir: &Path) -> Result<(), Error> {
        let path = dir.join(&self.path);
        make_private(path.parent().unwrap_or(dir))?;
        write_private(&path, &self.text)?;
        if path.ends_with(INSTALLER) {
            fs::set_permissions(&path, Permissions::from_mode(0o700)).map_err(Error::io("write", &path))?;
        }
        Ok(())
    }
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

/// Saves the plan, and writes the files that follow its logins and those that are missing.
pub fn write(dir: &Path, plan: &Plan) -> Result<(), Error> {
    make_private(&dir.join("people"))?;
    write_private(&dir.join(plan::FILE), &format!("{:#}\n", serde_json::json!(plan)))?;
    for file in for_people(plan)?.into_iter().chain(for_machines(plan)?) {
        let follows_logins = matches!(file.kind, Kind::Credentials | Kind::Accounts);
        if follows_logins || !dir.join(&file.path).exists() {
            file.write(dir)?;
        }
    }
    Ok(())
}

fn for_people(plan: &Plan) -> Result<Vec<DeployedFile>, Error> {
    let mut files = Vec::new();
    if let Some(ca) = &plan.ca {
        files.push(DeployedFile::new("people/ca.pem", Kind::Credentials, ca));
    }
    for login in &plan.logins {
        if login.sender.role != Role::Node && !plan.is_control(&login.sender) {
            files.push(login_file(credentials(Path::new(""), &login.sender), plan, &login.sender)?);
        }
    }
    Ok(files)
}

/// Lists the NATS account, and the files of every host.
pub fn for_machines(plan: &Plan) -> Result<Vec<DeployedFile>, Error> {
    let mut hosts: BTreeSet<Host> = plan.servers.iter().chain(&plan.control).cloned().collect();
    for login in &plan.logins {
        if login.sender.role == Role::Node {
            hosts.insert(Host(login.sender.name.clone()));
        }
    }
    let mut files = vec![DeployedFile::new(nats::ACCOUNTS, Kind::Accounts, nats::account(plan))];
    for name in &hosts {
        let folder = host(Path::new(""), &name.0);
        for file in for_host(plan, name)? {
            files.push(DeployedFile { path: folder.join(file.path), ..file });
        }
    }
    Ok(files)
}

/// The paths of these files are relative to the host's folder.
fn for_host(plan: &Plan, host: &Host) -> Result<Vec<DeployedFile>, Error> {
    let data = &plan.data_dir;
    let mut files = Vec::new();
    if let Some(identity) = plan.identities.get(host) {
        files.extend([
            DeployedFile::new(nats::ACCOUNTS, Kind::Accounts, nats::account(plan)),
            DeployedFile::new("nats.conf", Kind::Setting, nats::server(plan, host)),
            DeployedFile::new("ca.pem", Kind::Setting, plan.ca.as_deref().unwrap_or_default()),
            DeployedFile::new("server.pem", Kind::Setting, &identity.certificate),
            DeployedFile::new("server.key", Kind::Setting, &identity.key),
            template!("neap-nats.service"),
        ]);
    }
    if plan.control.contains(host) {
        for role in CONTROL {
            files.push(login_file(format!("{role}.creds"), plan, &host.login(role))?);
        }
        let config = format!("name = \"{host}\"\n\n[control]\nreplicas = {}\n", plan.replicas());
        files.extend([DeployedFile::new("control.toml", Kind::Setting, config), template!("neap-control@.service")]);
    }
    if plan.login(&host.login(Role::Node)).is_some() {
        let mut config = format!(
            "name = \"{host}\"\ncreds = \"node.creds\"\n\n\
             [node]\ndir = \"{data}/node-{host}\"\nsocket = \"{data}/{SOCKET}\"\nstart-keeper = false\n"
        );
        if plan.private_folders {
            config += "private-shm = true\nscratch = true\n";
        }
        files.extend([
            login_file("node.creds", plan, &host.login(Role::Node))?,
            DeployedFile::new("node.toml", Kind::Setting, config),
            template!("neap-node.service"),
            template!("neap-keeper.service"),
            template!("neap-tasks.service"),
            template!("neap.slice"),
            template!("logind.conf"),
            template!("needrestart.conf"),
        ]);
    }
    let mut installer = template!("install.sh");
    installer.text = installer.text.replace(DATA_DIR, data);
    files.push(installer);
    Ok(files)
}

fn login_file(path: impl Into<PathBuf>, plan: &Plan, sender: &Sender) -> Result<DeployedFile, Error> {
    let login = plan.login(sender).ok_or_else(|| Error::broken(format!("{} lacks the {sender}", plan::FILE)))?;
    let text = toml::to_string(&plan.access(login)).map_err(Error::broken)?;
    Ok(DeployedFile::new(path, Kind::Credentials, text))
}
