//! Every message that each service takes: its verb, who may send it, and what the reply holds.
//!
//! The enums of neap 0.1.0, such as [`ToAdmin`], can gain no variant without breaking a program that matches on them.
//! So later verbs are in a second table, such as [`AdminInbox`], which extends the first and can grow.

use schemars::{Schema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Code, LinePage, Memory, Piece, Refusal, Reply, admin, capacity,
    codec::Format,
    command, control, gang, image, kinds, limits, logs, master, node, planner, protection, queue, queue_rules, search,
    shorten, streams,
    subject::{
        Role::{self, Admin, Master, Monitor, Node, Operator, Planner, Scheduler, User},
        Sender,
    },
    task_login, upgrade, usage, view,
};

/// All that one kind of service can be sent.
pub trait Inbox: Sized + 'static {
    const OWNER: Role;
    /// Each verb, with the roles that may send it. An inbox that extends another lists only the verbs that it adds.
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
    let size = Memory(bytes as u64);
    let limit = Memory(limits::MESSAGE_BYTES as u64);
    Err(Code::TooLarge.because(format!("the message takes {size}, and the limit is {limit}")))
}

fn open<T: DeserializeOwned>(verb: &str, format: Format, body: &[u8]) -> Result<T, Refusal> {
    check_size(body.len())?;
    let body = if body.is_empty() && format == Format::Json { b"{}" } else { body };
    format.decode(body).map_err(|error| Code::Invalid.because(format!("cannot read the {verb} message: {error}")))
}

/// How a service refuses a verb that it does not know.
fn unknown_verb(owner: Role, verb: &str) -> Refusal {
    Code::NotFound.because(format!("{owner} takes no {:?}", shorten(verb, 80)))
}

/// Whether `refusal` came from a service that is too old to know the verb of `message`.
pub fn is_unknown_verb<I: Inbox>(message: &I, refusal: &Refusal) -> bool {
    *refusal == unknown_verb(I::OWNER, message.verb())
}

