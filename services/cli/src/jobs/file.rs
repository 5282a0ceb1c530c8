//! Job files. Each key is turned into the flag of its name, so the two cannot come to differ.

use std::{collections::BTreeMap, error::Error, ffi::OsString, path::Path};

use clap::{Arg, ArgAction, CommandFactory, Parser, ValueHint};
use neap_messages::{Code, Refusal, shorten};
use neap_ops::text_file::Toml;
use toml::{Spanned, Value};

use super::options::JobOptions;

const TABLES: [&str; 3] = ["env", "node-label", "resource"];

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
    let (mut flags, mut command) = (Vec::new(), Vec::new());
    for (key, value) in &entries {
        let at_key = |problem: String| file.mistake(key.span().start, &problem);
        if file.is_header(key.span().start) {
            check_section(key.get_ref(), value).map_err(at_key)?;
        }
        if key.get_ref() == "command" {
            command = words(value).map_err(at_key)?;
        } else {
            flags.extend(as_flags(key.get_ref(), value, path).map_err(at_key)?);
            // With those before it, so that a conflict is found too.
            Keys::try_parse_from(&flags).map_err(|error| at_key(format!("{key}: {}", cause(&error))))?;
        }
    }
    let Keys { options } = Keys::try_parse_from(&flags).map_err(|error| Code::Invalid.because(cause(&error)))?;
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
        _ => Err(format!("put {} in quotes", shorten(&value.to_string(), 80))),
    }
}

fn as_flags(key: &str, value: &Value, file: &Path) -> Result<Vec<OsString>, String> {
    let keys = Keys::command();
    let known = || keys.get_arguments().filter_map(Arg::get_long);
    let arg = keys.get_arguments().find(|arg| arg.get_long() == Some(key)).ok_or_else(|| unknown(key, known()))?;
    let values: Result<Vec<String>, String> = match (value, arg.get_action()) {
        (Value::Table(table), _) if TABLES.contains(&key) => {
            let pair = |(name, value): (&String, _)| match name.contains('=') {
                true => Err(format!("the name {name:?} holds a '='")),
                false => text(value).map(|text| format!("{name}={text}")),
            };
            table.iter().map(pair).collect()
        }
        _ if TABLES.contains(&key) => Err(format!("write it as a table, like {key} = {{ name = \"value\" }}")),
        (Value::Boolean(on), ArgAction::SetTrue) => {
            return Ok(on.then(|| format!("--{key}").into()).into_iter().collect());
        }
        (_, ArgAction::SetTrue) => Err("write true or false, without quotes".into()),
        (Value::Array(values), ArgAction::Append) => values.iter().map(text).collect(),
        (Value::Array(values), _) if key == "array" => {
            values.iter().map(text).collect::<Result<Vec<_>, _>>().map(|parts| vec![parts.join(",")])
        }
        (Value::Array(_) | Value::Table(_), _) => Err("give one value".into()),
        (Value::Float(number), _) if key == "cpu" => Ok(vec![number.to_string()]),
        _ => text(value).map(|text| vec![text]),
    };
    let is_path = matches!(arg.get_value_hint(), ValueHint::AnyPath | ValueHint::DirPath);
    let flag = |value: String| {
        let value = if is_path && !matches!(&*value, "" | "-") {
            file.with_file_name("").join(value).into()
        } else {
            OsString::from(value)
        };
        [format!("--{key}=").into(), value].into_iter().collect()
    };
    Ok(values.map_err(|problem| format!("{key}: {problem}"))?.into_iter().map(flag).collect())
}

fn unknown<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> String {
    let typed = shorten(key, 80).to_lowercase();
    let likeness = known.chain(["command"]).map(|name| (strsim::jaro_winkler(&typed, name), name));
    match likeness.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(likeness, _)| *likeness > 0.75) {
        Some((_, name)) => format!("there is no key {:?}: did you mean {name:?}?", shorten(key, 80)),
        None => format!(
            "there is no key {:?}: the keys are command and the options of `neap submit --help`",
            shorten(key, 80)
        ),
    }
}

/// In TOML, all that follows a table's header belongs to that table.
fn check_section(header: &str, table: &Value) -> Result<(), String> {
    let (keys, names) = (Keys::command(), table.as_table().into_iter().flat_map(|table| table.keys()));
    let is_key = |name: &&String| *name == "command" || keys.get_arguments().any(|arg| arg.get_long() == Some(name));
    names.into_iter().find(is_key).map_or(Ok(()), |name| {
        Err(format!("{name} has become part of [{header}]: move it above that line, or if it belongs, write {header} = {{ {name} = … }}"))
    })
}

fn cause(error: &clap::Error) -> String {
    let first_line = || error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").into();
    error.source().map_or_else(first_line, ToString::to_string)
}
