//! What the command says, and its exit codes.

pub mod advice;
pub mod failure;
pub mod log;
pub mod stderr;
pub mod table;
pub mod text;
