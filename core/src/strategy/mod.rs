//! What holds a lock: how it is claimed, renewed and released, and for how long that is good.

pub(crate) mod aftermath;
pub(crate) mod attempt;
pub(crate) mod choice;
pub(crate) mod contract;
pub(crate) mod keys;
pub(crate) mod reporter;
pub(crate) mod retries;
mod row;
mod row_kind;
mod session;
mod unlock;
