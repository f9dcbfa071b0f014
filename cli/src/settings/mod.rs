//! Where each setting comes from. Flags, variables, file keys and help all derive from [`GROUPS`].

mod env_file;
mod file;
mod keys;
pub mod layers;
pub mod liquibase;
mod password_command;
mod precedence;
mod resolved;

pub use self::keys::{GROUPS, Key, Reach, keys};
pub use self::layers::warn_of_mistyped_variables;
pub use self::precedence::{DECIDES_THE_LOCK, NAMED_FILES};
pub use self::resolved::{Settings, config};
