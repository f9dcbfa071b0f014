//! A real Pgpool-II, which sends every read that it can to a standby.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dblock_conformance::servers::{Database, Options, Server};
use tokio::time::timeout;

use crate::{assert_locks_work, brisk};

const PATIENCE: Duration = Duration::from_secs(60);

/// It stops in this order.
struct Cluster {
    pgpool: Server,
    _standby: Server,
    _primary: Server,
    database: Database,
    url: String,
}

impl Cluster {
    /// The standby replays nothing, so whatever is read there is out of date.
    async fn start(options: Options) -> Result<Self> {
        let primary = Server::start("postgres15").await?;
        let database = primary.empty_database().await?;
        let standby = primary.standby().await?;
        let copy = database.on_port(standby.port().context("no port")?);
        copy.admin_sql("SELECT pg_wal_replay_pause()").await?;
        let pgpool = primary.pgpool(&standby, options).await?;
        let url = database.url_through(pgpool.port().context("no port")?);

        let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        let on_standby = "SELECT 1 / (CASE WHEN inet_server_port() = PORT THEN 1 ELSE 0 END)";
        let on_standby =
            on_standby.replace("PORT", &standby.port().unwrap_or_default().to_string());
        client.batch_execute(&on_standby).await.context("reads are not balanced")?;
        Ok(Self { pgpool, _standby: standby, _primary: primary, database, url })
    }
}

/// The first connection to each of its processes announces the standby's id, and a reused one the
/// primary's. So dblock meets it both as a pooler and as a server.
#[tokio::test]
async fn locks_stay_on_the_primary() -> Result<()> {
    let balances_lock_calls = Options::default()
        .set("write_function_list", "'nextval'")
        .set("allow_sql_comments", "on")
        .set("statement_level_load_balance", "on");
    for options in [Options::default(), balances_lock_calls] {
        let cluster = Cluster::start(options).await?;
        let mut ways = std::collections::BTreeSet::new();
        for _ in 0..40 {
            let locker = dblock::locker(&brisk(&cluster.url))?;
            let checks = locker.changelog().diagnose().await?;
            locker.close().await;
            let way = checks.iter().find(|check| check.subject == "pooler").context("no check")?;
            ways.insert(way.detail.clone());
            let worked = assert_locks_work(&cluster.url, cluster.database.url()).await;
            worked.with_context(|| cluster.pgpool.log().unwrap_or_default())?;
            if ways.len() == 2 {
                break;
            }
        }
        ensure!(ways.len() == 2, "it was only ever {ways:?}");
    }
    Ok(())
}

#[tokio::test]
async fn pings_reach_the_primary_and_a_forced_clear_fails_no_server_over() -> Result<()> {
    let cluster =
        Cluster::start(Options::default().set("failover_on_backend_shutdown", "on")).await?;
    let mut config = brisk(&cluster.url);
    config.heartbeat_timeout = Some(Duration::from_secs(3));
    let mut guards = Vec::new();
    for name in ["a", "b", "c"] {
        guards.push((name, dblock::locker(&config)?.named(name).acquire().await?));
    }
    // The primary ends a session that it has not heard from for the timeout.
    let rival =
        dblock::connect(cluster.database.url()).await?.named("a").wait(Duration::from_secs(4));
    ensure!(rival.acquire().await.is_err(), "the holder's session idled out");
    for (name, guard) in guards {
        guard.check()?;
        dblock::locker(&config)?.named(name).force_clear().await?;
        timeout(PATIENCE, guard.lost()).await.context("the holder was not ended")?;
    }
    let log = cluster.pgpool.log().unwrap_or_default();
    ensure!(!log.contains("degenerat"), "{log}");
    assert_locks_work(&cluster.url, cluster.database.url()).await
}
