//! Search paths with a schema that is temporary, has a long name, or belongs to somebody else.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dblock::ErrorKind;
use dblock::adapter::{NativeLock, Scope};

use super::moved_schema::{move_default_schema, require_search_path, settle_in_public};
use crate::harness::{
    Context, Log, Process, QUICK, SLOW, SOON, Sql, Way, failure, unsupported, until,
};
use crate::servers::Family;

cases![
    a_temporary_schema_is_never_the_default,
    a_temporary_place_is_refused_as_a_setting,
    a_name_that_the_server_cuts_short_is_covered,
    settings_that_the_server_cuts_to_one_name_are_one_lock,
    a_long_name_takes_turns_with_the_cut_one,
    a_holder_that_does_not_cut_a_long_name_is_seen_and_ended,
    a_name_that_is_long_only_in_the_servers_encoding_is_covered,
    a_quote_inside_a_bare_name_is_part_of_it,
    a_dead_set_takes_one_timeout,
    a_dead_row_that_may_not_be_removed_hides_no_live_one,
    a_table_that_may_not_be_read_keeps_nobody_out,
    a_foreign_row_keeps_nobody_out,
    a_table_of_another_shape_is_named,
];

async fn a_temporary_schema_is_never_the_default(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    // Unlike a role's setting, this one also reaches through a pooler.
    let url = format!("{}?search_path=missing,pg_temp,public", cx.database.url());
    for contender in cx.every_way() {
        let guard = contender.url(&url).acquire().await?;
        contender.url(&url).finds_it_busy().await?;
        contender.finds_it_busy().await?;
        guard.release().await?;
    }
    Ok(())
}

async fn a_temporary_place_is_refused_as_a_setting(cx: &Context) -> Result<()> {
    let settings: &[_] = match cx.family() {
        Family::Postgres => &[("schema", "pg_temp"), ("table-schema", "pg_temp")],
        Family::SqlServer => &[("table", "#lock")],
        _ => return unsupported("no name makes a table temporary here"),
    };
    for &(setting, name) in settings {
        let lock = cx.named("job").by(Way::Table).set(setting, name).lock()?;
        let error = failure(ErrorKind::Config, lock.acquire().await)?;
        ensure!(error.message().contains("temporary"), "{error}");
    }
    Ok(())
}

async fn a_name_that_the_server_cuts_short_is_covered(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    for schema in ["x".repeat(64), "é".repeat(40)] {
        let url = format!("{}?search_path={schema},public", cx.database.url());
        let changelog = cx.changelog().url(url);
        let guard = changelog.acquire().await?;
        cx.database.sql(&format!("CREATE SCHEMA {schema}")).await?;
        changelog.finds_it_busy().await?;
        guard.release().await?;
    }
    Ok(())
}

async fn settings_that_the_server_cuts_to_one_name_are_one_lock(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    for setting in ["schema", "table"] {
        let (cut, rowless) = ("é".repeat(31), cx.changelog().set("no-report", true));
        let spellings = ["", "é", "üx"].map(|tail| rowless.set(setting, format!("{cut}{tail}")));
        for holder in &spellings {
            let guard = holder.acquire().await?;
            for other in &spellings {
                other.finds_it_busy().await?;
                other.sole_holder().await?;
            }
            guard.release().await?;
        }
    }
    Ok(())
}

/// The rivals wait only in the server, as the jar does. Ones that stood in the line would let it
/// go first whichever key it waited for, or take its seat and pass it while it was away.
async fn a_long_name_takes_turns_with_the_cut_one(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    let (mut holder, mut rival) = (cx.direct().await?, cx.direct().await?);
    let cut = changelog_lock_in(&holder, &"s".repeat(63));
    ensure!(holder.session.lock(std::slice::from_ref(&cut), Duration::ZERO).await? == 1);
    let long = cx.changelog().set("no-report", true).set("schema", "s".repeat(64));
    let mut waiter = std::pin::pin!(long.acquire());
    // It loses its place between two of its waits, so it may need another turn.
    for _ in 0..20 {
        let turn = async {
            until_queued(&mut holder, &cut, 1).await?;
            let queue =
                async { Ok(rival.session.lock(std::slice::from_ref(&cut), SLOW).await? == 1) };
            let release = async {
                until_queued(&mut holder, &cut, 2).await?;
                anyhow::Ok(holder.session.unlock(std::slice::from_ref(&cut)).await?)
            };
            tokio::try_join!(queue, release).map(|(is_granted, ())| is_granted)
        };
        tokio::select! {
            granted = &mut waiter => return granted.map(drop),
            is_granted = turn => ensure!(is_granted?, "neither got the lock"),
        }
        std::mem::swap(&mut holder, &mut rival);
    }
    bail!("it was overtaken 20 times")
}

/// Made of the schema's name as it is given.
fn changelog_lock_in(sql: &Sql, schema: &str) -> NativeLock {
    let scope = Scope::new(&sql.scope.database, schema, sql.scope.table.clone());
    NativeLock::exclusive((sql.dialect.changelog_key)(&scope))
}

