//! What NATS must let each sender do, and no more. These permissions are neap's authentication.

use serde::Serialize;

use crate::{
    ClusterName,
    inbox::{Inbox, ToAdmin, ToMaster, ToNode, ToPlanner, ToScheduler},
    subject::{Role, Sender, Subjects},
};

/// These serialize as a user's `permissions` in a NATS server's configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Permissions {
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    /// Whether the login may answer each request that it gets, once.
    pub allow_responses: bool,
}

impl Permissions {
    /// The permissions of any sender but a control service. A planner that someone else wrote needs no more.
    pub fn of(cluster: &ClusterName, me: &Sender) -> Self {
        let subjects = Subjects::new(cluster);
        let mut publish = Vec::new();
        // A role may send any verb to a service that takes one from it. The service itself refuses the verbs that are
        // not for this role, and can say why. So a new verb needs no new permission.
        for (service, senders, rest) in [
            (Role::Admin, senders_of::<ToAdmin>(), "*"),
            (Role::Scheduler, senders_of::<ToScheduler>(), "*"),
            (Role::Planner, senders_of::<ToPlanner>(), "*.*"),
            (Role::Master, senders_of::<ToMaster>(), "*.*"),
            (Role::Node, senders_of::<ToNode>(), "*.*"),
        ] {
            if senders.contains(&me.role) {
                publish.push(format!("{}.{rest}", subjects.outbox(me, service)));
            }
        }
        let heard = match me.role {
            Role::User | Role::Operator | Role::Monitor => subjects.below("events"),
            Role::Admin | Role::Scheduler => subjects.pattern(me.role, "*", None),
            Role::Planner | Role::Master | Role::Node => subjects.pattern(me.role, "*", Some(&me.name)),
        };
        Self {
            publish,
            subscribe: vec![format!("{}.>", subjects.inbox(me)), heard],
            allow_responses: me.role == Role::Node,
        }
    }

    /// The permissions of a control service, which include the store. Whoever may use JetStream's API can choose where
    /// its replies go, so nobody else gets any of it.
    pub fn of_control(cluster: &ClusterName, me: &Sender) -> Self {
        let subjects = Subjects::new(cluster);
        let mut all = Self::of(cluster, me);
        let [journal, events] = ["journal", "events"].map(|part| stream_name(cluster, part));
        let [snapshots, uploads] = ["snapshots", "uploads"].map(|part| stream_name(cluster, part));
        let [snapshot_stream, upload_stream] = [&snapshots, &uploads].map(|bucket| format!("OBJ_{bucket}"));
        let streams = [&journal, &events, &snapshot_stream, &upload_stream];
        let api = |call: &str, streams: &[&String]| -> Vec<String> {
            streams.iter().map(|stream| format!("$JS.API.{call}.{stream}")).collect()
        };
        let read_objects = |stream: &String| {
            let rights = ["$JS.API.DIRECT.GET.{}.>", "$JS.API.CONSUMER.*.{}", "$JS.API.CONSUMER.*.{}.>", "$JS.FC.{}.>"];
            rights.map(|right| right.replace("{}", stream)).to_vec()
        };
        let own = match me.role {
            Role::Scheduler => {
                let told = vec![subjects.store("journal"), subjects.store("committed"), subjects.below("inbox.admin")];
                [told, api("STREAM.CREATE", &streams)].concat()
            }
            Role::Admin => {
                let told = vec![subjects.store("events"), subjects.below("events"), subjects.below("inbox")];
                let objects = vec![format!("$O.{snapshots}.>"), format!("$O.{uploads}.>")];
                let trim = api("STREAM.PURGE", &[&journal, &snapshot_stream, &upload_stream]);
                [told, objects, trim, api("STREAM.MSG.GET", &[&events, &upload_stream]), read_objects(&upload_stream)]
                    .concat()
            }
            Role::Planner => Vec::new(),
            Role::Master | Role::Node | Role::User | Role::Operator | Role::Monitor => return all,
        };
        let follow = [api("STREAM.MSG.GET", &[&journal, &snapshot_stream]), read_objects(&snapshot_stream)].concat();
        all.publish.extend([own, follow, api("STREAM.INFO", &streams)].concat());
        // The account's limits decide how large the streams are made, and the doctor checks them.
        all.publish.push("$JS.API.INFO".into());
        all.subscribe.push(subjects.store("committed"));
        if me.role != Role::Scheduler {
            all.subscribe.push(subjects.pattern(Role::Scheduler, "heartbeat", None));
        }
        all
    }
}

/// The name of one of a cluster's streams or object stores.
pub fn stream_name(cluster: &ClusterName, part: &str) -> String {
    format!("neap-{cluster}-{part}")
}

/// The roles that may send anything to this kind of service.
fn senders_of<I: Inbox>() -> Vec<Role> {
    I::ROUTES.iter().flat_map(|(_, senders)| senders.iter().copied()).collect()
}
