//! Sizes that change while a task runs: ranges, requests, and what a node says is in force.

use std::{fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BadValue, Class, ClassChoice, Code, Counted, Cpu, Memory, NodeName, QueueName, Refusal, Resources, Timestamp,
    Version, text,
};

/// One axis of a size as people type it: `1G`, `256M..8G` or `256M..`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span<T> {
    pub least: T,
    /// `None` for a fixed size.
    pub max: Option<T>,
}

pub trait Axis: Copy + Ord + fmt::Display + FromStr<Err = BadValue> {
    /// An open top: whatever a node can give.
    const OPEN: Self;
}

impl Axis for Cpu {
    const OPEN: Self = Self::MAX;
}

impl Axis for Memory {
    const OPEN: Self = Self::MAX;
}

impl<T: Axis> Span<T> {
    pub fn top(self) -> T {
        self.max.unwrap_or(self.least)
    }

    /// The top, or the low end if the top is open.
    pub fn highest_named(self) -> T {
        if self.max == Some(T::OPEN) { self.least } else { self.top() }
    }

    pub fn holds(self, amount: T) -> bool {
        self.clamp(amount) == amount
    }

    pub fn clamp(self, amount: T) -> T {
        amount.min(self.top()).max(self.least)
    }
}

impl<T: Axis> FromStr for Span<T> {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bad = |advice| BadValue::new(text, "a range", advice);
        let Some((least, max)) = text.split_once("..") else { return Ok(Self { least: text.parse()?, max: None }) };
        if least.trim().is_empty() || max.starts_with('.') {
            return Err(bad("write it as LOW..HIGH, or as LOW.. for an open top"));
        }
        let least = least.parse()?;
        let max = if max.trim().is_empty() { T::OPEN } else { max.parse()? };
        if max < least { Err(bad("its low end comes first")) } else { Ok(Self { least, max: Some(max) }) }
    }
}

impl<T: Axis> fmt::Display for Span<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.max {
            None => self.least.fmt(f),
            Some(max) if max == T::OPEN => write!(f, "{}..", self.least),
            Some(max) => write!(f, "{}..{max}", self.least),
        }
    }
}

/// The sizes and classes that a task may have. An axis with a maximum is elastic.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "FlatRange", into = "FlatRange")]
pub struct SizeRange {
    pub least: Resources,
    pub max_cpu: Option<Cpu>,
    pub max_mem: Option<Memory>,
    pub class: ClassChoice,
}

// `#[serde(flatten)]` would give the same bytes, but is slow to read, and cannot be a row.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct FlatRange {
    cpu_millis: Cpu,
    mem_bytes: Memory,
    resources: Counted,
    max_cpu_millis: Option<Cpu>,
    max_mem_bytes: Option<Memory>,
    class: ClassChoice,
}

impl From<FlatRange> for SizeRange {
    fn from(flat: FlatRange) -> Self {
        let least = Resources { cpu: flat.cpu_millis, mem: flat.mem_bytes, counted: flat.resources };
        Self { least, max_cpu: flat.max_cpu_millis, max_mem: flat.max_mem_bytes, class: flat.class }
    }
}

impl From<SizeRange> for FlatRange {
    fn from(SizeRange { least, max_cpu: max_cpu_millis, max_mem: max_mem_bytes, class }: SizeRange) -> Self {
        Self {
            cpu_millis: least.cpu,
            mem_bytes: least.mem,
            resources: least.counted,
            max_cpu_millis,
            max_mem_bytes,
            class,
        }
    }
}

/// The size of a job that names none: 1 CPU, and memory that grows from 256M as far as a node allows.
impl Default for SizeRange {
    fn default() -> Self {
        Self { max_mem: Some(Memory::OPEN), ..Resources::new(Cpu::cores(1), Memory::mib(256)).into() }
    }
}

impl From<Resources> for SizeRange {
    fn from(least: Resources) -> Self {
        Self { least, max_cpu: None, max_mem: None, class: ClassChoice::Guaranteed }
    }
}

impl SizeRange {
    pub const SMALLEST: Resources = Resources::new(Cpu(1), Memory::mib(1));

    pub fn cpu(&self) -> Span<Cpu> {
        Span { least: self.least.cpu, max: self.max_cpu }
    }

    pub fn mem(&self) -> Span<Memory> {
        Span { least: self.least.mem, max: self.max_mem }
    }

    pub fn clamp(&self, size: &Resources) -> Resources {
        Resources { cpu: self.cpu().clamp(size.cpu), mem: self.mem().clamp(size.mem), ..self.least.clone() }
    }

    /// How far a container of `size` can be shrunk when its node wants room back. A fixed axis is not shrunk.
    ///
    /// Kept for programs written against 0.1.0. neap's services use the rule in `neap-policy`.
    pub fn tightest(&self, size: &Resources, used: Option<Memory>) -> Resources {
        let cpu = self.max_cpu.map_or(size.cpu, |_| self.least.cpu);
        let mem =
            self.max_mem.and(used).map_or(size.mem, |used| used.plus_share(8, Memory::mib(8)).max(self.least.mem));
        size.meet(&Resources { cpu, mem, ..size.clone() })
    }

