//! `KEY=VALUE` on the command line.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use neap_messages::BadValue;

#[derive(Clone)]
pub struct Pair<K, V>(pub K, pub V);

impl<K: FromStr<Err = BadValue>, V: FromStr<Err: Display>> FromStr for Pair<K, V> {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |advice: &dyn Display| BadValue::new(text, "a name with a value", advice.to_string());
        let (key, value) = text.split_once('=').ok_or_else(|| bad(&"write it like gpu=2 or zone=east"))?;
        Ok(Self(key.trim().parse()?, value.trim().parse().map_err(|error| bad(&error))?))
    }
}

/// Collects the pairs into a map. Of two pairs with the same key, the later one counts.
pub fn table<K: Ord + Clone, V: Clone, T>(pairs: &[Pair<K, V>], convert: impl Fn(V) -> T) -> BTreeMap<K, T> {
    pairs.iter().cloned().map(|Pair(key, value)| (key, convert(value))).collect()
}

/// A value, or `none` or nothing to take one away.
#[derive(Clone, Copy)]
pub struct OrNone<T>(pub Option<T>);

impl<T: FromStr> FromStr for OrNone<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        if matches!(text, "" | "none") { Ok(Self(None)) } else { text.parse().map(|value| Self(Some(value))) }
    }
}
