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
