//! What a rotation replaces, and how that changes the plan.

use std::path::PathBuf;

use neap_messages::{
    Code,
    subject::{Role, Sender},
};

use super::{
    host::Host,
    login::Secret,
    plan::{COPIES, Plan, has_repeats, read_certificate},
};
use crate::error::Error;

/// What a rotation is to replace.
pub enum Renewal {
    /// Every password and every certificate. For existing servers, that is only the passwords.
    All,
    Passwords,
    /// The passwords of the control services.
    Control,
    Logins(Vec<Sender>),
    /// The certificates of these servers, or of all.
    Certificates(Vec<Host>),
    /// The authority, and with it every other secret. For existing servers, the file has the new authority.
    Authority(Option<PathBuf>),
    AddServers(Vec<Host>),
    RemoveServer(Host),
    /// The new host also takes over the old one's control services.
    ReplaceServer {
        old: Host,
        new: Host,
    },
}

/// Gives the plan the secrets and servers that the rotation leads to. New certificates last for `days`.
/// Returns notes for the operator, on what is replaced without having been asked for.
pub fn apply(plan: &mut Plan, renewal: &Renewal, days: u16) -> Result<Vec<String>, Error> {
    let before = plan.setup.clone();
    let generation = plan.next_generation();
    change(plan, renewal, generation)?;
    plan.setup.route_password = None;

    let mut notes = Vec::new();
    let needs_certificates = plan.setup.identities.len() < plan.setup.servers.len();
    if needs_certificates && plan.setup.ca == before.ca && !can_sign(plan, days) {
        plan.setup.renew_authority(&plan.cluster)?;
        notes.push(
            "The authority's key was not kept, or it expires too soon. So the authority and every password are \
             replaced too."
                .into(),
        );
    }
    plan.setup.certify_servers(days)?;
    for sender in plan.setup.senders() {
        if plan.setup.needs_new_login(&sender, &before) {
            renew_login(plan, &sender, generation)?;
        }
    }
    Ok(notes)
}

fn can_sign(plan: &Plan, days: u16) -> bool {
    plan.setup.authority.as_ref().is_some_and(|authority| authority.outlasts(days))
}

fn change(plan: &mut Plan, renewal: &Renewal, generation: u32) -> Result<(), Error> {
    let mut senders = plan.setup.senders();
    match renewal {
        Renewal::Authority(Some(_)) if plan.has_own_servers() => {
            return Err(Error::usage("--ca is for existing servers, and this deployment has its own"));
        }
        Renewal::All | Renewal::Authority(None) if plan.has_own_servers() => {
            return plan.setup.renew_authority(&plan.cluster);
        }
        Renewal::Authority(None) => {
            return Err(Error::usage("the servers are not this deployment's: give their new authority with --ca"));
        }
        Renewal::Authority(Some(file)) => {
            if plan.setup.ca.is_none() {
                return Err(Error::usage("this deployment trusts the authorities of each machine, and names none"));
            }
            plan.setup.ca = Some(read_certificate(file)?);
        }
        Renewal::All | Renewal::Passwords => {}
        Renewal::Control => senders.retain(|sender| plan.setup.is_control(sender)),
        Renewal::Logins(named) => senders = named.clone(),
        Renewal::Certificates(hosts) => return drop_certificates(plan, hosts),
        Renewal::AddServers(hosts) => return change_servers(plan, None, hosts),
        Renewal::RemoveServer(host) => return change_servers(plan, Some(host), &[]),
        Renewal::ReplaceServer { old, new } => {
            change_servers(plan, Some(old), std::slice::from_ref(new))?;
            return move_control(plan, old, new, generation);
        }
    }
    for sender in &senders {
        renew_login(plan, sender, generation)?;
    }
    Ok(())
}

fn renew_login(plan: &mut Plan, sender: &Sender, generation: u32) -> Result<(), Error> {
    let Some(login) = plan.setup.logins.iter_mut().find(|login| login.sender == *sender) else {
        return Err(Code::NotFound.because(format!("there is no {sender}")).into());
    };
    login.secret = Secret::new(generation);
    Ok(())
}

fn check_server(plan: &Plan, host: Option<&Host>) -> Result<(), Error> {
    if !plan.has_own_servers() {
        return Err(Error::usage(
            "the servers are not this deployment's, so it has no say in them or their certificates",
        ));
    }
    match host {
        Some(host) if !plan.setup.servers.contains(host) => {
            Err(Code::NotFound.because(format!("there is no server {host}")).into())
        }
        _ => Ok(()),
    }
}

fn drop_certificates(plan: &mut Plan, hosts: &[Host]) -> Result<(), Error> {
    check_server(plan, None)?;
    if hosts.is_empty() {
        plan.setup.identities.clear();
    }
    for host in hosts {
        check_server(plan, Some(host))?;
        plan.setup.identities.remove(host);
    }
    Ok(())
}

fn change_servers(plan: &mut Plan, leaving: Option<&Host>, joining: &[Host]) -> Result<(), Error> {
    check_server(plan, leaving)?;
    if plan.setup.servers.len() == 1 {
        return Err(Error::usage(
            "NATS cannot make a running single server part of a cluster. Deploy the new servers with `neap deploy init`, \
             and move the cluster there with `neap backup` and `neap restore`",
        ));
    }
    let mut servers = [&plan.setup.servers, joining].concat();
    if has_repeats(&servers) {
        return Err(Code::Conflict.because("a new server must have a name that no other server has").into());
    }
    servers.retain(|host| Some(host) != leaving);
    if servers.len() < COPIES {
        return Err(Error::usage(
            "the journal needs three servers: use `neap deploy replace server`, or add one first",
        ));
    }
    plan.setup.set_servers(servers, plan.port);
    Ok(())
}

fn move_control(plan: &mut Plan, old: &Host, new: &Host, generation: u32) -> Result<(), Error> {
    let mut control = plan.setup.control.clone();
    if !control.contains(old) {
        return Ok(());
    }
    control.retain(|host| host != old);
    if !control.contains(new) {
        if plan.setup.login(&new.login(Role::Planner)).is_some() {
            return Err(Code::Conflict.because(format!("a planner of your own has the name {new}")).into());
        }
        control.push(new.clone());
    }
    Ok(plan.setup.set_control(control, generation)?)
}
