//! Talking to a cluster as any NATS client would.

use async_nats::{Client, ConnectOptions, Message, Subscriber};
use futures_util::StreamExt;
use neap_bus::Access;
use neap_harness::PATIENCE;
use tokio::{runtime::Runtime, time::timeout};

use super::*;

pub fn access(cluster: &Cluster) -> Access {
    Access::load(&cluster.state("run/local.creds")).unwrap()
}

pub struct Wire {
    pub client: Client,
    watched: Option<Subscriber>,
    pub runtime: Runtime,
}

impl Wire {
    pub fn open(cluster: &Cluster) -> Self {
        let Access { url, user, password, .. } = access(cluster);
        Self::connect(&url.unwrap(), ConnectOptions::with_user_and_password(user.unwrap(), password.unwrap()))
    }

    pub fn connect(url: &str, options: ConnectOptions) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { client: runtime.block_on(options.connect(url)).unwrap(), watched: None, runtime }
    }

    pub fn watch(&mut self, subject: &str) {
        self.unwatch();
        self.watched = Some(self.runtime.block_on(self.client.subscribe(subject.to_owned())).unwrap());
        self.runtime.block_on(self.client.flush()).unwrap();
    }

    fn unwatch(&mut self) {
        let _inside = self.runtime.enter();
        self.watched = None;
    }

    pub fn next(&mut self) -> Message {
        let watched = self.watched.as_mut().unwrap();
        self.runtime.block_on(async { timeout(PATIENCE, watched.next()).await }).unwrap().unwrap()
    }

    pub fn publish(&self, subject: &str, reply: &str, body: impl Into<Vec<u8>>) {
        let sent = self.client.publish_with_reply(subject.to_owned(), reply.to_owned(), body.into().into());
        self.runtime.block_on(async {
            sent.await.unwrap();
            self.client.flush().await.unwrap();
        });
    }

    /// `sender` is `role.name`.
    pub fn ask(&mut self, sender: &str, verb: &str, body: &Value) -> Value {
        let inbox = format!("neap.default.inbox.{sender}.test");
        self.watch(&inbox);
        self.publish(&format!("neap.default.{sender}.admin.{verb}"), &inbox, body.to_string());
        serde_json::from_slice(&self.next().payload).unwrap()
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.unwatch();
    }
}

#[test]
fn admin_answers_json_in_kind_and_takes_the_owner_from_the_subject() {
    let cluster = up("");
    let mut wire = Wire::open(&cluster);
    let submit =
        json!({ "request": "0b9bd6c6-6d45-4b6c-9d0a-0d6f1f0e4a11", "command": ["echo", "hi"], "owner": "root" });
    let ids = [(); 2].map(|()| wire.ask("user.a~lovelace", "submit", &submit)["ok"]["id"].take());
    assert_eq!(ids, [1, 1]);
    assert_eq!(cluster.json("wait 1")["jobs"][0]["owner"], "a.lovelace");

    assert_eq!(wire.ask("user.other", "submit", &submit)["ok"]["id"], 2);

    let job = json!({ "job": 1 });
    assert_eq!(wire.ask("user.a~lovelace", "logs", &job)["ok"]["stdout"]["bytes"], "hi\n");
    assert_eq!(wire.ask("user.other", "logs", &job)["error"]["code"], "denied");
    assert_eq!(wire.ask("user.other", "cancel", &job)["error"]["code"], "denied");
    assert_eq!(wire.ask("user.other", "status", &job)["ok"]["job"]["command"], Value::Null);
    assert_eq!(wire.ask("node.node-1", "submit", &submit)["error"]["code"], "denied");
    assert_eq!(wire.ask("user.other", "sumbit", &submit)["error"]["code"], "not_found");
}

#[test]
fn annotations_come_back_only_to_the_jobs_owner_and_are_limited() {
    let cluster = up("");
    let mut wire = Wire::open(&cluster);
    let submit = |text: &str| json!({ "command": ["true"], "options": { "annotations": { "tool": text } } });
    assert_eq!(wire.ask("user.ada", "submit_v2", &submit("run 7"))["ok"]["id"], 1);
    let job = json!({ "job": 1 });
    assert_eq!(wire.ask("user.ada", "status", &job)["ok"]["job"]["annotations"], json!({ "tool": "run 7" }));
    assert_eq!(wire.ask("user.other", "status", &job)["ok"]["job"].get("annotations"), None);
    assert_eq!(wire.ask("user.ada", "submit_v2", &submit(&"x".repeat(20_000)))["error"]["code"], "too_large");
}

#[test]
fn a_reply_goes_only_to_its_senders_inbox() {
    let cluster = up("");
    let mut wire = Wire::open(&cluster);
    wire.watch("neap.default.inbox.user.*.test");
    for inbox in ["ab", "a"] {
        wire.publish("neap.default.user.a.admin.unknown", &format!("neap.default.inbox.user.{inbox}.test"), "{}");
    }
    assert_eq!(wire.next().subject.as_str(), "neap.default.inbox.user.a.test");
}

#[test]
fn events_are_sent_live_as_json_on_subjects_that_can_be_filtered() {
    let cluster = up("");
    let mut wire = Wire::open(&cluster);
    wire.watch("neap.default.events.task_ended.2.*");
    cluster.run("", "exit 1").exits(1, "");
    cluster.run("", "exit 2").exits(2, "");
    let message = wire.next();
    assert_eq!(message.subject.as_str(), "neap.default.events.task_ended.2.node-1");
    let event: Value = serde_json::from_slice(&message.payload).unwrap();
    assert!(event["exit_code"] == 2 && cluster.events("").contains(&event), "{event}");
}

#[test]
fn options_under_the_verb_that_would_drop_them_are_refused() {
    let cluster = up("--nodes 0");
    let mut wire = Wire::open(&cluster);
    let job = json!({ "command": ["true"], "options": { "requires": ["private-folders"] } });
    let refusal = wire.ask("user.ada", "submit", &job)["error"].take();
    assert!(refusal["message"].as_str().unwrap().contains("submit_v2"), "{refusal}");
    assert_eq!(wire.ask("user.ada", "submit_v2", &job)["ok"]["id"], 1);

    let with_unknown_field = json!({ "command": ["true"], "options": "of another program" });
    assert_eq!(wire.ask("user.ada", "submit", &with_unknown_field)["ok"]["id"], 2);
}
