//! A grant in, an environment out: what Liquibase, libpq and nested runs are told of the lock.

pub mod environment;
pub mod exposure;
pub mod grant;
pub mod launch;
pub mod libpq;
pub mod liquibase;
pub mod nesting;
pub mod plugin;
