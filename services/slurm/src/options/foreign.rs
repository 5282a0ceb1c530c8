//! The options of `sbatch` and `srun` that have no counterpart in neap, and what becomes of each.

use clap::{Arg, ArgAction, ArgMatches, Command, parser::ValueSource};

use crate::{failure::Failure, print};

#[derive(Clone, Copy)]
enum Verdict {
    /// It only tunes what neap decides by itself, or only concerns Slurm's own bookkeeping.
    Ignored,
    /// The job's result is the same without it, but its user might miss it.
    IgnoredWithWarning(&'static str),
    /// The job's result could be another without it.
    Refused(&'static str),
}

/// Each option is written as its name, then `/` and its letter if it has one, then `=` if it takes a value or `?` if it may.
const TABLE: [(Verdict, &str); 13] = [
    (
        Verdict::Ignored,
        "accel-bind= acctg-freq= contiguous core-spec/S= cpu-bind= cpu_bind= cpu-freq= delay-boot= disable-status/X exact \
         get-user-env? gpu-bind= gpu-freq= gres-flags= hint= ignore-pbs kill-on-invalid-dep= mail-user= mcs-label= mem-bind= \
         mem_bind= network= no-kill/k? ntasks-per-core= ntasks-per-socket= oversubscribe/s power= prefer= preserve-env/E \
         profile= propagate? quit-on-interrupt resv-ports? slurmd-debug= spread-job switches= thread-spec= \
         threads-per-core= time-min= use-min-nodes wait-all-nodes= wckey= whole",
    ),
    (Verdict::IgnoredWithWarning("neap sends no mail"), "mail-type="),
    (Verdict::IgnoredWithWarning("neap has queues instead"), "qos/q= reservation= priority= cluster-constraint="),
    (Verdict::IgnoredWithWarning("neap does not count these"), "licenses/L= tmp="),
    (
        Verdict::IgnoredWithWarning("neap spreads tasks evenly and in blocks, and binds none to a core"),
        "distribution/m= cores-per-socket= sockets-per-node= extra-node-info/B=",
    ),
    (Verdict::Refused("ask for GPUs with --gpus-per-node or --gpus-per-task"), "gpus-per-socket="),
    (Verdict::Refused("run an image with `neap submit --image`"), "container= container-image= container-mounts="),
    (Verdict::Refused("it would not stop the job at that time; use --time"), "deadline="),
    (Verdict::Refused("a job runs as the user who submits it"), "uid= gid="),
    (Verdict::Refused("put those commands in the script"), "prolog= epilog= task-prolog= task-epilog= multi-prog"),
    (Verdict::Refused("name the nodes with --nodelist, and the variables with --export"), "nodefile/F= export-file="),
    (Verdict::Refused("a job waits until it has room"), "immediate/I?"),
    (Verdict::Refused("it has nothing like it"), "batch= bb= bbf= bcast? het-group= no-allocate/Z reboot x11?"),
];

fn name_of(entry: &'static str) -> &'static str {
    entry.split(['/', '=', '?']).next().unwrap_or(entry)
}

/// Makes `command` accept the options of the table.
pub fn add_to(mut command: Command) -> Command {
    for entry in TABLE.iter().flat_map(|(_, entries)| entries.split(' ')) {
        let letter = entry.split_once('/').and_then(|(_, rest)| rest.chars().next());
        let arg = Arg::new(name_of(entry)).long(name_of(entry)).short(letter).hide(true);
        command = command.arg(match entry.chars().last() {
            Some('=') => arg.action(ArgAction::Set),
            Some('?') => arg.action(ArgAction::Set).num_args(0..=1).require_equals(true),
            _ => arg.action(ArgAction::SetTrue),
        });
    }
    command
}

pub fn heterogeneous_job() -> Failure {
    Failure::unsupported("a heterogeneous job", "all nodes of a job have one size, and all tasks of a step one command")
}

/// The options of the table that a command was given.
pub struct Foreign(Vec<(&'static str, Verdict)>);

impl Foreign {
    pub fn among(matches: &ArgMatches) -> Self {
        let mut given = Vec::new();
        for (verdict, entries) in TABLE {
            for name in entries.split(' ').map(name_of) {
                if matches.value_source(name) == Some(ValueSource::CommandLine) {
                    given.push((name, verdict));
                }
            }
        }
        Self(given)
    }

    /// Fails for the first that is refused. Otherwise it prints the warnings.
    pub fn check(&self) -> Result<(), Failure> {
        for (name, verdict) in &self.0 {
            if let Verdict::Refused(why) = verdict {
                return Err(Failure::unsupported(format!("--{name}"), why));
            }
        }
        for (name, verdict) in &self.0 {
            if let Verdict::IgnoredWithWarning(why) = verdict {
                print::warning(&format!("--{name} is ignored: {why}"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_names_every_option_that_is_ignored_or_refused() {
        let manual = include_str!("../../../../docs/reference/from-slurm-and-yarn.md");
        for name in TABLE.iter().flat_map(|(_, entries)| entries.split(' ')).map(name_of) {
            assert!(manual.contains(&format!("`--{}`", name.replace('_', "-"))), "--{name}");
        }
    }
}
