//! The stages of a rotation, and what servers and clients hold during each.
//!
//! Within a stage, hosts can be installed in any order, since the files of one stage work with those of the stage before.

use serde::{Deserialize, Serialize};

use super::{authority::Identity, host::Host, login::Login, plan::Plan, setup::Setup};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The servers take the new logins, certificates and servers beside the old.
    Accept,
    /// Services and people go over to the new logins and addresses, and trust both authorities.
    Switch,
    /// The servers present their new certificates, and refuse the old logins.
    Retire,
    /// Nobody trusts the old certificates any more.
    Forget,
}

/// A rotation that is under way. The plan's own setup is the one that it leads to.
#[derive(Serialize, Deserialize)]
pub struct Rotation {
    pub stage: Stage,
    pub before: Setup,
}

impl Plan {
    /// The setup before the rotation, if that has not yet reached `stage`.
    fn old_until(&self, stage: Stage) -> Option<&Setup> {
        let rotation = self.rotation.as_ref()?;
        if rotation.stage < stage { Some(&rotation.before) } else { None }
    }

    /// The stages that the rotation has something to do in.
    pub fn stages(&self) -> Vec<Stage> {
        let Some(Rotation { before, .. }) = &self.rotation else { return Vec::new() };
        let mut stages = vec![Stage::Accept];
        if !self.setup.logins_not_in(before).is_empty() {
            stages.push(Stage::Switch);
        }
        stages.push(Stage::Retire);
        let has_old_pins = self.setup.servers.len() > 1 && !self.replaced_identities().is_empty();
        if before.ca != self.setup.ca || has_old_pins {
            stages.push(Stage::Forget);
        }
        stages
    }

    /// The logins and addresses that services and people use.
    pub fn of_clients(&self) -> &Setup {
        self.old_until(Stage::Switch).unwrap_or(&self.setup)
    }

    /// The authorities that services and people trust, in PEM.
    pub fn trusted_by_clients(&self) -> Option<String> {
        match self.old_until(Stage::Switch) {
            Some(before) => before.ca.clone(),
            None => self.trusted(),
        }
    }

    /// The authorities that the servers trust, in PEM.
    pub fn trusted(&self) -> Option<String> {
        let new = self.setup.ca.as_deref()?;
        match self.old_until(Stage::Forget).and_then(|before| before.ca.as_deref()) {
            Some(old) if old != new => Some(format!("{}\n{new}", old.trim_end())),
            _ => Some(new.into()),
        }
    }

    /// The logins that the servers take, each with whether it is a control service's.
    pub fn accepted_logins(&self) -> Vec<(&Login, bool)> {
        let new = self.setup.logins.iter().map(|login| (login, self.setup.is_control(&login.sender)));
        let mut logins = Vec::from_iter(new);
        if let Some(before) = self.old_until(Stage::Retire) {
            for login in before.logins_not_in(&self.setup) {
                logins.push((login, before.is_control(&login.sender)));
            }
        }
        logins
    }

    /// The hosts that run NATS. That includes one which is about to leave.
    pub fn running_servers(&self) -> Vec<Host> {
        let mut servers = self.setup.servers.clone();
        if self.old_until(Stage::Retire).is_some() {
            servers.extend(self.leaving_servers());
        }
        servers
    }

    pub fn leaving_servers(&self) -> Vec<Host> {
        let Some(rotation) = &self.rotation else { return Vec::new() };
        rotation.before.servers_not_in(&self.setup)
    }

    pub fn joining_servers(&self) -> Vec<Host> {
        let Some(rotation) = &self.rotation else { return Vec::new() };
        self.setup.servers_not_in(&rotation.before)
    }

    /// The certificate that a host presents, if it runs NATS.
    pub fn identity(&self, host: &Host) -> Option<&Identity> {
        if let Some(before) = self.old_until(Stage::Retire)
            && let Some(old) = before.identities.get(host)
        {
            return Some(old);
        }
        self.setup.identities.get(host)
    }

    /// The old certificates of the servers that stay and get new ones.
    fn replaced_identities(&self) -> Vec<&Identity> {
        let Some(rotation) = &self.rotation else { return Vec::new() };
        let mut replaced = Vec::new();
        for (host, new) in &self.setup.identities {
            if let Some(old) = rotation.before.identities.get(host)
                && old != new
            {
                replaced.push(old);
            }
        }
        replaced
    }

    /// The certificates with which a server may join the others.
    pub fn pinned_identities(&self) -> Vec<&Identity> {
        let mut identities = Vec::from_iter(self.setup.identities.values());
        if self.old_until(Stage::Forget).is_some() {
            identities.extend(self.replaced_identities());
        }
        if let Some(before) = self.old_until(Stage::Retire) {
            for host in self.leaving_servers() {
                identities.extend(before.identities.get(&host));
            }
        }
        identities
    }

    /// The password that a host still sends to the other servers, because some of them may still ask for it.
    pub fn route_password(&self, host: &Host) -> Option<String> {
        let setup = self.old_until(Stage::Retire).unwrap_or(&self.setup);
        if !setup.servers.contains(host) {
            return None;
        }
        setup.route_password.map(|password| password.to_string())
    }
}
