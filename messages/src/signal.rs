//! Signals, by name.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{BadValue, text};

/// Linux's signals from 1 up, without their `SIG`.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

/// One of the standard signals. It is written like `SIGUSR1`, and is also read from `usr1` or `10`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema, Hash)]
#[schemars(with = "String", description = r#"A signal, like "SIGUSR1""#)]
pub struct Signal(u8);

impl Signal {
    pub fn from_number(number: i32) -> Option<Self> {
        let number = u8::try_from(number).ok()?;
        (1..=NAMES.len()).contains(&number.into()).then_some(Self(number))
    }

    pub fn number(self) -> i32 {
        self.0.into()
    }

    /// Whether a program can have a handler for it.
    pub fn can_be_caught(self) -> bool {
        !matches!(self.short_name(), "KILL" | "STOP")
    }

    /// The name of any signal that has ended a process. A real-time signal has only its number.
    pub fn describe(number: i32) -> String {
        Self::from_number(number).map_or(format!("signal {number}"), |signal| signal.to_string())
    }

    fn short_name(self) -> &'static str {
        NAMES[usize::from(self.0) - 1]
    }
}

impl FromStr for Signal {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let typed = text.trim().to_ascii_uppercase();
        let name = typed.strip_prefix("SIG").unwrap_or(&typed);
        let number = match NAMES.iter().position(|known| *known == name) {
            Some(position) => Some(position as i32 + 1),
            None => typed.parse().ok(),
        };
        let advice = "write it like USR1, SIGUSR1 or 10; `kill -l` lists them, up to 31";
        number.and_then(Self::from_number).ok_or_else(|| BadValue::new(text, "a signal", advice))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SIG{}", self.short_name())
    }
}

impl Serialize for Signal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        text::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Signal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text::deserialize(deserializer)
    }
}
