//! Describing what has been learnt about each kind of job.

use neap_ledger::Kind;
use neap_messages::{
    command::Caller,
    kinds::{KindKey, KindPage, KindView},
};

use super::{Views, page};

/// A kind's name has at most 200 bytes, so a page of this many always fits in a reply.
const KINDS_PER_PAGE: usize = 200;

impl Views {
    /// A kind may be made from a command, so only its owner and operators see it.
    pub fn kinds(&self, caller: &Caller, from: Option<&KindKey>) -> KindPage {
        let owners = self.ledger().kinds().by_owner().iter().filter(|(owner, _)| caller.owns(owner));
        let all = owners.flat_map(|(owner, kinds)| kinds.iter().map(move |(name, kind)| (owner, name, kind)));
        let listed =
            all.filter(|(owner, name, _)| from.is_none_or(|from| (*owner, *name) >= (&from.owner, &from.kind)));
        let views = listed.map(|(owner, name, kind)| describe(KindKey::new(owner.clone(), name.clone()), kind));
        let (kinds, next) = page(views, KINDS_PER_PAGE);
        KindPage { kinds, next: next.map(|view| view.key) }
    }
}

fn describe(key: KindKey, kind: &Kind) -> KindView {
    let estimate = kind.estimate();
    KindView {
        key,
        start: estimate.start_size(),
        expected: estimate.expected_size(),
        peak: estimate.largest,
        tasks: kind.tasks,
        updated: kind.updated,
    }
}
