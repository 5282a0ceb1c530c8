//! Commands that start, deploy, back up, upgrade, check and measure a cluster.

mod backup;
mod bench;
mod deploy;
mod deploy_rotate;
mod doctor;
mod local;
mod man_pages;
mod serve;
mod simulate;
mod upgrade;

pub use self::{
    backup::{BackupArgs, RestoreArgs, backup, restore},
    bench::{BenchArgs, bench},
    deploy::{DeployCommand, deploy},
    doctor::{DoctorArgs, doctor},
    local::{UpArgs, down, up},
    man_pages::man_pages,
    serve::{ServeArgs, serve},
    simulate::{SimulateArgs, simulate},
    upgrade::{UpgradeCommand, upgrade},
};
