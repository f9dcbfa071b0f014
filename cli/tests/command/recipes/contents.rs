//! What a tool has left in a database.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use dblock::adapter::Rows;
use dblock_conformance::servers::Family;

use crate::harness::Scene;

/// The columns that differ between any two runs: times, accounts and random ids.
const VARYING: &[(&str, &[&str])] = &[
    ("flyway_schema_history", &["installed_by", "installed_on", "execution_time"]),
    ("_prisma_migrations", &["id", "started_at", "finished_at"]),
    ("django_migrations", &["applied"]),
    ("knex_migrations", &["migration_time"]),
];

/// Every table but those named `dblock_*`. On PostgreSQL, those of every schema.
pub struct Contents(BTreeMap<String, Table>);

#[derive(Debug, PartialEq, Eq)]
struct Table {
    columns: Vec<String>,
    rows: Rows,
}

impl Contents {
    pub fn of(scene: &Scene) -> Result<Self> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for row in query(scene, list_columns(scene.family))? {
            let [Some(schema), Some(table), Some(column)] = row.as_slice() else {
                bail!("a name is missing in {row:?}");
            };
            if !table.starts_with("dblock_") {
                found.entry((schema.clone(), table.clone())).or_default().push(column.clone());
            }
        }
        let mut tables = BTreeMap::new();
        for ((schema, name), columns) in found {
            let mut rows = query(scene, &select(scene.family, &schema, &name, &columns))?;
            rows.sort();
            tables.insert(name, Table { columns, rows });
        }
        Ok(Self(tables))
    }

    pub fn are_as(&self, control: &Self) -> Result<()> {
        let (names, wanted) = (self.0.keys(), control.0.keys());
        ensure!(names.clone().eq(wanted.clone()), "the tables are {names:?}, not {wanted:?}");
        for ((name, table), wanted) in self.0.iter().zip(control.0.values()) {
            ensure!(table == wanted, "{name} is {table:?}, not {wanted:?}");
        }
        Ok(())
    }
}

fn query(scene: &Scene, statement: &str) -> Result<Rows> {
    scene.runtime.block_on(scene.database.sql(statement))
}

fn list_columns(family: Family) -> &'static str {
    match family {
        Family::Sqlite => {
            "SELECT 'main', t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c \
             WHERE t.type = 'table' AND t.name <> 'sqlite_sequence' ORDER BY c.cid"
        }
        Family::Postgres => {
            "SELECT table_schema, table_name, column_name FROM information_schema.columns \
             WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY ordinal_position"
        }
        _ => {
            "SELECT table_schema, table_name, column_name FROM information_schema.columns \
             WHERE table_schema = DATABASE() ORDER BY ordinal_position"
        }
    }
}

/// Of a column that varies, it reads only whether it is set.
fn select(family: Family, schema: &str, table: &str, columns: &[String]) -> String {
    let (quote, text) = match family {
        Family::Sqlite | Family::Postgres => ('"', "TEXT"),
        _ => ('`', "CHAR"),
    };
    let value = |column: &String| {
        let varies =
            VARYING.iter().any(|(name, list)| *name == table && list.contains(&column.as_str()));
        let test = if varies { " IS NULL" } else { "" };
        format!("CAST({quote}{column}{quote}{test} AS {text})")
    };
    let values = Vec::from_iter(columns.iter().map(value));
    format!("SELECT {} FROM {schema}.{quote}{table}{quote}", values.join(", "))
}
