//! Job files. Each key is turned into the flag of its name, so keys and flags cannot drift apart.

use std::{collections::BTreeMap, error::Error, ffi::OsString, path::Path};

use clap::{Arg, ArgAction, CommandFactory, Parser, ValueHint};
use neap_messages::{Code, Refusal, shorten};
use neap_ops::text_file::Toml;
use toml::{Spanned, Value};

use super::options::JobOptions;

/// The keys whose value is a table.
const TABLES: [&str; 3] = ["env", "node-label", "resource"];
/// How much of a wrong key or value is quoted in an error.
const BYTES_QUOTED: usize = 80;
/// A known key is suggested for a wrong one if their Jaro-Winkler similarity is above this.
const SIMILAR_ENOUGH: f64 = 0.75;

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Keys {
    #[command(flatten)]
    options: JobOptions,
}

/// Returns the options and the command.
pub fn read(path: &Path) -> Result<(JobOptions, Vec<String>), Refusal> {
    let file = Toml::read(path)?;
    let mut entries: Vec<_> = file.parse::<BTreeMap<Spanned<String>, Value>>()?.into_iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut flags = Vec::new();
    let mut command = Vec::new();
    for (key, value) in &entries {
        let at_key = |problem: String| file.mistake(key.span().start, &problem);
        if file.is_header(key.span().start) {
            check_section(key.get_ref(), value).map_err(at_key)?;
        }
        if key.get_ref() == "command" {
            command = words(value).map_err(at_key)?;
        } else {
            flags.extend(as_flags(key.get_ref(), value, path).map_err(at_key)?);
            // All the flags so far are parsed, so that a conflict between two keys is reported at the later one.
            Keys::try_parse_from(&flags).map_err(|error| at_key(format!("{key}: {}", cause(&error))))?;
        }
    }
    let Keys { mut options } = Keys::try_parse_from(&flags).map_err(|error| Code::Invalid.because(cause(&error)))?;
    options.image.make_relative_to(&path.with_file_name(""));
    Ok((options, command))
}

fn words(value: &Value) -> Result<Vec<String>, String> {
    let advice = r#"write command as a list, like ["gzip", "-k", "a file"], or for a shell, ["sh", "-c", "…"]"#;
    let word = |value: &Value| text(value).map_err(|problem| format!("command: {problem}"));
    value.as_array().ok_or(advice)?.iter().map(word).collect()
}

/// A number with a point is refused where it is passed on as text, since 3.10 would become 3.1.
fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(_) | Value::Boolean(_) => Ok(value.to_string()),
        _ => Err(format!("put {} in quotes", shorten(&value.to_string(), BYTES_QUOTED))),
    }
}

fn as_flags(key: &str, value: &Value, file: &Path) -> Result<Vec<OsString>, String> {
    let keys = Keys::command();
    let arg = keys.get_arguments().find(|arg| arg.get_long() == Some(key)).ok_or_else(|| unknown(key))?;
    if matches!(arg.get_action(), ArgAction::SetTrue) {
        return match value {
            Value::Boolean(true) => Ok(vec![format!("--{key}").into()]),
            Value::Boolean(false) => Ok(Vec::new()),
            _ => Err(format!("{key}: write true or false, without quotes")),
        };
    }
    let takes_path = matches!(arg.get_value_hint(), ValueHint::AnyPath | ValueHint::DirPath);
    let mut flags = Vec::new();
    for value in flag_values(key, value, arg).map_err(|problem| format!("{key}: {problem}"))? {
        let mut flag = OsString::from(format!("--{key}="));
        if takes_path && !matches!(value.as_str(), "" | "-") {
            // A path is relative to the job file.
            flag.push(file.with_file_name("").join(value));
        } else {
            flag.push(value);
        }
        flags.push(flag);
    }
    Ok(flags)
}

/// Returns one value for each time that the key's flag is to be given.
fn flag_values(key: &str, value: &Value, arg: &Arg) -> Result<Vec<String>, String> {
    if TABLES.contains(&key) {
        let Value::Table(table) = value else {
            return Err(format!("write it as a table, like {key} = {{ name = \"value\" }}"));
        };
        return table.iter().map(|(name, value)| pair(name, value)).collect();
    }
    match value {
        Value::Array(values) if matches!(arg.get_action(), ArgAction::Append) => values.iter().map(text).collect(),
        Value::Array(values) if key == "array" => {
            let parts: Vec<String> = values.iter().map(text).collect::<Result<_, _>>()?;
            Ok(vec![parts.join(",")])
        }
        Value::Array(_) | Value::Table(_) => Err("give one value".into()),
        Value::Datetime(time) if key == "not-before" => Ok(vec![time.to_string()]),
        Value::Float(number) if key == "cpu" => Ok(vec![number.to_string()]),
        _ => Ok(vec![text(value)?]),
    }
}

fn pair(name: &str, value: &Value) -> Result<String, String> {
    if name.contains('=') {
        return Err(format!("the name {name:?} holds a '='"));
    }
    Ok(format!("{name}={}", text(value)?))
}

fn known_keys() -> Vec<String> {
    let keys = Keys::command();
    keys.get_arguments().filter_map(Arg::get_long).chain(["command"]).map(String::from).collect()
}

fn unknown(key: &str) -> String {
    let key = shorten(key, BYTES_QUOTED);
    let typed = key.to_lowercase();
    if ["stdin", "tty", "tag", "group"].contains(&typed.as_str()) {
        return format!("there is no key {key:?}: give --{typed} on the command line");
    }
    let similarity = |known: &str| strsim::jaro_winkler(&typed, known);
    match known_keys().into_iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(nearest) if similarity(&nearest) > SIMILAR_ENOUGH => {
            format!("there is no key {key:?}: did you mean {nearest:?}?")
        }
        _ => format!("there is no key {key:?}: the keys are command and the options of `neap submit --help`"),
    }
}

/// Catches a job's key that was written below a table's header. In TOML, all that follows a header belongs to its table.
fn check_section(header: &str, table: &Value) -> Result<(), String> {
    let Value::Table(table) = table else { return Ok(()) };
    let known = known_keys();
    match table.keys().find(|name| known.contains(name)) {
        Some(name) => Err(format!(
            "{name} has become part of [{header}]: move it above that line, or if it belongs, write {header} = {{ {name} = … }}"
        )),
        None => Ok(()),
    }
}

/// Returns what is wrong, without clap's usage text.
fn cause(error: &clap::Error) -> String {
    match error.source() {
        Some(source) => source.to_string(),
        None => error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").into(),
    }
}
