use dblock_core::adapter::{Scope, Table};

use crate::dialect::DIALECT;

fn scope(schema: &str, table: &str) -> Scope {
    Scope::new("shop", schema, Table::new("elsewhere", table))
}

#[test]
fn changelog_keys_are_those_of_liquibase_sessionlock() {
    let key = |schema, table| (DIALECT.changelog_key)(&scope(schema, table)).to_string();
    assert_eq!(key("dbo", "DATABASECHANGELOGLOCK"), "DBO.DATABASECHANGELOGLOCK");
    assert_eq!(key("app", "My_Lock"), "APP.MY_LOCK");
    let longest = "a".repeat(128);
    assert_eq!(key(&longest, &longest), "A".repeat(128) + "." + &"A".repeat(126));
}

#[test]
fn a_named_key_fits_the_view_of_locks() {
    let key = (DIALECT.named_key)(&scope("dbo", "t"), "reindex");
    assert_eq!(key.as_str(), "dblock.2ad945a5430f00fa44e90ef5");
    assert_eq!(key.as_str().len(), 31);
}

#[test]
fn a_name_that_starts_with_a_number_sign_is_temporary() {
    assert!((DIALECT.is_temporary)(&Table::new("dbo", "#lock")));
    assert!(!(DIALECT.is_temporary)(&Table::new("#dbo", "lock#")));
}
