//! What is done to the hosts.

use std::{
    thread::{self, sleep},
    time::Duration,
};

use fastrand::Rng;
use futures_util::StreamExt;
use neap_harness::{Signal, eventually, is_alive, signal, wait_until};

use crate::site::{Host, Kind, Site, URL};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Pause,
    Partition,
    KillKeeper,
    /// A NATS server goes on answering, but falls behind the other replicas.
    Slow,
}

/// Longer than a task's lease, and than the time after which its node counts as lost.
const PAST_A_LEASE: Duration = Duration::from_secs(22);
const TIME_TO_FALL_BEHIND: Duration = Duration::from_secs(2);

/// One thread works on each kind of host, so faults overlap, and at most one host of a kind is down. Returns how many
/// keepers were killed.
pub fn inflict(site: &Site, faults: u64, seed: u64) -> usize {
    let inflict_on = |thread_number: u64, kind: Kind| {
        let mut random = Rng::with_seed(seed + thread_number);
        let hosts: Vec<&Host> = site.hosts.iter().filter(|host| host.kind == kind).collect();
        let mut keepers_killed = 0;
        for turn in 0..(thread_number..faults).step_by(3).count() {
            let host = hosts[random.usize(..hosts.len())];
            if inflict_one(site, host, turn, &mut random) == Fault::KillKeeper {
                keepers_killed += 1;
            }
        }
        keepers_killed
    };
    thread::scope(|scope| {
        let threads = [(0, Kind::Node), (1, Kind::Control), (2, Kind::Nats)]
            .map(|(number, kind)| scope.spawn(move || inflict_on(number, kind)));
        threads.into_iter().map(|thread| thread.join().expect("it does not panic")).sum()
    })
}

/// Every run begins with a slow replica, however short it is.
fn choose(kind: Kind, turn: usize, random: &mut Rng) -> Fault {
    let mut possible = vec![Fault::Kill, Fault::Pause, Fault::Partition];
    match kind {
        Kind::Nats if turn == 0 => return Fault::Slow,
        Kind::Nats => possible.push(Fault::Slow),
        Kind::Node => possible.push(Fault::KillKeeper),
        Kind::Control => {}
    }
    possible[random.usize(..possible.len())]
}

/// Inflicts a random fault on the host, ends the fault, and lets the cluster recover for a while.
fn inflict_one(site: &Site, host: &Host, turn: usize, random: &mut Rng) -> Fault {
    let outlasts_a_lease = host.kind == Kind::Node && random.u32(..4) == 0;
    let length = if outlasts_a_lease { PAST_A_LEASE } else { Duration::from_millis(random.u64(200..5000)) };
    let fault = choose(host.kind, turn, random);
    assert!(host.is_running(), "{} has died by itself", host.name);
    println!("{:.3} {}: {fault:?}, {length:?}", neap_bus::wall().0, host.name);
    match fault {
        Fault::Kill => {
            host.kill();
            sleep(length);
            site.start(host);
        }
        Fault::Pause => {
            host.signal(Signal::STOP);
            sleep(length);
            host.signal(Signal::CONT);
        }
        Fault::Partition => {
            site.connect(host, false);
            sleep(length);
            site.connect(host, true);
        }
        Fault::Slow => {
            site.throttle(host, true);
            sleep(TIME_TO_FALL_BEHIND + length);
            site.throttle(host, false);
        }
        Fault::KillKeeper => {
            let keeper = eventually("it has a keeper", || Some(site.keeper(host)).filter(|pid| is_alive(*pid)));
            signal(keeper, Signal::KILL);
        }
    }
    // A stream may need ten seconds to get over one fault, and would otherwise hardly ever have a leader.
    let longest_rest_ms = if host.kind == Kind::Nats { 12_000 } else { 6000 };
    sleep(Duration::from_millis(random.u64(500..longest_rest_ms)));
    fault
}

/// Prints the times from SIGKILL until a new leader's first batch has been stored and announced.
pub fn time_takeovers(site: &Site, rounds: u64) {
    if rounds == 0 {
        return;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for with_stream_leader in [false, true] {
        let mut times: Vec<Duration> =
            (0..rounds).map(|_| runtime.block_on(take_over(site, with_stream_leader))).collect();
        times.sort();
        let whom = if with_stream_leader { "the leader and the stream's leader" } else { "the leader" };
        println!("takeover after SIGKILL to {whom}: {times:.2?}");
    }
}

async fn take_over(site: &Site, with_stream_leader: bool) -> Duration {
    sleep(Duration::from_secs(5));
    let events = site.read("events");
    let leader = events.iter().rev().find_map(|event| event["leader"].as_str()).expect("one has been elected");
    let urls: Vec<&str> = URL.split(',').collect();
    let journal = async_nats::jetstream::new(async_nats::connect(&urls[..]).await.unwrap())
        .get_stream("neap-default-journal")
        .await;
    let stream_leader =
        journal.unwrap().cached_info().cluster.clone().and_then(|cluster| cluster.leader).expect("it has a leader");
    let survivor = (0..3).find(|number| site.hosts[*number].name != stream_leader).expect("there are three");
    let client = async_nats::connect(urls[survivor]).await.unwrap();
    let mut batches = client.subscribe("neap.default.store.committed").await.unwrap();
    client.flush().await.unwrap();

    let mut victims = vec![site.host(leader)];
    if with_stream_leader {
        victims.push(site.host(&stream_leader));
    }
    let began = std::time::Instant::now();
    for victim in &victims {
        victim.kill();
    }
    loop {
        let batch = batches.next().await.unwrap().payload;
        if String::from_utf8_lossy(&batch).contains("took_over") {
            break;
        }
    }
    let took = began.elapsed();
    for victim in &victims {
        site.start(victim);
    }
    wait_until("it takes jobs", || site.neap("run -- true").code == Some(0));
    took
}
