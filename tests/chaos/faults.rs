//! What is done to the hosts.

use std::{
    thread::{self, sleep},
    time::Duration,
};

use fastrand::Rng;
use neap_harness::{Signal, eventually, is_alive, signal, wait_until};

use crate::site::{Host, Kind, Site, URL};

/// One thread works on each kind of host, so faults overlap, and at most one host of a kind is down. Returns how many
/// keepers were killed.
pub fn inflict(site: &Site, faults: u64, seed: u64) -> usize {
    let plague = |number: u64, kind: Kind| {
        let (random, hosts) = (&mut Rng::with_seed(seed + number), site.hosts.iter().filter(|host| host.kind == kind));
        let hosts: Vec<&Host> = hosts.collect();
        (number..faults).step_by(3).filter(|_| strike(site, hosts[random.usize(..hosts.len())], random)).count()
    };
    thread::scope(|scope| {
        let threads = [(0, Kind::Node), (1, Kind::Control), (2, Kind::Nats)]
            .map(|(number, kind)| scope.spawn(move || plague(number, kind)));
        threads.into_iter().map(|thread| thread.join().expect("it does not panic")).sum()
    })
}

/// Says whether it killed a keeper.
fn strike(site: &Site, host: &Host, random: &mut Rng) -> bool {
    let outlasts_a_lease = host.kind == Kind::Node && random.u32(..4) == 0;
    let length = Duration::from_millis(if outlasts_a_lease { 22_000 } else { random.u64(200..5000) });
    let fault = ["SIGKILL", "SIGSTOP", "partition", "SIGKILL to the keeper"]
        [random.usize(..if host.kind == Kind::Node { 4 } else { 3 })];
    assert!(host.is_running(), "{} has died by itself", host.name);
    println!("{:.3} {}: {fault}, {length:?}", neap_bus::wall().0, host.name);
    match fault {
        "SIGKILL" => _ = (host.kill(), sleep(length), site.start(host)),
        "SIGSTOP" => _ = (host.signal(Signal::STOP), sleep(length), host.signal(Signal::CONT)),
        "partition" => _ = (site.connect(host, false), sleep(length), site.connect(host, true)),
        _ => {
            signal(eventually("it has a keeper", || Some(site.keeper(host)).filter(|pid| is_alive(*pid))), Signal::KILL)
        }
    }
    // A stream may need ten seconds to get over one fault, and would otherwise hardly ever have a leader.
    sleep(Duration::from_millis(random.u64(500..if host.kind == Kind::Nats { 12_000 } else { 6000 })));
    fault.contains("keeper")
}

/// From SIGKILL until a new leader's first batch has been stored and announced.
pub fn time_takeovers(site: &Site, rounds: u64) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for with_stream_leader in [false, true].into_iter().filter(|_| rounds > 0) {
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

    let victims: Vec<&Host> =
        [leader].into_iter().chain(with_stream_leader.then_some(&*stream_leader)).map(|name| site.host(name)).collect();
    let began = std::time::Instant::now();
    victims.iter().for_each(|victim| victim.kill());
    while !futures_util::StreamExt::next(&mut batches)
        .await
        .unwrap()
        .payload
        .windows(9)
        .any(|bytes| bytes == b"took_over")
    {}
    let took = began.elapsed();
    victims.iter().for_each(|victim| site.start(victim));
    wait_until("it takes jobs", || site.neap("run -- true").code == Some(0));
    took
}
