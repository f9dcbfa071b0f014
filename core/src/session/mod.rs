//! Sessions on the server, and the thread that they live on.

pub(crate) mod bounded;
pub(crate) mod pool;
pub(crate) mod scope;
pub(crate) mod thread;
