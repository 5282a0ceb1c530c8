//! `neap sizes`: what has been learnt about each kind of job.

use clap::{Args, Subcommand};
use neap_messages::{KindName, UserName, kinds::KindView};
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print,
};

#[derive(Args)]
pub struct SizesArgs {
    #[command(subcommand)]
    command: Option<SizesCommand>,
}

#[derive(Subcommand)]
enum SizesCommand {
    /// Clear what has been learnt about a kind
    Forget {
        /// The kind, as `neap sizes` shows it, in quotes if it has a space
        kind: KindName,
        /// Whose kind it is, for an operator [default: you]
        #[arg(long, value_name = "USER")]
        owner: Option<UserName>,
    },
}

pub async fn sizes(global: &Global, args: &SizesArgs) -> Outcome {
    let client = global.connect().await?;
    if let Some(SizesCommand::Forget { kind, owner }) = &args.command {
        client.forget_kind(kind.clone(), owner.clone()).await?;
        print::removed(global.json, kind.as_str());
        return Ok(exit::DONE);
    }
    let kinds = client.kinds().await?;
    if global.json {
        print::json(&json!({ "kinds": kinds }));
    } else if kinds.is_empty() {
        print::line("no sizes yet; they are learnt as tasks run");
    } else {
        print::table(["KIND", "OWNER", "STARTS AT", "EXPECTED", "PEAK", "TASKS", "UPDATED"], kinds.iter().map(cells));
    }
    Ok(exit::DONE)
}

fn cells(view: &KindView) -> [String; 7] {
    [
        view.key.kind.to_string(),
        view.key.owner.to_string(),
        view.start.to_string(),
        view.expected.to_string(),
        view.peak.to_string(),
        view.tasks.to_string(),
        format!("{:.0}", view.updated.0),
    ]
}
