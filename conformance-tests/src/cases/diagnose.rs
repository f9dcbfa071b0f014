//! A diagnosis proves that locking works, and changes nothing.

use anyhow::{Context as _, Result, ensure};
use dblock::{Check, Verdict};

use crate::harness::{Call, Contender, Context, Flaw, Tally, Way};
use crate::servers::Family;

cases![
    a_sound_server_is_found_safe_and_left_as_it_was,
    a_holder_is_not_disturbed,
    locks_that_exclude_nobody_are_found_out,
    a_missing_right_comes_with_its_grant,
    the_grant_for_its_own_tables_works_as_given,
    the_rights_to_create_and_to_write_are_checked,
];

fn about<'a>(checks: &'a [Check], subject: &str) -> Result<&'a Check> {
    checks.iter().find(|check| check.subject == subject).with_context(|| format!("{checks:?}"))
}

async fn a_sound_server_is_found_safe_and_left_as_it_was(cx: &Context) -> Result<()> {
    let tally = Tally::default();
    let checks = cx.named("job").hooked(tally.hook()).lock()?.diagnose().await?;
    ensure!(checks.iter().all(|check| check.verdict != Verdict::Unsafe), "{checks:?}");
    ensure!(about(&checks, "exclusion")?.verdict == Verdict::Ok);
    ensure!(about(&checks, "pooler")?.detail.starts_with("found") == cx.server.is_pooled());
    ensure!(about(&checks, "key")?.detail.contains(cx.sql().await?.key("job").as_str()));
    let recovers = about(&checks, "recovery")?.verdict == Verdict::Ok;
    ensure!(recovers == cx.capabilities().await?.idle_limit);
    if matches!(cx.family(), Family::SqlServer | Family::Oracle) {
        about(&checks, "server limit")?;
    }
    ensure!(tally.count(Call::Execute) == 0);
    Ok(())
}

async fn a_holder_is_not_disturbed(cx: &Context) -> Result<()> {
    let guard = cx.changelog().acquire().await?;
    let checks = cx.changelog().lock()?.diagnose().await?;
    ensure!(about(&checks, "exclusion")?.verdict == Verdict::Ok);
    ensure!(about(&checks, "table")?.detail.ends_with("exists"), "{checks:?}");
    ensure!(cx.changelog().sole_holder().await?.tag == guard.tag());
    Ok(guard.release().await?)
}

async fn locks_that_exclude_nobody_are_found_out(cx: &Context) -> Result<()> {
    let stubbed = Context { flaw: Some(Flaw::AlwaysGrants), ..cx.clone() };
    for contender in [stubbed.changelog(), cx.changelog().set("strategy", "none")] {
        let checks = contender.lock()?.diagnose().await?;
        ensure!(about(&checks, "exclusion")?.verdict == Verdict::Unsafe);
    }
    Ok(())
}

async fn a_missing_right_comes_with_its_grant(cx: &Context) -> Result<()> {
    let url = cx.stranger_url().await?;
    let stranger = cx.changelog().url(&url);
    cx.create_liquibases_table().await?;
    // Elsewhere an account cannot tell a table on which it has no right from one that is not there.
    if cx.family() != Family::Postgres {
        cx.grant("INSERT", "{changelog}", &url).await?;
    }
    let checks = stranger.lock()?.diagnose().await?;
    let table = about(&checks, "table")?;
    ensure!(table.verdict == Verdict::Failed, "{table:?}");
    let grant = table.detail.find("GRANT ").context("no statement is given")?;
    cx.database.admin_sql(&table.detail[grant..]).await?;
    stranger.finds_it_free().await
}

async fn the_rights_to_create_and_to_write_are_checked(cx: &Context) -> Result<()> {
    let follow_the_advice = async |stranger: &Contender, problem: &str| {
        let checks = stranger.lock()?.diagnose().await?;
        let table = about(&checks, "table")?;
        ensure!(table.verdict == Verdict::Failed && table.detail.contains(problem), "{table:?}");
        let grant = table.detail.find("GRANT ").context("no statement is given")?;
        cx.database.admin_sql(&table.detail[grant..]).await.map(drop)
    };
    let url = cx.stranger_url().await?;
    let mut stranger = cx.changelog().set("table", "DATABASECHANGELOGLOCK").url(&url);
    if cx.family() == Family::Oracle {
        // An account creates tables in its own schema.
        stranger = stranger.set("schema", url::Url::parse(&url)?.username());
    }
    follow_the_advice(&stranger, "cannot be created").await?;
    let checks = stranger.lock()?.diagnose().await?;
    ensure!(about(&checks, "table")?.verdict == Verdict::Ok, "{checks:?}");

    let url = cx.stranger_url().await?;
    cx.create_liquibases_table().await?;
    cx.grant("SELECT", "{changelog}", &url).await?;
    follow_the_advice(&cx.changelog().url(&url), "may not be used").await?;
    cx.changelog().url(url).finds_it_free().await
}

async fn the_grant_for_its_own_tables_works_as_given(cx: &Context) -> Result<()> {
    let (job, url) = (cx.named("job").by(Way::Table), cx.stranger_url().await?);
    job.finds_it_free().await?;
    if cx.family() != Family::Postgres {
        cx.grant("INSERT", "{locks}", &url).await?;
    }
    let checks = job.url(&url).lock()?.diagnose().await?;
    let table =
        checks.iter().find(|check| check.verdict == Verdict::Failed).context("it passed")?;
    let grants = table.detail.find("GRANT ").context("no statement is given")?;
    for grant in table.detail[grants..].split("; ") {
        cx.database.admin_sql(grant).await?;
    }
    job.url(url).finds_it_free().await
}
