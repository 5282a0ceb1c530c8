//! Messages as 0.1.0 sent them, on every link between its services.

use std::{collections::BTreeSet, fs};

use neap_harness::released::{NewKeys, assert_same};
use neap_keeper_core::protocol::{FromKeeper, ToKeeper};
use neap_messages::{
    Reply, admin,
    codec::{self, Format},
    command,
    event::Event,
    inbox::{AdminInbox, Inbox, Request, SchedulerInbox, ToAdmin, ToMaster, ToNode, ToPlanner, ToScheduler},
    logs, master, node, planner,
    subject::Role,
};
use neap_node::local::{Addressed, Answer};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;

use super::{fixtures_in, generic::content};

#[derive(Deserialize)]
struct Vector {
    /// The recipient and the verb, like `admin.submit`. The reply to that is on `admin.submit.reply`.
    channel: String,
    /// The roles that may send it. Replies, and messages on a node's sockets, have none.
    senders: Vec<Role>,
    msgpack: ByteBuf,
    /// Only the bus carries JSON.
    json: Option<String>,
}

fn vectors() -> Vec<Vector> {
    let files = fixtures_in("0.1.0/links").into_iter().map(|path| fs::read(path).unwrap());
    files.flat_map(|bytes| codec::decode::<Vec<Vector>>(&bytes).unwrap()).collect()
}

/// A released message in one format, which today's code decodes and encodes again.
struct Body<'a> {
    vector: &'a Vector,
    format: Format,
    bytes: &'a [u8],
}

impl Body<'_> {
    fn rewritten(&self) -> Vec<u8> {
        let parts: Vec<&str> = self.vector.channel.split('.').collect();
        match parts[..] {
            ["admin", verb] => self.through_inbox::<AdminInbox>(verb),
            ["scheduler", verb] => self.through_inbox::<SchedulerInbox>(verb),
            ["planner", verb] => self.through_inbox::<ToPlanner>(verb),
            ["master", verb] => self.through_inbox::<ToMaster>(verb),
            ["node", verb] => self.through_inbox::<ToNode>(verb),
            ["admin", verb, "reply"] => self.as_admin_reply(verb),
            ["scheduler", "command", "reply"] => self.as_reply_to::<command::Command>(),
            ["node", "logs", "reply"] => self.as_reply_to::<logs::Read>(),
            ["events"] => self.as_type::<Event>(),
            ["to_keeper"] => self.as_type::<ToKeeper>(),
            ["from_keeper"] => self.as_type::<FromKeeper>(),
            ["to_socket"] => self.as_type::<Addressed>(),
            ["from_socket"] => self.as_type::<Reply<Answer>>(),
            _ => panic!("{} has no type", self.vector.channel),
        }
    }

    fn as_admin_reply(&self, verb: &str) -> Vec<u8> {
        match verb {
            "asks" => self.as_reply_to::<planner::Asks>(),
            "attach" => self.as_reply_to::<master::Attach>(),
            "cancel" => self.as_reply_to::<admin::Cancel>(),
            "drain" => self.as_reply_to::<admin::Drain>(),
            "events" => self.as_reply_to::<admin::Events>(),
            "follow" => self.as_reply_to::<admin::Follow>(),
            "jobs" => self.as_reply_to::<admin::Jobs>(),
            "lines" => self.as_reply_to::<node::FetchLines>(),
            "logs" => self.as_reply_to::<admin::Logs>(),
            "node" => self.as_reply_to::<admin::ShowNode>(),
            "nodes" => self.as_reply_to::<admin::Nodes>(),
            "order" => self.as_reply_to::<master::Orders>(),
            "overview" => self.as_reply_to::<admin::Overview>(),
            "ping" => self.as_reply_to::<admin::Ping>(),
            "profiles" => self.as_reply_to::<admin::Profiles>(),
            "queues" => self.as_reply_to::<admin::Queues>(),
            "remove_profile" => self.as_reply_to::<admin::RemoveProfile>(),
            "remove_queue" => self.as_reply_to::<admin::RemoveQueue>(),
            "resize" => self.as_reply_to::<admin::Resize>(),
            "resize_self" => self.as_reply_to::<admin::ResizeSelf>(),
            "resume" => self.as_reply_to::<admin::Resume>(),
            "retry" => self.as_reply_to::<admin::Retry>(),
            "set_node" => self.as_reply_to::<admin::SetNode>(),
            "set_profile" => self.as_reply_to::<admin::SetProfile>(),
            "set_queue" => self.as_reply_to::<admin::SetQueue>(),
            "ship" => self.as_reply_to::<admin::Ship>(),
            "shipped" => self.as_reply_to::<node::FetchPiece>(),
            "status" => self.as_reply_to::<admin::Status>(),
            "submit" => self.as_reply_to::<admin::Submit>(),
            "upload" => self.as_reply_to::<admin::Upload>(),
            "wait" => self.as_reply_to::<admin::Wait>(),
            _ => panic!("{} has no type", self.vector.channel),
        }
    }

    /// Every role that could send the message must still be able to.
    fn through_inbox<I: Inbox>(&self, verb: &str) -> Vec<u8> {
        let decode = |sender: &Role| I::decode(verb, *sender, self.format, self.bytes);
        let decoded: Result<Vec<I>, _> = self.vector.senders.iter().map(decode).collect();
        let message = decoded.unwrap_or_else(|refusal| panic!("{}: {refusal}", self.vector.channel)).remove(0);
        assert_eq!(message.verb(), verb);
        message.encode(self.format)
    }

    fn as_reply_to<R: Request>(&self) -> Vec<u8> {
        self.as_type::<Reply<R::Reply>>()
    }

    fn as_type<T: Serialize + DeserializeOwned>(&self) -> Vec<u8> {
        let message: T = self.format.decode(self.bytes).unwrap_or_else(|why| panic!("{}: {why}", self.vector.channel));
        self.format.encode(&message)
    }
}

#[test]
fn every_released_message_is_written_back_with_nothing_lost_or_renamed() {
    for vector in &vectors() {
        let packed = Body { vector, format: Format::MessagePack, bytes: &vector.msgpack }.rewritten();
        assert_same(&vector.channel, &content(&packed), &content(&vector.msgpack), NewKeys::Allowed);

        if let Some(json) = &vector.json {
            let text = Body { vector, format: Format::Json, bytes: json.as_bytes() }.rewritten();
            let today = serde_json::from_slice(&text).unwrap();
            assert_same(&vector.channel, &today, &serde_json::from_str(json).unwrap(), NewKeys::Allowed);
        }
    }
}

/// The released channels that one of the inboxes of 0.1.0 has today.
fn channels_of<I: Inbox>() -> Vec<String> {
    let mut channels = Vec::new();
    for ((verb, _), (_, reply)) in I::ROUTES.iter().zip(I::schemas(&mut Default::default())) {
        channels.push(format!("{}.{verb}", I::OWNER));
        if reply.is_some() {
            channels.push(format!("{}.{verb}.reply", I::OWNER));
        }
    }
    channels
}

#[test]
fn every_released_verb_and_reply_has_a_vector() {
    let covered: BTreeSet<String> = vectors().into_iter().map(|vector| vector.channel).collect();
    let channels = [
        channels_of::<ToAdmin>(),
        channels_of::<ToScheduler>(),
        channels_of::<ToPlanner>(),
        channels_of::<ToMaster>(),
        channels_of::<ToNode>(),
        ["events", "to_keeper", "from_keeper", "to_socket", "from_socket"].map(String::from).into(),
    ];
    assert_eq!(covered, channels.into_iter().flatten().collect());
}
