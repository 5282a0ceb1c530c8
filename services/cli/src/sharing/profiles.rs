//! `neap profiles` and `neap profile`: sizes with a name.

use clap::Subcommand;
use neap_messages::{
    ProfileName, Token,
    admin::{Profiles, RemoveProfile, SetProfile},
    resize::SizeRange,
};
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    flags::SizeArgs,
    global::Global,
    print,
};

#[derive(Subcommand)]
pub enum ProfileCommand {
    /// Give a size a name, for --profile; jobs that were submitted before keep theirs
    Set {
        /// The profile's name
        profile: ProfileName,
        #[command(flatten)]
        size: SizeArgs,
    },
    /// Forget a profile
    Remove {
        /// The profile's name
        profile: ProfileName,
    },
}

pub async fn profile(global: &Global, command: &ProfileCommand) -> Outcome {
    let client = &global.connect().await?;
    let request = Some(Token::random());
    match command {
        ProfileCommand::Set { profile, size } => {
            let size = size.request().applied_to(&SizeRange::default());
            client.ask(SetProfile { request, profile: profile.clone(), size: size.clone() }).await?;
            if global.json {
                print::json(&json!({ "name": profile, "size": size }));
            } else {
                print::line(&format!("{profile} is {size}"));
            }
        }
        ProfileCommand::Remove { profile } => {
            client.ask(RemoveProfile { request, profile: profile.clone() }).await?;
            print::removed(global.json, profile.as_str());
        }
    }
    Ok(exit::DONE)
}

pub async fn profiles(global: &Global) -> Outcome {
    let client = &global.connect().await?;
    let list = client.ask(Profiles {}).await?;
    if global.json {
        print::json(&list);
    } else if list.profiles.is_empty() {
        print::line("no profiles yet; `neap profile set NAME --cpu C --mem M` makes one");
    } else {
        print::table(
            ["PROFILE", "SIZE"],
            list.profiles.iter().map(|(name, size)| [name.to_string(), size.to_string()]),
        );
    }
    Ok(exit::DONE)
}