    #[must_use]
    pub fn with(&self, change: &SizeChange) -> Self {
        let cpu = change.cpu().unwrap_or(self.cpu());
        let mem = change.mem().unwrap_or(self.mem());
        let least = Resources { cpu: cpu.least, mem: mem.least, ..self.least.clone() };
        Self { least, max_cpu: cpu.max, max_mem: mem.max, class: change.class.unwrap_or(self.class) }
    }

    pub fn as_change(&self) -> SizeChange {
        SizeChange::new(Some(self.cpu()), Some(self.mem())).in_class(Some(self.class))
    }

    /// This range on each axis where `size` is within it, and the range `before` on the others.
    ///
    /// If a new range took over at once, an elastic task that waits for a large fixed size would meanwhile be held to
    /// the small size that it has.
    #[must_use]
    pub fn where_reached(&self, size: &Resources, before: &Self) -> Self {
        let cpu = if self.cpu().holds(size.cpu) { self.cpu() } else { before.cpu() };
        let mem = if self.mem().holds(size.mem) { self.mem() } else { before.mem() };
        self.with(&SizeChange::new(Some(cpu), Some(mem)))
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        let top = Resources { cpu: self.cpu().top(), mem: self.mem().top(), ..self.least.clone() };
        self.least.validate()?;
        top.validate()?;
        if !Self::SMALLEST.fits_in(&self.least) {
            return Err(Code::Invalid.because(format!("no size may be less than {}", Self::SMALLEST)));
        }
        if !self.least.fits_in(&top) {
            return Err(Code::Invalid.because(format!("the range {self} ends below its start")));
        }
        if self.class != ClassChoice::Guaranteed
            && let Some(name) = self.least.counted.keys().next()
        {
            return Err(
                Code::Invalid.because(format!("only a guaranteed task can have {name}, whose use is not measured"))
            );
        }
        Ok(())
    }
}

impl fmt::Display for SizeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.cpu().top() == Cpu::cores(1) { "" } else { "s" };
        write!(f, "{} CPU{plural}, {}", self.cpu(), self.mem())?;
        for (name, count) in self.least.counted.iter() {
            write!(f, ", {count} {name}")?;
        }
        if self.class != ClassChoice::Guaranteed {
            write!(f, ", class {}", self.class)?;
        }
        Ok(())
    }
}

/// New values for some axes of a [`SizeRange`]. An axis that is given without a maximum becomes fixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SizeChange {
    cpu_millis: Option<Cpu>,
    max_cpu_millis: Option<Cpu>,
    mem_bytes: Option<Memory>,
    max_mem_bytes: Option<Memory>,
    pub class: Option<ClassChoice>,
}

impl SizeChange {
    pub fn new(cpu: Option<Span<Cpu>>, mem: Option<Span<Memory>>) -> Self {
        Self {
            cpu_millis: cpu.map(|cpu| cpu.least),
            max_cpu_millis: cpu.and_then(|cpu| cpu.max),
            mem_bytes: mem.map(|mem| mem.least),
            max_mem_bytes: mem.and_then(|mem| mem.max),
            class: None,
        }
    }

    #[must_use]
    pub fn in_class(self, class: Option<ClassChoice>) -> Self {
        Self { class, ..self }
    }

    pub fn cpu(&self) -> Option<Span<Cpu>> {
        self.cpu_millis.map(|least| Span { least, max: self.max_cpu_millis })
    }

    pub fn mem(&self) -> Option<Span<Memory>> {
        self.mem_bytes.map(|least| Span { least, max: self.max_mem_bytes })
    }

    /// The change that has the effect of this one followed by `later`.
    #[must_use]
    pub fn then(&self, later: &Self) -> Self {
        Self::new(later.cpu().or(self.cpu()), later.mem().or(self.mem())).in_class(later.class.or(self.class))
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        let has_only_max_cpu = self.max_cpu_millis.is_some() && self.cpu_millis.is_none();
        let has_only_max_mem = self.max_mem_bytes.is_some() && self.mem_bytes.is_none();
        if *self == Self::default() || has_only_max_cpu || has_only_max_mem {
            return Err(
                Code::Invalid.because("a resize needs a size or a class, and a maximum needs a size to start from")
            );
        }
        SizeRange::default().with(self).validate()
    }
}

/// A request for another size, from a user or a master.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Resizing {
    pub size: SizeChange,
    /// If given, the request is refused unless the task's size is at this version.
    #[serde(default)]
    pub version: Option<Version>,
    /// Take back an earlier request for `size`, wherever it still waits.
    #[serde(default)]
    pub withdraw: bool,
}

/// What a node says of a container's size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    /// The version of the latest grant that the node has dealt with. Without a later grant, `size` will not rise.
    pub version: Version,
    pub size: Resources,
    #[serde(default)]
    pub class: Class,
    /// A decrease is waiting, because the container uses more memory than the new size.
    #[serde(default)]
    pub cramped: bool,
    /// The size that the container's use calls for. Only elastic axes count.
    pub wish: Resources,
    #[serde(default)]
    pub pause: Option<Pause>,
}

