//! A registry that turns some requests away.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc::{self, Sender},
    thread,
};

use super::*;

/// Listens on loopback, and passes connections on to the registry. Each status that is sent to it turns one away.
fn front_of(registry: &Registry) -> (String, Sender<&'static str>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (sender, statuses) = mpsc::channel();
    let behind = registry.address.clone();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if let Ok(status) = statuses.try_recv() {
                _ = client.read(&mut [0; 4096]);
                _ = write!(client, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
                continue;
            }
            let server = TcpStream::connect(&behind).unwrap();
            pass_on(&client, &server);
            pass_on(&server, &client);
        }
    });
    (address, sender)
}

fn pass_on(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        _ = io::copy(&mut from, &mut to);
        _ = to.shutdown(Shutdown::Write);
    });
}

#[test]
fn a_pull_outlasts_a_registry_that_is_busy_for_a_moment() {
    let Some((cluster, registry)) = with_registry() else { return };
    registry.push("tool:1", &TestImage::busybox("1"));
    let (address, turn_away) = front_of(&registry);
    let job = cluster.submit(&format!("--image {address}/tool:1 --suspended"), "cat /version");
    // A try asks whether the registry wants a login, and then for the manifest.
    for status in ["503 Unavailable", "503 Unavailable", "429 Too Many Requests", "429 Too Many Requests"] {
        turn_away.send(status).unwrap();
    }
    cluster.neap(&format!("continue {job}")).ok();
    cluster.neap(&format!("wait {job}")).ok();
    assert_eq!(cluster.neap(&format!("logs {job}")).ok(), "1\n");
    assert_eq!(cluster.json(&format!("status {job}"))["tasks"][0]["attempt"], 1);
}
