//! Commands that change what a node lends.

mod drain;
mod hold;
mod set;

use clap::Subcommand;
use neap_messages::NodeName;

pub use self::hold::{HoldArgs, ReleaseArgs, hold, release};
use crate::{failure::Outcome, global::Global, show};

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Show how a node's capacity is worked out, from its physical size down to what is free
    Show { node: NodeName },
    /// Change what a node offers, or how it lends
    Set(Box<set::SetArgs>),
    /// Go back to what the node's file says
    Reset(set::Target),
    /// Give a node no new work, and wait until it is empty
    Drain(drain::DrainArgs),
    /// Give a drained node work again
    Resume(drain::ResumeArgs),
    /// Remove a node that is lost or stopped from the cluster
    Forget {
        /// The node's name
        node: NodeName,
    },
}

pub async fn node(global: &Global, command: &NodeCommand) -> Outcome {
    match command {
        NodeCommand::Show { node } => show::node(global, node).await,
        NodeCommand::Set(args) => set::set(global, args).await,
        NodeCommand::Reset(target) => set::reset(global, target).await,
        NodeCommand::Drain(args) => drain::drain(global, args).await,
        NodeCommand::Resume(args) => drain::resume(global, args).await,
        NodeCommand::Forget { node } => drain::forget(global, node).await,
    }
}
