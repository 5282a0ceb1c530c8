//! The protocol as an AsyncAPI document, made from the routes and types themselves.

use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::{
    event::Event,
    inbox::{AdminInbox, Inbox, NodeInbox, SchedulerInbox, ToAdmin, ToMaster, ToNode, ToPlanner, ToScheduler},
    subject::Role,
};

pub fn document() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut api = json!({
        "asyncapi": "3.0.0",
        "info": {
            "title": "neap",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Bodies are JSON or MessagePack, and a reply is in the format of its request. These schemas are of the JSON form.",
        },
        "defaultContentType": "application/json",
        "channels": { "events": {
            "address": "neap.{cluster}.events.{kind}.{job}.{node}",
            "description": "A message has one or more events, each on a line of its own. `_` stands for no job or no node.",
            "parameters": { "cluster": {}, "kind": {}, "job": {}, "node": {} },
            "messages": { "message": {
                "contentType": "application/x-ndjson",
                "payload": { "type": "array", "minItems": 1, "items": generator.subschema_for::<Event>() },
            } },
        } },
        "operations": { "events": { "action": "send", "channel": channel("events") } },
    });
    add_routes::<ToAdmin>(&mut api, &mut generator);
    add_routes::<AdminInbox>(&mut api, &mut generator);
    add_routes::<ToScheduler>(&mut api, &mut generator);
    add_routes::<SchedulerInbox>(&mut api, &mut generator);
    add_routes::<ToPlanner>(&mut api, &mut generator);
    add_routes::<ToMaster>(&mut api, &mut generator);
    add_routes::<ToNode>(&mut api, &mut generator);
    add_routes::<NodeInbox>(&mut api, &mut generator);
    api["components"]["schemas"] = generator.take_definitions(true).into();
    api
}

fn channel(name: &str) -> Value {
    json!({ "$ref": format!("#/channels/{name}") })
}

fn add_routes<I: Inbox>(api: &mut Value, generator: &mut SchemaGenerator) {
    for ((verb, senders), (message, reply)) in I::ROUTES.iter().zip(I::schemas(generator)) {
        let name = format!("{}.{verb}", I::OWNER);
        let mut address = format!("neap.{{cluster}}.{{role}}.{{name}}.{name}");
        let mut parameters = json!({ "cluster": {}, "role": { "enum": senders }, "name": {} });
        if !matches!(I::OWNER, Role::Admin | Role::Scheduler) {
            address += ".{recipient}";
            parameters["recipient"] = json!({});
        }
        api["channels"][&name] =
            json!({ "address": address, "parameters": parameters, "messages": { "message": { "payload": message } } });
        api["operations"][&name] = json!({ "action": "receive", "channel": channel(&name) });
        if let Some(reply) = reply {
            let replies = format!("{name}.reply");
            api["channels"][&replies] = json!({
                "address": "neap.{cluster}.inbox.{role}.{name}.{suffix}",
                "description": "A request is ignored unless its reply subject is in the sender's own inbox.",
                "parameters": {
                    "cluster": {},
                    "role": { "enum": senders },
                    "name": {},
                    "suffix": { "description": "One or more tokens of the sender's choice." },
                },
                "messages": { "reply": { "payload": reply } },
            });
            api["operations"][&name]["reply"] = json!({ "channel": channel(&replies) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::subject::{Sender, Subjects};

    #[test]
    fn an_events_message_is_a_list_and_a_reply_goes_to_the_senders_inbox() {
        let channels = &document()["channels"];
        let events = &channels["events"]["messages"]["message"];
        assert_eq!(events["contentType"], "application/x-ndjson");
        assert_eq!(events["payload"]["type"], "array");

        let mut address = channels["admin.submit.reply"]["address"].as_str().unwrap().to_owned();
        for (parameter, value) in [("{cluster}", "lab"), ("{role}", "user"), ("{name}", "ada"), ("{suffix}", "1")] {
            address = address.replace(parameter, value);
        }
        let ada = Sender { role: Role::User, name: "ada".parse().unwrap() };
        assert!(Subjects::new(&"lab".parse().unwrap()).may_reply(&ada, &address), "{address}");
    }
}
