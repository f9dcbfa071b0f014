use anyhow::{Context, Result, ensure};
use dblock::postgres::{CallerLock, tokio_postgres};
use dblock::{Config, ErrorKind};
use dblock_conformance::servers::{Options, Server};

use crate::assert_locks_work;
use crate::imitation::Imitation;

fn unchanged(query: &str, _: bool) -> String {
    query.to_owned()
}

/// It refuses a `SET` beside other statements. After a leading `BEGIN` or lone `set_config` it gives
/// no rows, and it sends a lone query outside a transaction to a standby.
fn pgdog(query: &str, in_transaction: bool) -> String {
    let statements = query.split("; ").filter(|it| !it.is_empty()).collect::<Vec<_>>();
    let first = statements.first().copied().unwrap_or_default();
    let is_lone_setting =
        first.starts_with("SELECT pg_catalog.set_config") && first.matches(", ").count() == 2;
    let has_set = statements.iter().any(|statement| statement.starts_with("SET "));
    if statements.len() > 1 && (has_set || is_lone_setting || first.starts_with("BEGIN")) {
        return r#"SELECT "PgDog would not have run this""#.to_owned();
    }
    if in_transaction || first.contains("advisory") {
        return query.to_owned();
    }
    query.replace("pg_is_in_recovery()", "true")
}

#[tokio::test]
async fn pgdog_is_sent_only_what_it_runs() -> Result<()> {
    let server = Server::start("postgres18").await?;
    let database = server.empty_database().await?;
    let url = Imitation::Postgres(pgdog, "dblock").start(&database).await?;
    assert_locks_work(&format!("{url}&search_path=public"), database.url()).await
}

#[tokio::test]
async fn supavisor_locks() -> Result<()> {
    let server = Server::start("postgres18").await?;
    let database = server.empty_database().await?;
    let url = Imitation::Postgres(unchanged, "Supavi").start(&database).await?;
    assert_locks_work(&url, database.url()).await
}

#[tokio::test]
async fn neon_is_durable_without_fsync() -> Result<()> {
    let options = Options::default().set("fsync", "off").set("neon.tenant_id", "f00d");
    let server = Server::start_with("postgres18", options).await?;
    let database = server.empty_database().await?;
    let url = Imitation::Postgres(unchanged, "dblock").start(&database).await?;
    let guard = dblock::connect(&url).await?.named("job").with_token().acquire().await?;
    ensure!(guard.token() == Some(1));
    guard.release().await?;

    // Its direct endpoint cannot be told from its pooler, so the caller has to vouch for it.
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    let mut config = Config::default();
    let refused =
        CallerLock::acquire(client, "job", &config).await.err().context("it was taken")?;
    ensure!(
        refused.to_string().contains("Neon") && refused.to_string().contains("allow-unsafe-server")
    );
    config.allow_unsafe_server = true;
    let client = refused.into_connection().context("the connection was closed")?;
    let lock = CallerLock::acquire(client, "job", &config).await.map_err(dblock::Error::from)?;
    ensure!(dblock::connect(database.url()).await?.named("job").try_acquire().await?.is_none());
    Ok(lock.release().await.map(drop)?)
}

#[tokio::test]
async fn yugabytedb_is_refused_for_what_it_does() -> Result<()> {
    let server = Server::start("postgres18").await?;
    let yugabyte =
        |query: &str, _| query.replace("version()", "'PostgreSQL 15.2-YB-2025.1.0.0-b0'");
    let url =
        Imitation::Postgres(yugabyte, "dblock").start(&server.empty_database().await?).await?;
    let error =
        dblock::connect(url).await?.named("job").acquire().await.err().context("it was taken")?;
    ensure!(
        error.kind() == ErrorKind::UnsafeServer && error.message().contains("hides young locks")
    );
    Ok(())
}
