//! What a user has submitted, in a form that is cheap to keep for thousands of jobs.
//!
//! The parts are *interned*: equal ones share their memory, among all the jobs and all the replicas of a process. So the jobs
//! of a pipeline have one copy of their environment. A part never changes. It is unpacked, changed and packed again.

use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc};

use internment::ArcIntern;
use neap_messages::{
    Ask, Indices, JobId, JobName, JobSpec, Label, Launch, MasterKind, Millis, NodeName, OnNodeLost, QueueName,
    Recovery, codec, resize::SizeRange,
};

pub type Environment = ArcIntern<BTreeMap<String, String>>;

/// The fields are those of a [`JobSpec`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PackedSpec {
    pub name: Option<JobName>,
    pub queue: QueueName,
    pub priority: i32,
    pub after: Vec<JobId>,
    pub master: MasterKind,
    pub master_timeout: Millis,
    pub recovery: Recovery,
    pub work: ArcIntern<PackedAsk>,
}

/// The fields are those of an [`Ask`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PackedAsk {
    pub tasks: Indices,
    pub max_parallel: Option<NonZeroU32>,
    pub size: SizeRange,
    pub node: Option<NodeName>,
    pub node_labels: BTreeMap<Label, Label>,
    pub launch: PackedLaunch,
}

/// A [`Launch`], of which only the fields that bear on scheduling can be read directly.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PackedLaunch {
    pub time_limit: Option<Millis>,
    pub stop_timeout: Millis,
    pub on_node_lost: OnNodeLost,
    pub env: Environment,
    /// The whole launch but for its environment, encoded as a row.
    row: Box<[u8]>,
}

impl PackedSpec {
    pub fn new(spec: JobSpec) -> ArcIntern<Self> {
        Self::packed_by(spec, PackedAsk::new)
    }

    /// As [`Self::new`], with `pack` for the spec's work.
    pub fn packed_by(spec: JobSpec, pack: impl FnOnce(Ask) -> ArcIntern<PackedAsk>) -> ArcIntern<Self> {
        let JobSpec { name, queue, priority, after, master, master_timeout, recovery, work } = spec;
        let work = pack(work);
        ArcIntern::new(Self { name, queue, priority, after, master, master_timeout, recovery, work })
    }

    pub fn unpack(&self) -> JobSpec {
        self.unpack_with(self.work.unpack())
    }

    pub fn unpack_with(&self, work: Ask) -> JobSpec {
        let Self { priority, master, master_timeout, recovery, .. } = *self;
        let name = self.name.clone();
        let queue = self.queue.clone();
        JobSpec { name, queue, priority, after: self.after.clone(), master, master_timeout, recovery, work }
    }
}

impl PackedAsk {
    pub fn new(mut ask: Ask) -> ArcIntern<Self> {
        let env = std::mem::take(&mut Arc::make_mut(&mut ask.launch).env);
        Self::with_env(ask, ArcIntern::new(env))
    }

    /// For an ask whose own environment is empty.
    pub fn with_env(ask: Ask, env: Environment) -> ArcIntern<Self> {
        let Ask { tasks, max_parallel, size, node, node_labels, launch } = ask;
        let Launch { time_limit, stop_timeout, on_node_lost, .. } = *launch;
        let mut row = Vec::new();
        codec::append_row(&mut row, &launch);
        let launch = PackedLaunch { time_limit, stop_timeout, on_node_lost, env, row: row.as_slice().into() };
        ArcIntern::new(Self { tasks, max_parallel, size, node, node_labels, launch })
    }

    pub fn unpack(&self) -> Ask {
        self.unpack_with(self.launch.unpack())
    }

    pub fn unpack_with(&self, launch: Launch) -> Ask {
        Ask {
            tasks: self.tasks.clone(),
            max_parallel: self.max_parallel,
            size: self.size.clone(),
            node: self.node.clone(),
            node_labels: self.node_labels.clone(),
            launch: Arc::new(launch),
        }
    }

    #[must_use]
    pub fn changed(&self, change: impl FnOnce(&mut Ask)) -> ArcIntern<Self> {
        let mut ask = self.unpack();
        change(&mut ask);
        Self::new(ask)
    }
}

impl PackedLaunch {
    pub fn unpack(&self) -> Launch {
        Launch { env: BTreeMap::clone(&self.env), ..self.without_env() }
    }

    pub fn without_env(&self) -> Launch {
        codec::decode(&self.row).expect("the row is an encoded launch")
    }

    /// Roughly how many bytes it takes in memory or in a message, if its environment is not shared.
    pub fn weight(&self) -> usize {
        let texts = self.env.keys().chain(self.env.values());
        self.row.len() + texts.map(|text| size_of::<String>() + text.len()).sum::<usize>()
    }
}
