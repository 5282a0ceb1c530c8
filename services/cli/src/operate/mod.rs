//! Commands that start, deploy, check and measure a cluster. The work is done by `neap_ops`.

mod bench;
mod deploy;
mod doctor;
mod local;
mod serve;
mod simulate;

pub use self::{
    bench::{BenchArgs, bench},
    deploy::{DeployCommand, deploy},
    doctor::{DoctorArgs, doctor},
    local::{UpArgs, down, up},
    serve::{ServeArgs, serve},
    simulate::{SimulateArgs, simulate},
};
