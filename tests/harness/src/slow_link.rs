//! A TCP relay on loopback that makes a client seem slow, or far from its server.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    thread,
    time::Duration,
};

const BUFFER_BYTES: usize = 64 << 10;

/// The delays of a connection.
#[derive(Clone, Copy, Default)]
pub struct SlowLink {
    /// Nothing that a client sends passes for this long after it has connected.
    pub at_first: Duration,
    /// After that, every byte takes at least this long.
    pub always: Duration,
    /// Every byte that the server sends takes at least this long.
    pub back: Duration,
}

impl SlowLink {
    /// Returns another port on the server's address, which leads to the server. It is open until the test program ends.
    pub fn open_to(self, server: SocketAddr) -> SocketAddr {
        let listener = TcpListener::bind((server.ip(), 0)).expect("loopback has a free port");
        let address = listener.local_addr().expect("it is bound");
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // If the server has gone, the client's connection is closed.
                _ = self.relay(client, server);
            }
        });
        address
    }

    fn relay(self, client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let server = TcpStream::connect(server)?;
        self.copy_in_background(client.try_clone()?, server.try_clone()?);
        Self { always: self.back, ..Self::default() }.copy_in_background(server, client);
        Ok(())
    }

    fn copy_in_background(self, from: TcpStream, to: TcpStream) {
        thread::spawn(move || {
            _ = self.copy(&from, &to);
            _ = to.shutdown(Shutdown::Both);
        });
    }

    fn copy(self, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        to.set_nodelay(true)?;
        thread::sleep(self.at_first);
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let length = from.read(&mut buffer)?;
            if length == 0 {
                return Ok(());
            }
            thread::sleep(self.always);
            to.write_all(&buffer[..length])?;
        }
    }
}
