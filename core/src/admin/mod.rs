//! Looking at locks from outside: status, history, clear and doctor.

mod activity;
pub(crate) mod check;
pub(crate) mod clear;
pub(crate) mod doctor;
pub(crate) mod history;
mod literals;
mod search;
mod slots;
pub(crate) mod status;
mod tables;
