//! Messages that are well formed, but whose values are extreme, to every core.
//!
//! The simulator itself checks that no core panics, and that no message or batch is too large for NATS. Overflow is
//! checked in every build, so a sum that wraps is a panic too.

use std::{num::NonZeroU32, sync::Arc};

use fastrand::Rng;
use neap_messages::{
    Ask, ClassChoice, ContainerId, Exit, Indices, Millis, Reason, Start, Timestamp, Token, Version,
    capacity::{Change, Grace, Lending},
    codec::Format,
    command::{Action, Command},
    harvest::Load,
    inbox::{Inbox, ToScheduler},
    master::{Attach, Order, Orders, Tenure},
    node::{ContainerReport, Heartbeat, Lease, MachineUse, Report, Status, Usage},
    planner::{Grow, PlaceGang, Proposal, Reclaim, Reservation, ReserveGang, Waiter},
    queue::{Bounds, QueueChange},
    queue_rules::RulesChange,
    resize::{Applied, Resizing, SizeChange, SizeRange, Span},
    subject::{Role, Sender},
    usage::{Consumed, MeterReadings, UsageBy},
};
use neap_node::local::{Claim, Request};

use super::*;
use crate::memory;

/// What one message may cost all the cores together, beyond a multiple of its size: the largest set of task indices, in each replica.
const MEMORY_PER_MESSAGE: usize = 48 << 20;
const MEMORY_PER_BYTE: usize = 400;

struct Extremes {
    sim: Sim,
    random: Rng,
}

