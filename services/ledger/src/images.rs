//! Which nodes have a job's image, or are pulling it.

use std::collections::{BTreeMap, BTreeSet};

use neap_messages::{
    NodeName, UserName,
    image::{Digest, NodeImages, Pull},
};

use crate::{Container, Job, Ledger};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ImageIndex(BTreeMap<(UserName, Digest), BTreeSet<NodeName>>);

impl ImageIndex {
    pub fn add(&mut self, node: &NodeName, images: &NodeImages) {
        for key in keys(images) {
            self.0.entry(key).or_default().insert(node.clone());
        }
    }

    pub fn remove(&mut self, node: &NodeName, images: &NodeImages) {
        for key in keys(images) {
            let Some(nodes) = self.0.get_mut(&key) else { continue };
            nodes.remove(node);
            if nodes.is_empty() {
                self.0.remove(&key);
            }
        }
    }
}

fn keys(images: &NodeImages) -> impl Iterator<Item = (UserName, Digest)> {
    images.cached.iter().cloned().chain(images.pulls.iter().map(|pull| (pull.owner.clone(), pull.digest.clone())))
}

impl Ledger {
    /// The nodes that have the job's image, or will soon. `None` if there is none, or the job has no image.
    pub fn nodes_with_image(&self, job: &Job) -> Option<&BTreeSet<NodeName>> {
        let image = job.options.image.as_ref()?;
        self.index.images.0.get(&(job.owner.clone(), image.digest.clone()))
    }

    /// The pull for which a container's start waits.
    pub fn pull_for(&self, container: &Container) -> Option<&Pull> {
        let job = &self.jobs[&container.attempt.job];
        let image = job.options.image.as_ref().filter(|_| container.start.is_none())?;
        let pulls = &self.nodes[&container.node].images.pulls;
        pulls.iter().find(|pull| pull.owner == job.owner && pull.digest == image.digest)
    }
}
