//! The values of `--export`, `--signal` and `--open-mode`.

use std::{collections::BTreeMap, env, str::FromStr};

use clap::ValueEnum;
use neap_messages::{Millis, Signal};

use crate::syntax::digits;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OpenMode {
    #[value(alias = "a")]
    Append,
    #[value(alias = "t")]
    Truncate,
}

/// Which variables go along.
#[derive(Clone)]
pub struct Export {
    pub all: bool,
    /// Those that were named, each with its value.
    pub named: BTreeMap<String, String>,
    /// The option as it was given.
    pub text: String,
}

impl FromStr for Export {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut export = Self { all: false, named: BTreeMap::new(), text: text.into() };
        let mut quote = None;
        let is_separator = |c: char| {
            if quote == Some(c) {
                quote = None;
            } else if quote.is_none() && matches!(c, '"' | '\'') {
                quote = Some(c);
            }
            c == ',' && quote.is_none()
        };
        for entry in text.split(is_separator) {
            match entry.split_once('=') {
                Some(("", _)) => return Err("write each variable as NAME or NAME=VALUE".into()),
                Some((name, value)) => _ = export.named.insert(name.into(), value.into()),
                None if entry.eq_ignore_ascii_case("ALL") => export.all = true,
                None if ["NONE", "NIL", ""].contains(&entry.to_ascii_uppercase().as_str()) => {}
                None => export.named.extend(env::var(entry).ok().map(|value| (entry.into(), value))),
            }
        }
        Ok(export)
    }
}

/// A signal before the time limit, written `[B:]SIGNAL[@SECONDS]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Warning {
    pub signal: Signal,
    pub before: Millis,
    /// It is for the batch script. Otherwise it is for the steps.
    pub is_for_script: bool,
}

impl FromStr for Warning {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const DEFAULT_SECONDS: &str = "60";
        let advice = "write it like USR1@60 or B:USR1@60";
        let (flags, rest) = text.split_once(':').unwrap_or(("", text));
        // R is for the end of a reservation, and neap has none of those.
        let flags = flags.to_ascii_uppercase();
        if !flags.chars().all(|flag| matches!(flag, 'B' | 'R')) {
            return Err(advice.into());
        }
        let (signal, seconds) = rest.split_once('@').unwrap_or((rest, DEFAULT_SECONDS));
        Ok(Self {
            signal: signal.parse().map_err(|error| format!("{error}"))?,
            before: Millis::secs(digits::<u16>(seconds).ok_or(advice)?.into()),
            is_for_script: flags.contains('B'),
        })
    }
}
