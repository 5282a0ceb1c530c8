//! A node's images. Each pull takes the same time, and no image is ever removed.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{
    ContainerId, Memory, Moment, UserName,
    image::{Digest, NodeImages, Pull},
};

const PULL_TAKES: Duration = Duration::from_secs(3);

type Key = (UserName, Digest);

#[derive(Default)]
pub(crate) struct Images {
    ready_at: BTreeMap<Key, Moment>,
    waiting: Vec<(ContainerId, Key)>,
}

impl Images {
    pub fn fetch(&mut self, container: ContainerId, image: Key, now: Moment) {
        self.ready_at.entry(image.clone()).or_insert(now + PULL_TAKES);
        self.waiting.push((container, image));
    }

    /// The images as they are now, and the containers whose image has become ready.
    pub fn advance(&mut self, now: Moment) -> (NodeImages, Vec<ContainerId>) {
        let mut images = NodeImages::default();
        for ((owner, digest), ready_at) in &self.ready_at {
            if *ready_at <= now {
                images.cached.insert((owner.clone(), digest.clone()));
            } else {
                images.pulls.push(Pull::new(owner.clone(), digest.clone(), Memory(0), Memory(0)));
            }
        }
        let ready = self.waiting.extract_if(.., |(_, image)| images.cached.contains(image));
        let fetched = ready.map(|(container, _)| container).collect();
        (images, fetched)
    }
}
