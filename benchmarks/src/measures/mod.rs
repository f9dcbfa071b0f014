pub mod command;
pub mod crowd;
pub mod cycle;
pub mod handover;
pub mod journal;
pub mod liquibase;
pub mod scale;
pub mod stale;
