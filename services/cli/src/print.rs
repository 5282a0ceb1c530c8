//! Printing. Users' text is never allowed to drive the terminal.

use std::{
    io::{self, Write},
    process,
};

use comfy_table::{Table, presets};
use serde::Serialize;

use crate::failure::{Failure, Outcome, exit};

pub fn try_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Ends the process if nobody can be printed to.
pub fn line(text: &str) {
    if let Err(error) = try_line(text) {
        let code = cannot_write(&error).inspect_err(|failure| note(&failure.message)).unwrap_or(exit::BROKEN);
        process::exit(code.into());
    }
}

/// A reader that has seen enough, such as `head`, is no error to talk about.
pub fn cannot_write(error: &io::Error) -> Outcome {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(exit::BROKEN_PIPE),
        _ => Err(Failure::broken(format!("cannot write the output: {error}"))),
    }
}

pub fn json(value: &impl Serialize) {
    line(&serde_json::to_string(value).expect("views have only text as keys"));
}

pub fn removed(as_json: bool, name: &str) {
    if as_json { json(&serde_json::json!({ "removed": name })) } else { line(&format!("removed {name}")) }
}

/// neap's own remarks go to standard error.
pub fn note(text: &str) {
    let lines: Vec<String> = text.lines().map(plain).collect();
    _ = writeln!(io::stderr(), "neap: {}", lines.join("\n"));
}

pub fn warning(text: &str) {
    note(&format!("warning: {text}"));
}

/// Spells out control characters, and those that reverse the direction of what follows.
pub fn plain(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A column in which every cell is empty is left out.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    line(&tabulate(header, rows));
}

pub fn tabulate<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let shown: Vec<usize> =
        (0..N).filter(|column| rows.is_empty() || rows.iter().any(|row| !row[*column].is_empty())).collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(shown.iter().map(|column| header[*column]));
    table.add_rows(rows.iter().map(|row| shown.iter().map(|column| plain(&row[*column])).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
