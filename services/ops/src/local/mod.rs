//! The cluster of `neap up`: a supervisor with a private NATS server, the control services and some agents.

mod child;
mod detach;
mod family;
mod lock;
mod nats;
mod port_file;
mod ready;
mod restore;
mod scope;
mod shape;
mod stop;
mod store;
mod supervisor;
mod upgrade;

pub(crate) use self::port_file::PortFile;
pub use self::{
    detach::{detach, join_running},
    ready::{Ready, Started},
    restore::restore,
    shape::Shape,
    stop::stop,
    store::OnDamage,
    supervisor::{Ended, supervise},
};
