//! A lock on the caller's own connection.

mod borrowed;
mod lock;
mod refused;

pub use self::lock::CallerLock;
pub use self::refused::Refused;
