//! Tests of what a node stores, and of what agent and keeper say to each other.
//!
//! The fixtures were left by a real node: it offered 1G, had a hold of 100M, ran one task, and had yet to report that
//! another had exited with 7.

use std::{fs, path::Path};

use neap_keeper::{NodeDir, keeper::records};
use neap_keeper_core::protocol::{FromKeeper, ToKeeper};
use neap_messages::{
    ContainerId, Reason, Token,
    capacity::Lending,
    codec,
    node::{Isolation, Profile, Status},
    stored::Format,
};
use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::TempDir;

use crate::{
    agent::{Agent, Facts, state},
    local::Addressed,
};

fn fixture() -> (TempDir, NodeDir) {
    let root = tempfile::tempdir().unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/format-1/node");
    fs::create_dir(root.path().join("containers")).unwrap();
    for file in ["lending", "containers/1", "containers/2"] {
        fs::copy(source.join(file), root.path().join(file)).unwrap();
    }
    let dir = NodeDir(root.path().into());
    (root, dir)
}

#[test]
fn a_nodes_state_in_the_first_format_opens_whole() {
    let (_root, dir) = fixture();
    let exits = records::recover(&dir, &Default::default()).unwrap().into_values().map(|kept| match kept.status {
        Some(Status::Ended { start: Some(_), exit }) => (kept.attempt.job.0, exit.reason, exit.code),
        other => panic!("{other:?}"),
    });
    assert_eq!(exits.collect::<Vec<_>>(), [(1, Reason::NodeLost, None), (2, Reason::Exited, Some(7))]);

    let identity = Token::default();
    let profile = Profile {
        identity,
        version: Default::default(),
        isolation: Isolation::None,
        heartbeat: Default::default(),
        lives: Default::default(),
    };
    let facts = Facts { configured: Lending { follow: Some(false), ..Lending::default() }, ..Facts::default() };
    let agent = Agent::new(profile, state::load(&dir).unwrap(), facts, identity, Default::default());
    assert_eq!(agent.capacity().mem.0 >> 20, 1024 - 100);
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let (_root, dir) = fixture();
    let newer = Format(2).encode("from the future");
    for file in [dir.lending_file(), dir.record(ContainerId(1))] {
        fs::write(&file, &newer).unwrap();
    }
    for fault in [state::load(&dir).unwrap_err(), records::recover(&dir, &Default::default()).unwrap_err()] {
        assert!(fault.to_string().contains("format 2"), "{fault}");
    }
    assert!(dir.record(ContainerId(1)).exists());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_is_never_half_read(at: prop::sample::Index, flip in 1..=255u8) {
        let (_root, dir) = fixture();
        for file in [dir.lending_file(), dir.record(ContainerId(2))] {
            let mut bytes = fs::read(&file).unwrap();
            *at.get_mut(&mut bytes) ^= flip;
            fs::write(&file, bytes).unwrap();
        }
        prop_assert!(state::load(&dir).is_err());
        prop_assert!(!records::recover(&dir, &Default::default()).unwrap().contains_key(&ContainerId(2)));
    }

    #[test]
    fn arbitrary_bytes_are_no_message_on_a_nodes_sockets(bytes: Vec<u8>) {
        prop_assert!(codec::decode::<ToKeeper>(&bytes).is_err() && codec::decode::<FromKeeper>(&bytes).is_err());
        prop_assert!(codec::decode::<Addressed>(&bytes).is_err());
    }
}
