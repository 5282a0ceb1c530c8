//! Values as people type them, and messages as they travel.

use std::{collections::BTreeSet, fmt::Debug};

use neap_messages::{
    codec::{self, Format},
    event::{Event, What},
    inbox::{Inbox, ToAdmin, ToMaster, ToNode, ToPlanner, ToScheduler},
    planner::{Proposal, Proposals},
    resize::{SizeChange, SizeRange, Span},
    subject::{Role, Sender, Subjects},
    *,
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

#[test]
fn every_memory_suffix_is_a_power_of_1024() {
    for text in ["512M", "512m", "512MB", "512Mi", "512MiB", "0.5G", " 512 mb ", "524288K"] {
        assert_eq!(text.parse(), Ok(Memory::mib(512)), "{text}");
    }
    assert_eq!(["0", "1.5G", "4 GB"].map(|text| text.parse::<Memory>().unwrap()), [0, 1536, 4096].map(Memory::mib));
    for text in ["512", "1.5", "", "G", "1,5G", "1 5G", "-1G", "1GG", "1e3M", "1..2G", "999T", "1G..2G"] {
        assert!(text.parse::<Memory>().is_err(), "{text}");
    }
}

#[test]
fn cpu_is_in_cores_or_thousandths() {
    for (text, millis) in [("2", 2000), ("0.5", 500), ("500m", 500), (".29", 290), ("0", 0)] {
        assert_eq!(text.parse(), Ok(Cpu(millis)), "{text}");
    }
    for text in ["", "-1", "0.0001", "NaN", "inf", "1,5", "2G", "50%", "500M"] {
        assert!(text.parse::<Cpu>().is_err(), "{text}");
    }
}

#[test]
fn a_range_has_a_low_end_and_may_have_an_open_top() {
    let least = Memory::mib(64);
    let span = |text: &str| text.parse::<Span<Memory>>();
    assert_eq!(span("64M"), Ok(Span { least, max: None }));
    assert_eq!(span("64M .. 1.5G"), Ok(Span { least, max: Some(Memory::mib(1536)) }));
    assert_eq!(span("64M.."), Ok(Span { least, max: Some(Memory::MAX) }));
    assert_eq!("0.5..4".parse(), Ok(Span { least: Cpu(500), max: Some(Cpu(4000)) }));
    assert!(
        ["..", "..1G", "1G..64M", "64..1G", "64M...1G", "64M-1G", "1M..2M..3M"].iter().all(|text| span(text).is_err())
    );
    assert!("1...5".parse::<Span<Cpu>>().is_err());
}

#[test]
fn a_length_of_time_needs_a_unit_unless_it_is_zero() {
    for (text, millis) in
        [("0", 0), ("500ms", 500), ("30s", 30_000), ("1h30m", 5_400_000), ("1.5s", 1500), ("2d", 172_800_000)]
    {
        assert_eq!(text.parse(), Ok(Millis(millis)), "{text}");
    }
    for text in ["30", "", "-5s", "soon", "1y"] {
        assert!(text.parse::<Millis>().is_err(), "{text}");
    }
}

#[test]
fn indices_are_written_as_runs() {
    for (typed, written) in [("3,1,2, 7", "1-3,7"), ("0-9:3", "0-9:3"), ("1,5", "1,5"), ("4294967295", "4294967295")] {
        assert_eq!(typed.parse::<Indices>().unwrap().to_string(), written);
    }
}

#[test]
fn ranges_may_overlap_and_come_in_any_order() {
    let cases = [
        ("10-20:5,0-4:2,3", "0,2-4,10-20:5"),
        ("1,3,5,6,7", "1-5:2,6-7"),
        ("65530-65540,9,0-6:3,3", "0-9:3,65530-65540"),
    ];
    for (typed, written) in cases {
        assert_eq!(typed.parse::<Indices>().unwrap().to_string(), written);
    }
}

#[test]
fn a_job_name_cannot_be_mistaken_for_anything_else() {
    assert_eq!("12".parse(), Ok(JobRef::Id(JobId(12))));
    assert!(matches!("ночная сборка 12".parse(), Ok(JobRef::Name(_))));
    assert!(["12", "self", "a/b", "", " ", "a\nb"].iter().all(|text| text.parse::<JobName>().is_err()));
}

#[test]
fn a_submit_needs_only_a_command_and_unknown_fields_are_ignored() {
    let sent = json!({ "command": ["true"], "from_a_later_release": { "x": [1] } });
    for format in [Format::Json, Format::MessagePack] {
        let submit: admin::Submit = format.decode(&format.encode(&sent)).unwrap();
        assert_eq!(submit, admin::Submit { request: None, job: JobSpec::new(Launch::new(["true"])) });
    }
}

#[test]
fn kinds_from_a_later_release_do_not_spoil_the_rest_of_a_message() {
    let event = json!({ "seq": 7, "time": 0, "kind": "eclipse", "of": "moon" });
    assert_eq!(codec::decode::<Event>(&codec::encode(&event)).unwrap().what, What::Unknown);

    let batch = json!({ "batch": Token::random(), "proposals": [{ "kind": "teleport", "to": 3 }] });
    assert_eq!(codec::decode::<Proposals>(&codec::encode(&batch)).unwrap().proposals, [Proposal::Unknown]);
}

#[test]
fn a_time_is_rfc_3339_in_json_and_survives_either_format_inside_a_tagged_enum() {
    let time = Timestamp::from_micros(1_000_000_000_000_001).unwrap();
    assert_eq!(json!(time), "2001-09-09T01:46:40.000001Z");
    let status = node::Status::Running { start: Start { pid: 1, time } };
    for format in [Format::Json, Format::MessagePack] {
        assert_eq!(format.decode(&format.encode(&status)).as_ref(), Ok(&status));
    }
}

#[test]
fn the_subjects_page_lists_every_verb() {
    fn rows<I: Inbox>() -> impl Iterator<Item = String> {
        I::ROUTES.iter().map(|(verb, _)| format!("| `{}.{verb}", I::OWNER))
    }
    let page = include_str!("../../docs/reference/subjects.md");
    let services = rows::<ToScheduler>().chain(rows::<ToPlanner>()).chain(rows::<ToMaster>()).chain(rows::<ToNode>());
    assert_eq!(rows::<ToAdmin>().chain(services).find(|row| !page.contains(row)), None);
}

/// What is decoded must encode to something that decodes the same.
fn decode_as_everything<I: Inbox + PartialEq + Debug>(body: &[u8]) {
    for (verb, senders) in I::ROUTES {
        if let Ok(message) = I::decode(verb, senders[0], Format::of(None, body), body) {
            assert_eq!(
                I::decode(verb, senders[0], Format::MessagePack, &message.encode(Format::MessagePack)),
                Ok(message)
            );
        }
    }
}

fn samples() -> Vec<Vec<u8>> {
    let token = Token(uuid::Uuid::nil());
    let size = SizeRange::default();
    let exit = json!({ "kind": "ended", "start": null, "exit": { "reason": "oom", "time": 5, "peak": size } });
    let ask = json!({ "kind": "ask", "id": 0, "ask": { "command": ["a"], "tasks": "1-9:2" } });
    let samples = [
        json!({ "request": token, "job": 1, "command": ["a", "b"], "tasks": "1-9", "size": size, "name": "n" }),
        json!({ "session": 1, "number": 2, "generation": 3, "containers": [{ "id": 4, "status": exit }] }),
        json!({ "job": 1, "tenure": { "generation": 1, "instance": token }, "orders": [ask] }),
    ];
    let vectors = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/vectors")).unwrap();
    let mut all: Vec<_> = vectors.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    all.extend(
        samples.iter().flat_map(|sample| [Format::Json, Format::MessagePack].map(|format| format.encode(sample))),
    );
    all.sort();
    all
}

fn amounts() -> impl Strategy<Value = Resources> {
    (0..9u64, 0..9u64, prop::collection::btree_map("[ab]", 1..9u64, 0..3)).prop_map(|(cpu, mem, counted)| Resources {
        counted: counted.into_iter().map(|(name, count)| (name.parse().unwrap(), count)).collect(),
        ..Resources::new(Cpu(cpu), Memory(mem))
    })
}

fn size_changes() -> impl Strategy<Value = SizeChange> {
    let span = || prop::option::of((1..9u64, prop::option::of(0..9u64)));
    (span(), span()).prop_map(|(cpu, mem)| {
        SizeChange::new(
            cpu.map(|(least, more)| Span { least: Cpu(least), max: more.map(|more| Cpu(least + more)) }),
            mem.map(|(least, more)| Span {
                least: Memory::mib(least),
                max: more.map(|more| Memory::mib(least + more)),
            }),
        )
    })
}

#[test]
fn an_exact_amount_of_memory_is_given_in_bytes_only_if_it_must_be() {
    assert_eq!(Memory::gib(2).exact(), "2G");
    assert_eq!(Memory::mib(100_000).exact(), "100000M");
    assert_eq!(Memory((1 << 30) + 1).exact(), "1073741825B");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_or_arbitrary_message_is_refused_or_read_consistently(
        mut body in prop_oneof![prop::sample::select(samples()), prop::collection::vec(any::<u8>(), 1..200)],
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
    ) {
        for (position, byte) in damage {
            *position.get_mut(&mut body) = byte;
        }
        decode_as_everything::<ToAdmin>(&body);
        decode_as_everything::<ToScheduler>(&body);
        decode_as_everything::<ToNode>(&body);
        decode_as_everything::<ToPlanner>(&body);
        decode_as_everything::<ToMaster>(&body);
    }

    #[test]
    fn values_are_read_back_as_they_were_written(
        indices in prop::collection::btree_set(0..60u32, 0..40), cpu in 0..=Cpu::MAX.0, mem in 0..=Memory::MAX.0, millis in 0..1u64 << 40,
    ) {
        let set: Indices = indices.iter().copied().map(TaskIndex).collect();
        prop_assert_eq!(set.to_string().parse::<Indices>()?.iter().map(|index| index.0).collect::<BTreeSet<_>>(), indices);
        prop_assert_eq!(Cpu(cpu).to_string().parse(), Ok(Cpu(cpu)));
        prop_assert_eq!(Memory(mem).exact().parse(), Ok(Memory(mem)));
        prop_assert_eq!(Millis(millis).to_string().parse(), Ok(Millis(millis)));
    }

    /// The sets are tiny, since a set of at most one index has a form of its own.
    #[test]
    fn sets_of_indices_behave_as_sets_however_they_came_about(
        one in prop::collection::btree_set(0..4u32, 0..4), other in prop::collection::btree_set(0..4u32, 0..4), index in 0..4u32,
    ) {
        let built = |model: &BTreeSet<u32>| model.iter().copied().map(TaskIndex).collect::<Indices>();
        let whittled = |model: &BTreeSet<u32>| {
            let mut set: Indices = "0-3".parse().unwrap();
            for absent in (0..4).filter(|index| !model.contains(index)) {
                set.remove(TaskIndex(absent));
            }
            set
        };
        let listed = |set: &Indices| set.iter().map(|index| index.0).collect::<BTreeSet<_>>();
        let hasher = std::hash::RandomState::new();
        let hash = |set: &Indices| std::hash::BuildHasher::hash_one(&hasher, set);
        for set in [built(&one), whittled(&one)] {
            prop_assert_eq!(set.len(), one.len() as u64);
            prop_assert_eq!(set.to_string(), built(&one).to_string());
            prop_assert_eq!(hash(&set), hash(&built(&one)));
            prop_assert_eq!(set.iter_from(TaskIndex(index)).count(), one.range(index..).count());
            prop_assert_eq!(set.clone().remove(TaskIndex(index)), one.contains(&index));
            prop_assert_eq!(set.clone().insert(TaskIndex(index)), !one.contains(&index));
            for other_set in [built(&other), whittled(&other)] {
                prop_assert_eq!(set == other_set, one == other);
                prop_assert_eq!(set.is_subset(&other_set), one.is_subset(&other));
                prop_assert_eq!(listed(&set.common(&other_set)), &one & &other);
                let mut changed = set.clone();
                changed.add_all(&other_set);
                prop_assert_eq!(listed(&changed), &one | &other);
                let mut changed = set.clone();
                changed.remove_all(&other_set);
                prop_assert_eq!(listed(&changed), &one - &other);
            }
        }
    }

    #[test]
    fn an_amount_fits_exactly_when_taking_it_away_can_be_undone(need in amounts(), room in amounts()) {
        prop_assert_eq!(need.fits_in(&room), room.minus(&need).plus(&need) == room);
    }

    #[test]
    fn two_size_changes_add_up_to_one_and_leave_a_valid_range(first in size_changes(), second in size_changes()) {
        let range = SizeRange::default().with(&first).with(&second);
        prop_assert_eq!(&range, &SizeRange::default().with(&first.then(&second)));
        prop_assert_eq!(range.mem().to_string().parse(), Ok(range.mem()));
        prop_assert_eq!(range.validate(), Ok(()));
    }

    #[test]
    fn a_valid_name_is_one_token_of_a_subject_and_comes_back_out(text in "[a~.*> @/_-]{0,4}") {
        if let Ok(name) = text.parse() {
            let subjects = Subjects::new(&ClusterName::default());
            let from = Sender { role: Role::User, name };
            let subject = subjects.message(&from, Role::Admin, "jobs", None);
            prop_assert!(subject.split('.').count() == 6 && !subject.contains(['*', '>', ' ', '/']));
            prop_assert_eq!(subjects.parse(&subject), Some((from, "jobs")));
        }
    }
}
