//! The port on which the node's tasks reach their cluster. [`neap_messages::task_login`] has the design.

mod connection;
mod logins;
mod wire;

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use actix::{Message, Recipient};
use neap_bus::Bus;
use neap_messages::{ContainerId, Refusal, UserName};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, oneshot},
    time::sleep,
};

pub use self::logins::Logins;
use super::quota::Quota;

/// Any local account can connect, so those that have not logged in yet are few. The oldest makes way for a new one.
const STRANGERS: usize = 256;
const CONNECTIONS_PER_USER: usize = 1024;
/// Each can take a message and its reply in memory. A user's further requests wait.
const REQUESTS_PER_USER: usize = 128;

/// Asks the agent who owns a container. The answer is `Denied` if the container has ended.
pub struct OwnerOf(pub ContainerId);

impl Message for OwnerOf {
    type Result = Result<UserName, Refusal>;
}

/// What all connections share.
struct Relay {
    bus: Bus,
    logins: Rc<Logins>,
    agent: Recipient<OwnerOf>,
    connections: RefCell<Quota<UserName>>,
    requests: RefCell<BTreeMap<UserName, Arc<Semaphore>>>,
}

impl Relay {
    fn requests_of(&self, user: &UserName) -> Arc<Semaphore> {
        self.requests
            .borrow_mut()
            .entry(user.clone())
            .or_insert_with(|| Semaphore::new(REQUESTS_PER_USER).into())
            .clone()
    }
}

/// Never returns.
pub async fn serve(listener: TcpListener, logins: Rc<Logins>, bus: Bus, agent: Recipient<OwnerOf>) {
    let connections = RefCell::new(Quota::new(CONNECTIONS_PER_USER));
    let relay = Rc::new(Relay { bus, logins, agent, connections, requests: RefCell::default() });
    let mut strangers = VecDeque::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        strangers.retain(|stranger: &oneshot::Sender<()>| !stranger.is_closed());
        if strangers.len() >= STRANGERS {
            strangers.pop_front();
        }
        let (keeps_open, stranger) = oneshot::channel();
        strangers.push_back(keeps_open);
        actix::spawn(connection::serve(relay.clone(), socket, stranger));
        // The connection that has made way is closed before the next is accepted.
        tokio::task::yield_now().await;
    }
}