async fn until_queued(sql: &mut Sql, lock: &NativeLock, count: u32) -> Result<()> {
    let are_queued = async || Ok(sql.session.holders(&lock.key).await?.waiters == Some(count));
    until(&format!("{count} to wait in the server"), are_queued).await
}

/// As the first release and liquibase-sessionlock hold it.
async fn a_holder_that_does_not_cut_a_long_name_is_seen_and_ended(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    let (schema, mut sql) = ("s".repeat(64), cx.direct().await?);
    let lock = changelog_lock_in(&sql, &schema);
    ensure!(sql.session.lock(std::slice::from_ref(&lock), Duration::ZERO).await? == 1);
    let changelog = cx.changelog().set("no-report", true).set("schema", schema);
    changelog.finds_it_busy().await?;
    ensure!(changelog.sole_holder().await?.session == Some(sql.session.server().session.clone()));
    ensure!(changelog.lock()?.force_clear().await?.removed.len() == 1);
    changelog.finds_it_free().await
}

async fn a_name_that_is_long_only_in_the_servers_encoding_is_covered(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    let (database, user) = (format!("{}_euc", cx.database.name()), cx.database.user());
    let options = "ENCODING 'EUC_JP' LOCALE 'C' TEMPLATE template0";
    cx.database.admin_sql(&format!("CREATE DATABASE {database} OWNER {user} {options}")).await?;
    let mut url = url::Url::parse(cx.database.direct_url())?;
    url.set_path(&database);
    // 50 bytes in UTF-8, and 75 there.
    let schema = "é".repeat(25);
    let changelog = cx.changelog().url(format!("{url}?search_path={schema},public"));
    let _guard = changelog.acquire().await?;
    let mut sql = Sql::open(cx.adapter, url.as_str()).await?;
    sql.execute(&format!("CREATE SCHEMA {schema}"), &[]).await?;
    changelog.finds_it_busy().await.map(drop)
}

async fn a_quote_inside_a_bare_name_is_part_of_it(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    let changelog = cx.changelog().url(format!("{}?search_path=a%22b,public", cx.database.url()));
    let _guard = changelog.acquire().await?;
    cx.database.sql(r#"CREATE SCHEMA "a""b""#).await?;
    changelog.finds_it_busy().await.map(drop)
}

async fn a_dead_set_takes_one_timeout(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    let set = cx.all((0..30).map(|number| number.to_string())).by(Way::Heartbeat).quick();
    Process::holding(&set).await?.kill().await?;
    move_default_schema(cx).await?;
    Ok(set.lock()?.wait(QUICK + SOON).run(async {}).await?)
}

/// The URL of an account whose default schema is its own, before `public`.
async fn tenant(cx: &Context) -> Result<String> {
    let url = cx.stranger_url().await?;
    let role = url::Url::parse(&url)?.username().to_owned();
    cx.database.admin_sql(&format!("CREATE SCHEMA AUTHORIZATION {role}")).await?;
    Ok(url)
}

async fn a_dead_row_that_may_not_be_removed_hides_no_live_one(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    settle_in_public(cx).await?;
    let _lapsed = cx.named("a").by(Way::Lease).acquire().await?;
    cx.database.sql("UPDATE dblock_locks SET expires_ms = 0").await?;
    let live = cx.named("b").by(Way::Lease).acquire().await?;
    cx.database.sql("GRANT SELECT ON dblock_locks TO PUBLIC").await?;
    let both = cx.all(["a", "b"]).by(Way::Lease).url(tenant(cx).await?);
    both.finds_it_busy().await?;
    live.release().await?;
    let log = Log::new()?;
    let _guard = log.record(both.acquire()).await?;
    until("the warning", async || Ok(log.warnings()?.concat().contains("cannot be removed"))).await
}

/// A limit, and the setting that turns it into an error.
async fn a_table_that_may_not_be_read_keeps_nobody_out(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    let job = cx.named("job").by(Way::Lease);
    let _guard = job.acquire().await?;
    let job = job.url(tenant(cx).await?);
    job.finds_it_free().await?;
    let in_public = job.set("schema", "public").lock()?;
    failure(ErrorKind::PermissionDenied, in_public.acquire().await).map(drop)
}

/// A limit, which stock Liquibase has too.
async fn a_foreign_row_keeps_nobody_out(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    cx.create_liquibases_table().await?;
    ensure!(cx.sql().await?.liquibase_locks("host (10.0.0.1)").await?);
    move_default_schema(cx).await?;
    cx.changelog().finds_it_free().await?;
    cx.changelog().set("schema", "public").finds_it_busy().await.map(drop)
}

async fn a_table_of_another_shape_is_named(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    cx.database.sql("CREATE TABLE public.dblock_locks (other int)").await?;
    move_default_schema(cx).await?;
    let error = cx.named("job").lock()?.acquire().await.err().map(|error| error.to_string());
    let error = error.unwrap_or_default();
    ensure!(error.contains(r#""public"."dblock_locks""#) && error.contains("`schema`"), "{error}");
    cx.named("job").set("schema", cx.database.user()).finds_it_free().await
}
