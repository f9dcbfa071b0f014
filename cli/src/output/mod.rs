//! What the command says, and its exit codes.

pub mod failure;
pub mod log;
pub mod text;
