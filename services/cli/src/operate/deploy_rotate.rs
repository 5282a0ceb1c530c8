//! The arguments of `neap deploy rotate`.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use neap_messages::{
    PeerName,
    subject::{Role, Sender},
};
use neap_ops::deploy::{
    Instructions,
    rotate::{self, Renewal},
};

use super::deploy::{Folder, Validity, hosts};
use crate::failure::Failure;

#[derive(Args)]
pub struct RotateArgs {
    /// What to change. Without it, the present stage's steps are printed again
    #[arg(conflicts_with_all = ["next", "cancel"])]
    what: Option<Secrets>,
    /// The logins of that role, or the servers whose certificates to change
    #[arg(value_delimiter = ',')]
    names: Vec<PeerName>,
    /// Ask the servers whether the present stage is installed, and if so, write the next
    #[arg(long)]
    next: bool,
    /// Go on without asking, as when the certificates have expired. Whatever has old credentials is cut off
    #[arg(long, requires = "next")]
    unchecked: bool,
    /// Give up a rotation that is in its first stage
    #[arg(long, conflicts_with = "next")]
    cancel: bool,
    /// With `authority`, for servers that are not the deployment's: the certificate of their new authority
    #[arg(long, value_name = "FILE", requires = "what")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    validity: Validity,
    #[command(flatten)]
    pub folder: Folder,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Secrets {
    /// Every password and every certificate
    All,
    /// Every password
    Passwords,
    /// The servers' certificates. People keep their files
    Certificates,
    /// The authority that signs those, and with it every other secret
    Authority,
    /// The passwords of scheduler, planner, master and admin
    Control,
    Node,
    User,
    Operator,
    Monitor,
    Planner,
}

impl RotateArgs {
    pub async fn run(&self, dir: &Path) -> Result<Instructions, Failure> {
        Ok(match self.what {
            Some(what) => rotate::begin(dir, &self.renewal(what)?, self.validity.days)?,
            None if self.next => rotate::advance(dir, !self.unchecked).await?,
            None if self.cancel => rotate::cancel(dir).await?,
            None => rotate::repeat(dir)?,
        })
    }

    fn renewal(&self, what: Secrets) -> Result<Renewal, Failure> {
        if self.ca.is_some() && what != Secrets::Authority {
            return Err(Failure::usage("--ca goes with `neap deploy rotate authority`"));
        }
        match what {
            Secrets::All => self.without_names(Renewal::All),
            Secrets::Passwords => self.without_names(Renewal::Passwords),
            Secrets::Control => self.without_names(Renewal::Control),
            Secrets::Authority => self.without_names(Renewal::Authority(self.ca.clone())),
            Secrets::Certificates => Ok(Renewal::Certificates(hosts(&self.names)?)),
            Secrets::Node => self.logins(Role::Node),
            Secrets::User => self.logins(Role::User),
            Secrets::Operator => self.logins(Role::Operator),
            Secrets::Monitor => self.logins(Role::Monitor),
            Secrets::Planner => self.logins(Role::Planner),
        }
    }

    fn without_names(&self, renewal: Renewal) -> Result<Renewal, Failure> {
        if !self.names.is_empty() {
            return Err(Failure::usage("names go with a role, as in `neap deploy rotate user ada`"));
        }
        Ok(renewal)
    }

    fn logins(&self, role: Role) -> Result<Renewal, Failure> {
        if self.names.is_empty() {
            return Err(Failure::usage(format!("say which {role}, as in `neap deploy rotate {role} NAME`")));
        }
        Ok(Renewal::Logins(self.names.iter().map(|name| Sender { role, name: name.clone() }).collect()))
    }
}
