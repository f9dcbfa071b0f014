//! Where a session lock would exclude nobody, dblock refuses it and names the ways out.

use anyhow::{Context, Result, bail, ensure};
use dblock::{Config, ErrorKind, Strategy, Verdict};
use dblock_conformance::servers::{Database, Options, Server};

async fn assert_refused(url: &str, reason: &str) -> Result<()> {
    let locker = dblock::connect(url).await?;
    for lock in [locker.changelog(), locker.named("job"), locker.named("job").slots(2)] {
        let Err(error) = lock.acquire().await else { bail!("{lock:?} was granted") };
        ensure!(error.kind() == ErrorKind::UnsafeServer, "{error:?}");
        for words in [reason, "primary", r#"`strategy = "table"`"#, "`allow-unsafe-server`"] {
            ensure!(error.to_string().contains(words), "{words:?} is not in: {error}");
        }
    }
    let checks = locker.changelog().diagnose().await?;
    ensure!(
        checks
            .iter()
            .any(|check| check.verdict == Verdict::Unsafe && check.detail.contains(reason)),
        "{checks:?}"
    );
    Ok(())
}

fn at_own_risk(url: &str) -> Config {
    let mut config = Config::new(url);
    config.allow_unsafe_server = true;
    config
}

fn by_table(url: &str) -> Config {
    let mut config = Config::new(url);
    (config.strategy, config.heartbeat) = (Strategy::Table, true);
    config
}

async fn assert_excludes(config: &Config) -> Result<()> {
    let (first, second) = (dblock::locker(config)?, dblock::locker(config)?);
    for name in ["changelog", "job"] {
        let guard = first.named(name).try_acquire().await?.context("a free lock was busy")?;
        ensure!(second.named(name).try_acquire().await?.is_none(), "{name} has two holders");
        guard.release().await?;
        second.named(name).try_acquire().await?.context("it was not freed")?.release().await?;
    }
    Ok(())
}

/// A server that cannot be written has no report, and no table lock either.
async fn assert_only_the_bare_lock_works(url: &str) -> Result<()> {
    let mut config = at_own_risk(url);
    config.no_report = true;
    assert_excludes(&config).await?;
    let by_table = dblock::locker(&by_table(url))?.named("job").try_acquire().await;
    ensure!(by_table.is_err(), "a table lock without a row: {by_table:?}");
    Ok(())
}

#[tokio::test]
async fn a_postgres_standby_is_refused_until_it_is_promoted() -> Result<()> {
    let primary = Server::start("postgres18").await?;
    let database = primary.empty_database().await?;
    // A row that the standby still had when it was promoted would be waited for.
    let mut config = Config::new(database.url());
    config.no_report = true;
    let guard = dblock::locker(&config)?.changelog().acquire().await?;
    let standby = primary.standby().await?;
    let port = standby.port().context("no port")?;
    let url = database.url_through(port);

    assert_refused(&url, "standby").await?;
    // The hazard is real: the primary's holder keeps nobody out here.
    assert_only_the_bare_lock_works(&url).await?;
    guard.release().await?;

    database.on_port(port).admin_sql("SELECT pg_promote()").await?;
    assert_excludes(&Config::new(url)).await
}

#[tokio::test]
async fn a_read_only_mysql_is_refused_until_it_is_writable() -> Result<()> {
    for name in ["mysql9", "mariadb"] {
        let server = Server::start(name).await?;
        let database = server.empty_database().await?;
        database.admin_sql("SET GLOBAL read_only = ON").await?;
        assert_refused(database.url(), "read-only").await?;
        assert_only_the_bare_lock_works(database.url()).await?;
        database.admin_sql("SET GLOBAL read_only = OFF").await?;
        assert_excludes(&Config::new(database.url())).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_galera_node_is_refused_and_the_table_lock_works_there() -> Result<()> {
    let server = Server::start("galera").await?;
    let database = server.empty_database().await?;
    let size = database.sql("SHOW STATUS LIKE 'wsrep_cluster_size'").await?;
    ensure!(size[0][1].as_deref() == Some("1"), "not a cluster: {size:?}");

    assert_refused(database.url(), "Galera").await?;
    assert_excludes(&by_table(database.url())).await?;
    assert_excludes(&at_own_risk(database.url())).await
}

/// Replaces the advisory lock functions whose names match `pattern`, as a look-alike has them.
async fn stub_lock_functions(database: &Database, pattern: &str, answer: &str) -> Result<()> {
    let stubs = format!(
        "DO $$ DECLARE f record; BEGIN
           FOR f IN SELECT oid::regprocedure AS signature, proname, prorettype::regtype AS result,
                           oidvectortypes(proargtypes) AS arguments
                    FROM pg_proc WHERE proname ~ '{pattern}'
           LOOP
             EXECUTE format('ALTER FUNCTION %s RENAME TO real_%s', f.signature, f.proname);
             EXECUTE format('CREATE FUNCTION pg_catalog.%s(%s) RETURNS %s LANGUAGE sql AS %L',
                            f.proname, f.arguments, f.result,
                            CASE f.result::text WHEN 'void' THEN '' ELSE 'SELECT {answer}' END);
           END LOOP;
         END $$"
    );
    database.admin_sql(&stubs).await.map(drop)
}

#[tokio::test]
async fn a_look_alike_whose_lock_functions_are_stubs_is_refused() -> Result<()> {
    let server = Server::start("postgres18").await?;
    for (pattern, answer) in [
        ("advisory", "true"),
        ("advisory", "NULL::boolean"),
        ("advisory", "1 / 0 = 1"),
        // Transaction locks are real, and only the session locks that dblock takes are not.
        ("advisory_(un)?lock", "true"),
    ] {
        let database = server.empty_database().await?;
        stub_lock_functions(&database, pattern, answer).await?;
        let refused = assert_refused(database.url(), "take no lock").await;
        refused.with_context(|| format!("where {pattern} answers {answer}"))?;
        assert_excludes(&by_table(database.url())).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_doctor_finds_two_holders_even_where_the_risk_is_accepted() -> Result<()> {
    let server = Server::start("postgres18").await?;
    let database = server.empty_database().await?;
    stub_lock_functions(&database, "advisory", "true").await?;
    let checks = dblock::locker(&at_own_risk(database.url()))?.changelog().diagnose().await?;
    let exclusion = checks.iter().find(|check| check.subject == "exclusion").context("no proof")?;
    ensure!(exclusion.verdict == Verdict::Unsafe, "{exclusion:?}");
    ensure!(exclusion.detail.contains("two sessions"), "{exclusion:?}");
    Ok(())
}

#[tokio::test]
async fn tokens_need_durable_commits_or_a_word_from_the_user() -> Result<()> {
    for (name, setting, value) in
        [("postgres18", "fsync", "off"), ("mariadb", "innodb-flush-log-at-trx-commit", "2")]
    {
        let server = Server::start_with(name, Options::default().set(setting, value)).await?;
        let database = server.empty_database().await?;
        let lock = dblock::connect(database.url()).await?.named("job").with_token();
        ensure!(lock.acquire().await.is_err_and(|error| error.kind() == ErrorKind::UnsafeServer));
        ensure!(lock.diagnose().await?.iter().any(|check| check.verdict == Verdict::Failed));
        let lock = dblock::locker(&at_own_risk(database.url()))?.named("job").with_token();
        ensure!(lock.acquire().await?.token() == Some(1));
    }
    Ok(())
}
