//! Reading a file that a person wrote.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use neap_messages::{Code, Memory, Refusal};

/// UTF-8, or UTF-16 with a byte order mark. `-` is standard input.
pub fn read(path: &Path, limit: usize) -> Result<String, Refusal> {
    let name = path.display();
    let unreadable = |error: io::Error| {
        let code = if error.kind() == io::ErrorKind::NotFound { Code::NotFound } else { Code::Invalid };
        code.because(format!("cannot read {name}: {error}"))
    };
    let file: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(unreadable)?) };
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > limit {
        return Err(Code::TooLarge.because(format!("{name} is larger than the limit of {}", Memory(limit as u64))));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    match text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        None => Ok(text.into_owned()),
        Some(at) => {
            let line = text[..at].matches('\n').count() + 1;
            Err(Code::Invalid.because(format!("line {line} of {name} is not UTF-8 text: save the file as UTF-8")))
        }
    }
}
