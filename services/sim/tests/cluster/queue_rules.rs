//! Who may use a queue, and for how much.

use std::sync::Arc;

use neap_messages::{
    Ask, ClassChoice, Code, Indices, Millis, Reason, Refusal,
    command::Action,
    control::{Control, JobChange},
    master::{Attach, Order, Orders, Tenure},
    queue_rules::{Rule, RulesChange},
    resize::{Resizing, SizeChange, SizeRange},
    upgrade::JobOptions,
    view::Waiting,
};
use neap_sim::hungry_task;

use super::{
    queues::{gib, grow, min, set, submit_to},
    *,
};

pub fn set_rules(sim: &mut Sim, queue: &str, edit: impl FnOnce(&mut RulesChange)) {
    let mut rules = RulesChange::default();
    edit(&mut rules);
    sim.caller.operator = true;
    sim.set_rules(queue.parse().unwrap(), rules).unwrap();
}

fn code<T>(result: Result<T, Refusal>) -> Option<Code> {
    result.err().map(|refusal| refusal.code)
}

fn try_submit(sim: &mut Sim, queue: &str, job: JobSpec) -> Result<JobId, Refusal> {
    sim.submit_with(JobSpec { queue: queue.parse().unwrap(), ..job }, JobOptions::default())
}

pub fn update(sim: &mut Sim, job: JobId, edit: impl FnOnce(&mut JobChange)) -> Option<Code> {
    let mut change = JobChange::default();
    edit(&mut change);
    code(sim.control(job, Control::Update { change }))
}

fn move_to(sim: &mut Sim, job: JobId, queue: &str) -> Option<Code> {
    update(sim, job, |change| change.queue = queue.parse().ok())
}

fn memory(span: &str) -> SizeChange {
    SizeChange::new(None, span.parse().ok())
}

fn why(sim: &Sim, job: JobId) -> Option<Waiting> {
    sim.views().why_waiting(&sim.ledger().jobs()[&job])
}

#[test]
fn only_the_named_users_get_into_a_queue_or_one_below_it_by_any_way() {
    let mut sim = cluster(&[8]);
    set(&mut sim, "lab.gpu", Default::default());
    act_as(&mut sim, "ben");
    let earlier = try_submit(&mut sim, "lab.gpu", task(size(1), secs(1), &[1])).unwrap();
    set_rules(&mut sim, "lab", |rules| rules.users = Some(["ada".parse().unwrap()].into()));
    sim.run_until(Sim::is_at_rest);
    assert_eq!(state(&sim, earlier), State::Failed);

    let outside = sim.submit(array(1, 1, FOREVER));
    assert_eq!(code(try_submit(&mut sim, "lab.gpu", array(1, 1, FOREVER))), Some(Code::Denied));
    assert_eq!(move_to(&mut sim, outside, "lab"), Some(Code::Denied));
    assert_eq!(code(sim.command(Action::Retry { job: earlier })), Some(Code::Denied));
    act_as(&mut sim, "ada");
    try_submit(&mut sim, "lab.gpu", array(1, 1, FOREVER)).unwrap();

    set_rules(&mut sim, "lab", |rules| rules.remove = [Rule::Users].into());
    assert_eq!(move_to(&mut sim, outside, "lab"), None);
    sim.caller.operator = false;
    assert_eq!(code(sim.set_rules("lab".parse().unwrap(), RulesChange::default())), Some(Code::Denied));
}

#[test]
fn a_job_gets_the_longest_time_limit_and_can_have_no_longer_one() {
    let mut sim = cluster(&[8]);
    set_rules(&mut sim, "short", |rules| rules.max_time_limit = Some(Millis::secs(60)));
    let mut long = array(1, 1, FOREVER);
    Arc::make_mut(&mut long.work.launch).time_limit = Some(Millis::secs(61));
    assert_eq!(code(try_submit(&mut sim, "short", long)), Some(Code::OverLimit));

    let job = try_submit(&mut sim, "short", array(1, 1, FOREVER)).unwrap();
    for limit in [Millis(0), Millis::secs(61)] {
        assert_eq!(update(&mut sim, job, |change| change.time_limit = Some(limit)), Some(Code::OverLimit));
    }
    let unlimited = sim.submit(array(1, 1, FOREVER));
    assert_eq!(move_to(&mut sim, unlimited, "short"), Some(Code::OverLimit));
    sim.run_for(secs(65));
    assert_eq!(view(&sim, job, 0).reason, Some(Reason::TimeLimit));
}

