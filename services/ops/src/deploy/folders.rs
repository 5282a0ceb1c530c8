//! The files of a deployment. `hosts/HOST` becomes that host's /etc/neap, and those in `people` are handed out.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use neap_messages::{
    Code, PeerName,
    subject::{Role, Sender},
};

use super::{
    host::Host,
    login::Login,
    nats, nsc,
    plan::{self, DATA_DIR, Plan, SOCKET},
    revision::{Revision, accounts_have_changed, is_current},
    setup::CONTROL,
};
use crate::{
    error::Error,
    private::{make_private, write_private},
};

const INSTALLER: &str = "install.sh";
/// The files that a host has because it is a server, because it runs the control services, and in any case.
const OF_SERVER: [&str; 7] =
    [nats::SETTINGS, nats::ACCOUNTS, nats::ROUTES, "ca.pem", "server.pem", "server.key", "neap-nats.service"];
const OF_CONTROL: [&str; 6] =
    ["control.toml", "scheduler.creds", "planner.creds", "master.creds", "admin.creds", "neap-control@.service"];
const OF_EVERY_HOST: [&str; 2] = [INSTALLER, "revision"];

macro_rules! template {
    ($name:literal) => {
        DeployedFile::new($name, Kind::Template, include_str!(concat!("../../../../deploy/host/", $name)))
    };
}

