//! What a node's report of its images does to the ledger.

use std::mem;

use neap_messages::{NodeName, image::NodeImages};

use super::Fold;

impl Fold<'_> {
    pub(super) fn set_images(&mut self, name: &NodeName, images: NodeImages) {
        let before = mem::replace(&mut self.node(name).images, images);
        let ledger = &mut *self.ledger;
        ledger.index.images.remove(name, &before);
        ledger.index.images.add(name, &ledger.nodes[name].images);
    }
}
