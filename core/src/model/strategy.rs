//! The `strategy` setting.

use std::fmt;

use serde::Serialize;

/// What holds a lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Strategy {
    /// The database's own session lock. The row is only a report.
    #[default]
    Session,
    /// The row itself, as in stock Liquibase, with or without a heartbeat.
    Table,
    /// A row that expires. For named locks only.
    Lease,
    /// Nothing: every acquire succeeds at once, and no connection is opened.
    None,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Session => "session",
            Self::Table => "table",
            Self::Lease => "lease",
            Self::None => "none",
        })
    }
}
