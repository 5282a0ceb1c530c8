//! The node's address, and free ports for its tasks.

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    ops::Range,
    time::Duration,
};

use neap_messages::{Address, PortName, Token, gang::Ports};
use tokio::net::{UdpSocket, lookup_host};
use tracing::warn;

/// The kernel gives outgoing connections ports from 32768 up. One of those could be taken before the task listens on it.
const TASK_PORTS: Range<u16> = 20_000..30_000;
const LOOK_UP_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// The address from which this machine reaches the NATS `servers`. It waits until the network can tell.
pub async fn own_address(servers: Vec<(String, u16)>) -> Address {
    let mut has_warned = false;
    loop {
        match address_towards(&servers).await {
            Ok(address) => return address,
            Err(error) if !has_warned => warn!("cannot find this node's address yet: {error}"),
            Err(_) => {}
        }
        has_warned = true;
        tokio::time::sleep(LOOK_UP_AGAIN_AFTER).await;
    }
}

async fn address_towards(servers: &[(String, u16)]) -> io::Result<Address> {
    let mut outcome = Err(io::Error::other("no NATS server is named"));
    for (host, port) in servers {
        match source_towards(host, *port).await {
            Ok(source) if !source.ip().is_loopback() => return Ok(source.ip().into()),
            // That server is on this machine, so the other nodes know this machine by the server's name.
            Ok(_) => outcome = host.parse().map_err(io::Error::other),
            Err(error) if outcome.is_err() => outcome = Err(error),
            Err(_) => {}
        }
    }
    outcome
}

/// Connecting a UDP socket sends nothing. It only has the kernel choose a route.
async fn source_towards(host: &str, port: u16) -> io::Result<SocketAddr> {
    let server = lookup_host((host, port)).await?.min_by_key(SocketAddr::is_ipv6);
    let server = server.ok_or_else(|| io::Error::other(format!("{host} has no address")))?;
    let socket = match server {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
    };
    socket.connect(server).await?;
    socket.local_addr()
}

/// A port for each of `names` that is not `in_use`, and on which nothing listens.
pub fn find_ports(names: Vec<PortName>, in_use: &BTreeSet<u16>) -> Result<Ports, String> {
    // Nodes that share a machine do not know each other's ports, so each search starts somewhere else.
    let start = Token::random().0.as_u128() % TASK_PORTS.len() as u128;
    let candidates = TASK_PORTS.cycle().skip(start as usize).take(TASK_PORTS.len());
    let mut free =
        candidates.filter(|port| !in_use.contains(port) && TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port)).is_ok());
    let mut ports = Ports::new();
    for name in names {
        let Some(port) = free.next() else {
            return Err(format!("it has no free port from {} to {}", TASK_PORTS.start, TASK_PORTS.end - 1));
        };
        ports.insert(name, port);
    }
    Ok(ports)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_neither_given_twice_nor_one_that_a_program_listens_on() {
        let names = |count: usize| (0..count).map(|number| format!("p{number}").parse().unwrap()).collect();
        let mut listeners = TASK_PORTS.filter_map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok());
        let taken = listeners.next().unwrap();
        let free = listeners.next().unwrap().local_addr().unwrap().port();
        let mut in_use: BTreeSet<u16> = TASK_PORTS.collect();
        in_use.remove(&taken.local_addr().unwrap().port());
        in_use.remove(&free);

        assert_eq!(find_ports(names(1), &in_use).unwrap().into_values().collect::<Vec<_>>(), [free]);
        assert_eq!(find_ports(names(2), &in_use).unwrap_err(), "it has no free port from 20000 to 29999");
    }
}
