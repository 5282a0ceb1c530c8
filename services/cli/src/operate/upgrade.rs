//! `neap upgrade`.

use clap::Subcommand;
use neap_messages::upgrade::{FinishUpgrade, NodeVersions, ServiceVersion, UpgradeReport, Upgraded};

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print,
    words::{capabilities, cell},
};

#[derive(Subcommand)]
pub enum UpgradeCommand {
    /// List the version of each service, agent and keeper, and what is left to do
    Status,
    /// Raise the cluster's level, once every scheduler, planner and admin is upgraded; there is no way back
    Finish {
        /// Raise it although a control service is too old, or has not stated its version. An old scheduler, planner or admin then exits
        #[arg(long)]
        force: bool,
    },
}

pub async fn upgrade(global: &Global, command: &UpgradeCommand) -> Outcome {
    let client = global.connect().await?;
    match command {
        UpgradeCommand::Status => {
            let report = client.upgrade_status().await?;
            if global.json {
                print::json(&report);
            } else {
                print_versions(&report);
                print_steps(&report);
            }
        }
        UpgradeCommand::Finish { force } => {
            let upgraded = client.finish_upgrade(FinishUpgrade::new(*force)).await?;
            if global.json {
                print::json(&upgraded);
            } else {
                print::line(&summary(&upgraded));
            }
        }
    }
    Ok(exit::DONE)
}

fn print_versions(report: &UpgradeReport) {
    let UpgradeReport { level, highest, .. } = report;
    if level < highest {
        print::line(&format!("the cluster is at level {level} of {highest}, so any service can still be rolled back"));
    } else {
        print::line(&format!("the cluster is at level {level}, which is the highest"));
    }
    print::line("");
    print::table(["SERVICE", "NAME", "VERSION", "NOTE"], report.services.iter().map(service_row));
    if !report.nodes.is_empty() {
        print::line("");
        print::table(["NODE", "STATE", "AGENT", "KEEPER", "TASKS", "CAPABILITIES"], report.nodes.iter().map(node_row));
    }
    print::line("");
}

fn service_row(service: &ServiceVersion) -> [String; 4] {
    let note = if service.leads { "leads" } else { "" };
    [service.role.to_string(), cell(service.name.as_ref()), service.version.clone(), note.into()]
}

fn node_row(node: &NodeVersions) -> [String; 6] {
    [
        node.name.to_string(),
        node.state.to_string(),
        node.agent.clone(),
        node.keeper.clone().unwrap_or("unknown".into()),
        node.tasks.to_string(),
        capabilities(&node.capabilities),
    ]
}

fn print_steps(report: &UpgradeReport) {
    let mut steps = [report.blockers.as_slice(), report.node_steps.as_slice()].concat();
    if report.level < report.highest {
        let when = if report.blockers.is_empty() {
            "when you are sure of the new version"
        } else {
            "once the services are upgraded"
        };
        steps.push(format!("{when}, run `neap upgrade finish`; there is no way back from that"));
    }
    if steps.is_empty() {
        print::line("nothing is left to do");
        return;
    }
    print::line("left to do:");
    for step in steps {
        print::line(&format!("- {}", print::plain(&step)));
    }
}

fn summary(Upgraded { before, level, .. }: &Upgraded) -> String {
    if before == level {
        return format!("the cluster is at level {level} already");
    }
    format!(
        "the cluster has gone from level {before} to level {level}. There is no way back: a scheduler, planner or admin \
         that is too old for this level can no longer run in it"
    )
}
