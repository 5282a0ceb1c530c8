//! Sets of task indices.

mod notation;

use std::{
    borrow::Cow,
    hash::{Hash, Hasher},
};

use roaring::RoaringBitmap;
use schemars::JsonSchema;

pub(crate) use self::notation::with_budget;
use crate::TaskIndex;

/// A roaring bitmap allocates a block for each this many numbers, if it has any of them.
const BLOCK: u32 = 1 << 16;

/// A set of task indices. As long as they come in runs, it is small in memory and on the wire, however many they are.
#[derive(Clone, Default, JsonSchema)]
#[schemars(with = "String", description = r#"Task indices, like "1-100,200-300:10""#)]
pub struct Indices(Set);

#[derive(Clone)]
enum Set {
    /// Most jobs have one task, and none of their sets then allocates.
    Small(Option<u32>),
    /// It may have become as small as the other kind.
    Large(Box<RoaringBitmap>),
}

impl Default for Set {
    fn default() -> Self {
        Self::Small(None)
    }
}

impl Indices {
    pub fn single(index: TaskIndex) -> Self {
        Self(Set::Small(Some(index.0)))
    }

    pub fn len(&self) -> u64 {
        match &self.0 {
            Set::Small(index) => index.is_some().into(),
            Set::Large(bitmap) => bitmap.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        match &self.0 {
            Set::Small(index) => index.is_none(),
            Set::Large(bitmap) => bitmap.is_empty(),
        }
    }

    pub fn contains(&self, index: TaskIndex) -> bool {
        match &self.0 {
            Set::Small(only) => *only == Some(index.0),
            Set::Large(bitmap) => bitmap.contains(index.0),
        }
    }

    pub fn insert(&mut self, index: TaskIndex) -> bool {
        match &mut self.0 {
            Set::Small(only @ None) => {
                *only = Some(index.0);
                true
            }
            Set::Small(Some(only)) if *only == index.0 => false,
            Set::Small(Some(only)) => {
                self.0 = Set::Large(Box::new(RoaringBitmap::from([*only, index.0])));
                true
            }
            Set::Large(bitmap) => bitmap.insert(index.0),
        }
    }

    pub fn remove(&mut self, index: TaskIndex) -> bool {
        match &mut self.0 {
            Set::Small(only) => only.take_if(|only| *only == index.0).is_some(),
            Set::Large(bitmap) => bitmap.remove(index.0),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = TaskIndex> + '_ {
        self.iter_from(TaskIndex(0))
    }

    pub fn iter_from(&self, first: TaskIndex) -> impl Iterator<Item = TaskIndex> + '_ {
        let (only, many) = match &self.0 {
            Set::Small(only) => (only.filter(|only| *only >= first.0), None),
            Set::Large(bitmap) => (None, Some(bitmap.range(first.0..))),
        };
        only.into_iter().chain(many.into_iter().flatten()).map(TaskIndex)
    }

    pub fn add_all(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (_, Set::Small(None)) => {}
            (_, Set::Small(Some(index))) => _ = self.insert(TaskIndex(*index)),
            (Set::Large(bitmap), Set::Large(added)) => **bitmap |= &**added,
            (Set::Small(only), Set::Large(added)) => {
                let mut all = added.clone();
                all.extend(*only);
                self.0 = Set::Large(all);
            }
        }
    }

    pub fn remove_all(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (_, Set::Small(None)) => {}
            (_, Set::Small(Some(index))) => _ = self.remove(TaskIndex(*index)),
            (Set::Large(bitmap), Set::Large(removed)) => **bitmap -= &**removed,
            (Set::Small(only), Set::Large(removed)) => _ = only.take_if(|only| removed.contains(*only)),
        }
    }

    #[must_use]
    pub fn common(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            (Set::Small(only), _) => Self(Set::Small(only.filter(|only| other.contains(TaskIndex(*only))))),
            (Set::Large(_), Set::Small(_)) => other.common(self),
            (Set::Large(one), Set::Large(other)) => Self::from_bitmap(&**one & &**other),
        }
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Set::Large(one), Set::Large(other)) => one.is_subset(other),
            _ => self.iter().all(|index| other.contains(index)),
        }
    }

    fn from_bitmap(bitmap: RoaringBitmap) -> Self {
        if bitmap.len() <= 1 { Self(Set::Small(bitmap.min())) } else { Self(Set::Large(Box::new(bitmap))) }
    }

    fn as_bitmap(&self) -> Cow<'_, RoaringBitmap> {
        match &self.0 {
            Set::Small(only) => Cow::Owned(only.iter().collect()),
            Set::Large(bitmap) => Cow::Borrowed(bitmap),
        }
    }

    /// Roughly the most memory that the set takes. It depends only on the indices, and not on how the set was built.
    pub fn weight(&self) -> u64 {
        const BYTES_PER_BLOCK: u64 = 100;
        const BYTES_OF_A_FULL_BLOCK: u64 = 8192;
        let bitmap = self.as_bitmap();
        let mut blocks = 0;
        let mut next = bitmap.min();
        while let Some(index) = next {
            blocks += 1;
            next = (index | (BLOCK - 1)).checked_add(1).and_then(|start| bitmap.range(start..).next());
        }
        let is_one_run = bitmap.min().zip(bitmap.max()).is_none_or(|(min, max)| u64::from(max - min) + 1 == self.len());
        let scattered = if is_one_run { 0 } else { (2 * self.len()).min(blocks * BYTES_OF_A_FULL_BLOCK) };
        blocks * BYTES_PER_BLOCK + scattered
    }
}

impl PartialEq for Indices {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.is_subset(other)
    }
}

impl Eq for Indices {}

/// This takes a run of consecutive indices in one step, however long it is.
impl Hash for Indices {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let bitmap = self.as_bitmap();
        let mut rest = bitmap.iter();
        while let Some(run) = rest.next_range() {
            run.into_inner().hash(state);
        }
    }
}

impl FromIterator<TaskIndex> for Indices {
    fn from_iter<I: IntoIterator<Item = TaskIndex>>(indices: I) -> Self {
        Self::from_bitmap(indices.into_iter().map(|index| index.0).collect())
    }
}
