//! What happens to a container between the order to start it and its first process.

use neap_keeper_core::{Signal, Totals};
use neap_messages::{Reason, node::Status, protection::CpuControl};

use super::*;

const ID: ContainerId = ContainerId(1);

fn set_yield(keeper: &mut Keeper, yields: bool) {
    let limits = NodeLimits { yields, ..NodeLimits::default() };
    keeper.handle(Input::FromAgent(ToKeeper::SetLimits(limits)), Now::default());
}

/// A keeper without cgroups, on a node that yields, which has just been told to start a container.
fn starting() -> Keeper {
    let size = Resources::new(Cpu::cores(1), Memory::mib(64));
    let order = order(ID, size.into());
    let mut keeper = Keeper::new(Token::default(), Isolation::None, BTreeMap::new());
    keeper.handle(Input::CpuClassSet(CpuControl::Processes), Now::default());
    set_yield(&mut keeper, true);
    keeper.handle(Input::FromAgent(ToKeeper::Start(order)), Now::default());
    keeper
}

/// Lets the start succeed. Returns whether the process is then told to yield, if it is told anything.
fn finish_start(keeper: &mut Keeper) -> Option<bool> {
    let start = Start { pid: 100, time: Timestamp::default() };
    for effect in keeper.handle(Input::Started { id: ID, start }, Now::default()) {
        if let Effect::SetPriority { priority, .. } = effect {
            return priority.idle;
        }
    }
    None
}

#[test]
fn a_priority_that_changes_during_a_start_is_set_once_there_is_a_process() {
    let mut keeper = starting();
    set_yield(&mut keeper, false);
    assert_eq!(finish_start(&mut keeper), Some(false));
}

#[test]
fn a_priority_that_has_not_changed_is_not_set_again() {
    assert_eq!(finish_start(&mut starting()), None);
}

#[test]
fn a_start_that_hangs_is_killed_and_counts_as_a_launch_that_failed() {
    let mut keeper = starting();
    let after = |seconds| Now { mono: Moment(Duration::from_secs(seconds)), ..Now::default() };
    let kills =
        |effects: Vec<Effect>| effects.iter().any(|it| matches!(it, Effect::Signal { signal: Signal::Kill, .. }));
    // Its time limit has not begun.
    assert!(!kills(keeper.handle(Input::Tick, after(100))));
    assert!(!kills(keeper.handle(Input::Tick, after(299))));
    assert!(kills(keeper.handle(Input::Tick, after(300))));

    keeper.handle(Input::Started { id: ID, start: Start { pid: 100, time: Timestamp::default() } }, after(300));
    keeper.handle(Input::Exited { id: ID, code: None, signal: Some(9) }, after(300));
    let totals = Totals { peak: Resources::default(), cpu_time: Duration::ZERO, out_of_memory: None };
    keeper.handle(Input::Emptied { id: ID, totals }, after(300));
    keeper.handle(Input::Finished { id: ID, log_bytes: 0 }, after(300));
    let status = &keeper.kept()[&ID].status;
    assert!(
        matches!(status, Some(Status::Ended { start: None, exit }) if exit.reason == Reason::LaunchFailed),
        "{status:?}"
    );
}
