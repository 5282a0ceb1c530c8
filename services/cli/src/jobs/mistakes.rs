//! Warnings about a job that is valid, but will not do what its author plainly meant.

use std::{fs::File, io::Read, path::Path};

use neap_messages::Launch;

/// How much of a script is searched.
const SCRIPT_BYTES: u64 = 64 << 10;
/// What stands for a task's line or index in other tools, and in neap's own `--stdout`.
const LINE_MARKS: [&str; 5] = ["{}", "{.}", "{/}", "{/.}", "{line}"];
const INDEX_MARKS: [&str; 3] = ["{index}", "{job}", "{attempt}"];
const SHELL_OPERATORS: [&str; 7] = ["|", ">", ">>", "<", "&&", "||", "2>&1"];
/// The first words of other schedulers' options in a script.
const DIRECTIVES: [&str; 4] = ["#SBATCH", "#PBS", "#BSUB", "#$ -"];
const SLURM_FILE_PATTERNS: [&str; 4] = ["%j", "%A", "%a", "%x"];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];

pub fn likely_mistakes(launch: &Launch) -> Vec<String> {
    let mut warnings = in_command(launch);
    for (flag, pattern) in [("--stdout", &launch.stdout), ("--stderr", &launch.stderr)] {
        let marks = SLURM_FILE_PATTERNS.iter().chain(&LINE_MARKS);
        if let Some(mark) = marks.into_iter().find(|mark| pattern.as_ref().is_some_and(|path| path.contains(**mark))) {
            warnings.push(format!(
                "{mark} in {flag} is taken as it stands: only {{job}}, {{index}} and {{attempt}} expand"
            ));
        }
    }
    if let Some((name, text)) = script(launch) {
        warnings.extend(in_script(name, &text));
    }
    warnings
}

fn in_command(launch: &Launch) -> Vec<String> {
    let mut warnings = Vec::new();
    let Some((program, arguments)) = launch.command.split_first() else { return warnings };
    let find =
        |marks: &[&'static str]| marks.iter().copied().find(|mark| arguments.iter().any(|word| word.contains(mark)));
    // These give {} a meaning of their own.
    let expands_braces = launch.command.iter().any(|word| ["find", "xargs", "parallel"].contains(&file_name(word)));
    let reads_line = arguments.iter().any(|word| word.contains("NEAP_LINE"));
    if launch.lines.is_some()
        && !expands_braces
        && !reads_line
        && let Some(mark) = find(&LINE_MARKS)
    {
        warnings.push(format!(
            "{mark} is passed on as it stands: a task's line is in NEAP_LINE, as in sh -c 'gzip \"$NEAP_LINE\"'"
        ));
    }
    if launch.command.iter().any(|word| SHELLS.contains(&file_name(word)))
        && arguments.iter().any(|word| word.starts_with('-'))
    {
        return warnings;
    }
    // A word with white space is more likely a program for some interpreter than an argument.
    let plain_words = || arguments.iter().filter(|word| !word.contains(char::is_whitespace));
    if let Some(word) = plain_words().find(|word| INDEX_MARKS.iter().any(|mark| word.contains(mark))) {
        warnings.push(format!("{word} is passed on as it stands: a task has NEAP_JOB, NEAP_INDEX and NEAP_ATTEMPT, as in sh -c 'echo $NEAP_INDEX'"));
    }
    let needs_shell = |word: &&String| {
        SHELL_OPERATORS.contains(&word.as_str()) || word.contains("$NEAP_") || word.contains("${NEAP_")
    };
    if let Some(word) = plain_words().find(needs_shell) {
        warnings.push(format!(
            "{word} is passed to {program} as it stands, since no shell is involved: write sh -c '…' for one"
        ));
    }
    warnings
}

fn in_script(name: &str, text: &str) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(directive) = DIRECTIVES.iter().find(|start| text.lines().any(|line| line.starts_with(**start))) {
        let directive = directive.trim_end_matches(" -");
        warnings
            .push(format!("the {directive} lines in {name} are ignored: give the job's size and the rest as options"));
    }
    if text.contains("SLURM_ARRAY_TASK_ID") && !text.contains("NEAP_INDEX") {
        warnings.push(format!("{name} reads SLURM_ARRAY_TASK_ID, which is not set: a task's index is in NEAP_INDEX"));
    }
    warnings
}

/// The name and the start of the script that the job runs, if this machine has it.
fn script(launch: &Launch) -> Option<(&str, String)> {
    let name = match &launch.command[..] {
        [shell, script, ..] if SHELLS.contains(&file_name(shell)) => script,
        [program, ..] if program.contains('/') => program,
        _ => return None,
    };
    let path = Path::new(launch.cwd.as_deref().unwrap_or(".")).join(name);
    // Opening a FIFO would wait for a writer.
    if !path.is_file() {
        return None;
    }
    let mut start = Vec::new();
    File::open(path).ok()?.take(SCRIPT_BYTES).read_to_end(&mut start).ok()?;
    Some((name, String::from_utf8_lossy(&start).into_owned()))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
