//! The resource that the lock protects: a counter that is read, and later written, under a token.
//! It is reached past the relay, so a holder that is cut off from its lock can still write.

use anyhow::{Context as _, Result};

use crate::AdapterFor;
use crate::harness::Sql;

pub struct Ledger {
    adapter: AdapterFor,
    url: String,
    table: String,
    sql: Option<Sql>,
}

impl Ledger {
    pub fn new(adapter: AdapterFor, url: &str, lock: &str) -> Self {
        Self { adapter, url: url.to_owned(), table: format!("dblock_suite_{lock}"), sql: None }
    }

    /// Runs `job` with the table's name. A session that fails is replaced the next time.
    async fn with<T>(&mut self, job: impl AsyncFnOnce(&mut Sql, &str) -> Result<T>) -> Result<T> {
        let mut sql = match self.sql.take() {
            Some(sql) => sql,
            None => Sql::open(self.adapter, &self.url).await?,
        };
        let table = sql.table(&self.table);
        let value = job(&mut sql, &table).await?;
        self.sql = Some(sql);
        Ok(value)
    }

    async fn changes_a_row(&mut self, statement: impl FnOnce(&str) -> String) -> Result<bool> {
        self.with(async |sql, table| Ok(sql.execute(&statement(table), &[]).await? == 1)).await
    }

    pub async fn create(&mut self) -> Result<()> {
        self.with(async |sql, table| {
            let number = sql.dialect.bigint_type;
            let create = format!("CREATE TABLE {table} (fence {number}, total {number})");
            sql.execute(&create, &[]).await?;
            sql.execute(&format!("INSERT INTO {table} VALUES (0, 0)"), &[]).await.map(drop)
        })
        .await
    }

    pub async fn total(&mut self) -> Result<u64> {
        let read = async |sql: &mut Sql, table: &str| {
            sql.values(&format!("SELECT total FROM {table}")).await
        };
        self.with(read).await?.concat().parse().context("the ledger has no total")
    }

    /// Shuts out earlier tokens, and gives the total.
    pub async fn read(&mut self, token: u64) -> Result<u64> {
        self.changes_a_row(|table| {
            format!("UPDATE {table} SET fence = {token} WHERE fence < {token}")
        })
        .await?;
        self.total().await
    }

    /// False if a later token has been seen.
    pub async fn write(&mut self, token: u64, total: u64) -> Result<bool> {
        self.changes_a_row(|table| {
            format!("UPDATE {table} SET total = {total} WHERE fence = {token}")
        })
        .await
    }

    /// What an operator does about a stuck `table` row. Unlike `clear --force`, it cannot hit a
    /// successor's row.
    pub async fn remove_row(&mut self, tag: &str) -> Result<bool> {
        let pattern = format!("%:{}:%", tag.trim_start_matches("dblock-"));
        let delete = "DELETE FROM {locks} WHERE lockedby LIKE {1}";
        self.with(async |sql, _| Ok(sql.execute(delete, &[&pattern]).await? == 1)).await
    }

    pub async fn close(self) {
        if let Some(sql) = self.sql {
            sql.session.close(None).await;
        }
    }
}
