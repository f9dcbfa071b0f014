//! What holds a lock: how it is claimed, renewed and released, and for how long that is good.

mod aftermath;
pub(crate) mod attempt;
pub(crate) mod choice;
pub(crate) mod contract;
pub(crate) mod heartbeat;
pub(crate) mod keys;
pub(crate) mod lease;
mod release;
pub(crate) mod row;
pub(crate) mod session;
pub(crate) mod table;