/// Decides when a file that exists is written again.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Settings belong to the operator, and are never written again.
    Setting,
    /// Certificates, and the routes that pin them, are written by a rotation.
    Certificate,
    /// Credentials are written when logins are added, removed or rotated.
    Credentials,
    /// Units and the installer come with each version of neap, and are written by a refresh.
    Template,
    /// NATS's logins and permissions are written on all these occasions.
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

    /// Writes the file below `dir`, with `header` before its text.
    pub fn write(&self, dir: &Path, header: &str) -> Result<(), Error> {
        let path = dir.join(&self.path);
        make_private(path.parent().unwrap_or(dir))?;
        write_private(&path, &format!("{header}{}", self.text))?;
        if path.extension().is_some_and(|extension| extension == "sh") {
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
    write_kinds(dir, plan, &[Kind::Credentials])
}

/// Like [`write`], but certificates and routes are written too.
pub fn write_for_rotation(dir: &Path, plan: &Plan) -> Result<(), Error> {
    write_kinds(dir, plan, &[Kind::Credentials, Kind::Certificate])?;
    let servers = plan.running_servers();
    if servers.len() == 1 {
        return Ok(());
    }
    // In format 1, the routes were part of each server's settings.
    let mut revision = Revision::next(dir);
    for server in servers {
        let path = host(Path::new(""), &server.0).join(nats::SETTINGS);
        let settings = fs::read_to_string(dir.join(&path)).map_err(Error::io("read", &dir.join(&path)))?;
        let file = DeployedFile::new(path, Kind::Setting, nats::with_routes_included(&settings));
        if file.text != settings {
            revision.write(&file)?;
        }
    }
    Ok(())
}

fn write_kinds(dir: &Path, plan: &Plan, kinds: &[Kind]) -> Result<(), Error> {
    let mut files = for_people(dir, plan)?;
    files.extend(for_machines(dir, plan)?);
    make_private(&dir.join("people"))?;
    plan.save(dir)?;
    let writes_accounts = accounts_have_changed(dir, &files);
    let mut revision = Revision::next(dir);
    for file in &files {
        let is_due = match file.kind {
            Kind::Accounts => writes_accounts,
            kind if kinds.contains(&kind) => !is_current(dir, file),
            _ => !dir.join(&file.path).exists(),
        };
        if is_due {
            revision.write(file)?;
        }
    }
    Ok(())
}

/// A rotation must not overwrite certificates that the operator has put in the place of the deployment's. And the
/// installers must be this version's, since an earlier one would leave out the routes.
pub fn check_for_rotation(dir: &Path, plan: &Plan) -> Result<(), Error> {
    for file in for_machines(dir, plan)? {
        let path = dir.join(&file.path);
        let Ok(present) = fs::read_to_string(&path) else { continue };
        if file.kind == Kind::Certificate && present != file.text {
            let advice = "a rotation would overwrite it. Move it away to go on with the deployment's own";
            return Err(Code::Conflict
                .because(format!("{} has been changed by hand: {advice}", path.display()))
                .into());
        }
        if path.ends_with(INSTALLER) && !present.contains(nats::ROUTES) {
            let advice = "run `neap deploy refresh` first";
            return Err(Code::Conflict
                .because(format!("{} is of an earlier release: {advice}", path.display()))
                .into());
        }
    }
    Ok(())
}

/// Takes from the folder of a former server what would start a service that it no longer has.
pub fn remove_server_files(dir: &Path, plan: &Plan, host: &Host) -> Result<(), Error> {
    let folder = self::host(dir, &host.0);
    let mut unused = Vec::from(OF_SERVER);
    if !plan.setup.control.contains(host) {
        unused.extend(OF_CONTROL);
    }
    if !plan.setup.client_hosts().contains(host) {
        unused.extend(OF_EVERY_HOST);
    }
    for name in unused {
        let path = folder.join(name);
        if path.exists() {
            fs::remove_file(&path).map_err(Error::io("remove", &path))?;
        }
    }
    // This fails unless the folder is empty, and so it keeps the operator's own files.
    _ = fs::remove_dir(folder);
    Ok(())
}

fn for_people(dir: &Path, plan: &Plan) -> Result<Vec<DeployedFile>, Error> {
    let mut files = Vec::new();
    if let Some(ca) = plan.trusted_by_clients() {
        files.push(DeployedFile::new("people/ca.pem", Kind::Credentials, ca));
    }
    let clients = plan.of_clients();
    for login in &clients.logins {
        if !clients.is_of_host(&login.sender) {
            files.extend(login_file(dir, plan, credentials(Path::new(""), &login.sender), login)?);
        }
    }
    Ok(files)
}

/// Lists the NATS account, and the files of every host.
pub fn for_machines(dir: &Path, plan: &Plan) -> Result<Vec<DeployedFile>, Error> {
    let mut hosts = plan.of_clients().client_hosts();
    hosts.extend(plan.running_servers());
    let accounts = match &plan.nsc_account {
        Some(account) => DeployedFile::new(nsc::SCRIPT, Kind::Accounts, nsc::script(plan, account)),
        None => DeployedFile::new(nats::ACCOUNTS, Kind::Accounts, nats::accounts(plan)),
    };
    let mut files = Vec::new();
    for name in &hosts {
        let folder = host(Path::new(""), &name.0);
        for file in for_server(plan, name, &accounts.text)?.into_iter().chain(for_services(dir, plan, name)?) {
            files.push(DeployedFile { path: folder.join(file.path), ..file });
        }
    }
    files.insert(0, accounts);
    Ok(files)
}

/// The files for NATS, if the host runs it. Their paths are relative to the host's folder.
fn for_server(plan: &Plan, host: &Host, accounts: &str) -> Result<Vec<DeployedFile>, Error> {
    let Some(identity) = plan.identity(host) else { return Ok(Vec::new()) };
    let mut files = vec![
        DeployedFile::new(nats::ACCOUNTS, Kind::Accounts, accounts),
        DeployedFile::new(nats::SETTINGS, Kind::Setting, nats::settings(plan, host)?),
        DeployedFile::new("ca.pem", Kind::Certificate, plan.trusted().unwrap_or_default()),
        DeployedFile::new("server.pem", Kind::Certificate, &identity.certificate),
        DeployedFile::new("server.key", Kind::Certificate, &identity.key),
        template!("neap-nats.service"),
    ];
    if plan.setup.servers.len() > 1 && !plan.is_format_1() {
        files.push(DeployedFile::new(nats::ROUTES, Kind::Certificate, nats::routes(plan, host)?));
    }
    Ok(files)
}

/// The installer, and the files for neap's own services. Their paths are relative to the host's folder.
fn for_services(dir: &Path, plan: &Plan, host: &Host) -> Result<Vec<DeployedFile>, Error> {
    let data = &plan.data_dir;
    let clients = plan.of_clients();
    let mut files = Vec::new();
    if clients.control.contains(host) {
        for role in CONTROL {
            let sender = host.login(role);
            let login =
                clients.login(&sender).ok_or_else(|| Error::broken(format!("{} lacks the {sender}", plan::FILE)))?;
            files.extend(login_file(dir, plan, format!("{role}.creds"), login)?);
        }
        let mut config = format!("name = \"{host}\"\n\n[control]\nreplicas = {}\n", plan.replicas());
        // Admin finds the store's disk by itself only in the usual place.
        if data != DATA_DIR && plan.setup.servers.contains(host) {
            config += &format!("store-dir = \"{data}\"\n");
        }
        files.extend([DeployedFile::new("control.toml", Kind::Setting, config), template!("neap-control@.service")]);
    }
    if let Some(login) = clients.login(&host.login(Role::Node)) {
        let mut config = format!(
            "name = \"{host}\"\ncreds = \"node.creds\"\n\n\
             [node]\ndir = \"{data}/node-{host}\"\nsocket = \"{data}/{SOCKET}\"\nstart-keeper = false\n"
        );
        if plan.private_folders {
            config += "private-shm = true\nscratch = true\n";
        }
        files.extend(login_file(dir, plan, "node.creds", login)?);
        files.extend([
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

/// Returns `None` for a login that `nsc` has yet to issue.
fn login_file(dir: &Path, plan: &Plan, path: impl Into<PathBuf>, login: &Login) -> Result<Option<DeployedFile>, Error> {
    let text = match plan.nsc_account {
        Some(_) => nsc::credentials(dir, plan, login)?,
        None => Some(toml::to_string(&plan.access(login)).map_err(Error::broken)?),
    };
    Ok(text.map(|text| DeployedFile::new(path, Kind::Credentials, text)))
}
