//! What happens to a message before any service sees it.

use neap_messages::{
    Indices, Refusal, Token,
    codec::{self, Format},
    inbox::{AdminInbox, Inbox, NodeInbox, SchedulerInbox, ToAdmin, ToMaster, ToNode, ToPlanner, ToScheduler},
    limits, stored,
    subject::Role,
};
use serde_json::json;

use crate::{generator::Generator, within_proportion};

const MESSAGES_PER_VERB: usize = 20;

fn decode_extremes<I: Inbox>() {
    let (mut generator, routes) = Generator::of::<I>(1);
    let mut taken = 0;
    for route in &routes {
        for _ in 0..MESSAGES_PER_VERB {
            let json = generator.message(route);
            let decode = |format, body: &[u8]| {
                within_proportion(route.verb, body.len(), || I::decode(route.verb, route.sender, format, body))
            };
            let Ok(message) = decode(Format::Json, &json) else { continue };
            taken += 1;
            let passed_on = message.encode(Format::MessagePack);
            assert_eq!(decode(Format::MessagePack, &passed_on).err(), None, "{} cannot be passed on", route.verb);
        }
    }
    assert!(2 * taken > routes.len() * MESSAGES_PER_VERB, "only {taken} messages for {} were well formed", I::OWNER);
}

#[test]
fn no_message_of_any_verb_costs_memory_out_of_proportion() {
    decode_extremes::<ToAdmin>();
    decode_extremes::<AdminInbox>();
    decode_extremes::<ToScheduler>();
    decode_extremes::<SchedulerInbox>();
    decode_extremes::<ToPlanner>();
    decode_extremes::<ToMaster>();
    decode_extremes::<ToNode>();
    decode_extremes::<NodeInbox>();
}

fn decode_releases(sets: impl IntoIterator<Item = String>) -> Result<ToAdmin, Refusal> {
    let orders: Vec<_> = sets.into_iter().map(|tasks| json!({ "kind": "release", "tasks": tasks })).collect();
    let tenure = json!({ "generation": 1, "instance": Token::default() });
    let body = json!({ "job": 1, "tenure": tenure, "orders": orders }).to_string();
    within_proportion("order", body.len(), || ToAdmin::decode("order", Role::User, Format::Json, body.as_bytes()))
}

#[test]
fn the_sets_of_one_message_share_a_budget() {
    for (set, copies) in [("0-3999999:2", 200), ("0-4294967295:65536", 200), ("0-1999999", 12_000)] {
        let refusal = decode_releases(vec![set.to_owned(); copies]).err().unwrap();
        assert!(refusal.message.contains(&limits::STEPPED_INDICES.to_string()), "{refusal}");
    }
}

#[test]
fn the_costliest_set_of_a_job_and_a_message_full_of_single_tasks_are_taken() {
    assert_eq!(decode_releases(["0-4294967295:2148".to_owned()]).err(), None);
    assert_eq!(decode_releases((0..13_000).map(|index| index.to_string())).err(), None);
}

#[test]
fn what_is_stored_may_hold_more_scattered_indices_than_a_message() {
    let sets = vec!["0-4294967295:65536"; 5];
    assert!(Format::MessagePack.decode::<Vec<Indices>>(&codec::encode(&sets)).is_err());

    let decoded: Vec<Indices> = stored::Format(1).decode(&stored::Format(1).encode(&sets)).unwrap();
    assert_eq!(decoded.iter().map(Indices::len).collect::<Vec<_>>(), [65_536; 5]);
}
