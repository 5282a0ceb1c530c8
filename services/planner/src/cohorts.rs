//! The waiting jobs, in *cohorts* of those that are alike.
//!
//! A pipeline submits thousands of jobs in a handful of shapes. Once one job of a cohort does not fit, a round skips the rest,
//! so a round costs time for each cohort, and not for each job.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use neap_ledger::{Changes, Job, Ledger, Likeness};
use neap_messages::{ByClass, Class, JobId, KindName, QueueName, TaskIndex, UserName};
use rustc_hash::FxHashMap;

/// A job's place in its owner's line: highest priority first, then oldest.
pub type Position = (Reverse<i32>, JobId);

#[derive(Default)]
pub struct Cohorts {
    members: FxHashMap<Arc<Cohort>, BTreeSet<JobId>>,
    cohort_of: FxHashMap<JobId, Membership>,
    /// The oldest job of each cohort, for each user in each queue.
    fronts: ByClass<BTreeMap<(QueueName, UserName), BTreeSet<Position>>>,
    /// The jobs that must change their cohort once something is learnt about their kind.
    of_unknown_kind: BTreeSet<(KindName, JobId)>,
}

struct Membership {
    cohort: Arc<Cohort>,
    unknown_kind: Option<KindName>,
}

/// What the jobs of a cohort have in common.
#[derive(PartialEq, Eq, Hash)]
struct Cohort {
    account: (QueueName, UserName),
    priority: i32,
    /// The classes of room that they wait for.
    classes: Vec<Class>,
    shape: Shape,
}

#[derive(PartialEq, Eq, Hash)]
enum Shape {
    Like(Box<Likeness>),
    /// A job that is a cohort by itself.
    Only(JobId),
}

impl Cohorts {
    pub fn of(ledger: &Ledger) -> Self {
        let mut cohorts = Self::default();
        for job in ledger.jobs().values() {
            cohorts.refresh(ledger, job.id);
        }
        cohorts
    }

    pub fn follow(&mut self, ledger: &Ledger, changes: &Changes) {
        let mut changed = changes.jobs.clone();
        for node in changes.nodes.iter().filter_map(|name| ledger.nodes().get(name)) {
            changed.extend(node.reserved.as_ref().map(|reserved| reserved.job));
        }
        for kind in &changes.new_kinds {
            let of_kind = self.of_unknown_kind.range((kind.clone(), JobId(0))..=(kind.clone(), JobId(u64::MAX)));
            changed.extend(of_kind.map(|(_, job)| job));
        }
        for job in changed {
            self.refresh(ledger, job);
        }
    }

    /// Each user in each queue who waits for room of `class`, with the oldest job of each of their cohorts.
    pub fn fronts(&self, class: Class) -> &BTreeMap<(QueueName, UserName), BTreeSet<Position>> {
        &self.fronts[class]
    }

    /// The next job of the same cohort.
    pub fn behind(&self, job: JobId) -> Option<Position> {
        let cohort = &self.cohort_of.get(&job)?.cohort;
        let next = self.members[cohort].range(job.next()..).next()?;
        Some((Reverse(cohort.priority), *next))
    }

    fn refresh(&mut self, ledger: &Ledger, id: JobId) {
        let job = ledger.jobs().get(&id);
        let cohort = job.and_then(|job| Cohort::of(ledger, job));
        if cohort.as_ref() == self.cohort_of.get(&id).map(|membership| &*membership.cohort) {
            return;
        }
        self.remove(id);
        if let (Some(job), Some(cohort)) = (job, cohort) {
            let is_unknown = ledger.kinds().of(job, TaskIndex(0)).is_none();
            self.add(id, cohort, if is_unknown { job.options.kind.clone() } else { None });
        }
    }

    fn add(&mut self, job: JobId, cohort: Cohort, unknown_kind: Option<KindName>) {
        let entry = self.members.entry(Arc::new(cohort));
        let cohort = Arc::clone(entry.key());
        let members = entry.or_default();
        let front_before = members.first().copied();
        members.insert(job);
        let front = members.first().copied();
        self.replace_front(&cohort, front_before, front);
        if let Some(kind) = &unknown_kind {
            self.of_unknown_kind.insert((kind.clone(), job));
        }
        self.cohort_of.insert(job, Membership { cohort, unknown_kind });
    }

    fn remove(&mut self, job: JobId) {
        let Some(Membership { cohort, unknown_kind }) = self.cohort_of.remove(&job) else { return };
        let members = self.members.get_mut(&cohort).expect("a job's cohort has members");
        let front_before = members.first().copied();
        members.remove(&job);
        let front = members.first().copied();
        if front.is_none() {
            self.members.remove(&cohort);
        }
        self.replace_front(&cohort, front_before, front);
        if let Some(kind) = unknown_kind {
            self.of_unknown_kind.remove(&(kind, job));
        }
    }

    fn replace_front(&mut self, cohort: &Cohort, before: Option<JobId>, now: Option<JobId>) {
        if before == now {
            return;
        }
        for class in &cohort.classes {
            let fronts = self.fronts[*class].entry(cohort.account.clone()).or_default();
            if let Some(job) = before {
                fronts.remove(&(Reverse(cohort.priority), job));
            }
            if let Some(job) = now {
                fronts.insert((Reverse(cohort.priority), job));
            }
            if fronts.is_empty() {
                self.fronts[*class].remove(&cohort.account);
            }
        }
    }
}

impl Cohort {
    /// `None` for a job that waits for no room.
    fn of(ledger: &Ledger, job: &Job) -> Option<Self> {
        let classes: Vec<Class> = Class::ALL.into_iter().filter(|class| job.could_use(*class)).collect();
        if classes.is_empty() {
            return None;
        }
        Some(Self {
            account: (job.spec.queue.clone(), job.owner.clone()),
            priority: job.spec.priority,
            classes,
            shape: ledger.likeness(job).map_or(Shape::Only(job.id), |likeness| Shape::Like(likeness.into())),
        })
    }
}
