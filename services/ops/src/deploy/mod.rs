//! The files for a cluster of several machines. This module writes them, and the operator copies and starts them.

pub mod rotate;

mod accounts;
mod authority;
mod copies;
mod folders;
mod host;
mod login;
mod membership;
mod nats;
mod nsc;
mod plan;
mod progress;
mod refresh;
mod renewal;
mod revision;
mod setup;
mod stage;
mod steps;

use std::{
    fs::{self, File},
    path::Path,
};

use neap_messages::{
    Code, PeerName,
    subject::{Role, Sender},
};

pub use self::{
    accounts::warning_for_user,
    authority::{AUTHORITY_DAYS, SERVER_DAYS},
    host::Host,
    plan::{DATA_DIR, Options, SOCKET},
    refresh::Changes,
    stage::Stage,
    steps::Instructions,
};
use self::{plan::Plan, steps::install_accounts};
use crate::error::Error;

/// Writes a new deployment into `dir`, which must be empty or missing.
pub fn init(dir: &Path, options: &Options) -> Result<Instructions, Error> {
    if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
        let advice = "change it with `neap deploy add`, `remove` and `rotate`, or give another --dir";
        return Err(Code::Conflict.because(format!("{} is not empty: {advice}", dir.display())).into());
    }
    let plan = Plan::new(options)?;
    folders::write(dir, &plan)?;

    let mut steps = Vec::new();
    if !plan.has_own_servers() {
        steps.push(install_accounts(dir, &plan));
    }
    let dir = dir.display();
    steps.push(format!(
        "Put neap on each host, and nats-server on the servers. Copy {dir}/hosts/HOST there, and run its install.sh as root."
    ));
    steps.push(format!(
        "Give each person their file in {dir}/people. With NEAP_CREDS set to it, `neap doctor` checks the result."
    ));
    if !plan.has_own_servers() && plan.replicas() == 1 {
        steps.push("With fewer than three addresses, the journal has one copy. For three, set `replicas = 3` in each control.toml first.".into());
    }
    Ok(Instructions::with_account(&plan, steps))
}

/// Gives each of `names` a login with this role.
pub fn add(dir: &Path, role: Role, names: &[PeerName]) -> Result<Instructions, Error> {
    let _lock = lock(dir);
    let mut plan = Plan::load(dir)?;
    let mut steps = vec![install_accounts(dir, &plan)];
    for name in names {
        let login = Sender { role, name: name.clone() };
        if role == Role::Node {
            name.as_str().parse::<Host>().map_err(Error::usage)?;
            let folder = folders::host(dir, name);
            steps.push(format!("Copy {} to {name}, and run its install.sh as root.", folder.display()));
        } else {
            steps.push(format!("Give {name} {}.", folders::credentials(dir, &login).display()));
        }
        plan.add(login)?;
    }
    folders::write(dir, &plan)?;
    Ok(Instructions::with_account(&plan, steps))
}

/// Takes away the login that each of `names` has with this role.
pub fn remove(dir: &Path, role: Role, names: &[PeerName]) -> Result<Instructions, Error> {
    let _lock = lock(dir);
    let mut plan = Plan::load(dir)?;
    let logins: Vec<Sender> = names.iter().map(|name| Sender { role, name: name.clone() }).collect();
    for login in &logins {
        plan.remove(login)?;
    }
    folders::write(dir, &plan)?;

    let mut steps = Vec::new();
    for login in &logins {
        _ = fs::remove_file(folders::credentials(dir, login));
        let name = &login.name;
        steps.push(if role == Role::Node {
            format!("First `neap node drain {name}`, and there `systemctl disable --now neap-node neap-keeper`.")
        } else {
            format!("Jobs of {name} run on until they end or are cancelled.")
        });
    }
    steps.push(install_accounts(dir, &plan));
    Ok(Instructions::with_account(&plan, steps))
}

/// Puts the credentials that `nsc` has issued into the files of hosts and people.
pub fn import(dir: &Path) -> Result<Instructions, Error> {
    let _lock = lock(dir);
    let plan = Plan::load(dir)?;
    if plan.nsc_account.is_none() {
        return Err(Error::usage("this deployment has passwords, and no logins of nsc's: it was made without --nsc"));
    }
    for (login, _) in plan.accepted_logins() {
        if nsc::credentials(dir, &plan, login)?.is_none() {
            let script = dir.join(nsc::SCRIPT);
            let problem = format!("nsc has issued nothing for the {}: run {}", login.sender, script.display());
            return Err(Code::NotFound.because(problem).into());
        }
    }
    folders::write(dir, &plan)?;
    Ok(Instructions::of(vec!["The files of hosts and people have their credentials.".into()]))
}

/// Writes this version's units, installers and NATS permissions into an existing deployment. It changes no password,
/// certificate, credentials file or setting.
pub fn refresh(dir: &Path) -> Result<(Changes, Instructions), Error> {
    let _lock = lock(dir);
    let plan = Plan::load(dir)?;
    let changes = refresh::rewrite(dir, &plan)?;

    let mut instructions = Instructions::default();
    if changes.include_accounts() && plan.nsc_account.is_some() {
        let step =
            "Permissions are part of each JWT. To issue JWTs with this version's, run `neap deploy rotate passwords`.";
        instructions.steps.push(step.into());
    } else if changes.include_accounts() {
        instructions = Instructions::with_account(&plan, vec![install_accounts(dir, &plan)]);
    }
    instructions.steps.push(
        "On one host at a time, replace neap with `install`, and restart its neap-control@ services and neap-node, but \
         never neap-keeper. Tasks run on meanwhile."
            .into(),
    );
    let hosts = Vec::from_iter(changes.hosts_with_new_units());
    if !hosts.is_empty() {
        instructions.steps.push(format!(
            "The units of {} have changed. In place of that restart, copy {}/hosts/HOST there, and run its install.sh \
             as root. It keeps a numbered backup of each file that it replaces.",
            hosts.join(", "),
            dir.display()
        ));
    }
    instructions.steps.push("Then `neap upgrade status` says what is left to do.".into());
    Ok((changes, instructions))
}

/// Locks the folder with `flock`. Two changes at once would each write `deployment.json` without the other's.
fn lock(dir: &Path) -> Option<File> {
    let folder = File::open(dir).ok()?;
    folder.lock().ok()?;
    Some(folder)
}
