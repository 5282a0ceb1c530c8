//! How much a node lends. Node, ledger and admin all work out a node's capacity by these formulas.

use std::{cmp::Reverse, collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attempt, BadValue, Code, ContainerId, Cpu, Generation, HoldName, Label, Memory, Millis, Refusal, ResourceName,
    Resources, Timestamp, UserName,
    harvest::{Oversubscription, Thresholds},
    limits, text,
};

/// By default a node keeps back its memory divided by this for the system, but at most [`LARGEST_SYSTEM_RESERVE`].
const SYSTEM_RESERVE_DIVISOR: u64 = 10;
const LARGEST_SYSTEM_RESERVE: Memory = Memory::gib(1);
/// The default margin is the machine's memory divided by this.
const MARGIN_DIVISOR: u64 = 20;
/// The default floor is the machine's size divided by this, and at least [`SMALLEST_CPU_FLOOR`].
const FLOOR_DIVISOR: u64 = 10;
const SMALLEST_CPU_FLOOR: Cpu = Cpu::cores(1);
const DEFAULT_GRACE: Grace = Grace::For(Millis::secs(10));

/// How long tasks may go on using room that is wanted back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String", description = r#"A length of time like "30s", or "never""#)]
pub enum Grace {
    /// Nothing is preempted.
    #[default]
    Never,
    For(Millis),
}

impl FromStr for Grace {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |_| BadValue::new(text, "a grace period", "write it like 0, 30s or never");
        if text == "never" { Ok(Self::Never) } else { text.parse().map(Self::For).map_err(bad) }
    }
}

impl fmt::Display for Grace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("never"),
            Self::For(time) => time.fmt(f),
        }
    }
}

impl Serialize for Grace {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        text::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Grace {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text::deserialize(deserializer)
    }
}

/// A node's settings, as its owner has chosen them. A setting that is left out has a default, which may depend on the machine's size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Lending {
    #[serde(rename = "cpu_millis")]
    pub cpu: Option<Cpu>,
    #[serde(rename = "mem_bytes")]
    pub mem: Option<Memory>,
    #[serde(rename = "resources")]
    pub counted: BTreeMap<ResourceName, u64>,
    /// In a change, a label without a value is taken away.
    pub labels: BTreeMap<Label, Option<Label>>,
    pub follow: Option<bool>,
    #[serde(rename = "margin_mem_bytes")]
    pub margin_mem: Option<Memory>,
    #[serde(rename = "floor_mem_bytes")]
    pub floor_mem: Option<Memory>,
    #[serde(rename = "floor_cpu_millis")]
    pub floor_cpu: Option<Cpu>,
    #[serde(rename = "yield")]
    pub yields: Option<bool>,
    pub default_grace: Option<Grace>,
    pub oversubscription: Oversubscription,
}

impl Lending {
    /// Takes over each setting in which `after` differs from `before`, and keeps the others.
    #[must_use]
    pub fn edited(&self, before: &Self, after: &Self) -> Self {
        let mut edited = self.clone();
        macro_rules! pick {
            ($($($field:ident).+),*) => {$(
                if before.$($field).+ != after.$($field).+ {
                    edited.$($field).+.clone_from(&after.$($field).+);
                }
            )*};
        }
        pick!(cpu, mem, follow, margin_mem, floor_mem, floor_cpu, yields, default_grace);
        pick!(oversubscription.admit_cpu, oversubscription.admit_mem, oversubscription.warmup);
        pick!(oversubscription.reclaim_cpu, oversubscription.reclaim_mem);
        edit_keys(&mut edited.counted, &before.counted, &after.counted);
        edit_keys(&mut edited.labels, &before.labels, &after.labels);
        edited.counted.retain(|_, count| *count > 0);
        edited.labels.retain(|_, value| value.is_some());
        edited
    }

    pub fn has_labels(&self, wanted: &BTreeMap<Label, Label>) -> bool {
        wanted.iter().all(|(key, value)| self.labels.get(key).and_then(Option::as_ref) == Some(value))
    }

