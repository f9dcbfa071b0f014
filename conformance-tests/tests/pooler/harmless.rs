//! Behind a pooler a lock is an open transaction, which must be in nobody's way.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dblock::adapter::Statement;
use dblock_conformance::Relay;
use dblock_conformance::servers::{Database, Options, Server, psql};
use tokio::process::Command;
use tokio::time::timeout;

use crate::{Observer, PATIENCE, POOLERS};

const SOMEONE_WAITS: &str =
    "EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)";

async fn with_a_table(server: &Server) -> Result<Database> {
    let database = server.empty_database().await?;
    // Left to itself, the lock's transaction would now keep its snapshot.
    let user = database.user();
    database
        .sql(&format!("ALTER ROLE {user} SET default_transaction_isolation = 'serializable'"))
        .await?;
    database
        .sql("CREATE TABLE t WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 1000) n")
        .await?;
    Ok(database)
}

/// What psql prints for `commands`, notices included.
async fn through_psql(url: &str, commands: &[&str]) -> Result<String> {
    let mut psql = Command::new(psql()?);
    psql.env_clear().stdin(Stdio::null()).kill_on_drop(true).args([
        "-XAtq",
        "-vON_ERROR_STOP=1",
        url,
    ]);
    psql.args(commands.iter().flat_map(|command| ["-c", command]));
    let output =
        timeout(PATIENCE, psql.output()).await.with_context(|| format!("{commands:?} hung"))??;
    ensure!(output.status.success(), "{output:?}");
    Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
}

