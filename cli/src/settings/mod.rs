//! Where each setting comes from. Flags, variables, file keys and help all derive from [`KEYS`].

mod env_file;
mod file;
mod keys;
pub mod layers;
pub mod liquibase;
mod password_command;
mod precedence;
mod resolved;

pub use self::keys::{KEYS, Key, Reach};
pub use self::resolved::Settings;
