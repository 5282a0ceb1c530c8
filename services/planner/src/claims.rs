//! Proposals in flight: the overlay between what the replica shows and what this planner expects.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use neap_ledger::{GANG_ASK, Holding, Job, Ledger, Part};
use neap_messages::{
    AskId, ByClass, Class, ContainerId, Indices, JobId, Moment, NodeName, QueueName, Resources, Revision, TaskIndex,
    Token, UserName, limits,
    planner::{Proposal, Proposals},
};

use crate::room::Room;

/// A batch with no answer after this long counts as lost. If it did arrive, the scheduler rejects the repeated
/// proposals.
const LOST_AFTER: Duration = Duration::from_secs(1);
/// How many proposals may be in flight at once.
const MAX_IN_FLIGHT: usize = 4 * limits::PAGE_ITEMS;

#[derive(Default)]
pub struct Claims {
    unsent: Vec<Claim>,
    flights: Vec<Flight>,
    count: usize,
    by_account: BTreeMap<(QueueName, UserName), Claimed>,
    /// The tasks that are being placed.
    tasks: BTreeMap<(JobId, AskId), Indices>,
    growing: BTreeSet<ContainerId>,
    /// Nodes on which a reservation is being made or dropped.
    reserving: BTreeSet<NodeName>,
    /// The gangs that are being placed, and those for which nodes are being reserved.
    placing_gangs: BTreeSet<JobId>,
    reserving_gangs: BTreeSet<JobId>,
}

/// What is claimed for one user in one queue.
#[derive(Default, PartialEq)]
struct Claimed {
    size: ByClass<Resources>,
    tasks: u64,
}

/// A batch that has been sent.
struct Flight {
    batch: Token,
    sent: Moment,
    /// The revision at which the scheduler decided the batch.
    decided: Option<Revision>,
    claims: Vec<Claim>,
}

/// A proposal, and the room that it would take.
pub struct Claim {
    proposal: Proposal,
    /// The job's queue and owner.
    account: (QueueName, UserName),
    node: NodeName,
    class: Class,
    size: Resources,
    /// What a gang would take on its other nodes.
    further: Vec<(NodeName, Resources)>,
}

impl Claim {
    pub fn new(proposal: Proposal, job: &Job, class: Class, node: NodeName, size: Resources) -> Self {
        let account = (job.spec.queue.clone(), job.owner.clone());
        Self { proposal, account, node, class, size, further: Vec::new() }
    }

    pub fn on_parts(proposal: Proposal, job: &Job, class: Class, parts: &[Part]) -> Self {
        let mut further: Vec<_> = parts.iter().map(|part| (part.node.name.clone(), part.need.size.clone())).collect();
        let (node, size) = further.pop().expect("a gang has a member");
        Self { further, ..Self::new(proposal, job, class, node, size) }
    }

    fn on_each_node(&self) -> impl Iterator<Item = (&NodeName, &Resources)> {
        self.further.iter().map(|(node, size)| (node, size)).chain([(&self.node, &self.size)])
    }

    pub fn total(&self) -> Resources {
        self.on_each_node().map(|(_, size)| size).sum()
    }

    /// How many tasks it adds to what counts against their owner's limit.
    fn tasks(&self) -> u64 {
        match &self.proposal {
            Proposal::Place(_) => 1,
            Proposal::PlaceGang(place) => place.nodes.len() as u64,
            Proposal::ReserveGang(reserve) => reserve.nodes.len() as u64,
            _ => 0,
        }
    }

    /// How many nodes and victims its proposal names. A batch must fit in a message.
    fn items(&self) -> usize {
        match &self.proposal {
            Proposal::PlaceGang(place) => place.nodes.len(),
            Proposal::ReserveGang(reserve) => reserve.nodes.len() + reserve.victims.as_ref().map_or(0, Vec::len),
            _ => 1,
        }
    }
}

impl Claims {
    pub fn is_full(&self) -> bool {
        self.count >= MAX_IN_FLIGHT
    }

    /// The room of `class` that is claimed for each user in each queue.
    pub fn by_account(&self, class: Class) -> impl Iterator<Item = (&QueueName, &UserName, &Resources)> {
        self.by_account.iter().map(move |((queue, user), claimed)| (queue, user, &claimed.size[class]))
    }

    /// The guaranteed room that is claimed for a queue and those below it.
    pub fn in_queue(&self, queue: &QueueName) -> Resources {
        self.by_account(Class::Guaranteed).filter(|(name, ..)| queue.covers(name)).map(|(.., size)| size).sum()
    }

    /// What is claimed for one user in a queue and those below it.
    pub fn of_user(&self, user: &UserName, queue: &QueueName) -> Holding {
        let mut holding = Holding::default();
        for ((name, owner), claimed) in &self.by_account {
            if owner == user && queue.covers(name) {
                holding.size += &claimed.size[Class::Guaranteed];
                holding.tasks += claimed.tasks;
            }
        }
        holding
    }

    pub fn any_reserving(&self) -> bool {
        !self.reserving.is_empty()
    }

    pub fn count_on(&self, job: JobId, ask: AskId) -> u64 {
        self.tasks.get(&(job, ask)).map_or(0, Indices::len)
    }

    pub fn is_placing(&self, job: JobId, ask: AskId, index: TaskIndex) -> bool {
        self.tasks.get(&(job, ask)).is_some_and(|tasks| tasks.contains(index))
    }

    pub fn is_placing_gang(&self, job: JobId) -> bool {
        self.placing_gangs.contains(&job)
    }

    pub fn is_reserving_for_gang(&self, job: JobId) -> bool {
        self.reserving_gangs.contains(&job)
    }

