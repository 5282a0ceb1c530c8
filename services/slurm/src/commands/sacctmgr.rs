//! The one use of `sacctmgr` that tools make: asking which accounts a user may name. Each queue is one.

use clap::Parser;

use crate::{
    cluster,
    failure::{DONE, Failure, Outcome},
    options::getopt,
    print,
};

/// List neap's queues as accounts: sacctmgr list user NAME format=account
#[derive(Parser)]
#[command(name = "sacctmgr")]
struct Arguments {
    /// Print no header
    #[arg(short, long)]
    noheader: bool,
    /// There is only one column, so this changes nothing
    #[arg(short = 's', long, short_alias = 'P', alias = "parsable2")]
    associations: bool,
    #[arg(required = true)]
    words: Vec<String>,
}

pub async fn run(command_line: &[String]) -> Outcome {
    let arguments: Arguments = getopt::parse(command_line)?;
    let words: Vec<String> = arguments.words.iter().map(|word| word.to_ascii_lowercase()).collect();
    let asks_for_accounts = words.iter().any(|word| word.split('%').next() == Some("format=account"));
    if !["list", "show"].contains(&words[0].as_str()) || !asks_for_accounts {
        let why = "it has only `sacctmgr list user NAME format=account`. See `neap queues` and `neap queue set`";
        return Err(Failure::unsupported("that use of sacctmgr", why));
    }
    if !arguments.noheader {
        print::line("Account");
    }
    for queue in cluster::connect().await?.queues().await? {
        print::line(queue.name.as_str());
    }
    Ok(DONE)
}
