//! A container's three sizes: wanted, granted and applied. Its class goes the same way.

use neap_messages::{
    Class, ClassChoice, Memory, Resources, Version,
    node::Grant,
    resize::{Applied, SizeChange, SizeRange, Span},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    /// What its owner asks for.
    pub(crate) range: SizeRange,
    /// On each axis, the last such request that was carried out.
    pub(crate) settled: SizeRange,
    pub(crate) version: Version,
    pub(crate) granted: Resources,
    pub(crate) applied: Applied,
    /// The most that the node may be enforcing: the applied size, and every size that was granted since.
    pub(crate) charge: Resources,
    pub(crate) class: Class,
    /// The books that it is charged in. After a demotion they are the guaranteed ones until the node confirms it.
    pub(crate) booked: Class,
}

impl Sizes {
    pub(crate) fn new(range: SizeRange, size: Resources, class: Class) -> Self {
        let (version, applied) = (Version(0), Applied::new(Version(0), size.clone(), class));
        Self {
            settled: range.clone(),
            range,
            version,
            granted: size.clone(),
            applied,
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

    /// What the node's books hold for it.
    pub fn charge(&self) -> &Resources {
        &self.charge
    }

    pub fn class(&self) -> Class {
        self.class
    }

    pub fn booked(&self) -> Class {
        self.booked
    }

    /// The class that it waits to have, or has.
    pub fn needed_class(&self) -> Class {
        if self.range.class == ClassChoice::Guaranteed { Class::Guaranteed } else { self.class }
    }

    pub fn wanted(&self) -> Resources {
        self.range.clamp(&self.applied.wish).join(&self.needed())
    }

    /// What it waits for. The rest of what is wanted can be done without. While it is paused, its owner's request takes
    /// second place, and the range before that request still counts.
    pub fn needed(&self) -> Resources {
        match self
            .applied
            .pause
            .map(|pause| neap_policy::sizes::limits::needed_to_resume(pause.used, &self.settled))
            .filter(|needs| *needs > self.applied.size.mem)
        {
            Some(needs) => Resources { mem: needs.max(self.granted.mem), ..self.granted.clone() },
            None => self.range.clamp(&self.granted).join(&self.granted),
        }
    }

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

    /// It was let past a shrink that waits, to end a pause. The shrink is to be asked for again.
    pub(crate) fn has_strayed(&self) -> bool {
        self.applied.version == self.version
            && self.applied.pause.is_none()
            && self.granted.mem > self.range.mem().top()
    }

    pub fn grant(&self) -> Grant {
        let range = self.range.where_reached(&self.granted, &self.settled);
        Grant { version: self.version, size: self.granted.clone(), class: self.class, range }
    }

    /// The request that leaves it as it is now, on the axes that `change` names.
    pub(crate) fn standstill(&self, change: &SizeChange) -> SizeChange {
        let (SizeRange { max_cpu, max_mem, .. }, size) = (&self.settled, &self.applied.size);
        let cpu = if max_cpu.is_some() { self.settled.cpu() } else { Span { least: size.cpu, max: None } };
        let mem = if max_mem.is_some() { self.settled.mem() } else { Span { least: size.mem, max: None } };
        SizeChange::new(change.cpu().and(Some(cpu)), change.mem().and(Some(mem)))
            .in_class(change.class.and(Some(self.settled.class)))
    }

    /// What needs no further room is granted at once. The rest waits for a planner.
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
        (self.charge, self.version) = (self.charge.join(&size), self.version.next());
        (self.granted, self.class, self.booked) = (size, class, class);
    }

    /// A node may apply less than was granted: it had no room for an increase or a promotion, or has trimmed an elastic size.
    pub(crate) fn confirm(&mut self, applied: Applied) {
        if applied.version == self.version {
            (self.granted, self.charge) = (self.granted.meet(&applied.size), applied.size.clone());
            (self.class, self.booked) = (applied.class, applied.class);
        }
        self.applied = applied;
        self.settle();
    }

    fn settle(&mut self) {
        let Applied { version, size, class, cramped, .. } = &self.applied;
        if *version == self.version {
            let cpu = Some(self.range.cpu()).filter(|span| span.holds(size.cpu));
            let mem = Some(self.range.mem()).filter(|span| span.holds(size.mem) && !cramped);
            let class = Some(self.range.class).filter(|choice| choice.allows(*class));
            self.settled = self.settled.with(&SizeChange::new(cpu, mem).in_class(class));
        }
    }
}
