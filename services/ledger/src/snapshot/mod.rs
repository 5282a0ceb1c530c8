//! Converting between the ledger and its stored form, whose types are in `neap-journal`.

mod jobs;

use std::collections::BTreeMap;

use neap_journal::{Rows, snapshot as stored};
use neap_messages::{Generation, codec::DecodeError, gang::Endpoint, upgrade::Level};

use self::jobs::{JobReader, JobWriter};
use crate::{Container, Jobs, Kinds, Ledger, Node, Outlook, Rank, Reserved, Sizes, index::Index, level1};

impl Ledger {
    pub(crate) fn to_stored(&self) -> stored::Ledger<JobWriter<'_>> {
        let containers = self.containers.0.iter().map(|(id, container)| (*id, Box::new(store_container(container))));
        let with_outlook = self.containers.values().filter(|container| container.outlook != Outlook::default());
        let endpoint_of = |container: &Container| Some((container.id, *container.endpoint.clone()?));
        let jobs = JobWriter::new(&self.jobs, self.level);
        stored::Ledger {
            endpoints: self.containers.values().filter_map(endpoint_of).collect(),
            outlooks: with_outlook.map(|container| (container.id, container.outlook)).collect(),
            kinds: self.kinds.to_stored(),
            meters: self.meters.clone(),
            rules: self.rules.clone(),
            recent: self.recent.clone(),
            leader: self.leader,
            leader_terms: self.leader_terms.iter().copied().collect(),
            rolled_back_leaders: self.rolled_back_leaders.clone(),
            nodes: self.nodes.values().map(|node| store_node(node, self.level)).collect(),
            forgotten_generation: if self.forgotten_generation > Generation(0) {
                Some(self.forgotten_generation)
            } else {
                None
            },
            queues: self.queues.clone(),
            profiles: self.profiles.clone(),
            environments: jobs.environments(),
            jobs,
            containers: Rows::encode(containers),
            finished: self.finished.iter().copied().collect(),
            receipts: self.receipts.iter().copied().collect(),
            last_job: self.last_job,
            last_container: self.last_container,
            last_event: self.last_event,
        }
    }

    pub(crate) fn from_stored(stored: stored::Ledger, level: Level) -> Result<Self, DecodeError> {
        let reader = JobReader::new(stored.environments);
        let mut jobs = Jobs::default();
        for job in stored.jobs.into_values() {
            jobs.insert(reader.restore(*job)?);
        }
        let mut ledger = Self {
            level,
            leader: stored.leader,
            leader_terms: stored.leader_terms.into(),
            rolled_back_leaders: stored.rolled_back_leaders,
            nodes: stored.nodes.into_iter().map(restore_node).collect(),
            forgotten_generation: stored.forgotten_generation.unwrap_or_default(),
            queues: stored.queues,
            profiles: stored.profiles,
            kinds: Kinds::from_stored(stored.kinds),
            jobs,
            containers: Default::default(),
            meters: stored.meters,
            rules: stored.rules,
            recent: stored.recent,
            finished: stored.finished.into(),
            receipts: stored.receipts.into(),
            last_job: stored.last_job,
            last_container: stored.last_container,
            last_event: stored.last_event,
            index: Index::default(),
        };
        let outlook_of = |id| stored.outlooks.get(&id).copied().unwrap_or_default();
        let containers = stored.containers.decode()?.into_iter();
        ledger.reindex(
            containers.map(|(id, container)| restore_container(*container, outlook_of(id), stored.endpoints.get(&id))),
        );
        Ok(ledger)
    }
}

fn store_node(node: &Node, level: Level) -> stored::Node {
    stored::Node {
        name: node.name.clone(),
        state: node.state,
        profile: node.profile.clone(),
        request: node.request,
        session: node.session,
        generation: node.generation,
        supply: node.supply.clone(),
        terms: node.terms.clone(),
        drain: node.drain,
        directed: node.directed,
        set_aside: node.set_aside.clone(),
        reserved: node.reserved.clone().map(Into::into),
        harvest: node.harvest,
        capacity: if level >= Level::TWO { Some(node.capacity.clone()) } else { None },
        capabilities: node.capabilities.clone(),
        protection: node.protection.clone(),
        address: node.address.clone(),
        images: node.images.clone(),
    }
}

/// The node's sums are left empty. They are filled as its containers are booked.
fn restore_node(node: stored::Node) -> Node {
    Node {
        capacity: node.capacity.unwrap_or_else(|| level1::capacity(&node.supply, &node.terms.lending)),
        name: node.name,
        state: node.state,
        profile: node.profile,
        capabilities: node.capabilities,
        protection: node.protection,
        address: node.address,
        images: node.images,
        request: node.request,
        session: node.session,
        generation: node.generation,
        supply: node.supply,
        terms: node.terms,
        drain: node.drain,
        directed: node.directed,
        set_aside: node.set_aside,
        reserved: node.reserved.map(Into::into),
        harvest: node.harvest,
        allocated: Default::default(),
        opportunistic: Default::default(),
        overshoot: Default::default(),
        expected_growth: Default::default(),
        promises: Default::default(),
        containers: BTreeMap::new(),
    }
}

fn store_container(container: &Container) -> stored::Container {
    let Sizes { range, settled, version, granted, applied, charge, class, booked } = Sizes::clone(&container.sizes);
    stored::Container {
        id: container.id,
        attempt: container.attempt,
        ask: container.ask,
        node: container.node.clone(),
        generation: container.generation,
        placed: container.placed,
        sizes: stored::Sizes { range, settled, version, granted, applied, charge, class, booked },
        reported: container.reported,
        start: container.start,
        stop: container.stop,
        stop_note: container.stop_note.clone(),
        preempt_at: container.preempt_at,
    }
}

fn restore_container(container: stored::Container, outlook: Outlook, endpoint: Option<&Endpoint>) -> Box<Container> {
    let stored::Sizes { range, settled, version, granted, applied, charge, class, booked } = container.sizes;
    Box::new(Container {
        id: container.id,
        attempt: container.attempt,
        ask: container.ask,
        node: container.node,
        generation: container.generation,
        placed: container.placed,
        sizes: Sizes { range, settled, version, granted, applied, charge, class, booked }.into(),
        outlook,
        is_lasting: false,
        is_in_gang: false,
        endpoint: endpoint.cloned().map(Box::new),
        reported: container.reported,
        start: container.start,
        stop: container.stop,
        stop_note: container.stop_note,
        preempt_at: container.preempt_at,
    })
}

impl From<Reserved> for neap_journal::Reserved {
    fn from(Reserved { waiter, job, index, rank, wants, own, gang }: Reserved) -> Self {
        let Rank { paused, entitled, priority } = rank;
        Self { waiter, job, index, rank: neap_journal::Rank { paused, entitled, priority }, wants, own, gang }
    }
}

impl From<neap_journal::Reserved> for Reserved {
    fn from(neap_journal::Reserved { waiter, job, index, rank, wants, own, gang }: neap_journal::Reserved) -> Self {
        let neap_journal::Rank { paused, entitled, priority } = rank;
        Self { waiter, job, index, rank: Rank { paused, entitled, priority }, wants, own, gang }
    }
}
