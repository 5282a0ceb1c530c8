//! `scontrol`.

mod change;
mod show;

use std::env;

use clap::{Parser, ValueEnum};
use neap_messages::admin::Ping;

use crate::{
    cluster,
    failure::{DONE, Failure, Outcome},
    options::getopt,
    print,
    syntax::hostlist,
};

const SUPPORTED: &str = "it has show job|node|partition|config|hostnames|hostlist, hold, release, suspend, resume, requeue, update and ping";

/// Show or change neap's jobs: show job|node|partition|config|hostnames|hostlist, hold, release, suspend, resume, requeue,
/// update and ping.
#[derive(Parser)]
#[command(name = "scontrol")]
struct Arguments {
    /// Print each record on one line
    #[arg(short, long)]
    oneliner: bool,
    /// This changes nothing
    #[arg(short, long, short_aliases = ['a', 'Q'], aliases = ["all", "quiet", "local"])]
    details: bool,
    #[arg(required = true)]
    words: Vec<String>,
}

pub async fn run(command_line: &[String]) -> Outcome {
    let Arguments { oneliner, words, .. } = getopt::parse(command_line)?;
    let verb = words[0].to_ascii_lowercase();
    let rest = &words[1..];
    match verb.as_str() {
        "show" if !rest.is_empty() => show(rest, oneliner).await?,
        "ping" => {
            cluster::connect().await?.ask(Ping {}).await?;
            print::line(&format!("Slurmctld(primary) at {} is UP", cluster::cluster_name()?));
        }
        "update" => change::update(rest).await?,
        _ => {
            let steering = change::Verb::from_str(&verb, true);
            change::steer(steering.map_err(|_| Failure::unsupported(format!("scontrol {verb}"), SUPPORTED))?, rest)
                .await?;
        }
    }
    Ok(DONE)
}

async fn show(words: &[String], oneliner: bool) -> Result<(), Failure> {
    // Both `show job 29` and `show jobid=29` are common.
    let (entity, attached) = words[0].split_once('=').unzip();
    let entity = entity.unwrap_or(&words[0]).to_ascii_lowercase();
    let name = attached.or(words.get(1).map(String::as_str));
    match entity.trim_end_matches('s') {
        "job" | "jobid" => show::jobs(name, oneliner).await,
        "node" | "nodename" => show::nodes(name, oneliner).await,
        "part" | "partition" | "partitionname" => show::partitions(name, oneliner).await,
        "conf" | "config" => show::config(),
        "host" | "hostname" => {
            let list = name.map(String::from).or(env::var("SLURM_JOB_NODELIST").or(env::var("SLURM_NODELIST")).ok());
            let list = list.ok_or_else(|| Failure::new("host list is empty"))?;
            for host in hostlist::expand(&list).map_err(Failure::new)? {
                print::line(&host);
            }
            Ok(())
        }
        "hostlist" => {
            let list = name.ok_or_else(|| Failure::new("host list is empty"))?;
            print::line(&hostlist::compress(&hostlist::expand(list).map_err(Failure::new)?));
            Ok(())
        }
        _ => Err(Failure::unsupported(format!("scontrol show {entity}"), SUPPORTED)),
    }
}
