//! Reading a table whose first line names its columns, with commas, semicolons or tabs between the cells.

use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use neap_messages::{Code, Refusal, shorten};

use crate::text_file;

const FILE_BYTES: usize = 256 << 20;
const LARGEST_NUMBER: f64 = 1e12;

/// Reads the file, and has `parse` make sense of its text. A problem is reported with the file's name.
pub fn read_file<T>(path: &Path, parse: fn(&str) -> Result<T, String>) -> Result<T, Refusal> {
    let text = text_file::read(path, FILE_BYTES)?;
    parse(&text).map_err(|problem| Code::Invalid.because(format!("{}: {problem}", path.display())))
}

pub struct Table {
    text: String,
    delimiter: u8,
    header: StringRecord,
}

/// Where one column is.
#[derive(Clone, Copy)]
pub struct Column {
    pub name: &'static str,
    position: usize,
}

impl Table {
    pub fn new(text: &str) -> Result<Self, String> {
        // The csv crate gets line numbers wrong unless every line ends in a bare line feed.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let delimiter = text.trim_start().bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
        let header = rows(&text, delimiter).next().ok_or("the file is empty")??;
        Ok(Self { text, delimiter, header })
    }

    pub fn find(&self, name: &'static str) -> Result<Option<Column>, String> {
        let mut found = self.header.iter().enumerate().filter(|(_, title)| title.eq_ignore_ascii_case(name));
        match (found.next(), found.next()) {
            (Some(_), Some(_)) => Err(format!("there are two columns named {name}")),
            (first, _) => Ok(first.map(|(position, _)| Column { name, position })),
        }
    }

    /// Finds each of these columns, all of which the table must have.
    pub fn columns<const N: usize>(&self, names: [&'static str; N]) -> Result<[Column; N], String> {
        let mut columns = names.map(|name| Column { name, position: 0 });
        for column in &mut columns {
            *column = self.find(column.name)?.ok_or_else(|| {
                format!(
                    "there is no column named {}: the first line must name {}, but is {:?}",
                    column.name,
                    names.join(", "),
                    shorten(&self.header.iter().collect::<Vec<_>>().join(","), 100)
                )
            })?;
        }
        Ok(columns)
    }

    /// Calls `take` for each row after the header. A problem is reported with its line.
    pub fn for_each_row(&self, mut take: impl FnMut(&StringRecord) -> Result<(), String>) -> Result<(), String> {
        for row in rows(&self.text, self.delimiter).skip(1) {
            let row = row?;
            let at = |problem| format!("line {}: {problem}", row.position().map_or(0, csv::Position::line));
            if row.iter().skip(self.header.len()).any(|cell| !cell.is_empty()) {
                return Err(at("it has more cells than the header; is a number written with a comma?".into()));
            }
            take(&row).map_err(at)?;
        }
        Ok(())
    }
}

/// The rows that are not blank.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Result<StringRecord, String>> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes());
    let rows = reader.into_records().map(|row| row.map_err(|error| error.to_string()));
    rows.filter(|row| !row.as_ref().is_ok_and(|row| row.iter().all(str::is_empty)))
}

impl Column {
    pub fn text(self, row: &StringRecord) -> Result<&str, String> {
        row.get(self.position).filter(|cell| !cell.is_empty()).ok_or_else(|| format!("{} is empty", self.name))
    }

    pub fn number(self, row: &StringRecord) -> Result<f64, String> {
        let text = self.text(row)?;
        let number = text.parse().ok().filter(|number| (0.0..=LARGEST_NUMBER).contains(number));
        number.ok_or_else(|| self.is_not(text, "a plain number of 0 or more"))
    }

    /// The complaint that this column's `text` is not what was `expected`.
    pub fn is_not(self, text: &str, expected: &str) -> String {
        format!("{} is {:?}, which is not {expected}", self.name, shorten(text, 40))
    }
}
