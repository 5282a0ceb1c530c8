//! The kind of a job that names none.

use neap_messages::{JobSpec, KindName, MasterKind, shorten};
use xxhash_rust::xxh3::xxh3_64;

/// What these programs need depends on the script or the program that they are given. A version may follow the name.
const INTERPRETERS: [&str; 15] = [
    "Rscript", "bash", "dash", "java", "julia", "ksh", "node", "perl", "php", "pypy", "python", "ruby", "sh", "tclsh",
    "zsh",
];
/// The same holds for these programs.
const WRAPPERS: [&str; 11] =
    ["apptainer", "conda", "env", "micromamba", "nice", "nohup", "singularity", "taskset", "time", "timeout", "uv"];
/// So it does for these, which start a gang's processes. A suffix may follow the name, as in `mpirun.mpich`.
const LAUNCHERS: [&str; 5] = ["mpiexec", "mpirun", "orterun", "prterun", "torchrun"];
/// A wrapper's program may follow one of these, as in `conda run bwa`.
const SUBCOMMANDS: [&str; 2] = ["exec", "run"];
const MOST_WORDS: usize = 4;
const WORD_BYTES: usize = 44;

/// The job's name, or else what it runs. `None` for a job whose tasks say nothing about each other: a service never
/// ends, and a job's own master may ask for any program.
pub fn default_kind(job: &JobSpec) -> Option<KindName> {
    if job.recovery.service || job.master != MasterKind::Builtin {
        return None;
    }
    match &job.name {
        Some(name) => name.as_str().parse().ok(),
        None => program_of(&job.work.launch.command).parse().ok(),
    }
}

/// The program without its folder or arguments, as in `bwa`. An interpreter is followed by its script, as in
/// `python3 train.py`, or by a hash of the code that it is given.
fn program_of(command: &[String]) -> String {
    let mut words: Vec<String> = Vec::new();
    let mut is_in_wrapper = false;
    let mut arguments = command.iter();
    while let Some(argument) = arguments.next() {
        let is_first = words.is_empty();
        if words.last().is_some_and(|program| takes_a_value(program, argument, is_in_wrapper)) {
            arguments.next();
            continue;
        }
        // A wrapper takes settings such as `A=1`, `10` or `30s` before the program.
        let is_setting = argument.contains('=') || argument.starts_with(|c: char| c.is_ascii_digit());
        if !is_first && (argument.starts_with('-') || (is_in_wrapper && is_setting)) {
            continue;
        }
        if !is_first && is_code(argument) {
            words.push(format!("{:08x}", xxh3_64(argument.as_bytes()) >> 32));
            break;
        }
        let file_name = argument.rsplit('/').next().unwrap_or_default();
        words.push(shorten(&file_name.replace(char::is_control, " "), WORD_BYTES));
        let is_launcher = file_name.split('.').next().is_some_and(|name| LAUNCHERS.contains(&name));
        is_in_wrapper =
            is_launcher || WRAPPERS.contains(&file_name) || (is_in_wrapper && SUBCOMMANDS.contains(&argument.as_str()));
        if !(is_in_wrapper || is_interpreter(file_name)) || words.len() == MOST_WORDS {
            break;
        }
    }
    words.join(" ")
}

/// Whether the argument after this option is its value, and so neither the script nor the program.
fn takes_a_value(program: &str, option: &str, is_in_wrapper: bool) -> bool {
    if is_in_wrapper {
        return ["--bind-to", "-f", "--map-by", "-n", "--name", "-o", "-s", "-u", "-x"].contains(&option);
    }
    if program.starts_with("python") || program.starts_with("pypy") {
        return ["-W", "-X"].contains(&option);
    }
    // A shell's `-o` may be the last of several letters, as in `-euo pipefail`.
    let ends_with_o = option.strip_prefix('-').is_some_and(|letters| letters.len() <= 4 && letters.ends_with('o'));
    ends_with_o || ["-classpath", "-cp", "--class-path", "--require"].contains(&option)
}

/// Whether an interpreter's argument looks like code, and not like the name of a file or a module.
fn is_code(argument: &str) -> bool {
    argument.contains(|c: char| c.is_whitespace() || ";(|<>$".contains(c))
}

fn is_interpreter(file_name: &str) -> bool {
    INTERPRETERS.contains(&file_name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}
