//! The `strategy` setting.

use serde::Serialize;

/// What holds a lock.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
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
