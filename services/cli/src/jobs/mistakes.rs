//! Warnings about a job that is valid, but will not do what its author plainly meant.

use std::{fs::File, io::Read, path::Path};

use neap_messages::{Launch, logs::PLACEHOLDERS};

/// How much of a script is searched.
const SCRIPT_BYTES: u64 = 64 << 10;
/// What stands for a task's line in other tools.
const LINE_MARKS: [&str; 5] = ["{}", "{.}", "{/}", "{/.}", "{line}"];
const VARIABLE_MARKS: [&str; 2] = ["$NEAP_", "${NEAP_"];
/// Programs that people give to `xargs`, and that surely do not read `NEAP_LINE`.
const FILE_TOOLS: &str = "bzip2 cat cp curl echo grep gunzip gzip ls md5sum mv rm sha1sum sha256sum wc wget xz zstd";
const SHELL_OPERATORS: [&str; 7] = ["|", ">", ">>", "<", "&&", "||", "2>&1"];
/// The first words of other schedulers' options in a script.
const DIRECTIVES: [&str; 4] = ["#SBATCH", "#PBS", "#BSUB", "#$ -"];
const SLURM_FILE_PATTERNS: [&str; 4] = ["%j", "%A", "%a", "%x"];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];

pub fn likely_mistakes(launch: &Launch) -> Vec<String> {
    let mut warnings = in_command(&launch.command);
    if launch.lines.is_some() {
        warnings.extend(about_lines(&launch.command));
    }
    for (flag, pattern) in [("--stdout", &launch.stdout), ("--stderr", &launch.stderr)] {
        if let Some(mark) = pattern.as_deref().and_then(unknown_placeholder) {
            warnings.push(format!(
                "{mark} in {flag} is taken as it stands: only {{job}}, {{index}} and {{attempt}} expand"
            ));
        }
    }
    for (name, value) in &launch.env {
        let is_one_word = !value.contains(char::is_whitespace);
        if is_one_word && PLACEHOLDERS.iter().chain(&VARIABLE_MARKS).any(|mark| value.contains(mark)) {
            warnings.push(format!("the variable {name} is set to {value} as it stands: nothing expands in --env"));
        }
    }
    if let Some((name, text)) = script(launch) {
        warnings.extend(in_script(name, &text));
    }
    warnings
}

/// A part of an output file's path that looks as if it should expand, and does not.
fn unknown_placeholder(path: &str) -> Option<&str> {
    if let Some(mark) = SLURM_FILE_PATTERNS.iter().chain(&VARIABLE_MARKS).find(|mark| path.contains(**mark)) {
        return Some(mark);
    }
    for (start, _) in path.match_indices('{') {
        let braces = &path[start..=start + path[start..].find('}')?];
        if !PLACEHOLDERS.contains(&braces) {
            return Some(braces);
        }
    }
    None
}

/// Whether the command is one tool that gets neither the task's line nor its index. In `sh -c "gzip $NEAP_LINE"`, the
/// submitter's own shell has removed the variable.
fn ignores_its_line(command: &[String]) -> bool {
    let program = match command {
        [shell, flag, script] if SHELLS.contains(&file_name(shell)) && is_script_flag(flag) => {
            let may_run_other_programs = script.contains([';', '|', '&', '\n', '$', '`']);
            if may_run_other_programs {
                return false;
            }
            script.split_whitespace().next()
        }
        words => words.first().map(String::as_str),
    };
    FILE_TOOLS.split(' ').any(|tool| program == Some(tool)) && !command.iter().any(|word| word.contains("NEAP_"))
}

fn about_lines(command: &[String]) -> Option<String> {
    const ADVICE: &str = "a task's line is in NEAP_LINE, as in sh -c 'gzip \"$NEAP_LINE\"', with single quotes";
    let mentions = |text: &str| command.iter().any(|word| word.contains(text));
    // These give {} a meaning of their own.
    let expands_braces = command.iter().any(|word| ["find", "xargs", "parallel"].contains(&file_name(word)));
    if expands_braces || mentions("NEAP_LINE") {
        return None;
    }
    if let Some(mark) = LINE_MARKS.iter().find(|mark| mentions(mark)) {
        return Some(format!("{mark} is passed on as it stands: {ADVICE}"));
    }
    if ignores_its_line(command) {
        return Some(format!("the line is not added to the command: {ADVICE}"));
    }
    None
}

fn in_command(command: &[String]) -> Vec<String> {
    let mut warnings = Vec::new();
    let Some((program, arguments)) = command.split_first() else { return warnings };
    let has_shell = command.iter().any(|word| SHELLS.contains(&file_name(word)))
        && arguments.iter().any(|word| is_script_flag(word));
    let words = plain_words(arguments, has_shell);
    let has_any = |word: &str, marks: &[&str]| marks.iter().any(|mark| word.contains(mark));

    if let Some(word) = words.iter().find(|word| has_any(word, &PLACEHOLDERS)) {
        let advice = "a task has NEAP_JOB, NEAP_INDEX and NEAP_ATTEMPT, as in sh -c 'echo $NEAP_INDEX'";
        warnings.push(format!("{word} is passed on as it stands: {advice}"));
    }
    let needs_shell = |word: &str| SHELL_OPERATORS.contains(&word) || has_any(word, &VARIABLE_MARKS);
    if !has_shell && let Some(word) = words.iter().find(|word| needs_shell(word)) {
        let advice = "write sh -c '…' for one";
        warnings.push(format!("{word} is passed to {program} as it stands, since no shell is involved: {advice}"));
    }
    if let Some(word) = arguments.iter().find(|word| is_submitters_open_file(word)) {
        warnings.push(format!("{word} is open only in your shell: put <(…) inside bash -c '…', or pass it on with -i"));
    }
    warnings
}

/// The words of a command that are not code in some language, in which braces and operators could mean anything.
fn plain_words(arguments: &[String], has_shell: bool) -> Vec<&str> {
    let mut words = Vec::new();
    for argument in arguments {
        if has_shell {
            words.extend(argument.split_whitespace().filter(|word| !word.contains(['$', '"', '\''])));
        } else if !argument.contains(char::is_whitespace) {
            words.push(argument);
        }
    }
    words
}

/// Whether this is a path such as a shell makes of `<(…)`.
fn is_submitters_open_file(path: &str) -> bool {
    let descriptor = path.strip_prefix("/dev/fd/").and_then(|number| number.parse::<i32>().ok());
    descriptor.is_some_and(|number| number > libc::STDERR_FILENO)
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
        [shell, words @ ..] if SHELLS.contains(&file_name(shell)) => {
            words.iter().find(|word| !word.starts_with('-'))?
        }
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

/// A shell's `-c`, alone or as in `-lc`.
fn is_script_flag(word: &str) -> bool {
    word.starts_with('-') && !word.starts_with("--") && word.contains('c')
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
