//! Reads MessagePack without the product's types, so that a change to a type cannot change what a test expects.

use rmpv::Value as Packed;
use serde_json::{Value, json};

/// The content of some MessagePack. Map keys become text, and a byte string that itself holds MessagePack is unpacked.
pub fn content(bytes: &[u8]) -> Value {
    to_json(&read_whole(bytes).expect("the bytes are one MessagePack value"))
}

/// The content of a stored thing of format 1, which begins with 2 bytes of format and 8 bytes of checksum.
pub fn stored_content(bytes: &[u8]) -> Value {
    assert_eq!(bytes[..2], [0, 1], "0.1.0 reads only format 1");
    content(&bytes[10..])
}

fn read_whole(mut bytes: &[u8]) -> Option<Packed> {
    let value = rmpv::decode::read_value(&mut bytes).ok()?;
    bytes.is_empty().then_some(value)
}

fn to_json(value: &Packed) -> Value {
    match value {
        Packed::Nil => Value::Null,
        Packed::Boolean(flag) => json!(flag),
        Packed::Integer(number) => number.as_u64().map_or(json!(number.as_i64()), Value::from),
        Packed::F32(number) => json!(number),
        Packed::F64(number) => json!(number),
        Packed::String(text) => json!(text.as_str().expect("text is UTF-8")),
        Packed::Array(items) => items.iter().map(to_json).collect(),
        Packed::Map(entries) => entries.iter().map(|(key, value)| (key_text(key), to_json(value))).collect(),
        Packed::Binary(bytes) => match read_whole(bytes) {
            Some(inner @ (Packed::Array(_) | Packed::Map(_))) => json!({ "packed": to_json(&inner) }),
            _ => json!({ "bytes": bytes }),
        },
        Packed::Ext(..) => panic!("neap writes no extension types"),
    }
}

/// A key that is not text is marked, so that the number 1 and the text "1" differ.
fn key_text(key: &Packed) -> String {
    key.as_str().map_or_else(|| format!("#{key}"), str::to_owned)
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
    let released = json!({ "jobs": [{ "id": 1 }] });
    let difference = |today, new_keys| first_difference(&today, &released, new_keys);
    assert_eq!(difference(json!({ "jobs": [{}] }), NewKeys::Allowed).unwrap(), ".jobs[0].id: it is missing");
    assert_eq!(difference(json!({ "jobs": [{ "id": 2 }] }), NewKeys::Allowed).unwrap(), ".jobs[0].id: 2 in place of 1");
    assert_eq!(difference(json!({ "jobs": [] }), NewKeys::Allowed).unwrap(), ".jobs: 0 items in place of 1");

    let grown = json!({ "jobs": [{ "id": 1 }], "level": 2 });
    assert_eq!(difference(grown.clone(), NewKeys::Allowed), None);
    assert_eq!(difference(grown, NewKeys::Forbidden).unwrap(), ".level: it is new");
}
