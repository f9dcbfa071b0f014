//! One acquisition from start to end: the wait, the hold loop and the verdict on its release.

pub(crate) mod deadline;
pub(crate) mod hold;
pub(crate) mod journal;
mod line;
pub(crate) mod lookout;
mod ports;
pub(crate) mod queue;
mod reporter;
mod round;
pub(crate) mod tenure;
pub(crate) mod verdict;
pub(crate) mod waiter;
