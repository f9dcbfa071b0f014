//! An account without rights on the tables.

use anyhow::{Result, ensure};
use dblock::ErrorKind;

use super::loss::NO_END_SESSIONS;
use crate::harness::{Context, Log, Way, failure, require, unsupported, until};
use crate::servers::Family;

cases![
    a_named_lock_warns_once_and_still_excludes,
    the_changelog_lock_fails_unless_its_row_is_ignored,
    a_read_only_role_takes_a_named_lock_with_a_warning,
    a_read_only_user_of_oracle_is_refused,
    a_row_lock_or_a_token_fails,
    status_shows_the_native_locks,
    the_session_of_another_account_cannot_be_ended,
    a_row_that_a_policy_hides_keeps_no_reader_out,
];

const NO_READ_ONLY_ROLE: &str = "the server has no read-only account of this kind";

async fn a_named_lock_warns_once_and_still_excludes(cx: &Context) -> Result<()> {
    let (job, stranger) = (cx.named("job"), cx.stranger_url().await?);
    // First it may not create the table, and then it may not write it.
    for _ in 0..2 {
        let (locker, log) = (job.url(&stranger).locker()?, Log::new()?);
        let lock = job.lock_from(&locker);
        log.record(async { lock.acquire().await?.release().await }).await?;
        let guard = log.record(lock.acquire()).await?;
        job.finds_it_busy().await?;
        guard.release().await?;
        until("the warning", async || Ok(!log.warnings()?.is_empty())).await?;
        locker.close().await;
        ensure!(log.warnings()?.len() == 1, "{}", log.text()?);
        let guard = job.acquire().await?;
        job.url(&stranger).finds_it_busy().await?;
        guard.release().await?;
    }
    Ok(())
}

async fn a_read_only_role_takes_a_named_lock_with_a_warning(cx: &Context) -> Result<()> {
    require(cx.family() == Family::Postgres, NO_READ_ONLY_ROLE)?;
    let url = cx.stranger_url().await?;
    let role = url::Url::parse(&url)?.username().to_owned();
    cx.named("job").finds_it_free().await?;
    cx.grant("ALL", "{locks}", &url).await?;
    cx.database
        .admin_sql(&format!("ALTER ROLE {role} SET default_transaction_read_only = on"))
        .await?;
    let log = Log::new()?;
    let guard = log.record(cx.named("job").url(url).acquire()).await?;
    cx.named("job").finds_it_busy().await?;
    until("the warning", async || Ok(log.warnings()?.concat().contains("read-only"))).await?;
    Ok(guard.release().await?)
}

/// It cannot even allocate a lock's name.
async fn a_read_only_user_of_oracle_is_refused(cx: &Context) -> Result<()> {
    require(cx.family() == Family::Oracle, NO_READ_ONLY_ROLE)?;
    let url = cx.stranger_url().await?;
    cx.database
        .admin_sql(&format!("ALTER USER {} READ ONLY", url::Url::parse(&url)?.username()))
        .await?;
    let lock = cx.named("job").url(url).lock()?;
    failure(ErrorKind::UnsafeServer, lock.try_acquire().await).map(drop)
}

async fn the_changelog_lock_fails_unless_its_row_is_ignored(cx: &Context) -> Result<()> {
    let stranger = cx.changelog().set("table", "DATABASECHANGELOGLOCK");
    let stranger = stranger.url(cx.stranger_url().await?);
    for _ in 0..2 {
        let lock = stranger.lock()?;
        let error = failure(ErrorKind::PermissionDenied, lock.acquire().await)?;
        ensure!(error.to_string().contains("`ignore-table-lock`"), "{error}");
        let guard = stranger.set("ignore-table-lock", true).acquire().await?;
        cx.changelog().finds_it_busy().await?;
        guard.release().await?;
        cx.create_liquibases_table().await?;
    }
    Ok(())
}

