//! The process that the user started. It runs COMMAND, and stands in for it towards the shell.

pub mod children;
pub mod events;
pub mod job;
pub mod progress;
mod reaper;
pub mod signals;
mod start_error;
pub mod supervisor;
pub mod terminal;
pub mod watchdog;
mod witness;
