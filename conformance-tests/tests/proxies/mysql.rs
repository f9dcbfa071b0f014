use anyhow::{Context, Result, ensure};
use dblock::ErrorKind;
use dblock_conformance::servers::Server;

use crate::imitation::{Imitation, OWN_ID};
use crate::{assert_locks_work, warnings};

/// Until a lock function pins a session, another may answer. It answers a `SET` of variables that it
/// knows by itself, and takes the id in a `KILL` for one of its own.
fn proxysql(query: &str, _: bool) -> String {
    if query.starts_with("KILL") || (query.starts_with("SET NAMES") && !query.contains('@')) {
        return "DO 0".to_owned();
    }
    if query.contains("_LOCK(") {
        query.to_owned()
    } else {
        query.replace("CONNECTION_ID()", &OWN_ID.to_string())
    }
}

/// A read with no lock function, outside a transaction, goes to a replica that has no rows yet.
fn maxscale(query: &str, in_transaction: bool) -> String {
    if in_transaction || query.contains("_LOCK(") {
        query.to_owned()
    } else if query.starts_with("SHOW GLOBAL VARIABLES") {
        "SELECT 'read_only', 'ON'".to_owned()
    } else if query.starts_with("SELECT") {
        let query = query.replace("CONNECTION_ID()", "4242").replace("@@global.read_only", "1");
        query.replace(" WHERE ", " WHERE 1 = 0 AND ")
    } else {
        query.to_owned()
    }
}

#[tokio::test]
async fn locks_work_through_proxysql_and_maxscale() -> Result<()> {
    for name in ["mariadb", "mysql9"] {
        let server = Server::start(name).await?;
        for proxy in [proxysql, maxscale] {
            let database = server.empty_database().await?;
            database.put_in_use().await?;
            let url = Imitation::MySql(proxy).start(&database).await?;
            assert_locks_work(&url, database.url()).await.context(name)?;
            ensure!(dblock::connect(&url).await?.capabilities().await?.idle_limit);
        }
    }
    Ok(())
}

#[tokio::test]
async fn no_session_is_killed_by_an_id_that_the_proxy_would_misread() -> Result<()> {
    let server = Server::start("mariadb").await?;
    let database = server.empty_database().await?;
    let url = Imitation::MySql(proxysql).start(&database).await?;
    let guard = dblock::connect(database.url()).await?.named("job").acquire().await?;
    let error = dblock::connect(&url)
        .await?
        .named("job")
        .force_clear()
        .await
        .err()
        .context("it cleared")?;
    ensure!(
        error.kind() == ErrorKind::PermissionDenied && error.to_string().contains("proxy"),
        "{error}"
    );
    ensure!(warnings(&url).await?.contains("cannot end a session"));
    Ok(guard.release().await?)
}

#[tokio::test]
async fn an_idle_limit_that_the_proxy_drops_is_not_promised() -> Result<()> {
    let server = Server::start("mariadb").await?;
    let drops_it = |query: &str, _| query.replace(", wait_timeout =", ", @dropped =");
    let url = Imitation::MySql(drops_it).start(&server.empty_database().await?).await?;
    ensure!(!dblock::connect(&url).await?.capabilities().await?.idle_limit);
    ensure!(warnings(&url).await?.contains("drops wait_timeout"));
    Ok(())
}

#[tokio::test]
async fn a_diagnosis_fails_where_only_the_ping_does() -> Result<()> {
    let server = Server::start("mariadb").await?;
    let misroutes =
        |query: &str, _| query.replace("SELECT IS_USED_LOCK(", "SELECT 1 + IS_USED_LOCK(");
    let url = Imitation::MySql(misroutes).start(&server.empty_database().await?).await?;
    let lock = dblock::connect(&url).await?.named("job");
    ensure!(lock.try_acquire().await.is_err());
    let checks = lock.diagnose().await?;
    ensure!(checks.iter().any(|check| check.verdict == dblock::Verdict::Unsafe), "{checks:?}");
    Ok(())
}

#[tokio::test]
async fn tidb_is_refused() -> Result<()> {
    let server = Server::start("mariadb").await?;
    let tidb = |query: &str, _| query.replace("VERSION()", "'8.0.11-TiDB-v8.5.0'");
    let database = server.empty_database().await?;
    let lock = dblock::connect(Imitation::MySql(tidb).start(&database).await?).await?.named("job");
    let error = lock.acquire().await.err().context("it was taken")?;
    ensure!(
        error.kind() == ErrorKind::UnsafeServer && error.message().contains("after an hour"),
        "{error}"
    );
    let guard = dblock::connect(database.url()).await?.named("job").acquire().await?;
    let error = lock.force_clear().await.err().context("it believed the holder's id")?;
    ensure!(error.message().contains("TiDB"), "{error}");
    Ok(guard.release().await?)
}
