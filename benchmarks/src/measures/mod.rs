pub mod command;
pub mod contention;
pub mod crowd;
pub mod cycle;
pub mod handover;
pub mod liquibase;
pub mod scale;
pub mod stale;
