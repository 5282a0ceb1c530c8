//! Validated names. Holding one proves that it is safe as a subject token or a file name.

use std::{fmt, net::IpAddr, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::BadValue;

const NAME_BYTES: usize = 64;
const JOB_NAME_BYTES: usize = 200;
const HOST_NAME_BYTES: usize = 253;

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $kind:literal, $check:ident) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "SmolStr")]
        #[schemars(!try_from, with = "String")]
        pub struct $type(SmolStr);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $type {
            type Err = BadValue;

            fn from_str(text: &str) -> Result<Self, BadValue> {
                SmolStr::new(text).try_into()
            }
        }

        impl TryFrom<SmolStr> for $type {
            type Error = BadValue;

            fn try_from(text: SmolStr) -> Result<Self, BadValue> {
                match $check(&text) {
                    Ok(()) => Ok(Self(text)),
                    Err(advice) => Err(BadValue::new(&text, $kind, advice)),
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name!(ClusterName, "a cluster name", check_word);
name!(
    /// A path in the tree of queues, like `research.vision`.
    QueueName, "a queue name", check_queue_path
);
name!(ProfileName, "a profile name", check_account);
name!(
    /// The key or the value of a node's label.
    Label, "a label", check_account
);
name!(
    /// A counted resource other than CPU and memory, such as `gpu`.
    ResourceName, "a resource name", check_word
);
name!(HoldName, "a name for a hold", check_account);
name!(NodeName, "a node name", check_account);
name!(UserName, "a user name", check_account);
name!(
    /// The name in a subject, of whatever role: a user, a node or a service.
    PeerName, "a name", check_account
);
name!(
    /// Free text, as long as it cannot be mistaken for an id or a task.
    JobName, "a job name", check_job_name
);

name!(
    /// Names the jobs of one user that need about the same memory. It is free text.
    KindName, "a kind", check_kind
);

name!(
    /// A host name or an IP address, at which a node's tasks are reached.
    Address, "an address", check_address
);
name!(PortName, "a name for a port", check_port_name);

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        Self(address.to_string().into())
    }
}

impl Address {
    /// The form that a URL has, such as `10.0.0.7:8888` or `[fd00::7]:8888`.
    pub fn with_port(&self, port: u16) -> String {
        if self.0.contains(':') { format!("[{self}]:{port}") } else { format!("{self}:{port}") }
    }
}

impl PortName {
    /// The port that the first member of every gang gets.
    pub fn of_gang() -> Self {
        Self("gang".into())
    }

    /// The variable in which a task finds the port's number.
    pub fn variable(&self) -> String {
        format!("NEAP_PORT_{}", self.0.to_ascii_uppercase().replace('-', "_"))
    }
}

impl Default for ClusterName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl Default for QueueName {
    fn default() -> Self {
        Self("default".into())
    }
}

macro_rules! peer {
    ($($type:ident),*) => {$(
        impl From<$type> for PeerName {
            fn from(name: $type) -> Self {
                Self(name.0)
            }
        }

        impl From<PeerName> for $type {
            fn from(name: PeerName) -> Self {
                Self(name.0)
            }
        }
    )*};
}

peer!(NodeName, UserName);

impl QueueName {
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('.').map(|(parent, _)| Self(parent.into()))
    }

    /// This queue, and then each queue above it.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// Whether `other` is this queue, or one below it.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

impl UserName {
    /// A name that no login can have, since a name that is parsed is never empty.
    pub(crate) fn nobody() -> Self {
        Self("".into())
    }
}

impl PeerName {
    /// The master that looks after every job that brings none of its own.
    pub fn builtin() -> Self {
        Self("builtin".into())
    }
}

fn check_word(text: &str) -> Result<(), &'static str> {
    if !is_token(text, "_-") {
        return Err("use 1 to 64 ASCII letters, digits, '_' or '-', and do not start with '-'");
    }
    Ok(())
}

fn check_queue_path(text: &str) -> Result<(), &'static str> {
    if text.len() > NAME_BYTES || text.split('.').any(|part| check_word(part).is_err()) {
        return Err("use at most 64 ASCII letters, digits, '_' or '-', with a dot between a queue and one below it");
    }
    Ok(())
}

/// Host and account names may hold dots, which a subject writes as `~`.
fn check_account(text: &str) -> Result<(), &'static str> {
    if !is_token(text, "_-.@") {
        return Err("use 1 to 64 ASCII letters, digits, '_', '-', '.' or '@', and do not start with '-' or '.'");
    }
    Ok(())
}

fn check_address(text: &str) -> Result<(), &'static str> {
    let is_label = |label: &str| is_token(label, "_-");
    let is_host_name = text.len() <= HOST_NAME_BYTES && text.split('.').all(is_label);
    match text.parse::<IpAddr>() {
        Ok(address) if address.is_unspecified() => Err("give one at which other machines can reach this one"),
        Err(_) if !is_host_name => Err("give a host name or an IP address, without a port"),
        Ok(_) | Err(_) => Ok(()),
    }
}

fn check_port_name(text: &str) -> Result<(), &'static str> {
    if !text.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return Err("neap chooses the number, so give a name that starts with a letter, like web");
    }
    check_word(text)
}

fn is_token(text: &str, punctuation: &str) -> bool {
    (1..=NAME_BYTES).contains(&text.len())
        && !text.starts_with(['-', '.'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.bytes().any(|mark| mark == byte))
}

fn check_kind(text: &str) -> Result<(), &'static str> {
    if text.trim().is_empty() || text.len() > JOB_NAME_BYTES {
        Err("use 1 to 200 bytes of text")
    } else if text.chars().any(char::is_control) {
        Err("leave out control characters")
    } else {
        Ok(())
    }
}

fn check_job_name(text: &str) -> Result<(), &'static str> {
    if text.trim().is_empty() || text.len() > JOB_NAME_BYTES {
        Err("use 1 to 200 bytes of text")
    } else if text.bytes().all(|byte| byte.is_ascii_digit()) {
        Err("it would be taken for a job id, so add a letter")
    } else if text == "self" {
        Err("that is how a task refers to itself, so choose another")
    } else if text.contains('/') {
        Err("'/' separates a job from a task's index, so leave it out")
    } else if text.chars().any(char::is_control) {
        Err("leave out control characters")
    } else {
        Ok(())
    }
}
