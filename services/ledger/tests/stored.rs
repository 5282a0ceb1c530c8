//! Batches and snapshots are read whole or not at all.

use neap_ledger::{Draft, Record, Replica, StoreError};
use neap_messages::{JobSpec, Launch, Revision, Timestamp, Token, journal::Entry};
use proptest::{prelude::*, test_runner::RngSeed};

/// Writes a batch that submits a job.
fn submit(replica: &mut Replica, program: &str) -> Vec<u8> {
    let mut draft = Draft::new(Token(Default::default()), Timestamp::default());
    replica.write(
        &mut draft,
        Record::Submitted {
            owner: "a".parse().unwrap(),
            spec: JobSpec::new(Launch::new([program])).into(),
            options: Default::default(),
        },
    );
    replica.seal(&draft)
}

#[test]
fn a_follower_reaches_the_writers_state_by_batches_or_from_a_snapshot() {
    let (mut writer, mut by_batches, mut by_snapshot) = [(); 3].map(|()| Replica::with_archive()).into();
    by_batches.absorb(&Entry::Batch(Revision(1), submit(&mut writer, "a"))).unwrap();
    by_snapshot.absorb(&Entry::Reset(Some(writer.snapshot().encode()))).unwrap();
    let second = Entry::Batch(Revision(2), submit(&mut writer, "b"));
    for follower in [&mut by_batches, &mut by_snapshot] {
        assert_eq!(follower.absorb(&second).unwrap().events[0].seq.0, 2);
        assert_eq!(*follower, writer);
    }
}

#[test]
fn a_batch_from_another_history_is_refused() {
    let (mut ours, mut theirs) = <(Replica, Replica)>::default();
    submit(&mut ours, "a");
    submit(&mut theirs, "b");
    let stranger = Entry::Batch(Revision(2), submit(&mut theirs, "c"));
    assert_eq!(ours.absorb(&stranger).unwrap_err(), StoreError::Diverged(Revision(1)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn arbitrary_bytes_are_refused_even_in_a_sound_frame(body: Vec<u8>, format in 1..3u16) {
        let framed = neap_messages::stored::Format(format).frame(|bytes| bytes.extend(&body)).0;
        let mut follower = Replica::default();
        for entry in [body, framed].into_iter().flat_map(|bytes| [Entry::Batch(Revision(1), bytes.clone()), Entry::Reset(Some(bytes))]) {
            prop_assert!(follower.absorb(&entry).is_err());
        }
        prop_assert_eq!(follower, Replica::default());
    }

    #[test]
    fn any_damage_is_noticed_and_changes_nothing(at: prop::sample::Index, flip in 1..=255u8, cut: bool) {
        let mut writer = Replica::with_archive();
        let [batch, snapshot] = [submit(&mut writer, "a"), writer.snapshot().encode()].map(|mut bytes| {
            *at.get_mut(&mut bytes) ^= flip;
            bytes.truncate(if cut { at.index(bytes.len()) } else { usize::MAX });
            bytes
        });
        let mut follower = Replica::default();
        prop_assert!(follower.absorb(&Entry::Batch(Revision(1), batch)).is_err());
        prop_assert!(follower.absorb(&Entry::Reset(Some(snapshot))).is_err());
        prop_assert_eq!(follower, Replica::default());
    }
}
