//! Text that a shell will read.

/// Quotes a word, so that the shell takes it as it is.
pub fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