impl Applied {
    pub fn new(version: Version, size: Resources, class: Class) -> Self {
        Self { version, wish: size.clone(), size, class, cramped: false, pause: None }
    }
}

/// An elastic container uses more memory than its size, and is frozen until the size has grown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    #[serde(rename = "use_bytes")]
    pub used: Memory,
    /// When the task will be stopped and placed again, if its node is still full.
    pub deadline: Timestamp,
}

impl Pause {
    /// The longest that a pause lasts.
    ///
    /// Kept for programs written against 0.1.0. neap's services use the rule in `neap-policy`.
    pub const LONGEST: Duration = Duration::from_secs(3600);

    /// The smallest size for which the paused container is worth waking.
    ///
    /// Kept for programs written against 0.1.0. The services use the rule in `neap-policy`.
    pub fn needs(&self, range: &SizeRange) -> Memory {
        range.mem().clamp(self.used.plus_share(16, Memory::mib(4)))
    }
}

/// Why a task does not have the size that is wanted for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Holdup {
    /// An increase or a promotion does not fit on its node.
    Room {
        node: NodeName,
        lacks: Resources,
        free: Resources,
        /// Room that becomes free on the node is kept for this task.
        reserved: bool,
        pause: Option<Pause>,
    },
    /// An increase or a promotion would take this queue past its maximum.
    Queue { queue: QueueName, pause: Option<Pause> },
    /// An increase waits its turn, so that each task on the node can reach the top that it was promised. A task that is
    /// within its own promise is not restarted at the pause's deadline.
    Promise {
        node: NodeName,
        pause: Option<Pause>,
        /// How much more capacity the node would need to keep all its promises. It is zero unless the capacity has fallen.
        #[serde(rename = "lacks_bytes")]
        lacks: Memory,
    },
    /// A decrease waits until the task has freed memory.
    Use {
        #[serde(rename = "use_bytes")]
        used: Option<Memory>,
        #[serde(rename = "target_bytes")]
        target: Memory,
    },
    /// The node has yet to confirm the size.
    Node { node: NodeName },
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Holdup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Room { node, lacks, free, pause: Some(Pause { used, deadline }), .. } => write!(
                f,
                "it is paused with {used} in use: it needs {} more, and {node} has {} free; without room by {:.0} it \
                 is placed again at a larger size",
                lacks.mem, free.mem, deadline.0
            ),
            Self::Room { node, lacks, free, reserved, pause: None } => {
                let kept = if *reserved { ", reserved for it" } else { "" };
                write!(f, "it needs {lacks:#} more, and {node} has {free} free{kept}")
            }
            Self::Queue { queue, pause } => {
                let paused = if pause.is_some() { "it is paused, because " } else { "" };
                write!(f, "{paused}more would take the queue {queue} past its maximum, or its limit for each user")
            }
            Self::Promise { node, pause, lacks } => {
                if let Some(Pause { used, .. }) = pause {
                    write!(f, "it is paused with {used} in use: ")?;
                }
                if *lacks > Memory(0) {
                    return write!(
                        f,
                        "the capacity of {node} has fallen, and is {lacks} short of what its promised tops need; if every \
                         task there stays paused and the room does not come back, one is stopped"
                    );
                }
                write!(
                    f,
                    "it waits for memory on {node}, where tasks take turns so that each can reach its promised top"
                )
            }
            Self::Use { used: Some(used), target } if used > target => {
                write!(f, "it uses {used} of memory, and will shrink to {target} once its use fits")
            }
            Self::Use { target, .. } => write!(f, "it holds more than {target} of memory that cannot be reclaimed yet"),
            Self::Node { node } => write!(f, "{node} has not confirmed the size yet"),
            Self::Unknown => f.write_str("for a reason that this release of neap does not know"),
        }
    }
}

/// A signal that a task can catch, by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ResizeSignal(
    #[serde(with = "text")]
    #[schemars(with = "String")]
    SignalName,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct SignalName(&'static str);

impl ResizeSignal {
    /// The full name, such as `SIGUSR1`.
    pub fn name(self) -> &'static str {
        self.0.0
    }
}

impl FromStr for ResizeSignal {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        text.parse().map(Self)
    }
}

impl FromStr for SignalName {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        const NAMES: [&str; 9] =
            ["SIGUSR1", "SIGUSR2", "SIGHUP", "SIGWINCH", "SIGURG", "SIGALRM", "SIGINT", "SIGQUIT", "SIGTERM"];
        let typed = text.trim().to_ascii_uppercase();
        let known = NAMES.into_iter().find(|name| *name == typed || name.strip_prefix("SIG") == Some(&typed));
        known.map(Self).ok_or_else(|| BadValue::new(text, "a signal", format!("choose from {}", NAMES.join(", "))))
    }
}

impl fmt::Display for SignalName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
