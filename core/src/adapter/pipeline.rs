//! Calls that can travel together, in one round trip.

use super::fault::Fault;
use super::lock::NativeLock;
use super::statement::{Rows, Statement};

/// One of the calls of [`Session::pipeline`](super::Session::pipeline). Each stands for the session's
/// method of the same name.
#[derive(Clone, Debug)]
pub enum Call {
    /// With no wait.
    Lock(NativeLock),
    /// It is always the last.
    Unlock(Vec<NativeLock>),
    /// If it is interrupted it may fail as `Contended`, and the session goes on.
    Ping(Option<NativeLock>),
    /// It commits before the next call runs.
    Execute(Statement),
    /// It sees what the calls before it wrote.
    Query(Statement),
}

/// What a [`Call`] gave.
#[derive(Clone, Debug)]
pub enum Answer {
    /// For a ping or an unlock.
    Done,
    /// How many locks were granted, or how many rows a statement matched.
    Count(u64),
    /// For a query.
    Rows(Rows),
}

/// Takes the outcome of each call, as soon as it is known.
pub type OnAnswer<'a> = &'a mut (dyn FnMut(Result<Answer, Fault>) + Send);
