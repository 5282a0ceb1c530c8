//! `neap completions` and `neap nats-env`, which print text for a shell.

use std::collections::BTreeMap;

use clap_complete::Shell;
use neap_messages::subject::{Role, Subjects};
use neap_ops::{
    LocalDir,
    private::{make_private, write_private},
    shell::quoted,
};

use crate::{
    failure::{Failure, Outcome, exit},
    global::Global,
    print,
};

pub fn completions(shell: Shell, mut command: clap::Command) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "neap", &mut script);
    print::line(&String::from_utf8_lossy(&script));
    Ok(exit::DONE)
}

pub fn nats_env(global: &Global) -> Outcome {
    let mut access = global.target().access()?;
    let subjects = Subjects::new(&access.cluster);
    let me = access.sender();
    // The `nats` command takes a certificate only as a file.
    let mut authority_file = None;
    if let Some(certificate) = &access.ca {
        let dir = LocalDir::find()?;
        let file = dir.root().join(format!("ca-{}.pem", access.cluster));
        make_private(dir.root())?;
        write_private(&file, certificate)?;
        authority_file = Some(file.display().to_string());
    }
    // The same goes for a JWT.
    let mut credentials_file = None;
    if access.has_jwt()
        && let Some(path) = &global.creds
    {
        credentials_file = Some(std::path::absolute(path).map_err(Failure::broken)?.display().to_string());
        access.user = None;
        access.password = None;
    }
    let variables = [
        ("NATS_CREDS", credentials_file),
        ("NATS_URL", access.url),
        ("NATS_USER", access.user),
        ("NATS_PASSWORD", access.password),
        ("NATS_CA", authority_file),
        ("NEAP_INBOX", Some(subjects.inbox(&me))),
        ("NEAP_ADMIN", Some(subjects.outbox(&me, Role::Admin))),
        ("NEAP_EVENTS", Some(subjects.below("events").trim_end_matches(".>").into())),
    ];
    let variables: BTreeMap<&str, String> =
        variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    if global.json {
        print::json(&variables);
    } else {
        for (name, value) in variables {
            print::line(&format!("export {name}={}", quoted(&value)));
        }
    }
    Ok(exit::DONE)
}
