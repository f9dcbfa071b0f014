//! What both of a run's processes ask of the operating system.

pub mod group;
pub mod limits;
pub mod system;
