//! Every message that each service takes: its verb, who may send it, and what the reply holds.

use schemars::{Schema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Code, LinePage, Memory, Piece, Refusal, Reply, admin, capacity,
    codec::Format,
    command, limits, logs, master, node, planner, queue, shorten,
    subject::{
        Role::{self, Admin, Master, Monitor, Node, Operator, Planner, Scheduler, User},
        Sender,
    },
    view,
};

/// All that one kind of service can be sent.
pub trait Inbox: Sized + 'static {
    const OWNER: Role;
    /// Each verb, with the roles that may send it.
    const ROUTES: &'static [(&'static str, &'static [Role])];

    /// For each of the routes, the schema of its message, and of its reply if it has one.
    fn schemas(generator: &mut SchemaGenerator) -> Vec<(Schema, Option<Schema>)>;

    fn verb(&self) -> &'static str;

    fn encode(&self, format: Format) -> Vec<u8>;

    /// Checks that a message is known, allowed for its sender, within the size limit and well formed.
    fn decode(verb: &str, sender: Role, format: Format, body: &[u8]) -> Result<Self, Refusal>;
}

/// A message that is answered on its reply subject.
pub trait Request: Into<Self::Inbox> {
    type Inbox: Inbox;
    type Reply: Serialize + DeserializeOwned;
}

/// A message as it arrives.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope<I> {
    pub from: Sender,
    pub reply: Option<ReplyTo>,
    pub message: I,
}

/// Where a reply goes, and in which format: that of the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplyTo {
    pub subject: String,
    pub format: Format,
}

pub fn check_size(bytes: usize) -> Result<(), Refusal> {
    if bytes <= limits::MESSAGE_BYTES {
        return Ok(());
    }
    let (size, limit) = (Memory(bytes as u64), Memory(limits::MESSAGE_BYTES as u64));
    Err(Code::TooLarge.because(format!("the message takes {size}, and the limit is {limit}")))
}

fn open<T: DeserializeOwned>(verb: &str, format: Format, body: &[u8]) -> Result<T, Refusal> {
    check_size(body.len())?;
    let body = if body.is_empty() && format == Format::Json { b"{}" } else { body };
    format.decode(body).map_err(|error| Code::Invalid.because(format!("cannot read the {verb} message: {error}")))
}

macro_rules! inbox {
    ($inbox:ident for $owner:ident {
        $($verb:literal from $($sender:ident)|+ => $variant:ident($message:ty) $(-> $reply:ty)?,)*
    }) => {
        #[derive(Clone, Debug, PartialEq)]
        #[allow(clippy::large_enum_variant, reason = "a message is moved once, into its handler")]
        pub enum $inbox {
            $($variant($message),)*
        }

        impl Inbox for $inbox {
            const OWNER: Role = $owner;
            const ROUTES: &'static [(&'static str, &'static [Role])] = &[$(($verb, &[$($sender),+])),*];

            fn schemas(generator: &mut SchemaGenerator) -> Vec<(Schema, Option<Schema>)> {
                vec![$((
                    generator.subschema_for::<$message>(),
                    None$(.or(Some(generator.subschema_for::<Reply<$reply>>())))?,
                )),*]
            }

            fn verb(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $verb,)*
                }
            }

            fn encode(&self, format: Format) -> Vec<u8> {
                match self {
                    $(Self::$variant(message) => format.encode(message),)*
                }
            }

            fn decode(verb: &str, sender: Role, format: Format, body: &[u8]) -> Result<Self, Refusal> {
                match (verb, sender) {
                    $(
                        ($verb, $($sender)|+) => open(verb, format, body).map(Self::$variant),
                        ($verb, _) => Err(Code::Denied.because(format!("the role {sender} may not send {verb}"))),
                    )*
                    _ => Err(Code::NotFound.because(format!("{} takes no {:?}", $owner, shorten(verb, 80)))),
                }
            }
        }

        $(
            impl From<$message> for $inbox {
                fn from(message: $message) -> Self {
                    Self::$variant(message)
                }
            }

            $(impl Request for $message {
                type Inbox = $inbox;
                type Reply = $reply;
            })?
        )*
    };
}

