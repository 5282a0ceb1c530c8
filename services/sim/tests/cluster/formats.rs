//! What a release stored must open in every later one. Never change a fixture: for a new format, add a folder by running
//! this with `NEAP_NEW_FIXTURE=<folder>`.

use std::{env, fs, path::Path};

use neap_admin::Books;
use neap_messages::{Revision, codec, command::Caller, journal::Entry};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use super::storm::Storm;

fn shown(books: &Books) -> Value {
    let caller = Caller { name: "user".parse().unwrap(), operator: true };
    let jobs: Vec<_> =
        books.ledger().jobs().values().map(|job| books.tasks(&caller, job, &Default::default())).collect();
    json!({ "jobs": jobs, "nodes": books.nodes(&Default::default()), "queues": books.queues(None) })
}

fn open(entries: impl IntoIterator<Item = Entry>) -> (Books, Value) {
    let mut books = Books::new(Default::default());
    let events: Vec<_> = entries.into_iter().flat_map(|entry| books.follow(&entry).unwrap().events).collect();
    (books, json!(events))
}

fn replay(batches: impl IntoIterator<Item = Vec<u8>>) -> (Books, Value) {
    open((1..).zip(batches).map(|(revision, batch)| Entry::Batch(Revision(revision), batch)))
}

/// A later release may show more.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| includes(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => now == then,
    }
}

fn write_fixture(folder: &Path) {
    let mut storm = Storm::new(7);
    storm.rage(60);
    let batches = &storm.sim.store().batches;
    let (books, events) = replay(batches.clone());
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("journal"), codec::encode(&batches.iter().cloned().map(ByteBuf::from).collect::<Vec<_>>()))
        .unwrap();
    fs::write(folder.join("snapshot"), books.replica().snapshot().encode()).unwrap();
    fs::write(folder.join("shown.json"), json!({ "state": shown(&books), "events": events }).to_string()).unwrap();
}

#[test]
fn the_journal_and_the_snapshot_of_every_format_open_whole() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
    env::var_os("NEAP_NEW_FIXTURE").inspect(|name| write_fixture(&fixtures.join(name)));
    let folders: Vec<_> = fs::read_dir(fixtures).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let read = |name| fs::read(folder.join(name)).unwrap();
        let expected: Value = serde_json::from_slice(&read("shown.json")).unwrap();
        let (replayed, events) =
            replay(codec::decode::<Vec<ByteBuf>>(&read("journal")).unwrap().into_iter().map(ByteBuf::into_vec));
        assert!(includes(&json!({ "state": shown(&replayed), "events": events }), &expected), "{folder:?}");
        assert_eq!(open([Entry::Reset(Some(read("snapshot")))]).0.replica(), replayed.replica());
    }
}