    /// What the node offers. By default that is every CPU, and the memory less a reserve for the system.
    pub fn offered(&self, physical: &Resources) -> Resources {
        let reserve = (physical.mem.0 / SYSTEM_RESERVE_DIVISOR).min(LARGEST_SYSTEM_RESERVE.0);
        let spare = whole_mib(physical.mem.0 - reserve);
        let counted = self.counted.clone().into();
        Resources { cpu: self.cpu.unwrap_or(physical.cpu), mem: self.mem.unwrap_or(spare), counted }
    }

    /// The memory that is left free above what the machine's other programs use.
    pub fn margin(&self, physical: &Resources) -> Resources {
        Resources::new(Cpu(0), self.margin_mem.unwrap_or(whole_mib(physical.mem.0 / MARGIN_DIVISOR)))
    }

    /// What tasks keep, however much the machine's other programs use.
    pub fn floor(&self, physical: &Resources) -> Resources {
        let cpu = self.floor_cpu.unwrap_or(Cpu(physical.cpu.0 / FLOOR_DIVISOR).max(SMALLEST_CPU_FLOOR));
        Resources::new(cpu, self.floor_mem.unwrap_or(whole_mib(physical.mem.0 / FLOOR_DIVISOR)))
    }

    pub fn follows(&self) -> bool {
        self.follow.unwrap_or(true)
    }

    pub fn yields(&self) -> bool {
        self.yields.unwrap_or(true)
    }

    pub fn default_grace(&self) -> Grace {
        self.default_grace.unwrap_or(DEFAULT_GRACE)
    }

    pub fn thresholds(&self) -> Thresholds {
        self.oversubscription.thresholds()
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        if self.labels.len() > limits::LABELS {
            return Err(Code::TooLarge.because(format!("a node is limited to {} labels", limits::LABELS)));
        }
        // On a machine of no size, the defaults are small, so only the figures that were set can be refused.
        let no_machine = Resources::default();
        self.offered(&no_machine).validate()?;
        self.margin(&no_machine).validate()?;
        self.floor(&no_machine).validate()
    }
}

/// Rounds down.
fn whole_mib(bytes: u64) -> Memory {
    Memory::mib(bytes / Memory::mib(1).0)
}

/// Makes the same additions, changes and removals in `map` that lead from `before` to `after`.
fn edit_keys<K: Ord + Clone, V: PartialEq + Clone>(
    map: &mut BTreeMap<K, V>,
    before: &BTreeMap<K, V>,
    after: &BTreeMap<K, V>,
) {
    map.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
    let changed = after.iter().filter(|(key, value)| before.get(key) != Some(value));
    map.extend(changed.map(|(key, value)| (key.clone(), value.clone())));
}

/// A request to change a node's [`Lending`], through the scheduler or on the node itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Change {
    /// Go back to what the node's file says, before `set` is applied.
    pub reset: bool,
    pub set: Lending,
    pub grace: Option<Grace>,
    pub why: Option<String>,
    /// Change nothing, and only say what would happen.
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Scheduler,
    Socket,
    #[default]
    File,
}

impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Author {
    pub via: Via,
    /// The user who made the change. For an edit of the node's file, that is not known.
    pub by: Option<UserName>,
    pub why: Option<String>,
}

/// A node's settings with their generation. Node and scheduler both store them, and either may change them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Terms {
    pub generation: Generation,
    pub lending: Lending,
    pub author: Author,
    /// The grace that was given with the change `graced`, if any.
    pub grace: Option<Grace>,
    /// The generation of the latest change that gave a grace, or that changed the CPU or memory on offer.
    pub graced: Generation,
    /// The generation of the latest change through the scheduler that these settings build on.
    pub last_remote: Generation,
    /// The generation of the latest change on the node that these settings build on.
    pub last_local: Generation,
}

