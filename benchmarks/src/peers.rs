//! The bare drivers and the other crates, each used the way its documentation shows.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use distributed_lock_core::{DistributedLock, LockHandle, LockProvider};
use distributed_lock_mysql::MySqlLockProvider;
use distributed_lock_postgres::PostgresLockProvider;
use mysql_async::prelude::Queryable;
use sqlx::Connection;
use sqlx::postgres::{PgAdvisoryLock, PgConnection};
use tokio_postgres::{Client, NoTls, Statement};

use crate::contestant::{Contestant, is_postgres};

/// The server's plain blocking lock, in prepared statements.
pub async fn bare(url: &str) -> Result<Box<dyn Contestant>> {
    if is_postgres(url) {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        let lock = client.prepare("SELECT pg_advisory_lock(1)").await?;
        let unlock = client.prepare("SELECT pg_advisory_unlock(1)").await?;
        return Ok(Box::new(BarePostgres { client, lock, unlock }));
    }
    let mut conn = mysql(url).await?;
    let lock = conn.prep("SELECT GET_LOCK('bare', 300)").await?;
    let unlock = conn.prep("SELECT RELEASE_LOCK('bare')").await?;
    Ok(Box::new(BareMySql { conn, lock, unlock }))
}

/// Logs in with the bare driver, and calls `then` before anything more is sent.
pub async fn after_login<T>(url: &str, then: impl FnOnce() -> T) -> Result<T> {
    if is_postgres(url) {
        let _open = tokio_postgres::connect(url, NoTls).await?;
        return Ok(then());
    }
    let conn = mysql(url).await?;
    let outcome = then();
    conn.disconnect().await?;
    Ok(outcome)
}

/// Runs a statement that takes minutes, on a session that has no tag.
pub async fn long_statement(url: &str) -> Result<()> {
    if is_postgres(url) {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        return Ok(client.batch_execute("SELECT pg_sleep(600)").await?);
    }
    // One long `SLEEP` would notice that its client has gone.
    let statement = "SELECT SUM(SLEEP(1)) FROM information_schema.collations";
    Ok(mysql(url).await?.query_drop(statement).await?)
}

async fn mysql(url: &str) -> Result<mysql_async::Conn> {
    // It knows no `ssl-mode`, and uses no TLS unless told to.
    let url = url.trim_end_matches("?ssl-mode=DISABLED");
    let options = mysql_async::OptsBuilder::from_opts(mysql_async::Opts::from_url(url)?);
    // Without these it would ask the server for them.
    let options = options.max_allowed_packet(Some(16 << 20)).wait_timeout(Some(28_800));
    Ok(mysql_async::Conn::new(options.prefer_socket(false)).await?)
}

struct BarePostgres {
    client: Client,
    lock: Statement,
    unlock: Statement,
}

#[async_trait(?Send)]
impl Contestant for BarePostgres {
    async fn lock(&mut self) -> Result<()> {
        Ok(self.client.query_one(&self.lock, &[]).await.map(drop)?)
    }

    async fn unlock(&mut self) -> Result<()> {
        ensure!(self.client.query_one(&self.unlock, &[]).await?.try_get::<_, bool>(0)?, "not held");
        Ok(())
    }
}

struct BareMySql {
    conn: mysql_async::Conn,
    lock: mysql_async::Statement,
    unlock: mysql_async::Statement,
}

#[async_trait(?Send)]
impl Contestant for BareMySql {
    async fn lock(&mut self) -> Result<()> {
        ensure!(self.conn.exec_first(&self.lock, ()).await? == Some(1), "not granted");
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        ensure!(self.conn.exec_first(&self.unlock, ()).await? == Some(1), "not held");
        Ok(())
    }
}

pub async fn sqlx(url: &str) -> Result<Box<dyn Contestant>> {
    let connection = PgConnection::connect(url).await?;
    Ok(Box::new(Sqlx { connection, lock: PgAdvisoryLock::new("sqlx") }))
}

struct Sqlx {
    connection: PgConnection,
    lock: PgAdvisoryLock,
}

/// Its guard borrows the connection, so the guard's two calls are made apart.
#[async_trait(?Send)]
impl Contestant for Sqlx {
    async fn lock(&mut self) -> Result<()> {
        self.lock.acquire(&mut self.connection).await?.leak();
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        ensure!(self.lock.force_release(&mut self.connection).await?.1, "not held");
        Ok(())
    }
}

pub async fn distributed_lock(url: &str) -> Result<Box<dyn Contestant>> {
    Ok(if is_postgres(url) {
        let lock = PostgresLockProvider::new(url).await?.create_lock("peer");
        Box::new(Distributed { lock, handle: None })
    } else {
        let lock = MySqlLockProvider::new(url).await?.create_lock("peer");
        Box::new(Distributed { lock, handle: None })
    })
}

struct Distributed<L: DistributedLock> {
    lock: L,
    handle: Option<L::Handle>,
}

#[async_trait(?Send)]
impl<L: DistributedLock> Contestant for Distributed<L> {
    async fn lock(&mut self) -> Result<()> {
        self.handle = Some(self.lock.acquire(None).await?);
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        Ok(self.handle.take().context("not held")?.release().await?)
    }
}
