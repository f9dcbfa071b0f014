//! The fake's SQL, in which the time is read from a table.

use std::time::Duration;

use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use crate::adapter::{Dialect, Fault, FaultKind, Key, Rows, Scope, Statement, Table, digest};

pub struct FakeDialect;

impl Dialect for FakeDialect {
    fn changelog_key(&self, scope: &Scope) -> Key {
        Key::new(format!("{}.{}", scope.schema, scope.table.name))
    }

    fn named_key(&self, _: &Scope, text: &str) -> Key {
        Key::new(hex::encode(&digest(text)[..8]))
    }

    fn placeholder(&self, position: usize) -> String {
        format!("?{position}")
    }

    fn now(&self) -> &'static str {
        "CURRENT_TIMESTAMP"
    }

    fn now_millis(&self) -> &'static str {
        "(SELECT millis FROM clock)"
    }

    fn changelog_columns(&self, _: &Table) -> String {
        "ID INTEGER PRIMARY KEY, LOCKED BOOLEAN NOT NULL, LOCKGRANTED TEXT, LOCKEDBY TEXT".into()
    }

    fn first_rows(&self, count: usize) -> String {
        format!("LIMIT {count}")
    }

    fn find_table(&self, table: &Table) -> Statement {
        Statement::new("SELECT 1 FROM sqlite_schema WHERE name = ?1", &[&table.name])
    }
}

pub fn open() -> Connection {
    let tables = Connection::open_in_memory().unwrap();
    tables.execute_batch("CREATE TABLE clock AS SELECT 0 AS millis").unwrap();
    tables
}

/// A statement's rows, and how many it changed.
pub fn run(
    tables: &Connection,
    now: Duration,
    statement: &Statement,
) -> Result<(Rows, u64), Fault> {
    tables.execute("UPDATE clock SET millis = ?1", [now.as_millis() as i64]).unwrap();
    let mut prepared = tables.prepare(&statement.sql).map_err(classify)?;
    let width = prepared.column_count();
    let rows = prepared
        .query_map(params_from_iter(&statement.parameters), |row| {
            (0..width).map(|column| row.get(column).map(text)).collect()
        })
        .and_then(Iterator::collect)
        .map_err(classify)?;
    Ok((rows, tables.changes()))
}

fn text(value: Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Integer(number) => Some(number.to_string()),
        Value::Text(text) => Some(text),
        other => panic!("no lock table holds {other:?}"),
    }
}

fn classify(error: rusqlite::Error) -> Fault {
    let message = error.to_string();
    let kinds = [
        ("no such table", FaultKind::MissingTable),
        ("no such column", FaultKind::MissingColumn),
        ("already exists", FaultKind::Exists),
        ("duplicate column", FaultKind::Exists),
        ("UNIQUE constraint", FaultKind::Exists),
    ];
    let kind = kinds.into_iter().find(|(text, _)| message.contains(text));
    Fault::new(kind.map_or(FaultKind::Other, |(_, kind)| kind), message)
}
