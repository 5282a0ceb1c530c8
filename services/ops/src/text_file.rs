//! Reading a file that a person wrote.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use flate2::read::MultiGzDecoder;
use neap_messages::{Code, Memory, Refusal};
use serde::{Deserialize, Deserializer, Serialize, de};

const TOML_BYTES: usize = 1 << 20;
/// Characters that come with text from a web page or a word processor, and look like plain quotes, spaces or line endings.
const LOOKALIKES: &str = "“”‘’„\u{a0}\u{200b}\u{feff}\u{3000}\r";

/// A setting that is `true` or `false`, or as on the command line, `"on"` or `"off"`.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Switch(pub bool);

impl<'de> Deserialize<'de> for Switch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(value) => Ok(Self(value)),
            toml::Value::String(word) if word == "on" || word == "off" => Ok(Self(word == "on")),
            other => Err(de::Error::custom(format!("{other} is not a switch: write true or false"))),
        }
    }
}

/// A TOML file, whose errors name their line.
pub struct Toml<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> Toml<'a> {
    pub fn read(path: &'a Path) -> Result<Self, Refusal> {
        Ok(Self { path, text: read(path, TOML_BYTES)? })
    }

    pub fn parse<T: de::DeserializeOwned>(&self) -> Result<T, Refusal> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = self.text.lines().nth(line_at(&self.text, offset) - 1).unwrap_or_default();
            let mut problem = error.message().to_owned();
            if let Some(c) = line.chars().find(|c| LOOKALIKES.contains(*c)) {
                problem +=
                    &format!("; the line holds {c:?}, where TOML takes only plain quotes, spaces and line endings");
            }
            self.mistake(offset, &problem)
        })
    }

    /// Whether the key at `offset` is written in brackets.
    pub fn is_header(&self, offset: usize) -> bool {
        self.text[..offset].trim_end_matches(' ').ends_with(['[']) || self.text[offset..].starts_with('[')
    }

    pub fn mistake(&self, offset: usize, problem: &str) -> Refusal {
        Code::Invalid.because(format!("line {} of {}: {problem}", line_at(&self.text, offset), self.path.display()))
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// Reads at most `limit` bytes of UTF-8, or of UTF-16 with a byte order mark. The path `-` is standard input, and a file
/// whose name ends in `.gz` is unpacked.
pub fn read(path: &Path, limit: usize) -> Result<String, Refusal> {
    let name = path.display();
    let unreadable = |error: io::Error| {
        let code = if error.kind() == io::ErrorKind::NotFound { Code::NotFound } else { Code::Invalid };
        code.because(format!("cannot read {name}: {error}"))
    };
    let file: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(unreadable)?) };
    let file = if path.extension() == Some("gz".as_ref()) { Box::new(MultiGzDecoder::new(file)) } else { file };
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > limit {
        return Err(Code::TooLarge.because(format!("{name} is larger than the limit of {}", Memory(limit as u64))));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        None => Ok(text.into_owned()),
        Some(at) => {
            let line = line_at(&text, at);
            Err(Code::Invalid.because(format!("line {line} of {name} is not UTF-8 text: save the file as UTF-8")))
        }
    }
}
