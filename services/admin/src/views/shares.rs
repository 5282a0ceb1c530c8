//! What each queue is due: the planner's own turns, taken as if every task had to be placed anew.
//!
//! The cluster counts as one large node, so what would be lost to the gaps on real nodes is not seen.

use std::collections::{BTreeMap, VecDeque};

use neap_ledger::{Holding, Job, Ledger};
use neap_messages::{Class, QueueName, Resources, UserName, queue::Bounds};
use neap_policy::shares::tree::{Tree, Waiting};

/// One turn hands out tasks until they come to this part of the cluster, so that a million small ones take few turns.
const TURN_SIZE: f64 = 1.0 / 2000.0;

/// Tasks of one size.
struct Tasks {
    size: Resources,
    count: u64,
}

/// All the guaranteed tasks of one user in one queue: those that run, and then those that wait.
struct Line<'a> {
    queue: &'a QueueName,
    user: &'a UserName,
    tasks: VecDeque<Tasks>,
}

/// What has been handed out so far.
struct Division<'a> {
    ledger: &'a Ledger,
    whole: &'a Resources,
    left: Resources,
    /// Each figure includes the queues below.
    by_queue: BTreeMap<QueueName, Resources>,
    /// Only for the queues that have rules.
    by_user: BTreeMap<(&'a QueueName, &'a UserName), Holding>,
}

/// The share of each queue that is due anything of `whole`.
pub fn shares(ledger: &Ledger, whole: &Resources) -> BTreeMap<QueueName, Resources> {
    let mut members = ledger.members_with_recent_use(Class::Guaranteed);
    let mut jobs: Vec<&Job> = ledger.jobs().values().filter(|job| job.ended.is_none()).collect();
    jobs.sort_by_key(|job| std::cmp::Reverse(job.spec.priority));
    let running = jobs.iter().flat_map(|job| running_tasks(ledger, job).map(move |tasks| (job, tasks)));
    let waiting = jobs.iter().flat_map(|job| waiting_tasks(job).map(move |tasks| (job, tasks)));
    for (job, tasks) in running.chain(waiting) {
        let member = members.entry((&job.spec.queue, &job.owner)).or_default();
        let waiting = member.waiting.get_or_insert_with(|| Waiting {
            next_job: job.id,
            wants: Resources::default(),
            work: Line { queue: &job.spec.queue, user: &job.owner, tasks: VecDeque::new() },
        });
        waiting.wants = waiting.wants.join(&tasks.size);
        match waiting.work.tasks.back_mut() {
            Some(last) if last.size == tasks.size => last.count += tasks.count,
            Some(_) | None => waiting.work.tasks.push_back(tasks),
        }
    }

    let mut tree = Tree::new(members, |queue| ledger.queue(queue));
    let mut division =
        Division { ledger, whole, left: whole.clone(), by_queue: BTreeMap::new(), by_user: BTreeMap::new() };
    while tree.take_turn(whole, Class::Guaranteed, &mut |line| division.serve(line)).is_some() {}
    division.by_queue
}

fn running_tasks<'a>(ledger: &'a Ledger, job: &'a Job) -> impl Iterator<Item = Tasks> + 'a {
    let sizes = job.containers(None).map(|id| &ledger.containers()[&id].sizes);
    sizes
        .filter(|sizes| sizes.booked() == Class::Guaranteed)
        .map(|sizes| Tasks { size: sizes.charge().clone(), count: 1 })
}

/// The tasks that wait for guaranteed room, and may run at once. Each counts with the low end of its range.
fn waiting_tasks(job: &Job) -> impl Iterator<Item = Tasks> {
    job.asks.values().filter_map(|open| {
        let range = open.ask.size.with(&job.progress.resized.sum);
        let is_waiting = open.is_placeable() && range.class.allows(Class::Guaranteed);
        if is_waiting { Some(Tasks { size: range.least, count: open.placeable() }) } else { None }
    })
}

/// The guaranteed room that a job's waiting tasks would take, if all that may run at once were placed.
pub fn waiting_demand(job: &Job) -> Resources {
    waiting_tasks(job).fold(Resources::default(), |sum, tasks| sum.plus(&tasks.size.times(tasks.count)))
}

impl<'a> Division<'a> {
    /// Gives a user their next tasks. As in the planner, tasks that do not fit hold up no others.
    fn serve(&mut self, line: &mut Line<'a>) -> Option<Resources> {
        let mut given = Resources::default();
        while given.dominant_share(self.whole) < TURN_SIZE
            && let Some(tasks) = line.tasks.front_mut()
        {
            let in_one_turn = (TURN_SIZE / tasks.size.dominant_share(self.whole)).ceil() as u64;
            let count = self.room_for(line.queue, line.user, &tasks.size).min(tasks.count).min(in_one_turn);
            let size = tasks.size.times(count);
            self.give(line.queue, line.user, &size, count);
            given += &size;
            tasks.count -= count;
            if count == 0 || tasks.count == 0 {
                line.tasks.pop_front();
            }
        }
        if given == Resources::default() { None } else { Some(given) }
    }

    /// How many more tasks of `size` the cluster, the queue's maximum and the user's limits allow.
    fn room_for(&self, queue: &QueueName, user: &'a UserName, size: &Resources) -> u64 {
        let within = |max: &Bounds, has: &Resources| times_in(size, &max.cap(&self.left.plus(has)).minus(has));
        let mut count = times_in(size, &self.left);
        for name in queue.lineage() {
            count = count
                .min(within(&self.ledger.queue(&name).max, &self.by_queue.get(&name).cloned().unwrap_or_default()));
        }
        let nothing = Holding::default();
        for (name, rules) in self.ledger.rules_of(queue).0 {
            let has = self.by_user.get(&(name, user)).unwrap_or(&nothing);
            count = count.min(within(&rules.max_user, &has.size));
            count = count.min(rules.max_user_tasks.map_or(u64::MAX, |limit| u64::from(limit) - has.tasks));
        }
        count
    }

    fn give(&mut self, queue: &QueueName, user: &'a UserName, size: &Resources, count: u64) {
        self.left -= size;
        for name in queue.lineage() {
            *self.by_queue.entry(name).or_default() += size;
        }
        for (name, _) in self.ledger.rules_of(queue).0 {
            let has = self.by_user.entry((name, user)).or_default();
            has.size += size;
            has.tasks += count;
        }
    }
}

/// How often `size` fits in `room`.
fn times_in(size: &Resources, room: &Resources) -> u64 {
    let counted = size.counted.iter().map(|(name, count)| (*count, room.count(name)));
    let axes = [(size.cpu.0, room.cpu.0), (size.mem.0, room.mem.0)].into_iter().chain(counted);
    axes.filter_map(|(size, room)| room.checked_div(size)).min().unwrap_or(0)
}
