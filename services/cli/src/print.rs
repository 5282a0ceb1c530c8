//! Printing. Users' text is never allowed to drive the terminal.

use std::{
    env,
    io::{self, IsTerminal, Write},
    process,
};

use comfy_table::{Cell, Color, Table, presets};
use neap_client::console;
use serde::Serialize;

use crate::failure::{Failure, Outcome, exit};

pub fn try_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Prints a line, and ends the process if standard output cannot be written.
pub fn line(text: &str) {
    end_unless_written(try_line(text));
}

/// As [`line`], without the end of the line.
pub fn part_of_line(text: &str) {
    end_unless_written(write!(io::stdout(), "{text}"));
}

fn end_unless_written(written: io::Result<()>) {
    if let Err(error) = written {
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
    line(&to_json(value));
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("views have only text as keys")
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
    let end = if console::is_raw() && io::stderr().is_terminal() { "\r\n" } else { "\n" };
    _ = write!(io::stderr(), "neap: {}{end}", lines.join(end));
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

/// Prints a table. A column in which every cell is empty is left out. On a terminal, states have colours.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let wants_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut table = build_table(header, rows);
    if !wants_colour {
        table.force_no_tty();
    }
    line(&table.trim_fmt());
}

/// The same as plain text.
pub fn tabulate<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    build_table(header, rows).force_no_tty().trim_fmt()
}

fn build_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Table {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let shown: Vec<usize> =
        (0..N).filter(|column| rows.is_empty() || rows.iter().any(|row| !row[*column].is_empty())).collect();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(shown.iter().map(|column| header[*column]));
    for row in &rows {
        table.add_row(shown.iter().map(|column| cell(header[*column], &row[*column])));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.style_text_only();
    table
}

fn cell(column: &str, text: &str) -> Cell {
    let cell = Cell::new(plain(text));
    match text {
        _ if column != "STATE" => cell,
        "succeeded" | "ready" => cell.fg(Color::DarkGreen),
        "failed" | "lost" => cell.fg(Color::DarkRed),
        "running" => cell.fg(Color::DarkCyan),
        "pending" | "cancelled" | "stopped" => cell,
        // It is suspended, paused, about to be preempted or being drained.
        _ => cell.fg(Color::DarkYellow),
    }
}
