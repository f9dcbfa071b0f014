//! Calls that travel together, in one round trip.

use super::dialect::Statement;
use super::fault::Fault;
use super::lock::NativeLock;

/// The rows of a query. Numbers are in decimal, and booleans are `1` or `0`.
pub type Rows = Vec<Vec<Option<String>>>;

/// One of the calls of [`Session::send_together`](super::Session::send_together). Each stands for
/// the session's method of the same name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Call {
    /// If it is interrupted it fails as `Contended`, and is not asked again.
    Ping,
    /// It commits before the next call runs.
    Execute(Statement),
    /// It sees what the calls before it wrote.
    Query(Statement),
    /// It is always the last.
    Unlock(Vec<NativeLock>),
}

/// What a [`Call`] gave.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Answer {
    /// For a ping or an unlock.
    Done,
    /// How many rows a statement matched.
    Matched(u64),
    /// For a query.
    Rows(Rows),
}

/// Takes the outcome of each call, as soon as it is known.
pub type OnAnswer<'a> = &'a mut (dyn FnMut(Result<Answer, Fault>) + Send);
