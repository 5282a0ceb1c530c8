//! Commands that start, deploy, upgrade, check and measure a cluster.

mod bench;
mod deploy;
mod doctor;
mod local;
mod serve;
mod simulate;
mod upgrade;

pub use self::{
    bench::{BenchArgs, bench},
    deploy::{DeployCommand, deploy},
    doctor::{DoctorArgs, doctor},
    local::{UpArgs, down, up},
    serve::{ServeArgs, serve},
    simulate::{SimulateArgs, simulate},
    upgrade::{UpgradeCommand, upgrade},
};
