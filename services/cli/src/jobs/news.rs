//! Telling the user of `neap run` about restarts, and about nodes that cannot launch the job.

use std::collections::BTreeSet;

use neap_client::Pass;
use neap_messages::{NodeName, State};

use crate::{print::plain, words};

/// What the user has been told so far.
#[derive(Default)]
pub struct News {
    restarts: u64,
    nodes: BTreeSet<NodeName>,
}

impl News {
    /// A sentence for each thing that has happened since the last pass.
    pub fn since_last(&mut self, Pass { job, incidents, .. }: &Pass) -> Vec<String> {
        let mut sentences = Vec::new();
        let new = incidents.restarts.saturating_sub(self.restarts);
        let listed = incidents.latest_restarts.len().min(new as usize);
        if new > listed as u64 && job.gang.is_none() {
            sentences.push(format!("job {} has had {}", job.id, words::count(new - listed as u64, "more restart")));
        }
        let restarts = &incidents.latest_restarts[incidents.latest_restarts.len() - listed..];
        if job.gang.is_none() {
            sentences
                .extend(restarts.iter().map(|restart| plain(&format!("{}; it runs again", restart.ending(job.id)))));
        } else if let Some(cause) = restarts.last() {
            sentences.push(plain(&format!("{}; the gang runs again", cause.ending(job.id))));
        }
        self.restarts += new;

        // A task that could be launched nowhere says so as it fails.
        if job.state != State::Failed {
            for failure in &incidents.launch_failures {
                if failure.is_passed_over && self.nodes.insert(failure.node.clone()) {
                    sentences.push(plain(&format!("job {} {failure}", job.id)));
                }
            }
        }
        sentences
    }
}
