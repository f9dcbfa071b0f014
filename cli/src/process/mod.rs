//! What a run's processes ask of the operating system.

pub mod family;
pub mod group;
pub mod limits;
pub mod system;
