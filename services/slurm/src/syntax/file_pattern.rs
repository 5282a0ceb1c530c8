//! The names of output files, as in `%x-%j.out`.

use neap_messages::{JobId, TaskIndex};

/// What Slurm puts for `%a` in a job that is no array.
const NO_INDEX: u32 = u32::MAX - 1;
/// A number is padded to at most this many digits.
const WIDEST: usize = 10;

#[derive(Clone, Copy, Default)]
pub struct Values<'a> {
    pub job: JobId,
    pub array_index: Option<TaskIndex>,
    pub plain_id: u64,
    pub name: &'a str,
    pub user: &'a str,
    pub node: &'a str,
    /// The node's position in the step.
    pub node_id: usize,
    /// `None` for the batch script.
    pub step: Option<u32>,
    pub task: u32,
}

pub fn expand(pattern: &str, values: &Values) -> String {
    // A backslash anywhere turns the expansion off.
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let mut name = String::new();
    let mut rest = pattern;
    while let Some((before, after_sign)) = rest.split_once('%') {
        name += before;
        let from_letter = after_sign.trim_start_matches(|c: char| c.is_ascii_digit());
        let width = after_sign[..after_sign.len() - from_letter.len()].parse().unwrap_or(0).min(WIDEST);
        if let Some(text) = from_letter.chars().next().and_then(|letter| value(letter, width, values)) {
            name += &text;
            rest = &from_letter[1..];
        } else {
            name.push('%');
            rest = after_sign;
        }
    }
    name + rest
}

fn value(letter: char, width: usize, values: &Values) -> Option<String> {
    let id = values.plain_id;
    Some(match (letter, values.step) {
        ('%', _) => "%".into(),
        ('A', _) => format!("{:0width$}", values.job.0),
        ('a', _) => format!("{:0width$}", values.array_index.map_or(NO_INDEX, |index| index.0)),
        ('j', _) | ('J', None) => format!("{id:0width$}"),
        ('J', Some(step)) => format!("{id:0width$}.{step}"),
        ('s', Some(step)) => format!("{step:0width$}"),
        ('s', None) => "batch".into(),
        ('N', _) => values.node.into(),
        ('n', _) => format!("{:0width$}", values.node_id),
        ('t', _) => format!("{:0width$}", values.task),
        ('u', _) => values.user.into(),
        ('x', _) => values.name.into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_padded_and_a_name_is_not_expanded_again() {
        let values = Values { job: JobId(29), array_index: Some(TaskIndex(3)), name: "50%j", ..Values::default() };
        assert_eq!(expand("%x-%A_%4a.%%j.%q%", &values), "50%j-29_0003.%j.%q%");
        assert_eq!(expand(r"\%j", &values), "%j");
    }
}
