//! Reading arguments by the rules of `getopt_long`, as Slurm does.

use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, Error, FromArgMatches, error::ErrorKind};

use crate::{
    failure::{FAILED, Failure},
    print,
};

/// Slurm exits with 1 for a wrong value of these options, as clap quotes them.
const EXIT_WITH_ONE: [&str; 3] = ["'--array", "'--cpus-per-task", "'--ntasks"];

/// A long option may be shortened, a value may begin with a hyphen, and the last of several values counts.
/// It prints the help or the version, and ends the process, if that is asked for.
pub fn matches(command: Command, arguments: &[String], exit_if_wrong: u8) -> Result<ArgMatches, Failure> {
    let command = command
        .no_binary_name(true)
        .display_name("slurm")
        .version(print::VERSION)
        .disable_version_flag(true)
        .infer_long_args(true)
        .args_override_self(true)
        .mut_args(|arg| {
            let takes_value = !arg.is_positional() && arg.get_action().takes_values();
            arg.allow_hyphen_values(takes_value)
        })
        // Several commands use -h for something else.
        .disable_help_flag(true)
        .arg(Arg::new("help").long("help").alias("usage").action(ArgAction::Help).help("Print this"))
        .arg(Arg::new("version").short('V').long("version").action(ArgAction::Version).help("Print the version"))
        .arg(Arg::new("verbose").short('v').long("verbose").action(ArgAction::Count).hide(true))
        // There is only one cluster.
        .arg(Arg::new("clusters").short('M').long("clusters").alias("cluster").hide(true));
    match command.try_get_matches_from(arguments) {
        Ok(matches) => Ok(matches),
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) => Err(explain(&error, exit_if_wrong)),
    }
}

fn explain(error: &Error, exit: u8) -> Failure {
    let text = error.to_string();
    let problem = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
    match error.kind() {
        ErrorKind::MissingRequiredArgument => Failure::new("no command given"),
        ErrorKind::ValueValidation if EXIT_WITH_ONE.iter().any(|option| problem.contains(option)) => {
            Failure::new(problem)
        }
        ErrorKind::ValueValidation => Failure { message: problem.into(), exit },
        _ => Failure { message: format!("{problem}; --help lists the options that neap has"), exit },
    }
}

/// For the commands other than `sbatch` and `srun`.
pub fn parse<T: CommandFactory + FromArgMatches>(arguments: &[String]) -> Result<T, Failure> {
    T::from_arg_matches(&matches(T::command(), arguments, FAILED)?).map_err(Failure::new)
}
