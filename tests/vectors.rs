//! The changelog keys that the jar's tests read from the same file.

use dblock::Config;
use dblock::adapter::{Scope, Table};

#[test]
fn changelog_keys_are_the_jars() {
    let keys = include_str!("vectors.tsv").lines().filter_map(|line| line.strip_prefix("key\t"));
    let keys = keys.map(|line| line.split('\t').collect::<Vec<_>>()).collect::<Vec<_>>();
    assert!(!keys.is_empty());
    for fields in keys {
        let [kind, schema, table, key] = fields[..] else { panic!("{fields:?}") };
        let config = Config::new(format!("{kind}://app:secret@db/shop"));
        let dialect = dblock::adapter_for(&config).unwrap().dialect();
        let scope = Scope::new("shop", schema, Table::new(schema, &(dialect.fold_table)(table)));
        assert_eq!((dialect.changelog_key)(&scope).as_str(), key);
    }
}
