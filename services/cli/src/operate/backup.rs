//! `neap backup` and `neap restore`.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use clap::Args;
use neap_messages::Memory;
use neap_ops::{
    LocalDir,
    backup::{self, Backup, Summary},
    local,
};

use super::local::start_again;
use crate::{
    failure::{Failure, Outcome, exit},
    global::Global,
    print,
    words::{count, date},
};

#[derive(Args)]
#[command(after_help = "For a deployed cluster, give an admin service's login: --creds /etc/neap/admin.creds")]
pub struct BackupArgs {
    /// The file to write. An earlier backup of that name is replaced once the new one is whole
    file: PathBuf,
}

#[derive(Args)]
#[command(after_help = "For a deployed cluster, stop the control services, and give --creds /etc/neap/admin.creds")]
pub struct RestoreArgs {
    /// A file that `neap backup` wrote
    file: PathBuf,
    /// Only check that the file is whole, and say what it holds
    #[arg(long)]
    check: bool,
    /// How many NATS servers keep a copy [default: as in the control.toml beside the credentials]
    #[arg(long, value_name = "N", conflicts_with = "check")]
    replicas: Option<NonZeroUsize>,
}

pub async fn backup(global: &Global, args: &BackupArgs) -> Outcome {
    if args.file == Path::new("-") {
        return Err(Failure::usage("a backup is written to a file, not to standard output"));
    }
    let summary = backup::take(&global.target(), &args.file).await?;
    report(global, "wrote", &args.file, &summary);
    Ok(exit::DONE)
}

pub async fn restore(global: &Global, args: &RestoreArgs) -> Outcome {
    let target = global.target();
    if target.is_local() && args.replicas.is_some() {
        return Err(Failure::usage("the local cluster has one NATS server: leave out --replicas"));
    }
    let backup = Backup::check(&args.file)?;
    if args.check {
        report(global, "checked", &args.file, &backup.summary);
        return Ok(exit::DONE);
    }
    let next_step = if target.is_local() {
        restore_locally(&backup).await?
    } else {
        let replicas = backup::restore(&target, &backup, args.replicas).await?;
        format!("the store is on {}; now start the control services", count(replicas as u64, "NATS server"))
    };
    report(global, "restored", &args.file, &backup.summary);
    if backup.summary.unfinished_jobs > 0 {
        print::warning(
            "the unfinished jobs run again, even if they have finished since the backup. If the cluster that it was taken \
             from still runs on other nodes, they run on both",
        );
    }
    if !global.json {
        print::line(&next_step);
    }
    Ok(exit::DONE)
}

/// Returns what the user is to know next.
async fn restore_locally(backup: &Backup) -> Result<String, Failure> {
    let dir = LocalDir::find()?;
    let was_running = dir.running_credentials().is_ok();
    let restored = local::restore(&dir, backup).await;
    if restored.is_err() && was_running && dir.running_credentials().is_err() {
        print::note("the cluster was stopped for the restore: `neap up` starts it as it was");
    }
    let Some(shape) = restored? else { return Ok("`neap up` starts the cluster".into()) };
    start_again(&dir, &shape).map_err(|failure| {
        Failure::broken(format!("the backup is restored, but the cluster did not start again: {}", failure.message))
    })?;
    Ok(format!("neap is up again in {dir}"))
}

fn report(global: &Global, verb: &str, file: &Path, summary: &Summary) {
    if let Some(first) = summary.lost_inputs.first() {
        let pieces = count(summary.lost_inputs.len() as u64, "piece");
        print::warning(&format!(
            "the cluster had lost {pieces} of its jobs' inputs, so the backup lacks them too: the first is {first}"
        ));
    }
    if global.json {
        print::json(summary);
        return;
    }
    print::line(&format!(
        "{verb} {} ({}): the cluster as of {}, with {}, {} of them unfinished",
        file.display(),
        Memory(summary.bytes),
        date(summary.taken),
        count(summary.jobs, "job"),
        summary.unfinished_jobs
    ));
}