impl Extremes {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.random.u32(..3) == 0 { Some(make(self)) } else { None }
    }

    fn number(&mut self) -> u64 {
        self.pick(&[
            0,
            1,
            2,
            1000,
            1 << 20,
            1 << 30,
            u32::MAX.into(),
            Cpu::MAX.0,
            Memory::MAX.0,
            i64::MAX as u64,
            u64::MAX - 1,
            u64::MAX,
        ])
    }

    fn small_number(&mut self) -> u32 {
        self.pick(&[0, 0, 1, 1, 2, u32::MAX - 1, u32::MAX])
    }

    fn time(&mut self) -> Millis {
        Millis(self.number())
    }

    fn timestamp(&mut self) -> Timestamp {
        self.pick(&[
            Timestamp::default(),
            Timestamp::from_micros(253_402_207_200_000_000).unwrap(),
            Timestamp::from_micros(-377_705_023_201_000_000).unwrap(),
        ])
    }

    fn grace(&mut self) -> Grace {
        Grace::For(self.time())
    }

    fn text(&mut self) -> String {
        "é".repeat(self.pick(&[0, 1, 300, 100_000]))
    }

    fn resources(&mut self) -> Resources {
        let mut amount =
            if self.random.bool() { size(1) } else { Resources::new(Cpu(self.number()), Memory(self.number())) };
        if let Some(count) = self.maybe(Self::number) {
            amount.counted.insert("gpu".parse().unwrap(), count);
        }
        amount
    }

    fn indices(&mut self) -> Indices {
        let texts = [
            "0",
            "0-3",
            "4294967295",
            "4294967290-4294967295",
            "0-1999999",
            "0-4294967295:65536",
            "0-99999:2,1-99999:14",
        ];
        self.pick(&texts).parse().unwrap()
    }

    fn node(&mut self) -> NodeName {
        node(self.random.u32(1..3))
    }

    fn job(&mut self) -> JobId {
        JobId(if self.random.u32(..10) == 0 {
            self.number()
        } else {
            self.random.u64(1..=self.sim.ledger().last_job().0)
        })
    }

    fn container(&mut self) -> ContainerId {
        let known: Vec<ContainerId> = self.sim.ledger().containers().values().map(|container| container.id).collect();
        if known.is_empty() || self.random.u32(..10) == 0 { ContainerId(self.number()) } else { self.pick(&known) }
    }

    fn ask(&mut self) -> Ask {
        let mut ask = array(1, 1, FOREVER).work;
        ask.tasks = self.indices();
        ask.size = SizeRange {
            max_cpu: self.maybe(|this| Cpu(this.number())),
            max_mem: self.maybe(|this| Memory(this.number())),
            class: self.pick(&[ClassChoice::Guaranteed, ClassChoice::Opportunistic, ClassChoice::Any]),
            least: self.resources(),
        };
        // A million tiny tasks would all fit, and only make the test slow.
        ask.max_parallel = NonZeroU32::new(if ask.tasks.len() > 10 { 3 } else { self.small_number() });
        let launch = Arc::make_mut(&mut ask.launch);
        launch.env.insert("TEXT".into(), self.text());
        launch.time_limit = self.maybe(Self::time);
        launch.stop_timeout = self.time();
        launch.cpu_cap = self.random.bool();
        ask
    }

    fn resizing(&mut self) -> Resizing {
        let cpu = self.maybe(|this| Span { least: Cpu(this.number()), max: this.maybe(|this| Cpu(this.number())) });
        let mem =
            self.maybe(|this| Span { least: Memory(this.number()), max: this.maybe(|this| Memory(this.number())) });
        Resizing {
            size: SizeChange::new(cpu, mem),
            withdraw: self.random.bool(),
            version: self.maybe(|this| Version(this.small_number())),
        }
    }

    fn orders(&mut self, job: JobId, tenure: Option<Tenure>) -> Orders {
        let index = TaskIndex(self.small_number());
        let order = match self.random.u32(..6) {
            0 | 1 => Order::Ask { id: AskId(self.small_number()), ask: self.ask() },
            2 => Order::Release { tasks: self.indices() },
            3 => Order::Resize { index, resizing: self.resizing() },
            4 => Order::Retry { index, attempt: self.small_number(), after: self.time() },
            _ => Order::GiveUp { index, attempt: self.small_number() },
        };
        let copies = if matches!(order, Order::Ask { .. } | Order::Release { .. }) { 2 } else { self.pick(&[1, 3000]) };
        let claimed = Tenure { generation: Generation(self.number()), instance: Token::default() };
        Orders { job, tenure: tenure.unwrap_or(claimed), orders: vec![order; copies] }
    }

    fn change(&mut self) -> Change {
        let set = Lending {
            cpu: self.maybe(|this| Cpu(this.number())),
            mem: self.maybe(|this| Memory(this.number())),
            counted: (*self.resources().counted).clone(),
            follow: self.maybe(|this| this.random.bool()),
            margin_mem: self.maybe(|this| Memory(this.number())),
            floor_mem: self.maybe(|this| Memory(this.number())),
            floor_cpu: self.maybe(|this| Cpu(this.number())),
            default_grace: self.maybe(Self::grace),
            ..Lending::default()
        };
        Change { set, grace: self.maybe(Self::grace), ..capacity::to(1, None) }
    }

    fn command(&mut self) -> Action {
        let job = self.job();
        match self.random.u32(..12) {
            0..=2 => {
                let mut job = JobSpec { work: self.ask(), master_timeout: self.time(), ..array(1, 1, FOREVER) };
                job.priority = self.pick(&[i32::MIN, 0, i32::MAX]);
                job.recovery.retries = self.small_number();
                job.after = vec![self.job(); self.pick(&[0, 0, 0, 1000])];
                Action::Submit { job }
            }
            3 => Action::Cancel { job, tasks: self.maybe(Self::indices) },
            4 => Action::Resize {
                job,
                index: self.maybe(|this| TaskIndex(this.small_number())),
                resizing: self.resizing(),
            },
            5 => Action::Retry { job },
            6 | 7 => Action::Order(self.orders(JobId(1), self.sim.ledger().jobs()[&JobId(1)].progress.own_tenure)),
            8 => {
                let min = self.bounds();
                let max = self.bounds();
                let change = QueueChange { min, max, grace: self.maybe(Self::time), ..QueueChange::default() };
                Action::SetQueue { queue: self.pick(&["default", "team"]).parse().unwrap(), change: Some(change) }
            }
            9 => Action::SetNode { node: self.node(), change: self.change() },
            10 => Action::Drain { node: self.node(), grace: self.grace(), why: Some(self.text()) },
            _ => Action::Resume { node: self.node(), why: Some(self.text()) },
        }
    }

    fn proposal(&mut self) -> Proposal {
        let waiter =
            Waiter::Task { job: self.job(), ask: AskId(self.small_number()), index: TaskIndex(self.small_number()) };
        let reservation = Reservation { node: self.node(), waiter };
        match self.random.u32(..4) {
            0 => Proposal::Place(Place {
                turn: self.small_number(),
                ..placement(self.job(), self.small_number(), self.node())
            }),
            1 => Proposal::Grow(Grow {
                container: self.container(),
                version: Version(self.small_number()),
                size: self.resources(),
                class: Class::Guaranteed,
            }),
            2 => Proposal::Reclaim(Reclaim { reservation, victims: vec![self.container(); self.pick(&[0, 1, 500])] }),
            _ => Proposal::Reserve(reservation),
        }
    }

    /// Submits a gang, or proposes something for a job that may be one.
    fn send_about_gang(&mut self) {
        let nodes = (0..self.pick(&[0, 1, 4, 4, 500])).map(|_| self.node()).collect();
        let victims = self.maybe(|this| vec![this.container(); this.pick(&[0, 1, 5001])]);
        match self.random.u32(..4) {
            0 => {
                let reserve = ReserveGang::new(self.job(), nodes, victims);
                self.sim.propose_any(vec![Proposal::ReserveGang(reserve)]);
            }
            1 => {
                let place = PlaceGang::new(self.job(), self.small_number(), Class::Guaranteed, nodes);
                self.sim.propose_any(vec![Proposal::PlaceGang(place)]);
            }
            _ => {
                let mut job = array(1, 1, FOREVER);
                job.work.size = self.maybe(Self::ask).map_or(job.work.size, |ask| ask.size);
                let launch = Arc::make_mut(&mut job.work.launch);
                launch.time_limit = self.maybe(Self::time);
                launch.stop_timeout = self.time();
                job.work.tasks = self.pick(&["0-3", "4294967292-4294967295", "1-500", "0-1999999"]).parse().unwrap();
                job.recovery.requeue = self.random.bool();
                _ = self.sim.submit_with(job, gangs::as_gang(self.random.bool(), self.random.bool()));
            }
        }
    }

    /// What a node whose agent has gone wrong might send.
    fn of_faulty_node(&mut self, name: &NodeName) -> ToScheduler {
        let session = self.sim.ledger().nodes()[name].session;
        let id = self.container();
        match self.random.u32(..3) {
            0 => {
                let (used, foreign, pending) = (self.resources(), self.resources(), self.resources());
                let load = Load {
                    serial: self.number(),
                    generation: Generation(self.number()),
                    used,
                    foreign,
                    pending,
                    machine: 0,
                };
                let machine = MachineUse { used: self.resources(), foreign: self.resources(), ..MachineUse::default() };
                let containers =
                    vec![Usage { id, used: self.resources(), peak: self.resources() }; self.pick(&[1, 2000])];
                Heartbeat {
                    session,
                    capacity: self.resources(),
                    used: Some(self.resources()),
                    machine: Some(machine),
                    load: Some(load),
                    containers,
                }
                .into()
            }
            1 => Lease { session, sent: neap_messages::Moment(Duration::MAX) }.into(),
            _ => {
                let start = Start { pid: self.small_number(), time: self.timestamp() };
                let exit = Exit {
                    note: Some(self.text()),
                    peak: Some(self.resources()),
                    needs: self.maybe(|this| Memory(this.number())),
                    cpu_time: self.time(),
                    ..Exit::new(
                        self.pick(&[Reason::Oom, Reason::Evicted, Reason::LaunchFailed, Reason::Exited]),
                        self.timestamp(),
                    )
                };
                let status = self.pick(&[
                    Status::Running { start },
                    Status::Ended { start: Some(start), exit },
                    Status::Declined,
                ]);
                let applied =
                    Applied { wish: self.resources(), ..Applied::new(Version(0), self.resources(), Class::Guaranteed) };
                let containers = vec![ContainerReport {
                    id,
                    status,
                    preempt_at: Some(self.timestamp()),
                    applied: Some(applied),
                    origin: None,
                }];
                Report {
                    session,
                    number: self.number(),
                    generation: Generation(self.number()),
                    mark: None,
                    closing: false,
                    supply: None,
                    containers,
                }
                .into()
            }
        }
    }

    fn bounds(&mut self) -> Bounds {
        Bounds {
            cpu: self.maybe(|this| Cpu(this.number())),
            mem: self.maybe(|this| Memory(this.number())),
            ..Bounds::default()
        }
    }

    fn set_rules(&mut self) {
        let mut rules = RulesChange::default();
        rules.max_time_limit = self.maybe(Self::time);
        rules.default_size = self.maybe(Self::resizing).map(|resizing| resizing.size).unwrap_or_default();
        rules.max_task = self.bounds();
        rules.max_priority = self.maybe(|this| this.pick(&[i32::MIN, 0, i32::MAX]));
        rules.max_user = self.bounds();
        rules.max_user_tasks = self.maybe(Self::small_number);
        rules.half_life = self.maybe(Self::time);
        if let Ok(rules) = Format::MessagePack.decode(&Format::MessagePack.encode(&rules)) {
            _ = self.sim.set_rules(Default::default(), rules);
        }
    }

    fn send_faulty_readings(&mut self) {
        let name: NodeName = "faulty".parse().unwrap();
        let mut consumed = Consumed::default();
        consumed.time = self.timestamp();
        consumed.run_time = self.time();
        consumed.cpu_time = self.time();
        consumed.cpu_booked = self.time();
        consumed.mem_booked_mib_ms = self.number();
        consumed.mem_used_mib_ms = self.number();
        let containers = self.sim.ledger().containers().values().map(|container| (container.id, consumed)).collect();
        let readings = MeterReadings::new(self.sim.ledger().nodes()[&name].session, self.random.bool(), containers);
        self.sim.inject_extended(&Sender { role: Role::Node, name: name.into() }, readings);
    }

    /// Sends one message, unless the decoder refuses it. Returns its size.
    fn send_one(&mut self) -> usize {
        let name = self.node();
        let (role, from, message): (Role, &str, ToScheduler) = match self.random.u32(..12) {
            10 => {
                self.set_rules();
                return 0;
            }
            11 => {
                self.send_faulty_readings();
                return 0;
            }
            0..=4 => (
                Role::Admin,
                "admin",
                Command { request: Token::random(), caller: self.sim.caller.clone(), action: self.command() }.into(),
            ),
            5 => {
                let proposals = vec![self.proposal(); self.pick(&[1, 100])];
                (Role::Planner, "test", neap_messages::planner::Proposals { batch: Token::default(), proposals }.into())
            }
            6 => {
                let job = self.job();
                let tenure = self.sim.ledger().jobs().get(&job).and_then(|job| job.tenure);
                (Role::Master, "builtin", self.orders(job, tenure).into())
            }
            7 | 8 => (Role::Node, "faulty", self.of_faulty_node(&"faulty".parse().unwrap())),
            _ => {
                let claim = Claim {
                    name: "db".parse().unwrap(),
                    size: self.resources(),
                    grace: self.maybe(Self::grace),
                    lasts: self.maybe(Self::time),
                };
                let request = if self.random.bool() { Request::Hold(claim) } else { Request::Set(self.change()) };
                if let Ok(request) = Format::MessagePack.decode(&Format::MessagePack.encode(&request)) {
                    self.sim.ask_node(&name, &request);
                }
                return 0;
            }
        };
        let bytes = message.encode(Format::MessagePack);
        if ToScheduler::decode(message.verb(), role, Format::MessagePack, &bytes).is_ok() {
            self.sim.inject(&Sender { role, name: from.parse().unwrap() }, message);
        }
        bytes.len()
    }
}