macro_rules! inbox {
    // What `decode` does with a verb that is not in the inbox's own table.
    (@other ; $owner:ident, $verb:ident, $sender:ident, $format:ident, $body:ident) => {
        Err(unknown_verb($owner, $verb))
    };
    (@other $base:ident ; $owner:ident, $verb:ident, $sender:ident, $format:ident, $body:ident) => {
        $base::decode($verb, $sender, $format, $body).map(Self::Base)
    };
    ($(#[$attribute:meta])* $inbox:ident $(extends $base:ident)? : $owner:ident {
        $($verb:literal from $($sender:ident)|+ => $variant:ident($message:ty) $(-> $reply:ty)?,)*
    }) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq)]
        #[allow(clippy::large_enum_variant, reason = "a message is moved once, into its handler")]
        pub enum $inbox {
            $(
                /// One of the verbs of neap 0.1.0.
                Base($base),
            )?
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
                    $(Self::Base(message) => $base::verb(message),)?
                    $(Self::$variant(_) => $verb,)*
                }
            }

            fn encode(&self, format: Format) -> Vec<u8> {
                match self {
                    $(Self::Base(message) => $base::encode(message, format),)?
                    $(Self::$variant(message) => format.encode(message),)*
                }
            }

            fn decode(verb: &str, sender: Role, format: Format, body: &[u8]) -> Result<Self, Refusal> {
                match (verb, sender) {
                    $(
                        ($verb, $($sender)|+) => open(verb, format, body).map(Self::$variant),
                        ($verb, _) => Err(Code::Denied.because(format!("the role {sender} may not send {verb}"))),
                    )*
                    _ => inbox!(@other $($base)? ; $owner, verb, sender, format, body),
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

inbox!(ToAdmin: Admin {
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

inbox!(#[non_exhaustive] AdminInbox extends ToAdmin: Admin {
    "submit_v2" from User | Operator => Submit(upgrade::SubmitWithOptions) -> admin::Submitted,
    "upgrade_status" from User | Operator | Monitor => UpgradeStatus(upgrade::UpgradeStatus) -> upgrade::UpgradeReport,
    "finish_upgrade" from Operator => FinishUpgrade(upgrade::FinishUpgrade) -> upgrade::Upgraded,
    "force_cancel" from User | Operator => ForceCancel(admin::ForceCancel) -> admin::Cancelled,
    "as_task" from Node => AsTask(task_login::AsTask) -> task_login::Relayed,
    "forget_node" from Operator => ForgetNode(admin::ForgetNode) -> (),
    "sizes" from User | Operator => Kinds(kinds::Kinds) -> kinds::KindPage,
    "forget_size" from User | Operator => ForgetKind(kinds::ForgetKind) -> (),
    "find_jobs" from User | Operator | Monitor => FindJobs(search::FindJobs) -> admin::JobPage,
    "control" from User | Operator => Control(control::ControlJob) -> control::Controlled,
    "retry_v2" from User | Operator => Retry(control::RetryWithSize) -> admin::Retried,
    "signal" from User | Operator => Signal(control::SignalTasks) -> control::Controlled,
    "read_logs" from User | Operator => ReadLogs(logs::ReadLogs) -> logs::Outputs,
    "stream" from User | Operator => Stream(streams::StreamRequest) -> streams::StreamReply,
    "protect_node" from Operator => ProtectNode(protection::ProtectNode) -> protection::Protection,
    "set_queue_v2" from Operator => SetQueue(queue_rules::SetQueueWithRules) -> queue::QueueView,
    "usage" from User | Operator | Monitor => Usage(usage::AskUsage) -> usage::UsagePage,
    "registry_login" from Node => RegistryLogin(image::FetchRegistryLogin) -> Piece,
});

inbox!(ToScheduler: Scheduler {
    "command" from Admin => Command(command::Command) -> command::Receipt,
    "propose" from Planner => Propose(planner::Proposals),
    "order" from Master => Order(master::Orders),
    "register" from Node => Register(node::Register),
    "report" from Node => Report(node::Report),
    "heartbeat" from Node => Heartbeat(node::Heartbeat),
    "renew" from Node => Renew(node::Lease),
});

inbox!(#[non_exhaustive] SchedulerInbox extends ToScheduler: Scheduler {
    "command_v2" from Admin => Command(upgrade::ExtendedCommand) -> command::Receipt,
    "announce" from Admin | Planner | Master | Node => Announce(upgrade::Announce),
    "roster" from Admin => Roster(upgrade::AskRoster) -> upgrade::Roster,
    "meter" from Node => Meter(usage::MeterReadings),
    "unfit" from Node => Unfit(node::Unfit),
    "protection" from Node => Protection(protection::ProtectionReport),
    "accept" from Node => Accept(gang::Accept),
    "images" from Node => Images(image::ImageReport),
});

inbox!(ToPlanner: Planner {
    "answer" from Scheduler => Answer(planner::Answer),
});

inbox!(ToMaster: Master {
    "brief" from Scheduler => Brief(master::Brief),
    "warn" from Scheduler => Warn(master::Warning),
    "resized" from Scheduler => Resized(master::Resized),
    "refuse" from Scheduler => Refuse(master::Refused),
});

inbox!(ToNode: Node {
    "welcome" from Scheduler => Welcome(node::Welcome),
    "rejoin" from Scheduler => Rejoin(node::Rejoin),
    "assign" from Scheduler => Assign(node::Assignments),
    "confirm" from Scheduler => Confirm(node::Confirm),
    "lease" from Scheduler => Lease(node::Lease),
    "logs" from Admin => Logs(logs::Read) -> logs::Output,
    "follow" from Admin => Follow(logs::Following),
});

inbox!(#[non_exhaustive] NodeInbox extends ToNode: Node {
    "assign_v2" from Scheduler => Assign(node::AssignmentsWithOptions),
    "kill" from Admin => Kill(node::KillContainers) -> (),
    "signal" from Admin => Signal(control::SignalContainers) -> (),
    "read_logs" from Admin => ReadLogs(logs::NodeReadLogs) -> logs::Outputs,
    "stream" from Admin => Stream(streams::NodeStreamRequest) -> streams::StreamReply,
    "protect" from Admin => Protect(protection::Protect) -> protection::Protection,
});
