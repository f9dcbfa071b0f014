//! Sessions on the server, and the thread that they live on.

pub(crate) mod bounded;
pub(crate) mod calls;
pub(crate) mod census;
mod deaf;
mod found;
pub(crate) mod home;
pub(crate) mod loan;
pub(crate) mod login;
pub(crate) mod origin;
mod pipeline;
pub(crate) mod pool;
mod presence;
pub(crate) mod safety;
pub(crate) mod scope;
pub(crate) mod seat;
pub(crate) mod startup;
pub(crate) mod thread;
pub(crate) mod visit;
