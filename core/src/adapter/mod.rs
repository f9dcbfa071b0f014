//! What a database has to provide. An adapter is thin: waiting, deadlines, heartbeats and the row
//! rule are the core's. `docs/adapters.md` is the guide.

mod dialect;
mod driver;
mod fault;
mod lock;
mod login;
mod server;
mod session;
mod url;
mod worker;

pub use async_trait::async_trait;

pub use self::dialect::{Dialect, Scope, Statement, Table};
pub use self::driver::Driver;
pub use self::fault::{Fault, FaultKind};
pub use self::lock::{Holders, Key, NativeLock, Peer, tag_markers};
pub use self::login::{Login, bad_url};
pub use self::server::{Capabilities, Limits, Server, whole_seconds};
pub use self::session::{Adapter, DEFAULT_CONNECT_TIMEOUT, Rows, Session};
pub use self::url::{Host, Parameters, Url};
pub use self::worker::Worker;
pub use crate::model::name::digest;
