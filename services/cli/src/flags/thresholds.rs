//! The flags for a node's oversubscription thresholds.

use clap::Args;
use neap_messages::{
    Millis,
    harvest::{Oversubscription, Ratio},
};
use neap_ops::config::with_shared_ratios;

#[derive(Args)]
#[command(next_help_heading = "Thresholds for opportunistic work")]
pub struct ThresholdArgs {
    /// Start it while use stays below this share, like 0.8; 0 admits none [default: 1 for CPU, 0.8 for memory]
    #[arg(long, value_name = "R")]
    pub admit: Option<Ratio>,
    /// Evict it when use passes this share [default: 1 for CPU, 0.9 for memory]
    #[arg(long, value_name = "R")]
    pub reclaim: Option<Ratio>,
    /// --admit for CPU alone; it may be above 1
    #[arg(long, value_name = "R")]
    pub admit_cpu: Option<Ratio>,
    /// --admit for memory alone
    #[arg(long, value_name = "R")]
    pub admit_mem: Option<Ratio>,
    /// --reclaim for CPU alone
    #[arg(long, value_name = "R")]
    pub reclaim_cpu: Option<Ratio>,
    /// --reclaim for memory alone
    #[arg(long, value_name = "R")]
    pub reclaim_mem: Option<Ratio>,
    /// How long a new task counts with its whole size, whatever it uses [default: 10s]
    #[arg(long, value_name = "T")]
    pub warmup: Option<Millis>,
}

impl ThresholdArgs {
    pub fn chosen(&self) -> Oversubscription {
        let Self { admit, reclaim, admit_cpu, admit_mem, reclaim_cpu, reclaim_mem, warmup } = *self;
        with_shared_ratios(Oversubscription { admit_cpu, admit_mem, reclaim_cpu, reclaim_mem, warmup }, admit, reclaim)
    }
}
