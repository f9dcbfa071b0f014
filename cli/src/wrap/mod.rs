//! A grant in, an environment out: what Liquibase, libpq and nested runs are told of the lock.

pub mod launch;
pub mod liquibase;
pub mod nesting;
pub mod plugin;
