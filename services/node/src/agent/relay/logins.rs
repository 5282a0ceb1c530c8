//! The tasks' logins. A password is an HMAC of the container's id and owner, so the node stores only one key, and a task's login
//! outlasts a restart of the agent.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use neap_keeper::{Fault, NodeDir, dir::overwrite, fault::Doing};
use neap_keeper_core::protocol::StartOrder;
use neap_messages::{
    ClusterName, ContainerId, Login, Token, UserName, inherited, stored::Format, task_login::TaskLogin,
};
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tracing::warn;

const FORMAT: Format = Format(1);

#[derive(Serialize, Deserialize)]
struct Stored {
    key: Token,
    port: u16,
}

pub struct Logins {
    key: hmac::Key,
    address: SocketAddr,
    cluster: ClusterName,
}

impl Logins {
    /// Listens on the port that the last agent had, if that is free.
    pub async fn open(dir: &NodeDir, cluster: ClusterName) -> Result<(Self, TcpListener), Fault> {
        let path = dir.logins_file();
        let earlier = fs::read(&path).ok().and_then(|bytes| FORMAT.decode::<Stored>(&bytes).ok());
        let mut stored = earlier.unwrap_or(Stored { key: Token::random(), port: 0 });
        let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, stored.port)).await {
            Ok(listener) => listener,
            Err(error) => {
                warn!("tasks that are running can no longer reach the cluster on port {}: {error}", stored.port);
                // They would give their passwords to whoever has that port.
                stored.key = Token::random();
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.doing("listen for the node's tasks")?
            }
        };
        let address = listener.local_addr().doing("listen for the node's tasks")?;
        stored.port = address.port();
        // On a full disk the node must still join, to report its tasks.
        if let Err(fault) = overwrite(&path, &FORMAT.encode(&stored)) {
            warn!("{fault}");
        }
        Ok((Self { key: hmac::Key::new(hmac::HMAC_SHA256, stored.key.0.as_bytes()), address, cluster }, listener))
    }

    /// The owner is signed too, because a store that was restored can give a container's id out again.
    fn password(&self, container: ContainerId, owner: &UserName) -> String {
        let tag = hmac::sign(&self.key, format!("{container} {owner}").as_bytes());
        tag.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub(super) fn is_password(&self, container: ContainerId, owner: &UserName, given: &str) -> bool {
        // `verify` takes the same time wherever the two differ, which `==` does not.
        let of_right_one = hmac::sign(&self.key, self.password(container, owner).as_bytes());
        hmac::verify(&self.key, given.as_bytes(), of_right_one.as_ref()).is_ok()
    }

    fn login_for(&self, order: &StartOrder) -> TaskLogin {
        TaskLogin::new(
            order.id,
            self.password(order.id, &order.owner),
            self.address.to_string(),
            self.cluster.clone(),
            order.owner.clone(),
        )
    }

    /// Fills in the credentials of a task whose job asks for a file with its login.
    pub fn fill_in_credentials(&self, order: &mut StartOrder) {
        if order.launch.login.as_ref().is_some_and(TaskLogin::is_requested_by) {
            let credentials = Some(self.login_for(order).credentials());
            Arc::make_mut(&mut order.launch).login = Some(Login { credentials });
        }
    }

    /// Adds the task's login to its environment.
    pub fn add_variables(&self, order: &mut StartOrder) {
        let login = self.login_for(order);
        let variables = &mut order.inputs.get_or_insert_default().env;
        if order.launch.login.as_ref().is_some_and(TaskLogin::is_requested_by) {
            variables.insert("NEAP_URL".into(), login.url());
        }
        variables.insert(inherited::TASK_LOGIN.into(), login.to_string());
    }
}
