//! Slurm's spellings. Each parser returns advice on how to write the value, if it is wrong.

pub mod array;
pub mod file_pattern;
pub mod format;
pub mod hostlist;
pub mod job_id;
pub mod size;
pub mod time;

use std::str::FromStr;

/// A number of digits alone. Rust's own parser would take a sign too.
pub fn digits<T: FromStr>(text: &str) -> Option<T> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) { text.parse().ok() } else { None }
}

/// Splits a list at its commas, except those in brackets.
pub fn split_list(text: &str) -> Vec<&str> {
    let mut is_in_brackets = false;
    let is_separator = |c: char| {
        if matches!(c, '[' | ']') {
            is_in_brackets = c == '[';
        }
        !is_in_brackets && (c == ',' || c.is_whitespace())
    };
    text.split(is_separator).filter(|part| !part.is_empty()).collect()
}

/// A count for each node, as in `4(x2),3`.
pub fn counts_per_node(counts: &[u32]) -> String {
    let mut runs = Vec::new();
    for run in counts.chunk_by(|a, b| a == b) {
        runs.push(if run.len() == 1 { run[0].to_string() } else { format!("{}(x{})", run[0], run.len()) });
    }
    runs.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_counts_of_neighbouring_nodes_are_written_once() {
        assert_eq!(counts_per_node(&[4, 4, 3, 4]), "4(x2),3,4");
    }

    #[test]
    fn no_text_makes_a_parser_panic() {
        let pieces = ["0", "7", "4294967295", "99999999999999999999", "-", ":", "[", "]", ",", "%", "_", ".", "@", "+"];
        let words = ["now", "gpu", "T", "j", "é", "\\", " ", "days", "B:"];
        let pieces = [&pieces[..], &words[..]].concat();
        let now: jiff::ZonedDateTime = "2030-01-31T12:00[UTC]".parse().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let text: String = (0..random.usize(1..8)).map(|_| random.choice(&pieces).copied().unwrap()).collect();
            let results = [
                time::limit(&text).is_ok(),
                time::moment(&text, &now, time::Bare::Next).is_ok(),
                size::memory(&text).is_ok(),
                size::gres(&text).is_ok(),
                size::node_count(&text).is_ok(),
                hostlist::expand(&text).is_ok(),
                text.parse::<array::Array>().is_ok(),
                text.parse::<job_id::Selection>().is_ok(),
                file_pattern::expand(&text, &file_pattern::Values::default()).is_empty(),
            ];
            accepted += results.iter().filter(|is_ok| **is_ok).count();
        }
        assert!(accepted > 1_000, "the texts are too wild to get into the parsers");
    }
}
