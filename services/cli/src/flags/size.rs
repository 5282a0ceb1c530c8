//! The flags for a task's size.

use clap::Args;
use neap_client::SizeRequest;
use neap_messages::{
    ClassChoice, Cpu, Memory, ResourceName, inherited,
    resize::{SizeChange, SizeRange, Span},
};

use super::pair::{self, Pair};

#[derive(Args, Clone)]
pub struct SizeArgs {
    /// Each task's memory: a limit like 512M, or an elastic range like 64M..4G [default: what its kind has needed, or else 256M, with an open top]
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
    /// Returns these flags, with those of `base` where one is not given.
    pub fn over(self, base: Self) -> Self {
        let resource = [base.resource, self.resource].concat();
        Self { mem: self.mem.or(base.mem), cpu: self.cpu.or(base.cpu), resource, class: self.class.or(base.class) }
    }

    /// A job's size does not show that a default was stated. These variables say so.
    pub fn stated_defaults(&self) -> Vec<&'static str> {
        let default = SizeRange::default();
        let mut variables = Vec::new();
        if self.cpu == Some(default.cpu()) {
            variables.push(inherited::CPU_IS_STATED);
        }
        if self.mem == Some(default.mem()) {
            variables.push(inherited::MEM_IS_STATED);
        }
        variables
    }

    pub fn request(&self) -> SizeRequest {
        let change = SizeChange::new(self.cpu, self.mem).in_class(self.class);
        SizeRequest::new(change, pair::table(&self.resource, u64::from))
    }
}
