//! What a database has to provide. An adapter is thin: waiting, deadlines, heartbeats and the row
//! rule are the core's. `docs/adapters.md` is the guide.

mod dialect;
mod driver;
mod fault;
mod forms;
mod lock;
pub(crate) mod log;
mod login;
mod parameters;
mod password;
mod server;
mod session;
#[doc(hidden)]
pub mod synonyms;
mod together;
mod url;
mod worker;

pub use async_trait::async_trait;

pub use self::dialect::{Dialect, Schemas, Scope, Sessions, Statement, Table};
pub use self::driver::Driver;
pub(crate) use self::fault::Outlook;
pub use self::fault::{Fault, FaultKind};
pub use self::lock::{Holders, Key, NativeLock, Peer, tag_markers};
pub use self::login::Login;
pub use self::parameters::Parameters;
pub use self::password::Password;
#[doc(hidden)]
pub use self::password::{read_text, read_tls_file};
pub use self::server::{Capabilities, Limits, Server, whole_seconds};
pub use self::session::{Adapter, DEFAULT_CONNECT_TIMEOUT, Session};
pub use self::together::{Answer, Call, OnAnswer, Rows};
#[doc(hidden)]
pub use self::url::refuse_stray_password;
pub use self::url::{Host, Url};
pub use self::worker::Worker;
pub use crate::model::error::bad_url;
pub use crate::model::name::digest;
#[doc(hidden)]
pub use crate::model::settings::system_user;
