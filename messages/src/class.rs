//! Whether a container is charged to its node and queue, or runs on unused room and may be taken back.

use std::{
    fmt,
    ops::{Index, IndexMut},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::BadValue;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    #[default]
    Guaranteed,
    Opportunistic,
}

impl Class {
    pub const ALL: [Self; 2] = [Self::Guaranteed, Self::Opportunistic];
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The classes that a task's owner will take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClassChoice {
    #[default]
    Guaranteed,
    Opportunistic,
    /// The task starts in either class, and is promoted when there is room.
    Any,
}

impl ClassChoice {
    pub fn allows(self, class: Class) -> bool {
        self == Self::Any || self.best() == class
    }

    pub fn best(self) -> Class {
        match self {
            Self::Guaranteed | Self::Any => Class::Guaranteed,
            Self::Opportunistic => Class::Opportunistic,
        }
    }
}

impl FromStr for ClassChoice {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let all = [Self::Guaranteed, Self::Opportunistic, Self::Any];
        let named = all.into_iter().find(|choice| choice.to_string().eq_ignore_ascii_case(text.trim()));
        named.ok_or_else(|| BadValue::new(text, "a class", "choose from guaranteed, opportunistic and any"))
    }
}

impl fmt::Display for ClassChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A value for each class.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ByClass<T>([T; 2]);

impl<T> Index<Class> for ByClass<T> {
    type Output = T;

    fn index(&self, class: Class) -> &T {
        &self.0[class as usize]
    }
}

impl<T> IndexMut<Class> for ByClass<T> {
    fn index_mut(&mut self, class: Class) -> &mut T {
        &mut self.0[class as usize]
    }
}
