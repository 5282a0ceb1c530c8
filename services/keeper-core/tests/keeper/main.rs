//! The keeper's core, with a test in place of its shell.

mod idle;
mod starting;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use neap_keeper_core::{
    Effect, Input, Keeper,
    protocol::{NodeLimits, StartOrder, ToKeeper},
};
use neap_messages::{
    Attempt, Class, ContainerId, Cpu, JobId, Launch, Memory, Millis, Moment, Now, Resources, Revision, Start,
    TaskIndex, Timestamp, Token, Version,
    journal::Mark,
    node::{Grant, Isolation},
    protection::Private,
    resize::SizeRange,
};

/// An order to start a container at the low end of `range`, with a time limit of a minute.
fn order(id: ContainerId, range: SizeRange) -> StartOrder {
    StartOrder {
        warn: None,
        live_input: None,
        outlives_oom: false,
        is_suspended: false,
        endpoint: None,
        peers: None,
        image: None,
        promise: Default::default(),
        id,
        attempt: Attempt { job: JobId(1), index: TaskIndex(0), number: 1 },
        priority: 0,
        own_priority: None,
        grant: Grant { version: Version(0), size: range.least.clone(), class: Class::Guaranteed, range },
        owner: "ada".parse().unwrap(),
        submitted: Timestamp::default(),
        mark: Mark { revision: Revision(1), leader: Token::default() },
        launch: Arc::new(Launch { time_limit: Some(Millis::secs(60)), ..Launch::new(["true"]) }),
        lease: None,
        inputs: None,
        gpus: None,
        private: Private::default(),
        has_stdin: false,
        is_rerun: false,
        gpu_devices: None,
        expires: None,
    }
}