impl Terms {
    pub fn changed(
        &self,
        change: &Change,
        configured: &Lending,
        via: Via,
        by: Option<UserName>,
    ) -> Result<Self, Refusal> {
        change.set.validate()?;
        change.set.oversubscription.validate()?;
        if change.why.as_ref().is_some_and(|why| why.len() > limits::NOTE_BYTES) {
            return Err(Code::TooLarge.because(format!("a reason is limited to {} bytes", limits::NOTE_BYTES)));
        }
        let base = if change.reset { configured } else { &self.lending };
        let lending = base.edited(&Lending::default(), &change.set);
        lending.validate()?;
        Ok(self.next(lending, change.grace, Author { via, by, why: change.why.clone() }))
    }

    #[must_use]
    pub fn next(&self, lending: Lending, grace: Option<Grace>, author: Author) -> Self {
        let mut next = Self { generation: self.generation.next(), lending, author, ..self.clone() };
        let offer_has_changed = next.lending.cpu != self.lending.cpu || next.lending.mem != self.lending.mem;
        if grace.is_some() || offer_has_changed {
            next.grace = grace;
            next.graced = next.generation;
        }
        match next.author.via {
            Via::Scheduler => next.last_remote = next.generation,
            Via::Socket | Via::File => next.last_local = next.generation,
        }
        next
    }

    /// Whether these terms were made without knowing of `other`, which is lost if they replace it.
    pub fn overlook(&self, other: &Self) -> bool {
        let last_known = if other.author.via == Via::Scheduler { self.last_remote } else { self.last_local };
        other.generation > last_known
    }
}

/// A named claim on the node by another program on its machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    pub name: HoldName,
    pub size: Resources,
    pub owner: UserName,
    /// `None` for a hold that lasts as long as a process.
    pub expires: Option<Timestamp>,
}

/// A node takes no new tasks. If there is a grace, its running tasks are preempted when that is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    /// Tells a new drain from a repeat of the last.
    pub generation: Generation,
    pub grace: Grace,
}

/// Bytes a second, where known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bandwidth {
    #[serde(rename = "disk_bytes_per_s")]
    pub disk: Option<Memory>,
    #[serde(rename = "network_bytes_per_s")]
    pub network: Option<Memory>,
}

/// How containers give way to the machine's other programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Yielding {
    #[default]
    Off,
    /// neap's cgroup is at the top level, and in the idle class.
    IdleGroup,
    /// neap's cgroup has a quota that follows foreign use.
    Quota,
    /// Each task starts in the idle scheduling class.
    IdleTasks,
    #[serde(other)]
    Unknown,
}

/// The node's side of its capacity. It is sent whole whenever any of it changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Supply {
    /// Rises with every change while the agent runs.
    pub serial: u64,
    pub terms: Terms,
    /// What the node's file says, and so what a reset goes back to.
    pub configured: Lending,
    /// Why the latest content of the node's file is not in force.
    pub file_problem: Option<String>,
    /// The last change on the node that lost to one of the scheduler's.
    pub overridden: Option<Terms>,
    pub physical: Resources,
    pub bandwidth: Bandwidth,
    pub holds: Vec<Hold>,
    /// What other programs use, or have a hold on. `None` unless the node follows and measures.
    pub claimed: Option<Resources>,
    pub yielding: Yielding,
}

impl Supply {
    pub fn held(&self) -> Resources {
        self.holds.iter().map(|hold| &hold.size).sum()
    }

    /// What the owner lends and nobody holds.
    pub fn lent(&self, lending: &Lending) -> Resources {
        lending.offered(&self.physical).minus(&self.held())
    }

    /// What the machine's other programs leave, but at least the floor. `None` unless the node follows their use.
    pub fn left(&self, lending: &Lending) -> Option<Resources> {
        if !lending.follows() {
            return None;
        }
        let claimed = self.claimed.as_ref()?;
        let unclaimed = self.physical.minus(claimed).minus(&lending.margin(&self.physical));
        Some(unclaimed.join(&lending.floor(&self.physical).minus(&self.held())))
    }