#[tokio::test]
async fn holders_and_waiters_hold_up_neither_an_index_nor_vacuum() -> Result<()> {
    for name in POOLERS {
        let server = Server::start(name).await?;
        let database = with_a_table(&server).await?;
        let locker = dblock::connect(database.url()).await?;
        let guards = [
            locker.changelog().acquire().await?,
            locker.all(["a", "b"]).acquire().await?,
            locker.named("token").with_token().acquire().await?,
        ];
        // The last of these waits with one of its names in hand.
        let waiters = [locker.changelog(), locker.named("a").shared(), locker.all(["0", "b"])]
            .map(|lock| tokio::spawn(async move { lock.acquire().await?.release().await }));
        Observer::of(&database)
            .await?
            .until("count(*) = 3 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
            .await?;

        through_psql(database.url(), &["CREATE INDEX CONCURRENTLY ON t (n)", "DELETE FROM t"])
            .await?;
        // A waiter's snapshot lasts for one slice, so a later vacuum gets what an early one cannot.
        let vacuum = async {
            let verbose = ["VACUUM VERBOSE t"];
            while !through_psql(database.url(), &verbose).await?.contains(" 0 remain, 0 are dead") {
            }
            anyhow::Ok(())
        };
        timeout(PATIENCE, vacuum).await.context("vacuum was held back")??;

        for guard in guards {
            guard.release().await?;
        }
        for waiter in waiters {
            waiter.await??;
        }
    }
    Ok(())
}

/// An index build waits for the whole of each transaction that it meets with a snapshot, and a
/// waiter's transaction goes on to hold the lock.
#[tokio::test]
async fn an_index_that_met_a_waiter_does_not_wait_for_its_whole_turn() -> Result<()> {
    let server = Server::start(POOLERS[0]).await?;
    let database = with_a_table(&server).await?;
    let mut observer = Observer::of(&database).await?;
    let locker = dblock::connect(database.url()).await?;
    let mut guard = locker.named("job").acquire().await?;
    // A slice may end before the hand-over, so it takes a few rounds to be sure of the race.
    for _ in 0..5 {
        let lock = locker.named("job");
        let successor = tokio::spawn(async move { lock.acquire().await });
        observer.until(SOMEONE_WAITS).await?;
        let url = database.direct_url().to_owned();
        let mut index = tokio::spawn(async move {
            through_psql(&url, &["CREATE INDEX CONCURRENTLY ON t (n)"]).await
        });
        let met = "EXISTS (SELECT FROM pg_locks WHERE locktype = 'virtualxid' AND NOT granted)";
        let built = tokio::select! {
            built = &mut index => Some(built),
            met = observer.until(met) => met.map(|()| None)?,
        };
        guard.release().await?;
        guard = successor.await??;
        match built {
            Some(built) => built??,
            None => index.await??,
        };
    }
    Ok(guard.release().await?)
}

/// The set's transaction is open all the while, and the build is the work that it waits for.
#[tokio::test]
async fn a_set_that_waits_with_a_name_in_hand_does_not_hold_up_an_index() -> Result<()> {
    for name in POOLERS {
        let server = Server::start(name).await?;
        let database = with_a_table(&server).await?;
        let mut observer = Observer::of(&database).await?;
        let locker = dblock::connect(database.url()).await?;
        let guard = locker.named("b").acquire().await?;
        let set = locker.all(["a", "b"]);
        let waiter = tokio::spawn(async move { set.acquire().await });
        for _ in 0..5 {
            observer.until(SOMEONE_WAITS).await?;
            ensure!(locker.named("a").try_acquire().await?.is_none(), "the set has no name yet");
            through_psql(database.url(), &["CREATE INDEX CONCURRENTLY ON t (n)"]).await?;
        }
        guard.release().await?;
        let guard = waiter.await??;
        through_psql(database.url(), &["CREATE INDEX CONCURRENTLY ON t (n)"]).await?;
        guard.release().await?;
    }
    Ok(())
}

/// A limit: PAUSE waits for every transaction, and one of them is the lock.
#[tokio::test]
async fn a_holder_keeps_a_transaction_open_for_as_long_as_it_holds() -> Result<()> {
    let server = Server::start(POOLERS[0]).await?;
    let database = server.empty_database().await?;
    let mut observer = Observer::of(&database).await?;
    let guard = dblock::connect(database.url()).await?.named("job").acquire().await?;
    let open = "EXISTS (SELECT FROM pg_stat_activity WHERE state = 'idle in transaction' AND query LIKE 'ROLLBACK TO%')";
    observer.until(open).await?;
    guard.release().await?;
    observer.until(&format!("NOT {open}")).await
}

#[tokio::test]
async fn nothing_is_left_in_the_pool() -> Result<()> {
    const POOL_SIZE: usize = 3;
    // The pooler resets nothing in this mode, and here it keeps every server connection.
    let options =
        Options::default().set("default_pool_size", POOL_SIZE).set("server_idle_timeout", 0);
    let server = Server::start_with(POOLERS[0], options).await?;
    let database = server.empty_database().await?;
    database.sql("CREATE SCHEMA billing").await?;
    let (sessions, before) = pool_state(&database, POOL_SIZE).await?;

    let url = format!("{}?currentSchema=billing", database.url());
    let locker = dblock::connect(url).await?;
    for _ in 0..3 {
        for lock in [locker.changelog(), locker.all(["a", "b"]), locker.named("c").with_token()] {
            let guard = lock.acquire().await?;
            let waited = lock.clone().wait(Duration::from_millis(50)).acquire().await;
            ensure!(waited.is_err_and(|error| !error.holders().is_empty()), "it was not busy");
            guard.release().await?;
        }
    }
    locker.close().await;

    let (same_sessions, after) = pool_state(&database, POOL_SIZE).await?;
    ensure!(after == before, "before: {before:?}\nafter: {after:?}");
    // Or the comparison was of new sessions, and proved nothing.
    ensure!(same_sessions == sessions, "server connections were replaced");
    Ok(())
}

/// The ids of all the pool's server sessions, and each one's settings, locks and statements.
async fn pool_state(database: &Database, size: usize) -> Result<(BTreeSet<String>, Vec<String>)> {
    // Each client keeps its server session until every one of them has been seen in use.
    let meet = format!(
        "DO $$ BEGIN
           PERFORM pg_advisory_xact_lock_shared(0, 0);
           WHILE (SELECT count(*) FROM pg_locks WHERE (classid, objid) = (0, 0)) < {size}
             AND NOT (SELECT is_called FROM everyone_met)
           LOOP PERFORM pg_sleep(0.005); END LOOP;
           PERFORM nextval('everyone_met');
         END $$"
    );
    let state = "SELECT pg_backend_pid(), \
        ARRAY(SELECT name || '=' || setting FROM pg_settings WHERE source = 'session' ORDER BY 1), \
        ARRAY(SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND objid <> 0), \
        ARRAY(SELECT statement FROM pg_prepared_statements)";
    database.sql("CREATE SEQUENCE everyone_met").await?;
    let commands = ["BEGIN", &meet, state, "COMMIT"];
    let clients = (0..size).map(|_| through_psql(database.url(), &commands));
    let answers = futures_util::future::try_join_all(clients).await?;
    database.sql("DROP SEQUENCE everyone_met").await?;
    let split = |answer: &String| answer.split_once('|').map(|(id, rest)| (id.into(), rest.into()));
    answers.iter().map(|answer| split(answer).context("no state")).collect()
}

/// One can crash PgBouncer 1.18.
#[tokio::test]
async fn a_pooler_is_sent_no_cancel_request() -> Result<()> {
    for (name, requests) in [(POOLERS[0], 0), (POOLERS[1], 0), ("postgres18", 1)] {
        let server = Server::start(name).await?;
        let database = server.empty_database().await?;
        let relay = Relay::start(database.address().context("no address")?)?;
        let url = database.url_through(relay.port());
        Observer::at(&url).await?.0.close(Some(&Statement::inquiry("SELECT 1", &[]))).await;
        // Connections are accepted in order, so a request has been counted by now.
        Observer::at(&url).await?;
        assert_eq!(relay.connections(), 2 + requests, "{name}");
    }
    Ok(())
}
