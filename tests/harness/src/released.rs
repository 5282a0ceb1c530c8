//! Holding today's output against what a release left in `tests/fixtures`.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// A path in `tests/fixtures`.
pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(path)
}

/// Whether today's maps may have keys that the released ones lack.
#[derive(Clone, Copy, PartialEq)]
pub enum NewKeys {
    Allowed,
    Forbidden,
}

/// Panics with the path of the first difference.
#[track_caller]
pub fn assert_same(what: &str, today: &Value, released: &Value, new_keys: NewKeys) {
    if let Some(difference) = first_difference(today, released, new_keys) {
        panic!("{what} differs from the release at {difference}");
    }
}

/// What 0.1.0 showed, without its two known mistakes. It advised a size from a job that had not succeeded. And a queue's
/// share had each resource divided by itself, which is not what the planner gave it.
pub fn corrected(mut shown: Value) -> Value {
    match &mut shown {
        Value::Object(fields) => {
            if fields.contains_key("enough") && fields["state"] != "succeeded" {
                fields["enough"] = Value::Null;
            }
            if fields.contains_key("weight") {
                fields.remove("share");
            }
            for value in fields.values_mut() {
                *value = corrected(value.take());
            }
        }
        Value::Array(items) => {
            for item in items {
                *item = corrected(item.take());
            }
        }
        _ => {}
    }
    shown
}

fn first_difference(today: &Value, released: &Value, new_keys: NewKeys) -> Option<String> {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => {
            for (key, released) in released {
                let Some(today) = today.get(key) else { return Some(format!(".{key}: it is missing")) };
                if let Some(difference) = first_difference(today, released, new_keys) {
                    return Some(format!(".{key}{difference}"));
                }
            }
            match new_keys {
                NewKeys::Allowed => None,
                NewKeys::Forbidden => {
                    today.keys().find(|key| !released.contains_key(*key)).map(|key| format!(".{key}: it is new"))
                }
            }
        }
        (Value::Array(today), Value::Array(released)) => {
            for (index, (today, released)) in today.iter().zip(released).enumerate() {
                if let Some(difference) = first_difference(today, released, new_keys) {
                    return Some(format!("[{index}]{difference}"));
                }
            }
            (today.len() != released.len()).then(|| format!(": {} items in place of {}", today.len(), released.len()))
        }
        _ => (today != released).then(|| format!(": {today} in place of {released}")),
    }
}

#[test]
fn a_lost_changed_or_new_part_is_found_and_named() {
    use serde_json::json;

    let released = json!({ "jobs": [{ "id": 1 }] });
    let difference = |today, new_keys| first_difference(&today, &released, new_keys);
    assert_eq!(difference(json!({ "jobs": [{}] }), NewKeys::Allowed).unwrap(), ".jobs[0].id: it is missing");
    assert_eq!(difference(json!({ "jobs": [{ "id": 2 }] }), NewKeys::Allowed).unwrap(), ".jobs[0].id: 2 in place of 1");
    assert_eq!(difference(json!({ "jobs": [] }), NewKeys::Allowed).unwrap(), ".jobs: 0 items in place of 1");

    let grown = json!({ "jobs": [{ "id": 1 }], "level": 2 });
    assert_eq!(difference(grown.clone(), NewKeys::Allowed), None);
    assert_eq!(difference(grown, NewKeys::Forbidden).unwrap(), ".level: it is new");
}
