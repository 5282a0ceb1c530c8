//! The stored events, when NATS is slow, answers from an old copy of their stream, or has lost a part of it.
//!
//! In a NATS cluster, a server that was cut off goes on answering reads for a moment. That is too rare to wait for, so these
//! tests have one real server redirect reads to a second stream, which holds only the earlier messages.

use async_nats::jetstream::stream::{Config, Stream};

use super::{deployment::Deployment, *};

const EVENTS: &str = "neap-default-events";
const EVENTS_SUBJECT: &str = "neap.default.store.events";
const EVENTS_FOLDER: &str = "store/jetstream/?G/streams/neap-default-events";
const OLD_COPY: &str = "old-copy";

/// The verbs of JetStream's API with which admin reads the events.
const INFO: &str = "INFO";
const GET: &str = "MSG.GET";

/// A cluster without nodes, so that only a submit makes an event. Admin is its last service.
fn cluster_with_one_job() -> Deployment {
    let mut deployment = Deployment::new();
    deployment.serve("scheduler", "");
    deployment.serve("admin", "");
    submit(&deployment);
    deployment
}

/// Submits a job, and waits until its event is stored, so that each event has a message of its own.
fn submit(deployment: &Deployment) {
    let job = deployment.neap("submit -- true");
    assert!(deployment.neap(&format!("events --job {job}")).contains("job_submitted"));
}

fn events(deployment: &Deployment, options: &str) -> Vec<Value> {
    deployment.cluster.events(&format!("--url {} {options}", deployment.url))
}

