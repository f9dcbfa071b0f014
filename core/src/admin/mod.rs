//! Looking at locks from outside: status, clear and doctor.

pub(crate) mod check;
pub(crate) mod clear;
pub(crate) mod doctor;
pub(crate) mod status;
mod tables;
