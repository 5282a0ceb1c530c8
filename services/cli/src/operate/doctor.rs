//! `neap doctor`.

use std::path::PathBuf;

use clap::Args;
use neap_ops::doctor::{self, Check, Verdict};
use serde_json::json;

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print,
};

#[derive(Args)]
pub struct DoctorArgs {
    /// On a NATS server's machine, its configuration, which a client cannot ask for [default: /etc/neap/nats.conf]
    #[arg(long, value_name = "FILE")]
    nats_config: Option<PathBuf>,
}

pub async fn doctor(global: &Global, args: &DoctorArgs) -> Outcome {
    let checks = doctor::examine(&global.target(), args.nats_config.as_deref()).await;
    if global.json {
        print::json(&json!({ "checks": checks }));
    } else {
        print_checks(&checks);
    }
    let has_failed = checks.iter().any(|check| check.verdict == Verdict::Failed);
    Ok(if has_failed { exit::FAILED } else { exit::DONE })
}

fn print_checks(checks: &[Check]) {
    let mut rows = Vec::new();
    for check in checks {
        let verdict = json!(check.verdict).as_str().unwrap_or_default().to_owned();
        rows.push([verdict, check.name.into(), check.found.clone()]);
        if let Some(fix) = check.fix {
            rows.push([String::new(), String::new(), format!("fix: {fix}")]);
        }
    }
    print::table(["VERDICT", "CHECK", "FOUND"], rows);
}