#[test]
fn a_default_size_fills_in_only_what_a_job_does_not_name() {
    let mut sim = cluster(&[8]);
    set_rules(&mut sim, "lab", |rules| rules.default_size = SizeChange::new("2".parse().ok(), "3G".parse().ok()));
    set_rules(&mut sim, "lab.small", |rules| rules.max_task = gib(1));
    for (queue, named, expected) in [
        ("lab", SizeChange::default(), "2 CPUs, 3G"),
        ("lab", memory("512M"), "2 CPUs, 512M"),
        ("lab.small", SizeChange::default(), "2 CPUs, 1G"),
    ] {
        let job = try_submit(&mut sim, queue, task(SizeRange::default().with(&named), FOREVER, &[0])).unwrap();
        assert_eq!(sim.ledger().jobs()[&job].spec.work.size.to_string(), expected);
    }
}

#[test]
fn no_submit_resize_retry_or_move_makes_a_task_larger_than_its_queue_allows() {
    let mut sim = cluster(&[16]);
    set_rules(&mut sim, "lab", |rules| rules.max_task = gib(2));
    for span in ["3G", "1G..3G", "3G.."] {
        let job = task(SizeRange::default().with(&memory(span)), FOREVER, &[0]);
        assert_eq!(code(try_submit(&mut sim, "lab", job)), Some(Code::OverLimit), "{span}");
    }
    let running = try_submit(&mut sim, "lab", array(1, 2, FOREVER)).unwrap();
    let failed = try_submit(&mut sim, "lab", task(size(1), secs(1), &[1])).unwrap();
    let large = sim.submit(array(1, 3, FOREVER));
    sim.run_for(secs(3));
    assert_eq!(grow(&mut sim, running, 0, 3), Err(Code::OverLimit));
    assert_eq!(code(sim.retry_with(failed, memory("3G"))), Some(Code::OverLimit));
    assert_eq!(move_to(&mut sim, large, "lab"), Some(Code::OverLimit));
}

#[test]
fn an_open_top_ends_at_the_largest_task_and_is_not_promised() {
    for is_moved_there in [false, true] {
        let mut sim = cluster(&[16]);
        set_rules(&mut sim, "lab", |rules| rules.max_task = gib(2));
        let hungry = hungry_task(SizeRange::default(), &[(secs(100), Memory::gib(4))]);
        let job = try_submit(&mut sim, if is_moved_there { "default" } else { "lab" }, hungry).unwrap();
        sim.run_for(secs(2));
        assert_eq!(move_to(&mut sim, job, "lab"), None);
        assert!(sim.ledger().containers().values().all(|container| container.outlook.promised.is_none()));
        sim.run_until(Sim::is_at_rest);
        let task = view(&sim, job, 0);
        assert_eq!(task.reason, Some(Reason::Oom));
        assert_eq!(task.note.unwrap(), "its queue allows each task at most 2G");
        assert!(task.size.mem <= Memory::gib(2));
    }
}

#[test]
fn a_jobs_own_master_is_held_to_the_rules_too() {
    let mut sim = cluster(&[16]);
    set_rules(&mut sim, "default", |rules| {
        rules.max_task = gib(2);
        rules.max_time_limit = Some(Millis::secs(5));
    });
    let job = sim.submit(JobSpec::outside());
    sim.command(Action::Attach(Attach { job, instance: Default::default() })).unwrap();
    let mut ask_for = |gib| {
        let ask = Ask { tasks: Indices::single(TaskIndex(1)), ..array(1, gib, FOREVER).work };
        let orders = vec![Order::Ask { id: AskId(1), ask }];
        code(sim.command(Action::Order(Orders { job, tenure: Tenure::claim(None, Default::default()), orders })))
    };
    assert_eq!(ask_for(3), Some(Code::OverLimit));
    assert_eq!(ask_for(2), None);
    assert_eq!(ask_for(2), None);
    sim.run_for(secs(10));
    assert_eq!(view(&sim, job, 1).reason, Some(Reason::TimeLimit));
}