inbox!(ToAdmin for Admin {
    "ping" from User | Operator | Monitor | Planner | Node => Ping(admin::Ping) -> admin::Pong,
    "overview" from User | Operator | Monitor => Overview(admin::Overview) -> view::ClusterView,
    "submit" from User | Operator => Submit(admin::Submit) -> admin::Submitted,
    "upload" from User | Operator => Upload(admin::Upload) -> (),
    "ship" from User | Operator => Ship(admin::Ship) -> (),
    "retry" from User | Operator => Retry(admin::Retry) -> admin::Retried,
    "attach" from User | Operator => Attach(master::Attach) -> master::Attached,
    "order" from User | Operator => Order(master::Orders) -> (),
    "cancel" from User | Operator => Cancel(admin::Cancel) -> admin::Cancelled,
    "resize" from User | Operator => Resize(admin::Resize) -> admin::Resized,
    "jobs" from User | Operator | Monitor => Jobs(admin::Jobs) -> admin::JobPage,
    "status" from User | Operator | Monitor => Status(admin::Status) -> admin::TaskPage,
    "wait" from User | Operator | Monitor => Wait(admin::Wait) -> view::JobView,
    "logs" from User | Operator => Logs(admin::Logs) -> logs::Output,
    "follow" from User | Operator => Follow(admin::Follow) -> (),
    "nodes" from User | Operator | Monitor | Planner => Nodes(admin::Nodes) -> admin::NodePage,
    "node" from User | Operator | Monitor => ShowNode(admin::ShowNode) -> view::NodeView,
    "set_node" from Operator => SetNode(admin::SetNode) -> capacity::Impact,
    "drain" from Operator => Drain(admin::Drain) -> view::NodeView,
    "resume" from Operator => Resume(admin::Resume) -> view::NodeView,
    "queues" from User | Operator | Monitor | Planner => Queues(admin::Queues) -> admin::QueuePage,
    "set_queue" from Operator => SetQueue(admin::SetQueue) -> queue::QueueView,
    "remove_queue" from Operator => RemoveQueue(admin::RemoveQueue) -> (),
    "profiles" from User | Operator | Monitor => Profiles(admin::Profiles) -> admin::ProfileList,
    "set_profile" from Operator => SetProfile(admin::SetProfile) -> (),
    "remove_profile" from Operator => RemoveProfile(admin::RemoveProfile) -> (),
    "asks" from Planner => Asks(planner::Asks) -> planner::AskPage,
    "events" from User | Operator | Monitor => Events(admin::Events) -> admin::EventPage,
    "resize_self" from Node => ResizeSelf(admin::ResizeSelf) -> admin::Resized,
    "lines" from Node => Lines(node::FetchLines) -> LinePage,
    "shipped" from Node => Shipped(node::FetchPiece) -> Piece,
});

inbox!(ToScheduler for Scheduler {
    "command" from Admin => Command(command::Command) -> command::Receipt,
    "propose" from Planner => Propose(planner::Proposals),
    "order" from Master => Order(master::Orders),
    "register" from Node => Register(node::Register),
    "report" from Node => Report(node::Report),
    "heartbeat" from Node => Heartbeat(node::Heartbeat),
    "renew" from Node => Renew(node::Lease),
});

inbox!(ToPlanner for Planner {
    "answer" from Scheduler => Answer(planner::Answer),
});

inbox!(ToMaster for Master {
    "brief" from Scheduler => Brief(master::Brief),
    "warn" from Scheduler => Warn(master::Warning),
    "resized" from Scheduler => Resized(master::Resized),
    "refuse" from Scheduler => Refuse(master::Refused),
});

inbox!(ToNode for Node {
    "welcome" from Scheduler => Welcome(node::Welcome),
    "rejoin" from Scheduler => Rejoin(node::Rejoin),
    "assign" from Scheduler => Assign(node::Assignments),
    "confirm" from Scheduler => Confirm(node::Confirm),
    "lease" from Scheduler => Lease(node::Lease),
    "logs" from Admin => Logs(logs::Read) -> logs::Output,
    "follow" from Admin => Follow(logs::Following),
});