fn bombard(seed: u64) {
    let mut sim = if seed % 4 == 3 { Sim::at_level_1(seed) } else { Sim::new(seed) };
    sim.start_planner(0);
    sim.caller.operator = true;
    for name in ["node-1", "node-2", "faulty"] {
        sim.add_node(name, room(4));
    }
    // From here on the test speaks for that node.
    sim.kill_agent(&"faulty".parse().unwrap());
    let mastered = sim.submit(JobSpec { master_timeout: Millis::secs(3600), ..JobSpec::outside() });
    sim.command(Action::Attach(Attach { job: mastered, instance: Token::default() })).unwrap();
    sim.submit(array(9, 1, FOREVER));

    let mut extremes = Extremes { sim, random: Rng::with_seed(seed) };
    for _ in 0..40 {
        let (bytes, memory) = memory::peak_of(|| {
            let bytes = extremes.send_one();
            extremes.sim.run_for(Duration::from_millis(250));
            bytes
        });
        assert!(memory <= MEMORY_PER_MESSAGE + MEMORY_PER_BYTE * bytes, "{bytes} bytes cost {memory}");
    }
    // Admin can still describe everything, and the scheduler still answers.
    let Extremes { mut sim, .. } = extremes;
    sim.views().overview();
    sim.views().nodes(&Default::default());
    sim.views().queues(None);
    if sim.ledger().level() == neap_messages::upgrade::Level::HIGHEST {
        usage::rows(&sim, UsageBy::Node);
    }
    sim.views().jobs(&sim.caller, &neap_messages::admin::Jobs { all: true, from: JobId(0) });
    sim.command(Action::Ping).unwrap();
}

#[test]
fn no_extreme_message_stops_a_core_or_costs_much_memory() {
    for_each_seed(12, bombard);
}

#[test]
fn no_extreme_gang_stops_a_core() {
    for_each_seed(6, |seed| {
        let mut sim = cluster(&[4, 4]);
        sim.caller.operator = true;
        sim.submit(array(5, 1, FOREVER));
        let mut extremes = Extremes { sim, random: Rng::with_seed(seed) };
        for _ in 0..30 {
            extremes.send_about_gang();
            extremes.sim.run_for(Duration::from_millis(250));
        }
        let Extremes { mut sim, .. } = extremes;
        let jobs = sim.views().jobs(&sim.caller, &neap_messages::admin::Jobs { all: true, from: JobId(0) }).jobs;
        assert!(jobs.iter().any(|job| job.gang.is_some()));
        sim.command(Action::Ping).unwrap();
    });
}
