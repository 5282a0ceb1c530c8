//! The benchmark's jobs, each with a master that goes on asking.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use neap_client::Client;
use neap_messages::{
    Ask, AskId, Attempt, Cpu, JobId, JobSpec, Launch, Memory, Millis, QueueName, Refusal, Resources, TaskIndex, Token,
    admin::{LONGEST_WAIT, SetQueue, Submit, Wait},
    master::{Attach, Order, Orders, Tenure},
    queue::QueueChange,
};
use tokio::time::{sleep, sleep_until};

use super::options::{Options, PREFIX};

/// The sizes that the jobs' tasks have.
const CPUS_AND_GIB: [(u64, u64); 4] = [(1, 2), (2, 4), (1, 8), (4, 8)];
const TASKS_PER_ASK: u32 = 20;
const ASKS_IN_FLIGHT: usize = 8;
const MASTER_TIMEOUT: Millis = Millis::secs(3600);
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Tally {
    /// When each ask was made, by its first task.
    asked: BTreeMap<(JobId, TaskIndex), Instant>,
    granted: BTreeMap<JobId, u32>,
    pub delays: Vec<Duration>,
}

impl Tally {
    pub fn grant(&mut self, Attempt { job, index, .. }: Attempt) {
        *self.granted.entry(job).or_default() += 1;
        let ask = self.asked.range((job, TaskIndex(0))..=(job, index)).next_back();
        if let Some((_, asked)) = ask {
            self.delays.push(asked.elapsed());
        }
    }
}

pub struct Master<'a> {
    client: &'a Client,
    number: u32,
    job: JobId,
    tenure: Tenure,
    ask: Ask,
}

impl<'a> Master<'a> {
    pub async fn enter(client: &'a Client, options: &Options, number: u16) -> Result<Self, Refusal> {
        let queue: QueueName =
            format!("{PREFIX}{}", number % options.queues).parse().expect("digits are valid in a name");
        client
            .ask(SetQueue { request: Some(Token::random()), queue: queue.clone(), change: QueueChange::default() })
            .await?;
        let name = format!("{PREFIX}{number}").parse().ok();
        let job = JobSpec { name, queue, master_timeout: MASTER_TIMEOUT, ..JobSpec::outside() };
        let job = client.ask(Submit { request: Some(Token::random()), job }).await?.id;
        let tenure = client.ask(Attach { job, instance: Token::random() }).await?.tenure;
        let (cpus, gib) = CPUS_AND_GIB[usize::from(number / options.queues) % CPUS_AND_GIB.len()];
        let seconds =
            options.task_time.duration().as_secs_f64() * (0.5 + f64::from(number) / f64::from(options.jobs.get()));
        let size = Resources::new(Cpu::cores(cpus), Memory::gib(gib)).into();
        let ask = Ask { size, ..Ask::new(Launch::new(["sleep".into(), format!("{seconds:.3}")])) };
        Ok(Self { client, number: number.into(), job, tenure, ask })
    }

    /// Asks for tasks, at the given rate or so as to keep a backlog. It returns only with a refusal.
    pub async fn keep_asking(&self, options: &Options, tally: &RefCell<Tally>) -> Result<(), Refusal> {
        let jobs = u32::from(options.jobs.get());
        let most = options.tasks.map_or(u32::MAX, |tasks| tasks.div_ceil(jobs));
        let backlog = options.waiting.get().div_ceil(jobs);
        let began = Instant::now();
        let asks = stream::unfold(0, async |first: u32| {
            let count = if let Some(rate) = options.rate {
                // Asks are timed from when they are due, so that a stall counts against every ask that it holds up.
                let turn = f64::from(first) * f64::from(jobs) + f64::from(self.number * TASKS_PER_ASK);
                let due = began + Duration::from_secs_f64(turn / f64::from(rate.get()));
                sleep_until(due.into()).await;
                tally.borrow_mut().asked.insert((self.job, TaskIndex(first)), due);
                TASKS_PER_ASK
            } else {
                // The backlog is filled up once a quarter of it has been granted.
                let lacking = || (backlog + tally.borrow().granted.get(&self.job).unwrap_or(&0)).saturating_sub(first);
                while lacking() <= backlog / 4 {
                    sleep(LOOK_EVERY).await;
                }
                tally.borrow_mut().asked.insert((self.job, TaskIndex(first)), Instant::now());
                lacking()
            };
            let end = most.min(first + count);
            if first < end { Some((first..end, end)) } else { None }
        });
        let send = async |tasks: std::ops::Range<u32>| {
            let id = AskId(tasks.start);
            self.order(Order::Ask { id, ask: Ask { tasks: tasks.map(TaskIndex).collect(), ..self.ask.clone() } }).await
        };
        asks.map(Ok).try_for_each_concurrent(ASKS_IN_FLIGHT, send).await?;
        std::future::pending().await
    }

    pub async fn leave(&self) -> Result<(), Refusal> {
        self.order(Order::Finish { succeeded: true }).await?;
        while self.client.ask(Wait { job: self.job.into(), wait: LONGEST_WAIT }).await?.ended.is_none() {}
        Ok(())
    }

    async fn order(&self, order: Order) -> Result<(), Refusal> {
        self.client.ask(Orders { job: self.job, tenure: self.tenure, orders: vec![order] }).await
    }
}
