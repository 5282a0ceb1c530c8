//! NATS subjects.
//!
//! A message travels on `neap.<cluster>.<role>.<name>.<to>.<verb>`, followed by the recipient's name where there are
//! several to choose from. The sender comes first, so one publish permission pins a connection to its identity, and
//! nothing in a payload has to be believed.

use std::{
    borrow::Cow,
    fmt::{self, Write},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IntoDeserializer};

use crate::{ClusterName, JobId, NodeName, PeerName};

const USUAL_SUBJECT_BYTES: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A person or script that runs jobs.
    User,
    /// A user who may also change nodes and queues, and act on other people's jobs.
    Operator,
    /// A login that may read the cluster's state, and change nothing.
    Monitor,
    Admin,
    Scheduler,
    Planner,
    Master,
    Node,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Sender {
    pub role: Role,
    pub name: PeerName,
}

impl fmt::Display for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.name)
    }
}

/// The subjects of one cluster.
#[derive(Clone, Debug)]
pub struct Subjects {
    prefix: String,
}

impl Subjects {
    pub fn new(cluster: &ClusterName) -> Self {
        Self { prefix: format!("neap.{cluster}.") }
    }

    pub fn message(&self, from: &Sender, to: Role, verb: &str, recipient: Option<&PeerName>) -> String {
        self.join(
            format_args!("{}.{}.{to}.{verb}", from.role, token(from.name.as_str())),
            recipient.map(PeerName::as_str),
        )
    }

    /// What a recipient subscribes to. `verb` may be `*`.
    pub fn pattern(&self, to: Role, verb: &str, recipient: Option<&PeerName>) -> String {
        self.join(format_args!("*.*.{to}.{verb}"), recipient.map(PeerName::as_str))
    }

    /// The sender and verb of a subject made by [`Self::message`].
    pub fn parse<'a>(&self, subject: &'a str) -> Option<(Sender, &'a str)> {
        let mut tokens = subject.strip_prefix(&self.prefix)?.split('.');
        let role: Result<Role, serde::de::value::Error> = Role::deserialize(tokens.next()?.into_deserializer());
        let name = replace(tokens.next()?, '~', ".").parse().ok()?;
        let _recipient_role = tokens.next()?;
        let verb = tokens.next()?;
        Some((Sender { role: role.ok()?, name }, verb))
    }

    /// The prefix of every subject on which `sender` can get a reply.
    pub fn inbox(&self, sender: &Sender) -> String {
        format!("{}inbox.{}.{}", self.prefix, sender.role, token(sender.name.as_str()))
    }

    /// NATS does not check reply subjects, so a service that answered any would publish with its own rights wherever
    /// a sender pointed it.
    pub fn may_reply(&self, sender: &Sender, reply: &str) -> bool {
        reply.strip_prefix(&self.inbox(sender)).is_some_and(|rest| rest.starts_with('.'))
    }

    /// The subject of a live event. `_` stands for no job or no node.
    pub fn event(&self, kind: &str, job: Option<JobId>, node: Option<&NodeName>) -> String {
        let job: &dyn fmt::Display = job.as_ref().map_or(&"_", |job| job);
        self.join(format_args!("events.{kind}.{job}"), Some(node.map_or("_", NodeName::as_str)))
    }

    /// A subject that only control services may use.
    pub fn store(&self, name: &str) -> String {
        format!("{}store.{name}", self.prefix)
    }

    /// What all of `sender`'s messages to one kind of service begin with.
    pub fn outbox(&self, sender: &Sender, to: Role) -> String {
        format!("{}{}.{}.{to}", self.prefix, sender.role, token(sender.name.as_str()))
    }

    /// The pattern for every subject that begins with `rest`.
    pub fn below(&self, rest: &str) -> String {
        format!("{}{rest}.>", self.prefix)
    }

    /// Builds a subject in one allocation, because a busy service makes a hundred thousand of them a second.
    fn join(&self, middle: fmt::Arguments, name: Option<&str>) -> String {
        let mut subject = String::with_capacity(USUAL_SUBJECT_BYTES);
        subject.push_str(&self.prefix);
        _ = subject.write_fmt(middle);
        if let Some(name) = name {
            subject.push('.');
            subject.push_str(&token(name));
        }
        subject
    }
}

/// A name as one token of a subject. NATS separates tokens by dots, so a dot in the name is written as `~`.
fn token(name: &str) -> Cow<'_, str> {
    replace(name, '.', "~")
}

/// Like [`str::replace`], but it allocates only if there is something to replace.
fn replace<'a>(text: &'a str, old: char, new: &str) -> Cow<'a, str> {
    if text.contains(old) { text.replace(old, new).into() } else { text.into() }
}
