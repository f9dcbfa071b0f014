//! What a database has to provide. An adapter is thin: waiting, deadlines, heartbeats and the row
//! rule are the core's. `docs/adapters.md` is the guide.

mod dialect;
mod driver;
mod fault;
mod lock;
pub mod log;
mod server;
mod session;
mod together;
mod worker;

pub use async_trait::async_trait;

pub use self::dialect::{Dialect, Schemas, Scope, Sessions, Statement, Table};
pub use self::driver::Driver;
pub use self::fault::{Fault, FaultKind};
pub use self::lock::{Holders, Key, NativeLock, Peer, tag_markers};
pub use self::server::{Capabilities, Limits, Server, whole_seconds};
pub use self::session::{Adapter, DEFAULT_CONNECT_TIMEOUT, Session};
pub use self::together::{Answer, Call, OnAnswer, Rows};
pub use self::worker::Worker;
pub use crate::model::name::digest;
pub use crate::model::settings::system_user;