#[test]
fn each_user_is_held_to_a_size_of_their_own_across_the_queues_below() {
    let mut sim = cluster(&[16]);
    set_rules(&mut sim, "lab", |rules| rules.max_user = gib(3));
    act_as(&mut sim, "ada");
    let first = submit_to(&mut sim, "lab.a", array(2, 1, FOREVER));
    let second = submit_to(&mut sim, "lab.b", array(9, 1, FOREVER));
    let outside = sim.submit(array(1, 1, FOREVER));
    act_as(&mut sim, "ben");
    let other = submit_to(&mut sim, "lab.a", array(9, 1, FOREVER));
    sim.run_for(secs(2));

    assert_eq!([first, second, other].map(|job| running(&sim, job)), [2, 1, 3]);
    assert!(matches!(why(&sim, second), Some(Waiting::UserLimit { .. })));
    assert_eq!(sim.views().queue_views()[&"lab".parse().unwrap()].share.mem, Memory::gib(6));
    assert_eq!(grow(&mut sim, first, 0, 2), Err(Code::OverLimit));
    assert_eq!(move_to(&mut sim, outside, "lab"), Some(Code::OverLimit));
    sim.cancel(first, None).unwrap();
    sim.run_for(secs(2));
    assert_eq!(running(&sim, second), 3);
}

#[test]
fn the_scheduler_holds_any_planner_to_a_users_limit_of_tasks_of_either_class() {
    let mut sim = Sim::new(1);
    sim.add_node("node-1", room(16));
    set_rules(&mut sim, "default", |rules| rules.max_user_tasks = Some(2));
    let job = sim.submit(array(3, 1, FOREVER));
    let verdicts = sim.propose(&[0, 1, 2].map(|index| placement(job, index, node(1))));
    assert_eq!(verdicts.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, true, false]);

    let mut opportunistic = array(1, 1, FOREVER);
    opportunistic.work.size.class = ClassChoice::Opportunistic;
    let opportunistic = sim.submit(opportunistic);
    sim.start_planner(0);
    sim.run_for(secs(5));
    assert!(matches!(why(&sim, opportunistic), Some(Waiting::UserTaskLimit { limit: 2, .. })));
}

#[test]
fn nobody_is_preempted_for_a_user_who_is_at_their_limit() {
    let mut sim = cluster(&[4]);
    set(&mut sim, "lab", min(4));
    set_rules(&mut sim, "lab", |rules| rules.max_user_tasks = Some(1));
    let others = sim.submit(array(4, 1, FOREVER));
    sim.run_for(secs(1));
    let limited = submit_to(&mut sim, "lab", array(4, 1, FOREVER));
    sim.run_for(secs(60));
    assert_eq!([limited, others].map(|job| running(&sim, job)), [1, 3]);
    assert_eq!(kinds(&sim, "task_ended"), 1);
}

#[test]
fn a_user_has_no_more_unfinished_jobs_than_the_queue_allows() {
    let mut sim = cluster(&[16]);
    set_rules(&mut sim, "lab", |rules| rules.max_user_jobs = Some(1));
    let failed = try_submit(&mut sim, "lab", task(size(1), secs(1), &[1])).unwrap();
    sim.run_until(Sim::is_at_rest);
    let only = try_submit(&mut sim, "lab", array(5, 1, FOREVER)).unwrap();
    let outside = sim.submit(array(1, 1, FOREVER));

    assert_eq!(code(try_submit(&mut sim, "lab", array(1, 1, FOREVER))), Some(Code::OverLimit));
    assert_eq!(code(sim.command(Action::Retry { job: failed })), Some(Code::OverLimit));
    assert_eq!(move_to(&mut sim, outside, "lab"), Some(Code::OverLimit));
    assert_eq!(move_to(&mut sim, only, "default"), None);
    assert_eq!(move_to(&mut sim, outside, "lab"), None);
    act_as(&mut sim, "somebody-else");
    try_submit(&mut sim, "lab", array(1, 1, FOREVER)).unwrap();
}

