//! A container's three sizes: wanted, granted and applied.

use neap_messages::{
    Memory, Resources, Version,
    node::Grant,
    resize::{Applied, SizeChange, SizeRange, Span},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    /// What its owner asks for.
    range: SizeRange,
    /// The last such request that was carried out in full.
    settled: SizeRange,
    version: Version,
    granted: Resources,
    applied: Applied,
    /// The most that the node may be enforcing: the applied size, and every size that was granted since.
    charge: Resources,
}

impl Sizes {
    pub(crate) fn new(range: SizeRange, size: Resources) -> Self {
        let (version, applied) = (Version(0), Applied::new(Version(0), size.clone()));
        Self { settled: range.clone(), range, version, granted: size.clone(), applied, charge: size }
    }

    pub fn range(&self) -> &SizeRange {
        &self.range
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn granted(&self) -> &Resources {
        &self.granted
    }

    pub fn applied(&self) -> &Applied {
        &self.applied
    }

    /// What the node's books hold for it.
    pub fn charge(&self) -> &Resources {
        &self.charge
    }

    pub fn wanted(&self) -> Resources {
        self.range.clamp(&self.applied.wish).join(&self.needed())
    }

    /// An increase is granted only if it reaches this. The rest of what is wanted can be done without.
    pub fn needed(&self) -> Resources {
        let paused = self.applied.pause.map(|pause| pause.needs(&self.range)).unwrap_or_default();
        self.range.clamp(&Resources { mem: paused.max(self.granted.mem), ..self.granted.clone() })
    }

    pub fn wants_more(&self) -> bool {
        !self.wanted().fits_in(&self.granted)
    }

    /// What a paused container holds beyond its charge.
    pub fn overshoot(&self) -> Memory {
        Memory(self.applied.pause.map_or(0, |pause| pause.used.0.saturating_sub(self.charge.mem.0)))
    }

    /// Whether its owner's latest request is in force.
    pub fn is_settled(&self) -> bool {
        self.settled == self.range && self.applied.version == self.version && !self.applied.cramped
    }

    pub fn grant(&self) -> Grant {
        let range = self.range.where_reached(&self.granted, &self.settled);
        Grant { version: self.version, size: self.granted.clone(), range }
    }

    /// The request that leaves it as it is now.
    pub(crate) fn standstill(&self) -> SizeChange {
        let (SizeRange { max_cpu, max_mem, .. }, size) = (&self.settled, &self.applied.size);
        let cpu = if max_cpu.is_some() { self.settled.cpu() } else { Span { least: size.cpu, max: None } };
        let mem = if max_mem.is_some() { self.settled.mem() } else { Span { least: size.mem, max: None } };
        SizeChange::new(Some(cpu), Some(mem))
    }

    /// What needs no further room is granted at once. The rest waits for a planner.
    pub(crate) fn request(&mut self, range: SizeRange) {
        let before = self.grant();
        self.range = range;
        self.granted = self.range.clamp(&self.granted).meet(&self.charge);
        if self.grant() != before {
            self.version = self.version.next();
        }
        self.settle();
    }

    pub(crate) fn grow(&mut self, size: Resources) {
        (self.charge, self.version) = (self.charge.join(&size), self.version.next());
        self.granted = size;
    }

    /// A node may apply less than was granted: it had no room for an increase, or has trimmed an elastic size.
    pub(crate) fn confirm(&mut self, applied: Applied) {
        if applied.version == self.version {
            (self.granted, self.charge) = (self.granted.meet(&applied.size), applied.size.clone());
        }
        self.applied = applied;
        self.settle();
    }

    fn settle(&mut self) {
        let Applied { version, size, cramped, .. } = &self.applied;
        if *version == self.version && !cramped && self.range.clamp(size) == *size {
            self.settled.clone_from(&self.range);
        }
    }
}
