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

/// Prints a line, and ends the process if standard output cannot be written.
pub fn line(text: &str) {
    if let Err(error) = try_line(text) {
        let code = match cannot_write(&error) {
            Ok(code) => code,
            Err(failure) => {
                note(&failure.message);
                failure.exit
            }
        };
        process::exit(code.into());
    }
}

/// A reader that closes the pipe early, such as `head`, gets an exit status but no message.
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
    if as_json {
        json(&serde_json::json!({ "removed": name }));
    } else {
        line(&format!("removed {name}"));
    }
}

/// Prints a remark of neap's own, on standard error.
pub fn note(text: &str) {
    let lines: Vec<String> = text.lines().map(plain).collect();
    _ = writeln!(io::stderr(), "neap: {}", lines.join("\n"));
}

pub fn warning(text: &str) {
    note(&format!("warning: {text}"));
}

/// Spells out control characters, and those that reverse the direction of what follows.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        let changes_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || changes_direction {
            plain.extend(c.escape_default());
        } else {
            plain.push(c);
        }
    }
    plain
}

/// Prints a table. A column in which every cell is empty is left out.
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
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