#[test]
fn rules_wait_for_the_upgrade_and_unsound_ones_create_no_queue() {
    let mut rules = RulesChange::default();
    rules.max_task = gib(1);
    let mut old = Sim::at_level_1(1);
    old.caller.operator = true;
    assert_eq!(code(old.set_rules("lab".parse().unwrap(), rules.clone())), Some(Code::Conflict));

    let mut sim = cluster(&[]);
    sim.caller.operator = true;
    rules.default_size = memory("2G");
    assert_eq!(code(sim.set_rules("lab".parse().unwrap(), rules)), Some(Code::Invalid));
    assert_eq!(sim.ledger().queue_names().len(), 1);
}

#[test]
fn a_long_stop_timeout_counts_against_the_longest_time_limit() {
    let mut sim = cluster(&[8]);
    set_rules(&mut sim, "lab", |rules| rules.max_time_limit = Some(Millis::secs(3600)));
    let mut job = array(1, 1, FOREVER);
    Arc::make_mut(&mut job.work.launch).stop_timeout = Millis::secs(660);
    assert_eq!(code(try_submit(&mut sim, "lab", job.clone())), Some(Code::OverLimit));
    Arc::make_mut(&mut job.work.launch).time_limit = Some(Millis::secs(3000));
    let job = try_submit(&mut sim, "lab", job).unwrap();
    assert_eq!(update(&mut sim, job, |change| change.time_limit = Some(Millis::secs(3001))), Some(Code::OverLimit));
}

#[test]
fn small_tasks_leave_their_owners_limit_to_a_large_one_of_higher_priority() {
    let mut sim = cluster(&[16]);
    set_rules(&mut sim, "default", |rules| rules.max_user = gib(2));
    sim.submit(array(1, 1, secs(5)));
    let small = sim.submit(array(100, 1, secs(10)));
    sim.run_for(secs(1));
    let large = sim.submit(JobSpec { priority: 1, ..array(1, 2, secs(1)) });
    sim.run_for(secs(6));
    assert!(matches!(why(&sim, small), Some(Waiting::UserLimitAhead { job, .. }) if job == large));
    sim.run_for(secs(6));
    assert_eq!(state(&sim, large), State::Succeeded);
    assert_eq!(running(&sim, small), 2);
}

#[test]
fn a_withdrawn_resize_brings_back_no_size_that_the_queue_now_forbids() {
    let mut sim = cluster(&[4]);
    let job = sim.submit(array(2, 4, FOREVER));
    sim.run_for(secs(1));
    sim.kill_agent(&node(1));
    let shrink = resize::mem("1G");
    resize::ask(&mut sim, job, shrink).unwrap();
    set_rules(&mut sim, "default", |rules| rules.max_task = gib(1));
    assert_eq!(code(resize::ask(&mut sim, job, Resizing { withdraw: true, ..shrink })), Some(Code::OverLimit));
}

#[test]
fn a_skipped_job_cannot_be_moved_past_a_limit_on_jobs() {
    let mut sim = cluster(&[4]);
    set_rules(&mut sim, "lab", |rules| rules.max_user_jobs = Some(1));
    let parent = sim.submit(task(size(1), secs(1), &[1]));
    let skipped = sim.submit(JobSpec { after: vec![parent], ..array(1, 1, secs(1)) });
    sim.run_until(Sim::is_at_rest);
    assert_eq!(move_to(&mut sim, skipped, "lab"), Some(Code::OverLimit));
}
