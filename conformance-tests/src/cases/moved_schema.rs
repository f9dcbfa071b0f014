//! Work that creates a schema can change the next session's default schema, and with it the
//! changelog lock's key and the place of every table.

use std::time::Duration;

use anyhow::{Result, ensure};
use dblock::ErrorKind;

use crate::harness::{Context, Way, failure, require};
use crate::servers::Family;

cases![
    a_holder_from_before_keeps_others_out,
    a_waiter_from_before_is_kept_out,
    so_are_they_with_the_tables_in_public,
    a_row_holder_that_reconnects_finds_its_row,
    a_row_in_another_schema_is_named,
    a_locker_outlasts_its_default_schema,
    tokens_go_on_rising,
    paths_that_start_with_the_same_missing_schema_stay_apart,
    a_search_path_that_the_work_changes_leaves_the_lock,
    other_schemas_on_the_path_keep_their_own_session_locks,
];

pub(super) fn require_search_path(cx: &Context) -> Result<()> {
    require(cx.family() == Family::Postgres, "the server has no search path")?;
    require(cx.server.has_separate_databases(), "the suite creates no schema on an outside server")
}

/// The stock search path starts with the schema that is named after the account.
pub(super) async fn move_default_schema(cx: &Context) -> Result<()> {
    cx.database.sql("CREATE SCHEMA AUTHORIZATION CURRENT_USER").await.map(drop)
}

/// Has dblock's tables be in `public`, where they then stay.
pub(super) async fn settle_in_public(cx: &Context) -> Result<()> {
    let lock = cx.named("settler").set("table-schema", "public").with_token().lock()?;
    lock.recorded().run(async |_| anyhow::Ok(())).await.map(drop)
}

async fn move_it_back(cx: &Context) -> Result<()> {
    cx.database.sql(&format!("DROP SCHEMA {} CASCADE", cx.database.user())).await.map(drop)
}

async fn a_holder_from_before_keeps_others_out(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    for contender in cx.every_way() {
        let guard = contender.acquire().await?;
        move_default_schema(cx).await?;
        for way in [Way::Session, Way::Table] {
            contender.by(way).finds_it_busy().await?;
        }
        guard.release().await?;
        contender.finds_it_free().await?;
        move_it_back(cx).await?;
    }
    Ok(())
}

async fn a_waiter_from_before_is_kept_out(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    for contender in cx.every_way() {
        // Their idle sessions still have the old default schema.
        let earlier = [contender.by(Way::Session).lock()?, contender.by(Way::Table).lock()?];
        for lock in &earlier {
            lock.acquire().await?.release().await?;
        }
        move_default_schema(cx).await?;
        let guard = contender.acquire().await?;
        for lock in &earlier {
            ensure!(lock.try_acquire().await?.is_none(), "two holders of {contender}");
        }
        guard.release().await?;
        move_it_back(cx).await?;
    }
    Ok(())
}

async fn so_are_they_with_the_tables_in_public(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    settle_in_public(cx).await?;
    a_holder_from_before_keeps_others_out(cx).await?;
    a_waiter_from_before_is_kept_out(cx).await?;
    tokens_go_on_rising(cx).await
}

async fn a_row_holder_that_reconnects_finds_its_row(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    let ((relay, url), mut sql) = (cx.relay()?, cx.sql().await?);
    let guard = cx.named("job").by(Way::Table).url(url).acquire().await?;
    move_default_schema(cx).await?;
    relay.cut();
    guard.release().await?;
    ensure!(sql.rows().await?.is_empty());
    Ok(())
}

async fn a_row_in_another_schema_is_named(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    settle_in_public(cx).await?;
    let job = cx.named("job");
    let guard = job.by(Way::Table).acquire().await?;
    move_default_schema(cx).await?;
    let busy = job.finds_it_busy().await?;
    ensure!(busy.holders()[0].tag == guard.tag() && busy.to_string().contains("\"public\""));

    let mut blocker = cx.direct().await?;
    blocker.execute("BEGIN", &[]).await?;
    blocker.execute("LOCK public.dblock_locks", &[]).await?;
    let attempt = job.timeout(Duration::from_secs(12)).lock()?.try_acquire().await;
    let blocked = failure(ErrorKind::Unavailable, attempt)?.to_string();
    ensure!(blocked.contains(r#""public"."dblock_locks" is blocked"#), "{blocked}");
    blocker.session.close(None).await;

    job.set("schema", "public").lock()?.force_clear().await?;
    job.finds_it_free().await
}

async fn a_locker_outlasts_its_default_schema(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    for contender in cx.every_way() {
        move_default_schema(cx).await?;
        let lock = contender.lock()?;
        lock.run(async {}).await?;
        move_it_back(cx).await?;
        lock.run(async {}).await?;
    }
    Ok(())
}

/// Behind a pooler, the setting reaches only new server sessions.
async fn set_search_path(cx: &Context, path: &str) -> Result<()> {
    require(!cx.server.is_pooled(), "a pooler keeps its sessions' settings")?;
    cx.database.sql(&format!("ALTER ROLE CURRENT_USER SET search_path = {path}")).await.map(drop)
}

async fn paths_that_start_with_the_same_missing_schema_stay_apart(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    cx.database.sql("CREATE SCHEMA tenant").await?;
    let on = |path| cx.changelog().url(format!("{}?search_path={path}", cx.database.url()));
    let _in_public = on("missing,public").acquire().await?;
    on("missing,tenant").finds_it_free().await
}

async fn a_search_path_that_the_work_changes_leaves_the_lock(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    cx.database.sql("CREATE SCHEMA app").await?;
    for path in ["app, public", "app"] {
        let guard = cx.changelog().acquire().await?;
        set_search_path(cx, path).await?;
        for way in [Way::Session, Way::Table] {
            cx.changelog().by(way).finds_it_busy().await?;
        }
        guard.release().await?;
        set_search_path(cx, "DEFAULT").await?;
    }
    Ok(())
}

async fn tokens_go_on_rising(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    let job = cx.named("job").with_token();
    let (earlier, later) = (job.lock()?, job.lock()?);
    let mut tokens = vec![earlier.run_with(async |held| held.token()).await?];
    move_default_schema(cx).await?;
    for lock in [&later, &earlier, &later] {
        tokens.push(lock.run_with(async |held| held.token()).await?);
    }
    ensure!(tokens == [1, 2, 3, 4].map(Some), "{tokens:?}");
    Ok(())
}

async fn other_schemas_on_the_path_keep_their_own_session_locks(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    move_default_schema(cx).await?;
    let _in_public = cx.changelog().set("schema", "public").acquire().await?;
    cx.changelog().finds_it_free().await
}
