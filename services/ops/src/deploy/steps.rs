//! What the operator is told to do once files are written.

use std::{collections::BTreeSet, path::Path};

use super::{
    folders,
    host::Host,
    nats, nsc,
    plan::Plan,
    stage::{Rotation, Stage},
};
use crate::shell::quoted;

/// What the operator has to do once the files are written.
#[derive(Default)]
pub struct Instructions {
    pub steps: Vec<String>,
    /// The NATS account that a step refers to, if the servers are not part of the deployment.
    pub account: Option<String>,
    /// The stage of the rotation that is under way.
    pub stage: Option<Stage>,
    /// The hosts that this stage is to be installed on.
    pub hosts: Vec<Host>,
}

impl Instructions {
    pub(super) fn of(steps: Vec<String>) -> Self {
        Self { steps, ..Self::default() }
    }

    /// For steps that include [`install_accounts`].
    pub(super) fn with_account(plan: &Plan, steps: Vec<String>) -> Self {
        let mut instructions = Self::of(steps);
        if !plan.has_own_servers() && plan.nsc_account.is_none() {
            instructions.account = Some(nats::accounts(plan));
        }
        instructions
    }
}

fn list<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> String {
    hosts.into_iter().map(Host::to_string).collect::<Vec<_>>().join(", ")
}

/// Says how to make the NATS servers take the deployment's logins and permissions.
pub fn install_accounts(dir: &Path, plan: &Plan) -> String {
    if let Some(account) = &plan.nsc_account {
        return format!(
            "Where nsc has the keys of the account, run {}. If that revokes a login, run `nsc push --account {}`.",
            dir.join(nsc::SCRIPT).display(),
            quoted(account)
        );
    }
    let file = dir.join(nats::ACCOUNTS);
    let file = file.display();
    if !plan.has_own_servers() {
        return format!(
            "Put this account, which is also in {file}, into `accounts {{ … }}` on each NATS server, and reload it."
        );
    }
    // The accounts have the system login of the rotation's stage. `--next` takes a server that accepts it as fully installed.
    if plan.rotation.is_some() {
        return install_folders(dir, &plan.running_servers());
    }
    format!(
        "Copy {file} to {}. There: `install -m 640 -g neap-nats accounts.conf /etc/neap/ && systemctl reload neap-nats`.",
        list(&plan.setup.servers)
    )
}

fn install_folders<'a>(dir: &Path, hosts: impl IntoIterator<Item = &'a Host>) -> String {
    format!(
        "For each of {}, one at a time: copy {}/hosts/HOST there, and run its install.sh as root.",
        list(hosts),
        dir.display()
    )
}

pub fn of_stage(dir: &Path, plan: &Plan) -> Instructions {
    let Some(Rotation { stage, before }) = &plan.rotation else { return Instructions::default() };
    let stages = plan.stages();
    let earlier_stages = stages.iter().filter(|other| *other < stage).count();
    let number = earlier_stages + 1;
    let purpose = match stage {
        Stage::Accept => "the servers take what is new beside what is old",
        Stage::Switch => "services and people go over to their new credentials",
        Stage::Retire => "the servers give up what is old",
        Stage::Forget => "the old authority and the old pins of the routes are dropped",
    };
    let mut steps = vec![format!("Stage {number} of {}: {purpose}.", stages.len())];
    let has_new_authority = before.ca != plan.setup.ca;
    let changes_clients = *stage == Stage::Switch || (*stage == Stage::Forget && has_new_authority);
    let changes_accounts = matches!(stage, Stage::Accept | Stage::Retire);

    let mut hosts = BTreeSet::new();
    let mut people = Vec::new();
    if *stage != Stage::Switch {
        hosts.extend(plan.running_servers());
    }
    if changes_clients {
        for login in &plan.setup.logins {
            // At the end, a login that was added during the rotation also stops trusting the old authority.
            if *stage == Stage::Switch && before.logins.contains(login) {
                continue;
            }
            hosts.extend(plan.setup.hosts_with(&login.sender));
            if !plan.setup.is_of_host(&login.sender) {
                people.push(folders::credentials(dir, &login.sender).display().to_string());
            }
        }
    }
    if changes_accounts && !plan.has_own_servers() {
        steps.push(install_accounts(dir, plan));
    }
    if !hosts.is_empty() {
        steps.push(install_folders(dir, &hosts));
    }
    if !people.is_empty() {
        steps.push(format!("Give these files to their owners: {}.", people.join(", ")));
    }
    steps.extend(special_steps(dir, plan));
    steps.push("Then run `neap deploy rotate --next`.".into());
    let instructions = if changes_accounts { Instructions::with_account(plan, steps) } else { Instructions::of(steps) };
    Instructions { stage: Some(*stage), hosts: Vec::from_iter(hosts), ..instructions }
}

/// The steps for servers that leave, and for servers that are not the deployment's.
fn special_steps(dir: &Path, plan: &Plan) -> Vec<String> {
    let Some(Rotation { stage, before }) = &plan.rotation else { return Vec::new() };
    let mut steps = Vec::new();
    for host in &plan.leaving_servers() {
        let loses_control = before.control.contains(host) && !plan.setup.control.contains(host);
        match stage {
            Stage::Accept => steps.push(format!("If {host} is down for good, leave it out.")),
            Stage::Switch => {
                if loses_control {
                    steps.push(format!(
                        "After that, on {host}: `systemctl disable --now neap-control@scheduler neap-control@planner \
                         neap-control@master neap-control@admin`."
                    ));
                }
                steps.push(stop_server(host));
            }
            Stage::Retire => steps
                .push(format!("Once this stage is complete, delete /etc/neap/server.key and NATS's store on {host}.")),
            Stage::Forget => {}
        }
    }
    if *stage == Stage::Switch && before.urls != plan.setup.urls && before.ca == plan.setup.ca {
        steps.push(format!(
            "The files in {}/people have the new addresses. An old file works while one of its servers is left.",
            dir.display()
        ));
    }
    if *stage == Stage::Switch && !plan.has_own_servers() {
        steps.push(
            "neap cannot see who is connected to these servers. Go on only when all have their new files.".into(),
        );
    }
    if *stage == Stage::Retire && !plan.has_own_servers() && before.ca != plan.setup.ca {
        steps.push("Give the servers their certificates of the new authority.".into());
    }
    steps
}

fn stop_server(host: &Host) -> String {
    format!("On {host}, if it runs: `systemctl disable --now neap-nats`.")
}

pub fn of_cancellation(dir: &Path, plan: &Plan, joining: &[Host]) -> Instructions {
    let mut steps = vec!["The rotation is cancelled.".to_owned()];
    steps.extend(joining.iter().map(stop_server));
    if plan.has_own_servers() {
        steps.push(install_folders(dir, &plan.setup.servers));
    } else {
        steps.push(install_accounts(dir, plan));
    }
    Instructions { hosts: plan.setup.servers.clone(), ..Instructions::with_account(plan, steps) }
}
