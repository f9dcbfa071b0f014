//! SQL that says what it is, so that no adapter has to read it.

/// The rows of a query. Numbers are in decimal, and booleans are `1` or `0`.
pub type Rows = Vec<Vec<Option<String>>>;

/// A table's exact name, unquoted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Table {
    /// Its schema.
    pub schema: String,
    /// Its name.
    pub name: String,
}

impl Table {
    /// The table of this name in this schema.
    pub fn new(schema: &str, name: &str) -> Self {
        Self { schema: schema.to_owned(), name: name.to_owned() }
    }
}

/// What a statement does, and to which table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A `SELECT` about the server or its catalog.
    Inquire,
    /// A `SELECT` from a table, or about one.
    Read(Table),
    /// An `INSERT`.
    Insert(Table),
    /// An `UPDATE` or a `DELETE`.
    Change {
        /// What it changes.
        table: Table,
        /// Its condition, which follows `WHERE` and ends it.
        filter: String,
    },
    /// A `CREATE TABLE`.
    Create(Table),
    /// An `ALTER TABLE` or a `DROP TABLE`.
    Alter(Table),
    /// Any other statement that gives no rows, such as `CREATE SCHEMA` or `GRANT`.
    Other,
}

/// SQL with its parameters, which are all text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Statement {
    /// What it does.
    pub kind: Kind,
    /// The SQL, with the dialect's [markers](super::Dialect::placeholder) in rising order.
    pub sql: String,
    /// A value for each marker.
    pub parameters: Vec<String>,
    /// It writes a session lock's report, which a crash may undo without harm. So the commit need not
    /// wait for the disk.
    pub is_report: bool,
    /// It is a waiter's query, whose answer may be out of date. It should not get in the way of the
    /// holder's work even for an instant.
    pub is_glance: bool,
}

impl Statement {
    /// `sql`, with these parameters.
    pub fn new(kind: Kind, sql: impl Into<String>, parameters: &[&str]) -> Self {
        Self {
            kind,
            sql: sql.into(),
            parameters: parameters.iter().map(|&parameter| parameter.to_owned()).collect(),
            is_report: false,
            is_glance: false,
        }
    }

    /// A `SELECT` about the server or its catalog.
    pub fn inquiry(sql: impl Into<String>, parameters: &[&str]) -> Self {
        Self::new(Kind::Inquire, sql, parameters)
    }

    /// The table that it is about, if any.
    pub fn table(&self) -> Option<&Table> {
        use Kind::{Alter, Change, Create, Inquire, Insert, Other, Read};
        match &self.kind {
            Read(table) | Insert(table) | Change { table, .. } | Create(table) | Alter(table) => {
                Some(table)
            }
            Inquire | Other => None,
        }
    }
}
