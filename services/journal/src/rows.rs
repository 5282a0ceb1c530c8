//! A map whose values are stored without their field names.

use std::{collections::BTreeMap, marker::PhantomData};

use neap_messages::codec::{self, DecodeError};
use serde::{Deserialize, Serialize, Serializer, de::DeserializeOwned};

/// A map with an entry for each container or task, encoded with every struct as a *row*: a list of its fields.
///
/// That makes a snapshot small, and quick to write and read. The price is that a reader refuses a row with more fields
/// than it knows, so a type that is stored as a row cannot change within a format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Rows<K, V> {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    #[serde(skip)]
    entries: PhantomData<(K, V)>,
}

impl<K: Serialize + DeserializeOwned + Ord, V: Serialize + DeserializeOwned> Rows<K, V> {
    /// Encodes the entries one at a time, so that they need never be in memory together.
    pub fn encode(entries: impl Iterator<Item = (K, V)>) -> Self {
        let mut bytes = Vec::new();
        rmp_serde::Serializer::new(&mut bytes).collect_map(entries).expect("writing to memory cannot fail");
        Self { bytes, entries: PhantomData }
    }

    pub fn decode(&self) -> Result<BTreeMap<K, V>, DecodeError> {
        codec::decode(&self.bytes)
    }
}
