//! A batch script: whether it is one, and the options in its `#SBATCH` lines.

use crate::failure::Failure;

const MARK: &str = "#SBATCH";

/// The options of one line.
#[derive(Debug, PartialEq)]
pub struct Directive {
    pub line: usize,
    pub words: Vec<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Directives {
    pub lines: Vec<Directive>,
    pub warnings: Vec<String>,
}

/// Refuses what the kernel could not run, and names the cause.
pub fn check_script(script: &[u8]) -> Result<(), Failure> {
    let problem = if script.iter().all(u8::is_ascii_whitespace) {
        "Batch script is empty!"
    } else if script.starts_with(b"\xef\xbb\xbf") {
        "the script begins with a byte order mark: save it as UTF-8 without one"
    } else if script.contains(&0) {
        "the script holds NUL bytes, so it is a program or UTF-16: save it as UTF-8, or run a program with --wrap"
    } else if !script.starts_with(b"#!") {
        "This does not look like a batch script. Its first line must be #! and an interpreter, like #!/bin/sh"
    } else if script.windows(2).any(|pair| pair == b"\r\n") {
        "Batch script contains DOS line breaks (\\r\\n) instead of UNIX line breaks (\\n): dos2unix mends that"
    } else if script.contains(&b'\r') && !script.contains(&b'\n') {
        "the script has the line breaks of old Macs (\\r) instead of UNIX line breaks (\\n): mac2unix mends that"
    } else {
        return Ok(());
    };
    Err(Failure::new(problem))
}

/// Reads the lines that come before the script's first command.
pub fn read(script: &[u8]) -> Result<Directives, Failure> {
    let mut directives = Directives::default();
    let mut has_seen_command = false;
    for (line, bytes) in (1..).zip(script.split(|byte| *byte == b'\n')) {
        let text = String::from_utf8_lossy(bytes);
        let trimmed = text.trim_start();
        if let Some(rest) = text.strip_prefix(MARK) {
            // A here-document may hold another script, so these are not worth a warning once some lines have counted.
            if has_seen_command {
                if directives.lines.is_empty() {
                    directives.warnings.push(format!(
                        "the {MARK} lines from line {line} on are ignored, since a command comes before them"
                    ));
                }
                break;
            }
            let words = split_words(rest).map_err(|problem| Failure::bad_option(format!("line {line}: {problem}")))?;
            directives.lines.push(Directive { line, words });
        } else if !has_seen_command && trimmed.starts_with(MARK) {
            directives.warnings.push(format!("line {line} is ignored, since {MARK} does not begin it"));
        } else if !has_seen_command && (text.starts_with("#PBS") || text.starts_with("#BSUB")) {
            let warning = "#PBS and #BSUB lines are ignored".to_owned();
            if !directives.warnings.contains(&warning) {
                directives.warnings.push(warning);
            }
        } else if !trimmed.is_empty() && !trimmed.starts_with('#') {
            has_seen_command = true;
        }
    }
    Ok(directives)
}

/// Quotes and backslashes work as in a shell, and nothing expands. Outside quotes, `#` begins a comment even within a word.
fn split_words(text: &str) -> Result<Vec<String>, &'static str> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = text.chars();
    while let Some(c) = characters.next() {
        match c {
            char::REPLACEMENT_CHARACTER => return Err("it is not UTF-8 text"),
            '\\' => word.get_or_insert_default().extend(characters.next()),
            _ if quote == Some(c) => quote = None,
            _ if quote.is_some() => word.get_or_insert_default().push(c),
            '"' | '\'' => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            '#' => break,
            _ if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    if quote.is_some() {
        return Err("a quote is not closed");
    }
    words.extend(word);
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_up_to_the_first_command_without_quotes_and_comments() {
        let script =
            b"#!/bin/sh\n\n# caf\xe9\n#SBATCH -J 'a #b'\t--mem=1G# it's ample\n##SBATCH -c 9\ntrue\n#SBATCH -c 2\n";
        let words = ["-J", "a #b", "--mem=1G"].map(String::from).to_vec();
        assert_eq!(
            read(script).unwrap(),
            Directives { lines: vec![Directive { line: 4, words }], warnings: Vec::new() }
        );
    }

    #[test]
    fn lines_that_their_author_meant_to_count_get_a_warning() {
        let late = read(b"#!/bin/sh\nset -e\n#SBATCH -c 2\n").unwrap();
        assert!(late.lines.is_empty() && late.warnings[0].contains("from line 3 on"), "{late:?}");
        let indented = read(b"#!/bin/sh\n #SBATCH -c 2\n").unwrap();
        assert!(indented.lines.is_empty() && indented.warnings[0].contains("line 2"), "{indented:?}");
    }

    #[test]
    fn a_script_that_was_saved_wrongly_is_refused_with_the_cause() {
        let cases: [(&[u8], &str); 4] = [
            (b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
            (b"\xff\xfe#\0!\0", "UTF-16"),
            (b"#!/bin/sh\r\ntrue\r\n", "DOS line breaks"),
            (b"echo hello\n", "#!"),
        ];
        for (script, cause) in cases {
            assert!(check_script(script).unwrap_err().message.contains(cause), "{cause}");
        }
    }
}
