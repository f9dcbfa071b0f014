//! The changelog keys, and the one query, that the jar's tests read from the same file.

use dblock::Config;
use dblock::adapter::{Dialect, Scope, Table};

fn vectors(kind: &str) -> Vec<Vec<&'static str>> {
    let lines = include_str!("vectors.tsv").lines().map(|line| Vec::from_iter(line.split('\t')));
    let vectors = Vec::from_iter(lines.filter(|fields| fields[0] == kind));
    assert!(!vectors.is_empty());
    vectors
}

fn dialect(kind: &str) -> dblock::Result<&'static Dialect> {
    let place = if kind == "sqlite" { "shop.db" } else { "//app:secret@db/shop" };
    Ok(dblock::adapter_for(&Config::new(format!("{kind}:{place}")))?.dialect())
}

#[test]
fn changelog_keys_are_the_jars() {
    for fields in vectors("key") {
        let [_, kind, schema, table, key] = fields[..] else { panic!("{fields:?}") };
        let dialect = dialect(kind).unwrap();
        let scope = Scope::new("shop", schema, Table::new(schema, &(dialect.fold_table)(table)));
        assert_eq!((dialect.changelog_key)(&scope).as_str(), key);
    }
    for fields in vectors("own") {
        let [_, database, schema, table, key] = fields[..] else { panic!("{fields:?}") };
        let scope = Scope::new(database, "other", Table::new(schema, table));
        assert_eq!(dialect("postgres").unwrap().liquibase.own_key.unwrap()(&scope).as_str(), key);
    }
}

#[test]
fn a_pooled_run_is_looked_for_as_the_jar_does() {
    let query = dialect("postgres").unwrap().liquibase.find_pooled_work.unwrap()([""; 4]);
    let unnumbered = (1..=4).fold(query.sql, |sql, n| sql.replace(&format!("${n}"), "?"));
    assert_eq!(unnumbered, vectors("work")[0][1]);
}
