//! The handles that programs hold. They check their input and hand the work to dblock's thread.

pub(crate) mod caller;
pub(crate) mod database;
pub(crate) mod guard;
pub(crate) mod held;
mod inspect;
pub(crate) mod job;
pub(crate) mod lock;
pub(crate) mod locker;
