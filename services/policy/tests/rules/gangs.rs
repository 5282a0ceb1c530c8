use neap_messages::{
    Attempt, ContainerId, Exit, JobId, Reason, Resources, TaskIndex, Timestamp, UserName, capacity::Tenant,
};
use neap_policy::{
    gangs, retries,
    victims::{self, GangCost, Priorities},
};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{any_size, seeded};

fn any_exit() -> impl Strategy<Value = Exit> {
    use Reason::*;
    let reasons =
        [Exited, Signalled, Oom, Evicted, Preempted, TimeLimit, LaunchFailed, NodeLost, Requeued, GangStopped];
    (select(reasons.to_vec()), 0..2, 0..4i64).prop_map(|(reason, code, time)| Exit {
        code: Some(code),
        ..Exit::new(reason, Timestamp::from_micros(time).unwrap())
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_gang_spends_a_retry_only_if_no_member_was_interrupted(ends in vec(any_exit(), 1..6)) {
        let cause = &ends[gangs::cause((0..).map(TaskIndex).zip(&ends)).unwrap().0 as usize];
        let was_interrupted = |exit: &Exit| exit.reason != Reason::GangStopped && retries::is_interruption(exit.reason);
        let has_failed = |exit: &Exit| !exit.succeeded() && !retries::is_interruption(exit.reason);
        prop_assert_eq!(was_interrupted(cause), ends.iter().any(was_interrupted));
        prop_assert_eq!(has_failed(cause), ends.iter().any(has_failed) && !ends.iter().any(was_interrupted));
    }

    /// Jobs 1 and 2 are gangs, and each other task is a job by itself.
    #[test]
    fn members_on_one_node_leave_together_and_no_victim_is_needless(
        tasks in vec((1..6u64, any_size()), 1..9),
        room in any_size().prop_map(|size| size.times(3)),
    ) {
        let owner: UserName = "ada".parse().unwrap();
        let mut staying = Vec::new();
        for (id, (job, size)) in (1..).zip(tasks) {
            let attempt = Attempt { job: JobId(if job <= 2 { job } else { 10 + id }), index: TaskIndex(0), number: 1 };
            staying.push(Tenant { id: ContainerId(id), attempt, priority: 0, least: size.clone(), size });
        }
        let jobs: Vec<JobId> = staying.iter().map(|tenant| tenant.attempt.job).collect();
        victims::give_places(&mut staying, |id| {
            let job = jobs[id.0 as usize - 1];
            Priorities { id, owner: &owner, shared: 0, own: 0, gang: GangCost::of(job, if job.0 <= 2 { 9 } else { 1 }) }
        });

        let leaving = victims::to_fit(&mut staying, &room);
        let kept: Resources = staying.iter().map(|tenant| &tenant.least).sum();
        prop_assert!(kept.fits_in(&room));
        for victim in &leaving {
            prop_assert!(staying.iter().all(|tenant| tenant.attempt.job != victim.attempt.job));
            let of_its_job = leaving.iter().filter(|tenant| tenant.attempt.job == victim.attempt.job);
            prop_assert!(!kept.plus(&of_its_job.map(|tenant| &tenant.least).sum()).fits_in(&room));
        }
    }
}
