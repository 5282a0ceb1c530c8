//! Resources other than CPU and memory.

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    ops::{Deref, DerefMut},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::ResourceName;

type Counts = BTreeMap<ResourceName, u64>;

/// Counts by resource name. The map is boxed so that it takes one word while it is empty: nearly all are, and each
/// container has six of them.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(from = "Counts")]
#[schemars(with = "Counts", inline)]
#[allow(clippy::box_collection, reason = "the map itself takes three words")]
pub struct Counted(Option<Box<Counts>>);

impl Counted {
    pub const NONE: Self = Self(None);
}

impl Deref for Counted {
    type Target = Counts;

    fn deref(&self) -> &Counts {
        static EMPTY: Counts = Counts::new();
        self.0.as_deref().unwrap_or(&EMPTY)
    }
}

impl DerefMut for Counted {
    fn deref_mut(&mut self) -> &mut Counts {
        self.0.get_or_insert_default()
    }
}

impl PartialEq for Counted {
    fn eq(&self, other: &Self) -> bool {
        (self.is_empty() && other.is_empty()) || **self == **other
    }
}

impl Eq for Counted {}

impl Hash for Counted {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Counts::hash(self, state);
    }
}

impl From<Counts> for Counted {
    fn from(counts: Counts) -> Self {
        if counts.is_empty() { Self::NONE } else { Self(Some(Box::new(counts))) }
    }
}

impl FromIterator<(ResourceName, u64)> for Counted {
    fn from_iter<I: IntoIterator<Item = (ResourceName, u64)>>(counts: I) -> Self {
        Counts::from_iter(counts).into()
    }
}

impl Serialize for Counted {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (**self).serialize(serializer)
    }
}
