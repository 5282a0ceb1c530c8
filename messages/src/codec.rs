//! Bytes on the wire: MessagePack with named fields, or JSON for people and their tools.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{indices, limits, shorten};

const USUAL_MESSAGE_BYTES: usize = 512;
/// In MessagePack, this byte begins an array whose length follows in four bytes, big-endian.
const ARRAY_32: u8 = 0xdd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    MessagePack,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    // serde quotes the offending value, which may be most of the message.
    fn new(format: &str, cause: impl ToString) -> Self {
        Self(format!("bad {format}: {}", shorten(&cause.to_string(), limits::NOTE_BYTES)))
    }
}

impl Format {
    /// The format that `Content-Type` names. Without the header, a body that is empty or starts with `{` is JSON.
    pub fn of(content_type: Option<&str>, body: &[u8]) -> Self {
        let json = match content_type {
            Some(name) => name.contains("json"),
            None => body.is_empty() || without_byte_order_mark(body).trim_ascii_start().starts_with(b"{"),
        };
        if json { Self::Json } else { Self::MessagePack }
    }

    pub fn encode<T: Serialize + ?Sized>(self, value: &T) -> Vec<u8> {
        match self {
            Self::MessagePack => encode(value),
            Self::Json => serde_json::to_vec(value).expect("messages have only text as keys"),
        }
    }

    /// Decodes a message from outside, whose sets of indices are held to [`limits::STEPPED_INDICES`].
    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, DecodeError> {
        indices::with_budget(|| match self {
            Self::MessagePack => decode(bytes),
            Self::Json => {
                serde_json::from_slice(without_byte_order_mark(bytes)).map_err(|error| DecodeError::new("JSON", error))
            }
        })
    }
}

/// Some editors begin a file with a byte order mark.
fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_MESSAGE_BYTES);
    append(&mut bytes, value);
    bytes
}

pub fn append<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) {
    rmp_serde::encode::write_named(bytes, value).expect("writing to memory cannot fail");
}

/// Appends a value as a *row*: without field names. This is only for what is stored by the million, because a row's
/// fields can never be reordered, and a reader refuses a row that has more fields than it knows.
pub fn append_row<T: Serialize>(bytes: &mut Vec<u8>, value: &T) {
    rmp_serde::encode::write(bytes, value).expect("writing to memory cannot fail");
}

/// Decodes MessagePack, whether it has field names or is a row.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(limits::DEPTH);
    T::deserialize(&mut deserializer).map_err(|error| DecodeError::new("MessagePack", error))
}

/// A list that is encoded as it grows. Its bytes decode as a `Vec`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct List(#[serde(with = "serde_bytes")] Vec<u8>);

impl Default for List {
    fn default() -> Self {
        Self(vec![ARRAY_32, 0, 0, 0, 0])
    }
}

impl List {
    /// `append` adds one value to the bytes.
    pub fn push(&mut self, append: impl FnOnce(&mut Vec<u8>)) {
        let length = self.0[1..].first_chunk_mut().expect("a list begins with its length");
        *length = (u32::from_be_bytes(*length) + 1).to_be_bytes();
        append(&mut self.0);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}