async fn a_row_lock_or_a_token_fails(cx: &Context) -> Result<()> {
    let job = cx.named("job").url(cx.stranger_url().await?);
    for contender in
        [job.by(Way::Table), job.by(Way::Heartbeat), job.by(Way::Lease), job.with_token()]
    {
        let lock = contender.lock()?;
        failure(ErrorKind::PermissionDenied, lock.acquire().await)?;
        cx.named("job").with_token().finds_it_free().await?;
    }
    Ok(())
}

async fn the_session_of_another_account_cannot_be_ended(cx: &Context) -> Result<()> {
    require(cx.capabilities().await?.end_sessions, NO_END_SESSIONS)?;
    let stranger = cx.named("job").url(cx.stranger_url().await?).set("no-report", true);
    let guard = cx.named("job").acquire().await?;
    failure(ErrorKind::PermissionDenied, stranger.lock()?.force_clear().await)?;
    Ok(guard.release().await?)
}

/// A limit: the server gives no sign of a row that it hides.
async fn a_row_that_a_policy_hides_keeps_no_reader_out(cx: &Context) -> Result<()> {
    let (hide, undo): (&[&str], &[&str]) = match cx.family() {
        Family::Postgres => (
            &[
                "CREATE POLICY dblock_hide ON {locks} USING (slot <> '1')",
                "ALTER TABLE {locks} ENABLE ROW LEVEL SECURITY",
            ],
            &[],
        ),
        Family::SqlServer => (
            &[
                "CREATE FUNCTION dbo.dblock_shown(@slot varchar(32)) RETURNS TABLE WITH SCHEMABINDING \
                 AS RETURN SELECT 1 AS shown WHERE @slot <> '1'",
                "CREATE SECURITY POLICY dblock_hide ADD FILTER PREDICATE dbo.dblock_shown(slot) ON {locks}",
            ],
            &["DROP SECURITY POLICY dblock_hide", "DROP FUNCTION dbo.dblock_shown"],
        ),
        Family::Oracle => (
            &[
                "CREATE OR REPLACE FUNCTION dblock_shown(owner VARCHAR2, name VARCHAR2) RETURN VARCHAR2 IS \
                 BEGIN RETURN 'slot <> ''1'''; END;",
                "BEGIN sys.dbms_rls.add_policy(SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), 'DBLOCK_LOCKS', \
                 'DBLOCK_HIDE', SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), 'DBLOCK_SHOWN', 'SELECT'); END;",
            ],
            &["DROP TABLE {locks} PURGE", "DROP FUNCTION dblock_shown"],
        ),
        _ => return unsupported("the server has no row-level security"),
    };
    let (url, mut admin) = (cx.stranger_url().await?, cx.admin().await?);
    let reader = cx.named("job").shared().url(&url);
    let _guard = cx.named("job").by(Way::Lease).acquire().await?;
    cx.grant("SELECT, INSERT, UPDATE, DELETE", "{locks}", &url).await?;
    reader.finds_it_busy().await?;
    for statement in hide {
        admin.query(statement).await?;
    }
    let outcome = reader.finds_it_free().await;
    for statement in undo {
        admin.query(statement).await?;
    }
    outcome
}

async fn status_shows_the_native_locks(cx: &Context) -> Result<()> {
    let guards = [cx.changelog().acquire().await?, cx.named("job").acquire().await?];
    let stranger = cx.changelog().url(cx.stranger_url().await?).locker()?;
    let seen = [stranger.status().await?, stranger.named("job").status().await?].concat();
    let names = Vec::from_iter(seen.iter().map(|holder| holder.lock.as_str()));
    let sessions = seen
        .iter()
        .filter(|holder| !holder.lock.is_empty())
        .map(|holder| holder.session.as_deref());
    // These two name no session to an account without a grant.
    let is_named = !matches!(cx.family(), Family::SqlServer | Family::Oracle);
    ensure!(names == ["changelog", "", "job"] || !is_named, "{seen:?}");
    ensure!(
        sessions.eq(guards.iter().map(|guard| guard.session().filter(|_| is_named))),
        "{seen:?}"
    );
    Ok(())
}
