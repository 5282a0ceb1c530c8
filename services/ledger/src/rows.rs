//! For `#[serde(with = "rows")]`: a part of the ledger with an entry for each container, stored without field names.
//!
//! That makes a snapshot small, and quick to write and read. The price: in the types below it, fields can only be added, at the end and with defaults.

use neap_messages::codec;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub fn serialize<T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    let mut bytes = Vec::new();
    codec::append_row(&mut bytes, value);
    serializer.serialize_bytes(&bytes)
}

pub fn deserialize<'de, T: de::DeserializeOwned, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    codec::decode(<&[u8]>::deserialize(deserializer)?).map_err(de::Error::custom)
}
