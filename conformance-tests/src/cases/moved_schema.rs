//! Work that creates a schema can change the next session's default schema, and with it the
//! changelog lock's key and the place of every table.

use anyhow::{Result, ensure};

use crate::harness::{Context, Way, require};
use crate::servers::Family;

cases![
    a_holder_from_before_keeps_others_out,
    a_waiter_from_before_is_kept_out,
    a_row_holder_that_reconnects_finds_its_row,
    tokens_go_on_rising,
    other_schemas_on_the_path_keep_their_own_session_locks,
    different_table_schemas_do_not_exclude_row_locks,
];

fn require_search_path(cx: &Context) -> Result<()> {
    require(cx.family() == Family::Postgres, "the server has no search path")?;
    require(cx.server.has_separate_databases(), "the suite creates no schema on an outside server")
}

/// The stock search path starts with the schema that is named after the account.
async fn move_default_schema(cx: &Context) -> Result<()> {
    cx.database.sql("CREATE SCHEMA AUTHORIZATION CURRENT_USER").await.map(drop)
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
        // Its idle session still has the old default schema.
        let earlier = contender.lock()?;
        earlier.acquire().await?.release().await?;
        move_default_schema(cx).await?;
        let guard = contender.acquire().await?;
        ensure!(earlier.try_acquire().await?.is_none(), "two holders of {contender}");
        guard.release().await?;
        move_it_back(cx).await?;
    }
    Ok(())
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

/// A limit: the two rows are in two tables.
async fn different_table_schemas_do_not_exclude_row_locks(cx: &Context) -> Result<()> {
    require_search_path(cx)?;
    cx.database.sql("CREATE SCHEMA other").await?;
    let job = cx.named("job").by(Way::Lease);
    let _guard = job.set("table-schema", "other").acquire().await?;
    job.finds_it_free().await?;
    job.set("table-schema", "other").finds_it_busy().await.map(drop)
}