fn events_unless_refused(deployment: &Deployment) -> Option<Vec<Value>> {
    let ran = deployment.cluster.neap(&format!("--url {} events --json", deployment.url));
    if ran.code != Some(0) {
        return None;
    }
    Some(ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

fn submitted_jobs(events: &[Value]) -> Vec<u64> {
    let submits = events.iter().filter(|event| event["kind"] == "job_submitted");
    submits.map(|event| event["job"].as_u64().unwrap()).collect()
}

/// Asserts that no event is missing or repeated, and that exactly these jobs were submitted.
#[track_caller]
fn assert_all_events_of(deployment: &Deployment, jobs: &[u64]) {
    let events = events(deployment, "");
    assert_no_gap(&events);
    assert_eq!(submitted_jobs(&events), jobs);
}

/// Waits until admin gives the events of exactly these jobs. It may refuse meanwhile.
fn wait_for_events_of(deployment: &Deployment, jobs: &[u64]) {
    wait_until(&format!("the events are those of the jobs {jobs:?}"), || {
        events_unless_refused(deployment).is_some_and(|events| submitted_jobs(&events) == jobs)
    });
}

fn with_events_stream<T>(deployment: &Deployment, act: impl AsyncFnOnce(Stream) -> T) -> T {
    deployment.with_journal(async |context, _| act(context.get_stream(EVENTS).await.unwrap()).await)
}

fn last_message(deployment: &Deployment) -> u64 {
    with_events_stream(deployment, async |stream| stream.cached_info().state.last_sequence)
}

fn make_old_copy(deployment: &Deployment) {
    deployment.with_journal(async |context, _| {
        context.create_stream(Config { name: OLD_COPY.into(), ..Config::default() }).await.unwrap();
        let stream = context.get_stream(EVENTS).await.unwrap();
        for number in 1..=stream.cached_info().state.last_sequence {
            let message = stream.get_raw_message(number).await.unwrap();
            context.publish(OLD_COPY, message.payload).await.unwrap().await.unwrap();
        }
    });
}

/// Stores the last message once more.
fn repeat_last_message(deployment: &Deployment) {
    deployment.with_journal(async |context, _| {
        let stream = context.get_stream(EVENTS).await.unwrap();
        let last = stream.get_last_raw_message_by_subject(EVENTS_SUBJECT).await.unwrap();
        context.publish(EVENTS_SUBJECT, last.payload).await.unwrap().await.unwrap();
    });
}

/// Has the old copy answer the requests with this verb. `None` ends that.
fn redirect(deployment: &Deployment, verb: Option<&str>) {
    let mapping = verb.map(|verb| format!(r#""$JS.API.STREAM.{verb}.{EVENTS}": "$JS.API.STREAM.{verb}.{OLD_COPY}""#));
    deployment.reload_nats(&format!("mappings {{ {} }}", mapping.unwrap_or_default()));
}

/// Runs `act` while the old copy answers the requests with this verb, and waits until it has been asked `count` times.
fn with_stale_answers<T>(
    deployment: &mut Deployment,
    verb: &str,
    count: usize,
    act: impl FnOnce(&mut Deployment) -> T,
) -> T {
    redirect(deployment, Some(verb));
    let mut wire = deployment.wire();
    wire.watch(&format!("$JS.API.STREAM.{verb}.{OLD_COPY}"));
    let result = act(deployment);
    for _ in 0..count {
        wire.next();
    }
    redirect(deployment, None);
    result
}

#[test]
fn an_event_is_not_stored_twice_when_a_stale_server_lacks_the_last_message() {
    let mut deployment = cluster_with_one_job();
    make_old_copy(&deployment);
    submit(&deployment);
    let messages_before = last_message(&deployment);

    // A new admin looks for the last message several times before it could store the events that it has replayed.
    deployment.services.pop();
    with_stale_answers(&mut deployment, GET, 10, |deployment| deployment.serve("admin", ""));

    assert_no_gap(&events(&deployment, ""));
    submit(&deployment);
    assert_eq!(last_message(&deployment), messages_before + 1);
}

#[test]
fn a_stale_server_is_not_taken_for_a_restored_backup() {
    let mut deployment = cluster_with_one_job();
    make_old_copy(&deployment);
    submit(&deployment);

    // Admin's next write is refused, so it asks where the stream ends.
    repeat_last_message(&deployment);
    with_stale_answers(&mut deployment, INFO, 1, |deployment| deployment.neap("submit -- true"));
    submit(&deployment);

    assert_all_events_of(&deployment, &[1, 2, 3, 4]);
}

#[test]
fn a_user_goes_on_waiting_for_a_job_while_admin_replays_the_journal() {
    let mut deployment = cluster_with_one_job();
    make_old_copy(&deployment);
    submit(&deployment);
    repeat_last_message(&deployment);
    let mut wire = deployment.wire();
    wire.watch("neap.default.*.*.admin.wait");
    let waiting = Running::start(&mut deployment.cluster.command(&format!("--url {} wait 1", deployment.url)));
    wire.next();

    with_stale_answers(&mut deployment, INFO, 2, |deployment| deployment.neap("submit -- true"));
    deployment.neap("cancel 1");
    waiting.finish().exits(1, "cancelled");
}

#[test]
fn a_reader_misses_no_event_that_a_stale_server_lacks() {
    let mut deployment = cluster_with_one_job();
    make_old_copy(&deployment);
    let first_missing = events(&deployment, "").len() + 1;
    submit(&deployment);

    redirect(&deployment, Some(GET));
    let reply = deployment.wire().ask("operator.test", "events", &json!({"from": first_missing}));
    assert_eq!(reply["error"]["code"], "unavailable");

    let reader = with_stale_answers(&mut deployment, GET, 10, |deployment| {
        Running::start(&mut deployment.cluster.command(&format!("--url {} events", deployment.url)))
    });
    assert_eq!(reader.finish().ok().matches("job_submitted").count(), 2);
}

#[test]
fn an_event_that_was_stored_twice_is_read_once() {
    let deployment = cluster_with_one_job();
    repeat_last_message(&deployment);
    submit(&deployment);

    assert_all_events_of(&deployment, &[1, 2]);
}

#[test]
fn events_are_read_whole_though_that_takes_admin_longer_than_a_client_waits_for_one_answer() {
    const JOBS: u32 = 50;
    let mut deployment = cluster_with_one_job();
    for _ in 1..JOBS {
        submit(&deployment);
    }

    deployment.services.pop();
    deployment.serve_far_away("admin", neap_bus::ANSWER_WITHIN / JOBS);

    let events = eventually("admin answers", || events_unless_refused(&deployment));
    assert_no_gap(&events);
    assert_eq!(submitted_jobs(&events), Vec::from_iter(1..=u64::from(JOBS)));

    // The search for the first event is slow too.
    let from_late_event = self::events(&deployment, &format!("--since {}", events.len() - 7));
    assert_eq!(from_late_event, events[events.len() - from_late_event.len()..]);
    assert!((7..=8).contains(&from_late_event.len()), "{from_late_event:?}");
}

#[test]
fn hundreds_of_deleted_messages_hide_no_other_event() {
    let deployment = cluster_with_one_job();
    let before_hole = last_message(&deployment);
    for _ in 0..300 {
        repeat_last_message(&deployment);
    }
    submit(&deployment);

    with_events_stream(&deployment, async |stream| {
        for number in before_hole + 1..=before_hole + 300 {
            stream.delete_message(number).await.unwrap();
        }
    });
    assert_eq!(submitted_jobs(&events(&deployment, "")), [1, 2]);
    let after_first_job = events(&deployment, "").len() - 1;
    assert_eq!(submitted_jobs(&events(&deployment, &format!("--since {after_first_job}"))), [2]);
}

#[test]
fn a_last_message_that_is_deleted_under_a_running_admin_is_stored_again() {
    let deployment = cluster_with_one_job();
    submit(&deployment);
    let last = last_message(&deployment);
    with_events_stream(&deployment, async |stream| stream.delete_message(last).await.unwrap());

    wait_until("admin has written another message", || last_message(&deployment) > last);
    wait_for_events_of(&deployment, &[1, 2]);
}

#[test]
fn damaged_messages_hide_no_other_event_and_the_last_is_stored_again() {
    let mut deployment = cluster_with_one_job();
    for name in ["to-be-damaged", "whole", "to-be-damaged"] {
        deployment.neap(&format!("submit --name {name} -- true"));
        events(&deployment, "");
    }
    deployment.services.pop();
    // After a crash NATS would check its files, and cut them off at the first damaged message.
    signal(deployment.nats.pid(), Signal::INT);
    wait_until("NATS has stopped", || !is_alive(deployment.nats.pid()));
    deployment.without_nats(&format!("LC_ALL=C sed -i s/to-be-damaged/TO-BE-DAMAGED/g {EVENTS_FOLDER}/msgs/*.blk"));
    deployment.serve("admin", "");

    wait_for_events_of(&deployment, &[1, 3, 4]);
}

#[test]
fn events_that_nats_has_lost_are_stored_again_from_the_journal() {
    let mut deployment = cluster_with_one_job();
    deployment.without_nats(&format!("cp -a {EVENTS_FOLDER} copy"));
    submit(&deployment);
    deployment.without_nats(&format!("folder=$(echo {EVENTS_FOLDER}) && rm -r $folder && mv copy $folder"));

    wait_for_events_of(&deployment, &[1, 2]);
    assert_no_gap(&events(&deployment, ""));
}

#[test]
fn a_stream_that_was_made_anew_is_filled_from_the_journal() {
    let deployment = cluster_with_one_job();
    deployment.with_journal(async |context, _| {
        let config = context.get_stream(EVENTS).await.unwrap().cached_info().config.clone();
        context.delete_stream(EVENTS).await.unwrap();
        context.create_stream(config).await.unwrap();
    });
    submit(&deployment);

    assert_all_events_of(&deployment, &[1, 2]);
}

#[test]
fn events_that_have_expired_are_reported_as_missed() {
    let deployment = cluster_with_one_job();
    let expired = events(&deployment, "").len();
    with_events_stream(&deployment, async |stream| stream.purge().await.unwrap());
    wait_for_events_of(&deployment, &[]);
    submit(&deployment);

    let mut wire = deployment.wire();
    let reply = eventually("admin answers", || {
        Some(wire.ask("operator.test", "events", &json!({"from": 1}))).filter(|reply| reply["error"].is_null())
    });
    assert_eq!(reply["ok"]["missed"], expired);
    assert_eq!(submitted_jobs(reply["ok"]["events"].as_array().unwrap()), [2]);
}

#[test]
fn events_that_are_lost_between_others_are_reported_as_missed() {
    let deployment = cluster_with_one_job();
    submit(&deployment);
    let lost = last_message(&deployment);
    submit(&deployment);
    with_events_stream(&deployment, async |stream| stream.delete_message(lost).await.unwrap());

    let mut wire = deployment.wire();
    let before = wire.ask("operator.test", "events", &json!({"from": 1}))["ok"].take();
    assert_eq!(submitted_jobs(before["events"].as_array().unwrap()), [1]);
    assert_eq!(before["missed"], 0);
    let after = wire.ask("operator.test", "events", &json!({"from": before["next"]}))["ok"].take();
    assert_eq!(submitted_jobs(after["events"].as_array().unwrap()), [3]);
    assert_eq!(after["missed"], 1);
}
