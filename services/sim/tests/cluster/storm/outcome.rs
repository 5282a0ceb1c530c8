//! What must have become of the jobs once a storm is over.

use std::collections::{BTreeMap, BTreeSet};

use neap_messages::{Reason, event::What, usage::UsageBy};

use super::*;

fn weather(seed: u64) {
    let mut storm = Storm::new(seed);
    storm.rage(40);
    storm.calm();
    let unlaunched = jobs_that_no_node_could_launch(&storm.sim);
    for job in storm.jobs.iter().filter(|job| job.is_flaky || job.is_promised || unlaunched.contains(&job.id)) {
        if job.is_promised && state(&storm.sim, job.id) == State::Failed {
            // At level 1 no top is promised, so the tasks may fail on every try.
            storm.sim.raise_level(Level::HIGHEST).unwrap();
        }
        let known = &storm.sim.ledger().jobs()[&job.id];
        if known.state() == State::Failed && known.spec.work.launch.time_limit.is_some() {
            // It could not be lifted while the job ran in room that a gang had lent it.
            storm.sim.control(job.id, controls::change(|change| change.time_limit = Some(Millis(0)))).unwrap();
        }
        for _ in 0..2 {
            _ = storm.sim.command(Action::Retry { job: job.id });
            // A job that was skipped while it was suspended comes back suspended.
            for other in &storm.jobs {
                _ = storm.sim.control(other.id, Control::Continue { tasks: None });
            }
            storm.sim.run_until(Sim::is_at_rest);
        }
    }
    let Storm { sim, jobs, .. } = &storm;
    assert_eq!(sim.ledger().jobs().len(), jobs.len());
    assert_eq!(sim.alarms(), &[] as &[String]);
    if seed.is_multiple_of(2) {
        check_usage(sim);
    }
    for Submitted { id: job, was_cancelled, .. } in jobs {
        let has_succeeded = state(sim, *job) == State::Succeeded;
        let ended_well =
            has_succeeded || *was_cancelled || outgrew_every_node(sim, *job) || lost_its_dependency(sim, *job);
        assert!(ended_well, "{:?}\n{}", sim.ledger().jobs()[job], story_of(sim, *job));
    }
}

/// The job's events and those of the cluster, one on each line.
fn story_of(sim: &Sim, job: JobId) -> String {
    let events = sim.events().iter().filter(|event| event.what.topic().job.is_none_or(|other| other == job));
    events.map(|event| format!("{} {:?}\n", event.time, event.what)).collect()
}

/// A cluster that has been at level 2 all along has counted each job and each attempt once.
fn check_usage(sim: &Sim) {
    let rows = usage::rows(sim, UsageBy::User);
    let ends = sim.events().iter().filter(|event| matches!(event.what, What::TaskEnded { .. }));
    assert_eq!(rows.iter().map(|row| row.attempts).sum::<u64>(), ends.count() as u64);
    assert_eq!(rows.iter().filter_map(|row| row.jobs).sum::<u64>(), sim.ledger().jobs().len() as u64);
}

fn lost_its_dependency(sim: &Sim, job: JobId) -> bool {
    let known = &sim.ledger().jobs()[&job];
    if known.skipped().is_some() {
        // Otherwise a retry has left it behind.
        let has_gone_wrong = |other: &JobId| matches!(state(sim, *other), State::Failed | State::Cancelled);
        return known.spec.after.iter().chain(&known.options.after_each).any(has_gone_wrong)
            || known.options.after_failure.iter().any(|other| state(sim, *other) == State::Succeeded);
    }
    let after = &sim.ledger().jobs()[&job].spec.after;
    let has_not_succeeded = |what: &What| matches!(what, What::JobEnded { job, state, .. } if after.contains(job) && *state != State::Succeeded);
    state(sim, job) == State::Cancelled && sim.events().iter().any(|event| has_not_succeeded(&event.what))
}

/// Checks that a launch has counted against a task only while no node that has the shared folder was fit to take it.
fn jobs_that_no_node_could_launch(sim: &Sim) -> BTreeSet<JobId> {
    let [mut absent, mut drained, mut shrunk, mut failing]: [BTreeSet<&str>; 4] = Default::default();
    let mut jobs = BTreeSet::new();
    for event in sim.events() {
        match &event.what {
            What::NodeLost { node } => _ = absent.insert(node.as_str()),
            What::NodeJoined { node, .. } => _ = absent.remove(node.as_str()),
            What::NodeDraining { node, .. } => _ = drained.insert(node.as_str()),
            What::NodeResumed { node, .. } => _ = drained.remove(node.as_str()),
            What::NodeChanged { node, offered, .. } if offered.mem < Memory::gib(4) => _ = shrunk.insert(node.as_str()),
            What::NodeChanged { node, .. } => _ = shrunk.remove(node.as_str()),
            What::NodeSetAside { node, .. } => _ = failing.insert(node.as_str()),
            What::TaskStarted { node, .. } => _ = failing.remove(node.as_str()),
            // It comes back with the settings that it had, of which no event tells.
            What::NodeForgotten { node, .. } => _ = shrunk.insert(node.as_str()),
            What::TaskEnded { job, reason: Reason::LaunchFailed, .. } => {
                let is_unfit = |node| [&absent, &drained, &shrunk, &failing].iter().any(|nodes| nodes.contains(node));
                // A gang may need every node.
                let is_gang = sim.ledger().jobs()[job].is_gang();
                assert!(is_gang || (is_unfit("a") && is_unfit("b")), "an innocent task has failed: {event:?}");
                jobs.insert(*job);
            }
            _ => {}
        }
    }
    jobs
}

/// Rarely the storm shrinks all its nodes at once below what a growing task needs, and then `oom` is the right end.
fn outgrew_every_node(sim: &Sim, job: JobId) -> bool {
    let mut offers = BTreeMap::new();
    let mut outgrown = BTreeSet::new();
    for event in sim.events() {
        match &event.what {
            What::NodeChanged { node, offered, .. } => _ = offers.insert(node, offered.mem),
            What::TaskEnded { job: of, index, attempt, reason: Reason::Oom, .. } if *of == job && offers.len() == 3 => {
                let task = view(sim, job, index.0);
                let largest = *offers.values().max().unwrap();
                if task.attempt == *attempt && (task.size.mem..Memory::gib(2)).contains(&largest) {
                    outgrown.insert(*index);
                }
            }
            _ => {}
        }
    }
    let known = &sim.ledger().jobs()[&job];
    let are_all_outgrown = known.counts().failed == outgrown.len() as u64 || (known.is_gang() && !outgrown.is_empty());
    known.state() == State::Failed && are_all_outgrown
}

#[test]
fn after_any_faults_every_job_ends_well_and_all_replicas_agree() {
    for_each_seed(40, weather);
}
