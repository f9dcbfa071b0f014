//! One acquisition from start to end: `request` starts it, `waiter` gets the lock, `hold` keeps it, and
//! `release` gives it back.

pub(crate) mod attempts;
pub(crate) mod deadline;
pub(crate) mod handle;
mod hold;
pub(crate) mod holder;
mod line;
mod observer;
pub(crate) mod queue;
mod release;
pub(crate) mod request;
pub(crate) mod tenure;
pub(crate) mod verdict;
pub(crate) mod waiter;
