//! A container's three sizes: wanted, granted and applied. Its class goes the same way.
//!
//! The methods that change them are what the records about sizes mean, so they must not change within a format.

use neap_messages::{
    Class, ClassChoice, Memory, Resources, Version,
    node::Grant,
    resize::{Applied, SizeChange, SizeRange, Span},
};
use neap_policy::sizes::limits::needed_to_resume;

#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    /// What the task's owner asks for.
    pub(crate) range: SizeRange,
    /// On each axis, the last request of the owner that was carried out.
    pub(crate) settled: SizeRange,
    pub(crate) version: Version,
    pub(crate) granted: Resources,
    pub(crate) applied: Applied,
    /// The most that the node may be enforcing: the applied size, and every size that was granted since.
    pub(crate) charge: Resources,
    /// The class that has been granted.
    pub(crate) class: Class,
    /// The class in which the container is charged. After a demotion that is still guaranteed, until the node confirms it.
    pub(crate) booked: Class,
}

impl Sizes {
    pub(crate) fn new(range: SizeRange, size: Resources, class: Class) -> Self {
        Self {
            settled: range.clone(),
            range,
            version: Version(0),
            granted: size.clone(),
            applied: Applied::new(Version(0), size.clone(), class),
            charge: size,
            class,
            booked: class,
        }
    }

    pub(crate) fn granted_as(Grant { version, size, class, range }: &Grant) -> Self {
        let applied = Applied::new(*version, size.clone(), *class);
        Self { version: *version, applied, ..Self::new(range.clone(), size.clone(), *class) }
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

    /// How much of its node the container is counted as taking.
    pub fn charge(&self) -> &Resources {
        &self.charge
    }

    pub fn class(&self) -> Class {
        self.class
    }

    pub fn booked(&self) -> Class {
        self.booked
    }

    /// The class that the container has, or waits to have.
    pub fn needed_class(&self) -> Class {
        if self.range.class == ClassChoice::Guaranteed { Class::Guaranteed } else { self.class }
    }

    /// The size that the container would take if there were room.
    pub fn wanted(&self) -> Resources {
        self.range.clamp(&self.applied.wish).join(&self.needed())
    }

    /// The part of [`Self::wanted`] that the container waits for, and cannot do without.
    pub fn needed(&self) -> Resources {
        // A paused container first needs enough memory to go on. Its owner's latest request can wait, and until that
        // has been carried out, the range from before it still counts.
        if let Some(pause) = self.applied.pause {
            let to_resume = needed_to_resume(pause.used, &self.settled);
            if to_resume > self.applied.size.mem {
                return Resources { mem: to_resume.max(self.granted.mem), ..self.granted.clone() };
            }
        }
        self.range.clamp(&self.granted).join(&self.granted)
    }

    /// Whether it wants an increase or a promotion. Nothing is granted while a demotion is unconfirmed.
    pub fn wants_more(&self) -> bool {
        self.class == self.booked && (self.class != self.needed_class() || !self.wanted().fits_in(&self.granted))
    }

    /// What a paused container holds beyond its charge.
    pub fn overshoot(&self) -> Memory {
        Memory(self.applied.pause.map_or(0, |pause| pause.used.0.saturating_sub(self.charge.mem.0)))
    }

    /// Whether its owner's latest request is in force.
    pub fn is_settled(&self) -> bool {
        self.settled == self.range && self.applied.version == self.version && !self.applied.cramped
    }

    /// Whether `change` was asked for, and is not in force yet.
    pub(crate) fn awaits(&self, change: &SizeChange) -> bool {
        let is_open = self.settled.with(change) != self.settled || self.applied.version != self.version;
        is_open && self.range.with(change) == self.range
    }

    /// Whether the container has more than its range allows. That happens when it is paused while a shrink waits, and
    /// is granted more so that it can go on. Once it runs again, the shrink must be asked for anew.
    pub(crate) fn is_above_range(&self) -> bool {
        self.applied.version == self.version
            && self.applied.pause.is_none()
            && self.granted.mem > self.range.mem().top()
    }

    pub fn grant(&self) -> Grant {
        let range = self.range.where_reached(&self.granted, &self.settled);
        Grant { version: self.version, size: self.granted.clone(), class: self.class, range }
    }

    /// The request that leaves the container as it is now, on the axes that `change` names.
    pub(crate) fn standstill(&self, change: &SizeChange) -> SizeChange {
        let SizeRange { max_cpu, max_mem, .. } = &self.settled;
        let size = &self.applied.size;
        let cpu = if max_cpu.is_some() { self.settled.cpu() } else { Span { least: size.cpu, max: None } };
        let mem = if max_mem.is_some() { self.settled.mem() } else { Span { least: size.mem, max: None } };
        SizeChange::new(change.cpu().and(Some(cpu)), change.mem().and(Some(mem)))
            .in_class(change.class.and(Some(self.settled.class)))
    }

    /// Takes a new range from the owner. What needs no further room is granted at once. The rest waits for a planner.
    pub(crate) fn request(&mut self, range: SizeRange) {
        let before = self.grant();
        self.range = range;
        self.granted = self.range.clamp(&self.granted).meet(&self.charge);
        self.class = if self.range.class.allows(Class::Guaranteed) { self.booked } else { Class::Opportunistic };
        if self.grant() != before {
            self.version = self.version.next();
        }
        self.settle();
    }

    pub(crate) fn grow(&mut self, size: Resources, class: Class) {
        self.charge = self.charge.join(&size);
        self.version = self.version.next();
        self.granted = size;
        self.class = class;
        self.booked = class;
    }

    /// A node may apply less than was granted: it had no room for an increase or a promotion, or has trimmed an elastic size.
    pub(crate) fn confirm(&mut self, applied: Applied) {
        if applied.version == self.version {
            self.granted = self.granted.meet(&applied.size);
            self.charge = applied.size.clone();
            self.class = applied.class;
            self.booked = applied.class;
        }
        self.applied = applied;
        self.settle();
    }

    /// Notes on which axes the owner's request is now in force.
    fn settle(&mut self) {
        let Applied { version, size, class, cramped, .. } = &self.applied;
        if *version != self.version {
            return;
        }
        let cpu = if self.range.cpu().holds(size.cpu) { Some(self.range.cpu()) } else { None };
        let mem = if self.range.mem().holds(size.mem) && !cramped { Some(self.range.mem()) } else { None };
        let class = if self.range.class.allows(*class) { Some(self.range.class) } else { None };
        self.settled = self.settled.with(&SizeChange::new(cpu, mem).in_class(class));
    }
}