    pub fn is_growing(&self, container: ContainerId) -> bool {
        self.growing.contains(&container)
    }

    pub fn is_reserving(&self, node: &NodeName) -> bool {
        self.reserving.contains(node)
    }

    pub fn add(&mut self, claim: Claim, room: &mut Room) {
        for (node, size) in claim.on_each_node() {
            room.claim(node, claim.class, size);
        }
        match &claim.proposal {
            Proposal::PlaceGang(place) => {
                self.placing_gangs.insert(place.job);
            }
            Proposal::ReserveGang(reserve) => {
                self.reserving_gangs.insert(reserve.job);
                self.reserving.extend(reserve.nodes.iter().cloned());
            }
            Proposal::Place(place) => {
                self.tasks.entry((place.job, place.ask)).or_default().insert(place.index);
            }
            Proposal::Grow(grow) => {
                self.growing.insert(grow.container);
            }
            Proposal::Reserve(_) | Proposal::Unreserve(_) | Proposal::Reclaim(_) | Proposal::Unknown => {
                self.reserving.insert(claim.node.clone());
            }
        }
        let claimed = self.by_account.entry(claim.account.clone()).or_default();
        claimed.size[claim.class] += &claim.total();
        claimed.tasks += claim.tasks();
        self.unsent.push(claim);
        self.count += 1;
    }

    /// The batches for what has been added since the last call.
    pub fn send(&mut self, token: &mut Token, now: Moment) -> Vec<Proposals> {
        let mut batches = Vec::new();
        while !self.unsent.is_empty() {
            let mut count = 0;
            let mut items = 0;
            while count < self.unsent.len() && items < limits::PAGE_ITEMS {
                items += self.unsent[count].items();
                count += 1;
            }
            let claims: Vec<Claim> = self.unsent.drain(..count).collect();
            let batch = token.advance();
            let proposals = claims.iter().map(|claim| claim.proposal.clone()).collect();
            batches.push(Proposals { batch, proposals });
            self.flights.push(Flight { batch, sent: now, decided: None, claims });
        }
        batches
    }

    pub fn decided(&mut self, batch: Token, revision: Revision) {
        if let Some(flight) = self.flights.iter_mut().find(|flight| flight.batch == batch) {
            flight.decided = Some(revision);
        }
    }

    /// Drops the claims whose outcome the ledger shows, and says whether there were any.
    ///
    /// A rejected claim stays until the replica has the state that rejected it, or the proposal would only be made
    /// again.
    pub fn settle(&mut self, ledger: &Ledger, revision: Revision, now: Moment, room: &mut Room) -> bool {
        let before = self.count;
        for mut flight in mem::take(&mut self.flights) {
            let is_over = match flight.decided {
                Some(decided) => decided <= revision,
                None => now.since(flight.sent) >= LOST_AFTER,
            };
            for claim in flight.claims.extract_if(.., |claim| is_over || !is_open(ledger, &claim.proposal)) {
                self.release(&claim, room);
            }
            if !flight.claims.is_empty() {
                self.flights.push(flight);
            }
        }
        self.tasks.retain(|_, tasks| !tasks.is_empty());
        self.by_account.retain(|_, claimed| *claimed != Claimed::default());
        self.count < before
    }

    /// Undoes [`Self::add`].
    fn release(&mut self, claim: &Claim, room: &mut Room) {
        for (node, size) in claim.on_each_node() {
            room.release(node, claim.class, size);
        }
        match &claim.proposal {
            Proposal::PlaceGang(place) => {
                self.placing_gangs.remove(&place.job);
            }
            Proposal::ReserveGang(reserve) => {
                self.reserving_gangs.remove(&reserve.job);
                for node in &reserve.nodes {
                    self.reserving.remove(node);
                }
            }
            Proposal::Place(place) => {
                if let Some(tasks) = self.tasks.get_mut(&(place.job, place.ask)) {
                    tasks.remove(place.index);
                }
            }
            Proposal::Grow(grow) => {
                self.growing.remove(&grow.container);
            }
            Proposal::Reserve(_) | Proposal::Unreserve(_) | Proposal::Reclaim(_) | Proposal::Unknown => {
                self.reserving.remove(&claim.node);
            }
        }
        if let Some(claimed) = self.by_account.get_mut(&claim.account) {
            claimed.size[claim.class] -= &claim.total();
            claimed.tasks -= claim.tasks();
        }
        self.count -= 1;
    }
}

/// Whether the ledger has yet to show that the proposal was carried out, or overtaken.
fn is_open(ledger: &Ledger, proposal: &Proposal) -> bool {
    match proposal {
        Proposal::Place(place) => {
            ledger.jobs().get(&place.job).is_some_and(|job| job.awaits(place.ask, place.index, place.turn))
        }
        Proposal::PlaceGang(place) => ledger
            .jobs()
            .get(&place.job)
            .is_some_and(|job| job.first_member().is_some_and(|first| job.awaits(GANG_ASK, first, place.turn))),
        Proposal::ReserveGang(reserve) => {
            reserve.victims.is_some() || ledger.reserved_nodes(Some(reserve.job)).next().is_none()
        }
        Proposal::Grow(grow) => {
            ledger.containers().get(&grow.container).is_some_and(|container| container.sizes.version() == grow.version)
        }
        Proposal::Reserve(reservation) => ledger.reservation_of(reservation.waiter).is_none(),
        Proposal::Unreserve(reservation) => ledger.reservation_of(reservation.waiter).is_some(),
        Proposal::Reclaim(_) => true,
        Proposal::Unknown => false,
    }
}
