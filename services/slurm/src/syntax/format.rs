//! The output formats of `squeue` and `sinfo`: `--format '%.18i %t'`, and `--Format JobID:.18,StateCompact`.

use super::digits;
use crate::{failure::Failure, print};

/// The width of a column of `--Format` that names none.
const DEFAULT_WIDTH: usize = 20;
/// The least width of a column that fits itself to its texts.
const NARROWEST: usize = 9;

/// Something that can be printed about a row of the type `T`.
pub struct Field<T> {
    /// Its letter in `--format`, or a space if it has none.
    pub letter: char,
    /// Its name in `--Format`.
    pub name: &'static str,
    pub title: &'static str,
    pub text: fn(&T) -> String,
}

impl<T> Field<T> {
    pub const fn new(letter: char, name: &'static str, title: &'static str, text: fn(&T) -> String) -> Self {
        Self { letter, name, title, text }
    }

    /// A length of time is printed whole, also in a column that is too narrow.
    fn is_never_cut(&self) -> bool {
        ["TIME", "TIME_LIMIT", "TIME_LEFT"].contains(&self.title)
    }
}

#[derive(Clone, Copy)]
enum Width {
    /// Each text takes what it needs.
    Free,
    Fixed(usize),
    /// That of the longest text in the column.
    Widest,
}

struct Column<T: 'static> {
    field: &'static Field<T>,
    width: Width,
    is_right_aligned: bool,
    suffix: String,
}

pub struct Format<T: 'static> {
    prefix: String,
    columns: Vec<Column<T>>,
}

impl<T> Format<T> {
    /// Reads the value of `--format`.
    pub fn with_letters(text: &str, fields: &'static [Field<T>]) -> Result<Self, Failure> {
        let mut parts = text.split('%');
        let prefix = parts.next().unwrap_or_default().into();
        let mut columns = Vec::new();
        for part in parts {
            let (is_right_aligned, width, rest) = split_width(part);
            let letter = rest.chars().next().filter(char::is_ascii_alphabetic);
            let field = fields.iter().find(|field| Some(field.letter) == letter);
            let field =
                field.ok_or_else(|| Failure::unsupported(format!("%{}", part.trim_end()), "it has no such field"))?;
            columns.push(Column {
                field,
                width: width.unwrap_or(Width::Free),
                is_right_aligned,
                suffix: rest[1..].into(),
            });
        }
        Ok(Self { prefix, columns })
    }

    /// Reads the value of `--Format`.
    pub fn with_names(text: &str, fields: &'static [Field<T>]) -> Result<Self, Failure> {
        let mut columns = Vec::new();
        for part in text.split(',').filter(|part| !part.is_empty()) {
            let (name, shape) = part.split_once(':').unzip();
            let name = name.unwrap_or(part);
            let field = fields.iter().find(|field| field.name.eq_ignore_ascii_case(name));
            let field = field.ok_or_else(|| Failure::unsupported(name, "it has no such field"))?;
            let (is_right_aligned, width, suffix) =
                shape.map_or((false, Some(Width::Fixed(DEFAULT_WIDTH)), ""), split_width);
            columns.push(Column {
                field,
                width: width.unwrap_or(Width::Free),
                is_right_aligned,
                suffix: suffix.into(),
            });
        }
        Ok(Self { prefix: String::new(), columns })
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<T>> {
        self.columns.iter().map(|column| column.field)
    }

    pub fn print(&self, rows: &[T], has_header: bool) {
        let mut header = self.prefix.clone();
        let mut lines = vec![self.prefix.clone(); rows.len()];
        for column in &self.columns {
            let Field { title, text, .. } = column.field;
            let texts: Vec<String> = rows.iter().map(text).collect();
            let width = match column.width {
                Width::Free => None,
                Width::Fixed(width) => Some(width),
                Width::Widest => Some(texts.iter().map(String::len).fold(title.len().max(NARROWEST), usize::max)),
            };
            header += &column.cell(title, width, true);
            for (line, text) in lines.iter_mut().zip(&texts) {
                *line += &column.cell(text, width, !column.field.is_never_cut());
            }
        }
        if has_header {
            lines.insert(0, header);
        }
        print::lines(&lines);
    }
}

impl<T> Column<T> {
    fn cell(&self, text: &str, width: Option<usize>, may_cut: bool) -> String {
        let suffix = &self.suffix;
        let Some(width) = width else { return format!("{text}{suffix}") };
        let text: String = text.chars().take(if may_cut { width } else { usize::MAX }).collect();
        if self.is_right_aligned { format!("{text:>width$}{suffix}") } else { format!("{text:<width$}{suffix}") }
    }
}

/// Takes `.`, which aligns to the right, and then a number or `#`, from the start of the text.
fn split_width(text: &str) -> (bool, Option<Width>, &str) {
    let is_right_aligned = text.starts_with('.');
    let text = &text[usize::from(is_right_aligned)..];
    if let Some(rest) = text.strip_prefix('#') {
        return (is_right_aligned, Some(Width::Widest), rest);
    }
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let width = digits::<u16>(&text[..text.len() - rest.len()]).filter(|width| *width > 0);
    (is_right_aligned, width.map(|width| Width::Fixed(width.into())), rest)
}
