//! `neap profiles` and `neap profile`: sizes with a name.

use clap::{Args, Subcommand};
use neap_messages::{
    ClassChoice, Cpu, Memory, ProfileName, ResourceName, Token,
    admin::{Profiles, RemoveProfile, SetProfile},
    resize::{SizeChange, SizeRange, Span},
};
use serde_json::json;

use crate::{
    client::Client,
    failure::{Outcome, exit},
    pair::{self, Pair},
    show,
};

#[derive(Subcommand)]
pub enum ProfileCommand {
    /// Give a size a name, for --profile; jobs that were submitted before keep theirs
    Set {
        profile: ProfileName,
        #[command(flatten)]
        size: SizeArgs,
    },
    /// Forget a profile
    Remove { profile: ProfileName },
}

#[derive(Args, Clone)]
pub struct SizeArgs {
    /// Each task's memory: a limit like 512M, or an elastic range like 64M..4G [default: 256M.., with an open top]
    #[arg(long, value_name = "M", allow_hyphen_values = true)]
    mem: Option<Span<Memory>>,
    /// Each task's CPU: a share like 2, 0.5 or 500m, or an elastic range like 0.5..4 [default: 1]
    #[arg(long, value_name = "C", allow_hyphen_values = true)]
    cpu: Option<Span<Cpu>>,
    /// Another counted resource, like gpu=1
    #[arg(long, value_name = "NAME=N")]
    resource: Vec<Pair<ResourceName, u32>>,
    /// guaranteed, the default; opportunistic, which runs on unused room and may be evicted; or any, which is promoted when it can be
    #[arg(long, value_name = "K")]
    class: Option<ClassChoice>,
}

impl SizeArgs {
    pub fn over(self, base: Self) -> Self {
        let resource = [base.resource, self.resource].concat();
        Self { mem: self.mem.or(base.mem), cpu: self.cpu.or(base.cpu), resource, class: self.class.or(base.class) }
    }

    pub fn applied_to(&self, base: &SizeRange) -> SizeRange {
        let mut size = base.with(&SizeChange::new(self.cpu, self.mem).in_class(self.class));
        size.least.counted.extend(pair::table(&self.resource, u64::from));
        size.least.counted.retain(|_, count| *count > 0);
        size
    }
}

pub async fn profile(client: &Client, command: &ProfileCommand) -> Outcome {
    let request = Some(Token::random());
    match command {
        ProfileCommand::Set { profile, size } => {
            let size = size.applied_to(&SizeRange::default());
            client.ask(SetProfile { request, profile: profile.clone(), size: size.clone() }).await?;
            show::line(&if client.json {
                json!({ "name": profile, "size": size }).to_string()
            } else {
                format!("{profile} is {size}")
            });
        }
        ProfileCommand::Remove { profile } => {
            client.ask(RemoveProfile { request, profile: profile.clone() }).await?;
            show::removed(client.json, profile.as_str());
        }
    }
    Ok(exit::DONE)
}

pub async fn profiles(client: &Client) -> Outcome {
    let list = client.ask(Profiles {}).await?;
    if client.json {
        show::json(&list);
    } else if list.profiles.is_empty() {
        show::line("no profiles yet; `neap profile set NAME --cpu C --mem M` makes one");
    } else {
        show::table(["PROFILE", "SIZE"], list.profiles.iter().map(|(name, size)| [name.to_string(), size.to_string()]));
    }
    Ok(exit::DONE)
}
