//! A job's kind, under which its memory is learnt. All jobs of one step of a pipeline should have the same.

use neap_messages::{KindName, shorten};

use super::{Batch, Work, file_name, one_line};
use crate::options::JobOptions;

const KIND_BYTES: usize = 200;
/// A word of this many hexadecimal digits is taken for a hash, or for a part of a UUID.
const HASH_DIGITS: usize = 4;

pub fn of(options: &JobOptions, work: &Work, name: &str) -> KindName {
    let text = match (options.comment.as_deref().and_then(snakemake_rule), &options.job_name, work) {
        (Some(rule), _, _) => format!("snakemake {rule}"),
        (None, None, Work::Batch(Batch { wrapped: Some(line), .. })) => program_of(line.split_whitespace()),
        (None, None, Work::Step(command)) => program_of(command.iter().map(String::as_str)),
        _ => from_name(name),
    };
    shorten(&one_line(&text), KIND_BYTES).parse().unwrap_or_else(|_| "slurm".parse().expect("it is a valid kind"))
}

/// Snakemake names all jobs of a run alike, and comments each with `rule_RULE` or `rule_RULE_wildcards_VALUES`.
pub fn snakemake_rule(comment: &str) -> Option<&str> {
    comment.strip_prefix("rule_")?.split("_wildcards_").next()
}

fn from_name(name: &str) -> String {
    // Nextflow's names are `nf-PROCESS_(TAG)`, where the tag names the sample.
    if name.starts_with("nf-") {
        return name.split("_(").next().unwrap_or(name).into();
    }
    without_numbers(name)
}

/// A program with its first argument, since that is an interpreter's script or a tool's subcommand.
fn program_of<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let words: Vec<&str> = words.take(2).take_while(|word| !word.starts_with('-')).map(file_name).collect();
    without_numbers(&words.join(" "))
}

/// Replaces each number and hash with `#`, so that `align_017` and `align_018` are one kind. `bowtie2` stays as it is.
fn without_numbers(name: &str) -> String {
    let mut kind = String::new();
    for piece in name.split_inclusive(|c: char| !c.is_alphanumeric()) {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        let has_digit = word.contains(|c: char| c.is_ascii_digit());
        let is_number = has_digit && word.chars().all(|c| c.is_ascii_digit());
        let is_hash = has_digit && word.len() >= HASH_DIGITS && word.chars().all(|c| c.is_ascii_hexdigit());
        if is_number || is_hash {
            kind.push('#');
            kind += &piece[word.len()..];
        } else {
            kind += piece;
        }
    }
    kind
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_tells_the_samples_of_a_step_apart_is_left_out() {
        assert_eq!(snakemake_rule("rule_bwa_map_wildcards_A_1"), Some("bwa_map"));
        assert_eq!(from_name("nf-RNASEQ_STAR_ALIGN_(sample_7)"), "nf-RNASEQ_STAR_ALIGN");
        assert_eq!(from_name("parsl.htex.block-0.1699999999.123"), "parsl.htex.block-#.#.#");
        assert_eq!(from_name("toil_job_12_bowtie2"), "toil_job_#_bowtie2");
        assert_eq!(from_name("run-7f3a9c1e"), "run-#");
        assert_eq!(program_of("/usr/bin/python3 train.py --seed 4".split(' ')), "python3 train.py");
    }
}
