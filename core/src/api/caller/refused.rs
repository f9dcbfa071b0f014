use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::model::error::Error;

/// Why a [`CallerLock`](crate::CallerLock) was not taken, with the connection if it is still sound.
/// `?` turns it into an [`Error`].
pub struct Refused<C> {
    error: Error,
    /// The mutex makes this `Sync`, as boxed errors must be, whatever the connection is.
    connection: Mutex<Option<Box<C>>>,
}

impl<C> Refused<C> {
    pub(super) fn new(error: Error, connection: Option<C>) -> Self {
        Self { error, connection: Mutex::new(connection.map(Box::new)) }
    }

    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The connection, which holds no lock. `None` if its state was in doubt, and it was closed.
    pub fn into_connection(self) -> Option<C> {
        let connection = self.connection.into_inner().unwrap_or_else(PoisonError::into_inner);
        connection.map(|connection| *connection)
    }
}

impl<C> From<Refused<C>> for Error {
    fn from(refused: Refused<C>) -> Self {
        refused.error
    }
}

impl<C> fmt::Debug for Refused<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<C> fmt::Display for Refused<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<C> std::error::Error for Refused<C> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}
