//! A grant in, an environment out: what Liquibase, libpq and nested runs are told of the lock.

pub mod environment;
pub mod grant;
mod inheritance;
pub mod launch;
pub mod launcher_hook;
pub mod libpq;
pub mod liquibase;
pub mod maven;
pub mod nesting;
pub mod plugin;
