//! A file that remembers a port, so that clients and browsers find a restarted cluster where it was.

use std::{
    env, fs,
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{error::Error, private::write_private};

pub struct PortFile(pub PathBuf);

#[derive(Serialize, Deserialize)]
struct Contents {
    port: u16,
    /// A copy of the file, in a copy of the cluster's folder, has no claim to the port.
    written_as: PathBuf,
}

impl PortFile {
    /// In this variable, the supervisor names the dashboard's file to the control services.
    pub const DASHBOARD_VARIABLE: &str = "NEAP_DASHBOARD_PORT_FILE";

    pub fn of_dashboard() -> Option<Self> {
        env::var_os(Self::DASHBOARD_VARIABLE).map(|path| Self(path.into()))
    }

    pub fn read(&self) -> Option<u16> {
        let contents: Contents = serde_json::from_slice(&fs::read(&self.0).ok()?).ok()?;
        if contents.written_as == self.0 { Some(contents.port) } else { None }
    }

    /// The remembered port, unless another program has it on loopback by now.
    pub fn read_if_free(&self) -> Option<u16> {
        self.read().filter(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
    }

    pub fn write(&self, port: u16) -> Result<(), Error> {
        let contents = Contents { port, written_as: self.0.clone() };
        write_private(&self.0, &serde_json::to_string(&contents).map_err(Error::broken)?)
    }
}
