//! Which of many keys are in use, from one query.

use std::collections::HashSet;

use dblock_core::adapter::{Fault, Key, Statement};
use tokio_postgres::Client;

use crate::key::{Advisory, IS_ADVISORY};
use crate::wire::query;

pub(crate) async fn keys(client: &Client, keys: &[Key]) -> Result<Vec<bool>, Fault> {
    let columns = |key| Some(Advisory::parse(key).ok()?.columns().map(|column| column.to_string()));
    let wanted = keys.iter().map(columns).collect::<Vec<_>>();
    let objects = wanted.iter().flatten().map(|[_, object, _]| object.as_str());
    let sql = format!(
        "SELECT classid, objid, objsubid FROM pg_catalog.pg_locks WHERE granted AND {IS_ADVISORY} \
         AND objid = ANY ('{{{}}}'::oid[]) AND pid IS DISTINCT FROM pg_backend_pid()",
        objects.collect::<Vec<_>>().join(",")
    );
    let held = HashSet::<Vec<_>>::from_iter(query(client, &Statement::inquiry(sql, &[])).await?);
    let is_in_use = |key: [String; 3]| held.contains(&key.map(Some)[..]);
    Ok(wanted.into_iter().map(|key| key.is_none_or(is_in_use)).collect())
}
