//! Journals and snapshots of 0.1.0, and the events and views that 0.1.0 derived from them.

use std::{collections::BTreeSet, fs, io::Read, sync::LazyLock};

use flate2::read::GzDecoder;
use neap_admin::Views;
use neap_harness::released::{NewKeys, assert_same, corrected, fixture};
use neap_ledger::Replica;
use neap_messages::{JobId, Revision, codec, command::Caller, event::Event, journal::Entry};
use serde::Deserialize;
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use super::{fixtures_in, generic::stored_content};

const RELEASED_RECORD_KINDS: usize = 41;

#[derive(Deserialize)]
struct Journal {
    name: String,
    batches: Vec<ByteBuf>,
    /// As JSON.
    events: String,
    points: Vec<Point>,
}

/// The state after one batch.
#[derive(Deserialize)]
struct Point {
    revision: usize,
    snapshot: ByteBuf,
    /// As JSON.
    views: String,
}

static JOURNALS: LazyLock<Vec<Journal>> = LazyLock::new(|| {
    let mut journals = Vec::new();
    for path in fixtures_in("0.1.0/journals") {
        let mut bytes = Vec::new();
        GzDecoder::new(fs::File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
        journals.extend(codec::decode::<Vec<Journal>>(&bytes).unwrap());
    }
    journals
});

impl Journal {
    /// Feeds the views the batches that they lack, up to `revision`, and returns the events of those batches.
    fn replay(&self, views: &mut Views, revision: usize) -> Vec<Event> {
        let mut events = Vec::new();
        for index in views.replica().revision().0 as usize..revision {
            let entry = Entry::Batch(Revision(index as u64 + 1), self.batches[index].to_vec());
            events.extend(views.follow(&entry).unwrap_or_else(|error| panic!("{}: {error}", self.name)).events);
        }
        events
    }
}

impl Point {
    fn entry(&self) -> Entry {
        Entry::Reset(Some(self.snapshot.to_vec()))
    }

    fn open(&self) -> Views {
        let mut views = empty_books();
        views.follow(&self.entry()).unwrap();
        views
    }
}

fn empty_books() -> Views {
    Views::new(neap_admin::Settings::default())
}

/// Calls `check` at each point of each journal, with a name for the point and the views replayed up to it.
fn for_each_point(check: impl Fn(&str, &Point, &Views)) {
    for journal in JOURNALS.iter() {
        let mut replayed = empty_books();
        for point in &journal.points {
            journal.replay(&mut replayed, point.revision);
            check(&format!("{} after batch {}", journal.name, point.revision), point, &replayed);
        }
    }
}

fn views(views: &Views) -> Value {
    let operator = Caller { name: "user".parse().unwrap(), operator: true };
    let jobs = views.ledger().jobs().values();
    let jobs: Vec<_> = jobs.map(|job| views.tasks(&operator, job, &Default::default())).collect();
    let asks: Vec<_> = views.queue_views().keys().map(|queue| views.asks(queue, JobId::default())).collect();
    let nodes = views.nodes(&Default::default());
    json!({ "jobs": jobs, "nodes": nodes, "queues": views.queues(None), "asks": asks, "overview": views.overview() })
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

#[test]
fn the_released_journals_hold_every_kind_of_record() {
    let mut kinds = BTreeSet::new();
    for batch in JOURNALS.iter().flat_map(|journal| &journal.batches) {
        for record in stored_content(batch)["records"]["packed"].as_array().unwrap() {
            // A record is its kind alone, or a map from its kind to its fields.
            match record {
                Value::String(kind) => kinds.insert(kind.clone()),
                record => kinds.insert(record.as_object().unwrap().keys().next().unwrap().clone()),
            };
        }
    }
    assert_eq!(kinds.len(), RELEASED_RECORD_KINDS, "{kinds:?}");
}

#[test]
fn a_released_journal_gives_the_released_events() {
    for journal in JOURNALS.iter() {
        let events = journal.replay(&mut empty_books(), journal.batches.len());
        assert_same(&journal.name, &json!(events), &parse(&journal.events), NewKeys::Forbidden);
    }
}

#[test]
fn a_released_journal_gives_the_released_views() {
    for_each_point(|name, point, replayed| {
        assert_same(name, &views(replayed), &corrected(parse(&point.views)), NewKeys::Allowed)
    });
}

#[test]
fn a_released_snapshot_equals_the_replay_up_to_it() {
    for_each_point(|name, point, replayed| {
        assert_eq!(point.open().replica(), replayed.replica(), "{name}");

        let mut without_archive = Replica::default();
        without_archive.absorb(&point.entry()).unwrap();
        assert_eq!(without_archive.ledger(), replayed.ledger(), "{name}");
    });
}

#[test]
fn a_released_journal_goes_on_from_a_released_snapshot() {
    for journal in JOURNALS.iter() {
        let released = parse(&journal.events);
        let point = &journal.points[journal.points.len() / 2];
        let mut views = point.open();
        let later_events = json!(released.as_array().unwrap()[views.ledger().last_event().0 as usize..]);
        let events = journal.replay(&mut views, journal.batches.len());
        assert_same(&journal.name, &json!(events), &later_events, NewKeys::Forbidden);
    }
}

/// After a rollback, 0.1.0 starts from a snapshot that today's admin took.
#[test]
fn a_snapshot_of_a_released_journal_has_the_released_content() {
    for_each_point(|name, point, replayed| {
        let released = stored_content(&point.snapshot);
        for views in [replayed, &point.open()] {
            assert_same(name, &stored_content(&views.replica().snapshot().encode()), &released, NewKeys::Forbidden);
        }
    });
}

#[test]
fn the_journal_and_the_snapshot_in_the_folder_format_1_open_whole() {
    let read = |name| fs::read(fixture("format-1").join(name)).unwrap();
    let batches: Vec<ByteBuf> = codec::decode(&read("journal")).unwrap();
    let end = Point { revision: batches.len(), snapshot: read("snapshot").into(), views: String::new() };
    let journal = Journal { name: "format-1".into(), batches, events: String::new(), points: Vec::new() };

    let mut replayed = empty_books();
    let events = journal.replay(&mut replayed, end.revision);
    let shown = json!({ "state": views(&replayed), "events": events });
    assert_same(
        &journal.name,
        &shown,
        &corrected(serde_json::from_slice(&read("shown.json")).unwrap()),
        NewKeys::Allowed,
    );
    assert_eq!(end.open().replica(), replayed.replica());
}
