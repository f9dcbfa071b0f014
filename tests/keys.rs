//! Old and new versions exclude each other only while they ask for the same keys.

#![cfg(test)]

use dblock::Config;
use dblock::adapter::{Scope, Table};

/// What the first release computed.
const RELEASED: &str = include_str!("keys.txt");

#[test]
fn every_key_is_the_one_that_was_released() {
    let mut lines = String::new();
    for url in [
        "postgres://app@db/shop",
        "mysql://app@db/shop",
        "mssql://app@db/shop",
        "oracle://app:secret@db/shop",
        "sqlite:shop.db",
    ] {
        let dialect = dblock::adapter_for(&Config::new(url)).unwrap().dialect();
        let kind = url.split(':').next().unwrap();
        let scope = |schema, table| {
            let schema = (dialect.fold_schema)(schema);
            Scope::new("shop", &schema, Table::new(&schema, &(dialect.fold_table)(table)))
        };
        for (schema, table) in
            [("public", "DATABASECHANGELOGLOCK"), ("APP", "My_Lock"), ("Größe", "é")]
        {
            lines += &format!(
                "{kind} changelog {schema}.{table} {}\n",
                (dialect.changelog_key)(&scope(schema, table))
            );
        }
        for text in ["reindex", "Größe 😀", "reindex\0slot 2", "reindex\0turnstile"] {
            lines +=
                &format!("{kind} {text:?} {}\n", (dialect.named_key)(&scope("public", "t"), text));
        }
    }
    assert!(lines == RELEASED, "the keys are now:\n{lines}");
}
