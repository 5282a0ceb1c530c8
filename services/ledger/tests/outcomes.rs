//! Replaying a record of level 2 takes the outcome that it states, whatever today's rules would decide.

use neap_journal::{Capacity, Rank, Reserved, SupplyOutcome};
use neap_ledger::{Draft, Record, Replica};
use neap_messages::{
    AskId, Class, ContainerId, Cpu, Exit, JobId, JobSpec, Launch, Memory, Millis, NodeName, Reason, Resources,
    Revision, TaskIndex, Timestamp, Token,
    capacity::Supply,
    journal::Entry,
    master::Tenure,
    node::{Isolation, Profile},
    planner::Waiter,
    upgrade::Level,
};

const JOB: JobId = JobId(1);
const TASK: TaskIndex = TaskIndex(0);

fn node() -> NodeName {
    "a".parse().unwrap()
}

fn gib(amount: u64) -> Resources {
    Resources::new(Cpu::cores(1), Memory::gib(amount))
}

/// A node whose machine has nothing, but which is said to have 5 GiB, and an open job of the default size.
fn beginning() -> Vec<Record> {
    let profile = Profile {
        identity: Token::default(),
        version: "test".into(),
        isolation: Isolation::None,
        heartbeat: Millis::secs(1),
        lives: Default::default(),
    };
    let outcome =
        SupplyOutcome { capacity: Capacity { offered: gib(6), available: gib(5) }, has_moved: false, adopted: None };
    vec![
        Record::LevelRaised { level: Level::TWO, by: None },
        Record::NodeJoined {
            node: node(),
            request: Token::default(),
            profile,
            capabilities: Default::default(),
            supply: Supply::default().into(),
            outcome: outcome.into(),
        },
        Record::Submitted {
            owner: "ada".parse().unwrap(),
            spec: JobSpec::new(Launch::new(["true"])).into(),
            options: Default::default(),
        },
        Record::Opened { job: JOB, tenure: Tenure::claim(None, Token::default()) },
    ]
}

/// The replica of a reader that has replayed the records, and has then been restarted from its snapshot.
fn replayed(records: impl IntoIterator<Item = Record>) -> Replica {
    let mut writer = Replica::default();
    let mut draft = Draft::new(Token::default(), Timestamp::default());
    for record in beginning().into_iter().chain(records) {
        writer.write(&mut draft, record);
    }
    let mut reader = Replica::with_archive();
    reader.absorb(&Entry::Batch(Revision(1), writer.seal(&draft))).unwrap();
    let mut restarted = Replica::with_archive();
    restarted.absorb(&Entry::Reset(Some(reader.snapshot().encode()))).unwrap();
    assert_eq!(restarted, reader);
    restarted
}

fn placed_with(size: Resources) -> Record {
    Record::Placed {
        job: JOB,
        ask: AskId(0),
        index: TASK,
        node: node(),
        class: Class::Guaranteed,
        size,
        least: None,
        outlook: Default::default(),
    }
}

#[test]
fn a_node_has_the_capacity_that_is_stated() {
    let replica = replayed([]);
    let node = &replica.ledger().nodes()[&node()];
    assert_eq!(*node.capacity(), gib(5));
    assert_eq!(node.offered(), gib(6));
}

#[test]
fn a_task_has_the_size_that_is_stated() {
    let replica = replayed([placed_with(gib(3))]);
    assert_eq!(replica.ledger().nodes()[&node()].allocated, gib(3));
}

#[test]
fn an_end_is_a_failure_only_if_that_is_stated() {
    for (reason, interrupted, failures) in [(Reason::LaunchFailed, true, 0), (Reason::Preempted, false, 1)] {
        let exit = Exit::new(reason, Timestamp::default());
        let replica = replayed([placed_with(gib(1)), Record::Ended { container: ContainerId(1), exit, interrupted }]);
        assert_eq!(replica.ledger().jobs()[&JOB].history(TASK).failures, failures);
    }
}

#[test]
fn a_reservation_that_the_fit_rule_would_refuse_is_kept_until_a_record_ends_it() {
    let reserved = Reserved {
        waiter: Waiter::Task { job: JOB, ask: AskId(0), index: TASK },
        job: JOB,
        index: TASK,
        rank: Rank { paused: false, entitled: false, priority: 0 },
        own: None,
        gang: None,
        wants: gib(100),
    };
    let drained = Record::Drained { node: node(), grace: Default::default(), by: "ada".parse().unwrap(), why: None };
    let replica = replayed([Record::Reserved { node: node(), reserved }, drained]);
    let ledger = replica.ledger();
    assert_eq!(ledger.nodes()[&node()].reserved.as_ref().unwrap().wants, gib(100));
    assert_eq!(ledger.review_reservation(&node()), Some(Record::Unreserved { node: node() }));
}