    pub fn capacity(&self, lending: &Lending) -> Resources {
        let mut capacity = self.lent(lending);
        let left = self.left(lending).unwrap_or(Resources::new(Cpu::MAX, Memory::MAX));
        capacity.cpu = capacity.cpu.min(left.cpu);
        capacity.mem = capacity.mem.min(left.mem);
        capacity
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        let all_terms = || [&self.terms].into_iter().chain(&self.overridden);
        for terms in all_terms() {
            terms.lending.validate()?;
        }
        self.configured.validate()?;
        for size in self.holds.iter().map(|hold| &hold.size).chain([&self.physical]).chain(&self.claimed) {
            size.validate()?;
        }
        let mut texts = all_terms().flat_map(|terms| &terms.author.why).chain(&self.file_problem);
        if self.holds.len() > limits::HOLDS || texts.any(|text| text.len() > limits::NOTE_BYTES) {
            return Err(Code::TooLarge.because("the node reports too many holds, or too long a text"));
        }
        Ok(())
    }
}

/// A container, as far as the choice of victims goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tenant {
    pub id: ContainerId,
    #[serde(flatten)]
    pub attempt: Attempt,
    pub priority: i32,
    pub size: Resources,
    /// The room that the container takes once it has been shrunk as far as its range and its use allow.
    pub least: Resources,
}

/// Removes from `tenants`, and returns, just enough of them for the rest to fit in `room`: lowest priority first, then
/// newest first.
///
/// Kept for programs written against 0.1.0. neap's services use the rule in `neap-policy`.
pub fn take_victims(tenants: &mut Vec<Tenant>, room: &Resources) -> Vec<Tenant> {
    tenants.sort_by_key(|tenant| (Reverse(tenant.priority), tenant.id));
    let mut total: Resources = tenants.iter().map(|tenant| &tenant.least).sum();
    let mut victims = Vec::new();
    while !total.fits_in(room)
        && let Some(victim) = tenants.pop()
    {
        total -= &victim.least;
        victims.push(victim);
    }
    // A large victim may have made those before it needless. The most important are spared first.
    for position in (0..victims.len()).rev() {
        if total.plus(&victims[position].least).fits_in(room) {
            total += &victims[position].least;
            tenants.push(victims.remove(position));
        }
    }
    victims
}

/// What a [`Change`] does, or would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Impact {
    pub offered: Resources,
    pub capacity: Resources,
    pub allocated: Resources,
    /// The first page of the tasks that will be preempted when the grace is over, unless others end before.
    pub victims: Vec<Tenant>,
    /// The change's own grace, if the change preempts anything. Otherwise the node's default grace, after which the
    /// machine's other programs get their memory back.
    pub grace: Grace,
    pub warnings: Vec<String>,
}

impl Impact {
    /// `foreign` is for a change that turns following on: until then, the supply has no such figure.
    ///
    /// Kept for programs written against 0.1.0. neap's services use the rule in `neap-policy`.
    pub fn of(
        supply: &Supply,
        foreign: Option<&Resources>,
        lending: &Lending,
        grace: Option<Grace>,
        mut tenants: Vec<Tenant>,
    ) -> Self {
        let claimed = supply.claimed.clone().or(foreign.map(|foreign| foreign.plus(&supply.held())));
        let supply = &Supply { claimed, ..supply.clone() };
        let offered = lending.offered(&supply.physical);
        let allocated = tenants.iter().map(|tenant| &tenant.size).sum();
        let mut victims = match grace {
            Some(Grace::For(_)) => take_victims(&mut tenants, &supply.lent(lending)),
            Some(Grace::Never) | None => Vec::new(),
        };
        let grace = match grace {
            Some(given) if !victims.is_empty() => given,
            Some(_) | None => lending.default_grace(),
        };
        if let (Some(left), Grace::For(_)) = (supply.left(lending), lending.default_grace()) {
            victims.extend(take_victims(&mut tenants, &Resources { cpu: Cpu::MAX, mem: left.mem, ..offered.clone() }));
        }
        victims.truncate(limits::PAGE_ITEMS);
        let mut warnings = Vec::new();
        if !Resources::new(offered.cpu, offered.mem).fits_in(&supply.physical) {
            warnings.push(format!("that offers {offered} on a machine that has {}", supply.physical));
        }
        Self { offered, capacity: supply.capacity(lending), allocated, victims, grace, warnings }
    }
}
