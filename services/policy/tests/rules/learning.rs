use std::time::Duration;

use neap_messages::{JobSpec, Launch, Memory, resize::Span};
use neap_policy::sizes::{
    Past, first_memory,
    kinds::default_kind,
    learnt::{Peak, estimate},
};
use proptest::{collection::vec, prelude::*};

use crate::{seeded, sizes::any_memory};

fn kind_of(command: &[&str]) -> String {
    default_kind(&JobSpec::new(Launch::new(command.iter().copied()))).unwrap().to_string()
}

#[test]
fn a_kind_is_the_program_without_its_folder_or_arguments_and_an_interpreter_s_script() {
    assert_eq!(kind_of(&["/opt/bin/bwa", "mem", "a.fq"]), "bwa");
    assert_eq!(kind_of(&["./runs/lr=0.1/train", "x"]), "train");
    assert_eq!(kind_of(&["python3.12", "-u", "src/train.py", "--seed", "1"]), "python3.12 train.py");
    assert_eq!(kind_of(&["env", "A=1", "java", "-Xmx1g", "-jar", "/x/picard.jar"]), "env java picard.jar");
    assert_eq!(kind_of(&["nice", "-n", "10", "timeout", "30s", "bwa", "mem"]), "nice timeout bwa");
    assert_eq!(kind_of(&["mpirun.mpich", "-np", "4", "--bind-to", "none", "./solve", "a"]), "mpirun.mpich solve");
    assert_eq!(kind_of(&["torchrun", "train.py", "--lr", "1"]), "torchrun train.py");
    assert_eq!(kind_of(&["uv", "run", "train.py"]), "uv run train.py");
    assert_eq!(kind_of(&["bash", "-euo", "pipefail", "step.sh"]), "bash step.sh");
    assert_eq!(kind_of(&["java", "-cp", ".", "Main"]), "java Main");
    assert_eq!(kind_of(&["conda", "run", "-n", "bio", "python", "-W", "ignore", "m.py"]), "conda run python m.py");
    assert_eq!(kind_of(&["/usr/bin/time", "-v", "-o", "times.txt", "bwa", "mem"]), "time bwa");
    assert_eq!(kind_of(&["/opt/conda/bin/conda", "run", "bwa", "mem"]), "conda run bwa");
    assert_eq!(kind_of(&["perl", "-W", "x.pl", "in.txt"]), "perl x.pl");
    assert_eq!(kind_of(&["./run", "input"]), "run");
    assert_eq!(kind_of(&["bash", "-e", "step.sh"]), "bash step.sh");
    assert_eq!(kind_of(&["sh", "-c", "n=1; sort $1", "a"]), kind_of(&["sh", "-c", "n=1; sort $1", "b"]));
    assert_ne!(kind_of(&["sh", "-c", "sort"]), kind_of(&["sh", "-c", "gzip"]));
    assert_ne!(kind_of(&["bash", "-xec", "cat a > /dev/null"]), kind_of(&["bash", "-xec", "sort a > /dev/null"]));
}

#[test]
fn a_name_is_the_kind_and_a_service_has_none() {
    let mut job = JobSpec { name: "nightly".parse().ok(), ..JobSpec::new(Launch::new(["sort"])) };
    assert_eq!(default_kind(&job), "nightly".parse().ok());
    job.recovery.service = true;
    assert_eq!(default_kind(&job), None);
}

fn any_peaks() -> impl Strategy<Value = Vec<Peak>> {
    vec((any_memory(), any::<bool>()).prop_map(|(memory, is_final)| Peak { memory, is_final }), 1..=16)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_estimate_lies_among_the_peaks(peaks in any_peaks(), seconds in 0..120u64) {
        let found = estimate(peaks.iter().copied(), Duration::from_secs(seconds)).unwrap();
        prop_assert!([found.least, found.expected, found.mean, found.largest].is_sorted());
        prop_assert!(peaks.iter().any(|peak| peak.memory == found.least));
        prop_assert!(peaks.iter().any(|peak| peak.memory == found.largest));
        prop_assert!(found.largest >= peaks.last().unwrap().memory);
    }

    #[test]
    fn a_first_size_is_in_the_range_and_a_kind_never_requires_more_than_half_of_what_there_is(
        (least, more, needs, there_is) in (any_memory(), any_memory(), any_memory(), any_memory()),
        has_outgrown: bool,
        is_promised: bool,
        peaks in any_peaks(),
    ) {
        let range = Span { least, max: Some(Memory(least.0 + more.0)) };
        let past = Past { needs, has_outgrown, is_promised, kind: estimate(peaks.into_iter(), Duration::ZERO) };
        let first = first_memory(range, past, |_| there_is);
        prop_assert!(range.holds(first.required) && range.holds(first.wish) && range.holds(first.expected));
        prop_assert!(first.required.min(first.wish) >= range.clamp(needs));
        prop_assert!(first.required <= Memory(there_is.0 / 2).max(range.clamp(needs)));
    }
}
