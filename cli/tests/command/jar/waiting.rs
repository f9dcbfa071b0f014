//! Instances that start together.

use anyhow::Result;
use dblock_conformance::servers::Family;
use dblock_conformance::servers::java::{DBLOCK, NEWEST, OLDEST};

use super::service::{login, service};
use super::{DRIVERS, UPDATE, applied, assert_free, changelog, with_several_hosts};
use crate::harness::{NETWORK, POSTGRES, Scene, until};
use crate::liquibase::Stray;

cases! {
    POSTGRES =>
        eight_processes_start_on_an_empty_database,
        a_waiter_does_not_block_an_index_build,
        an_instance_with_nothing_to_apply_neither_waits_nor_frees_the_row,
        a_live_run_whose_key_is_elsewhere_is_waited_for,
        a_changed_search_path_leaves_the_lock,
        a_dead_row_of_another_default_schema_is_cleared;
    &["postgres18", "mysql9", "mariadb", "pgbouncer-transaction"] =>
        eight_threads_race_to_create_the_tables;
    &["postgres18", "pgbouncer-transaction"] => instances_that_drop_first_all_start;
    &["mysql9"] => with_several_hosts_instances_that_drop_first_all_start;
    DRIVERS => a_statement_time_limit_does_not_end_a_wait;
    &["mysql9", "mariadb"] => a_socket_timeout_of_a_second_does_not_end_a_wait;
    NETWORK => rows_that_no_key_shows_dead_are_left;
}

fn eight_processes_start_on_an_empty_database(scene: &Scene) -> Result<()> {
    changelog(scene, &[])?;
    let start = |n: usize| service(scene).jars(&[[OLDEST, NEWEST][n % 2], DBLOCK]).start();
    let mut fleet = (0..8).map(start).collect::<Result<Vec<_>>>()?;
    fleet.iter_mut().try_for_each(|one| one.ask("sql SELECT 1").map(drop))?;
    fleet.iter_mut().try_for_each(|one| one.tell(UPDATE))?;
    fleet.iter_mut().try_for_each(|one| one.answer().map(drop))?;
    assert_eq!(applied(scene)?, "1");
    assert_eq!(scene.sql("SELECT count(*) FROM dblock_history")?, "2");
    assert_free(scene)
}

/// Threads of a warm JVM meet far more often than processes do.
fn eight_threads_race_to_create_the_tables(scene: &Scene) -> Result<()> {
    let mut fleet =
        service(scene).databases(vec![login(scene); 8]).set("changelogLockPollRate=1").start()?;
    changelog(scene, &[])?;
    for round in 0..3 {
        // Liquibase remembers, for each set of contexts, that it had nothing to apply.
        let update = format!("{UPDATE} contextFilter=round{round}");
        (0..8).try_for_each(|thread| fleet.tell_on(thread, &update))?;
        (0..8).try_for_each(|thread| fleet.answer_on(thread).map(drop))?;
        assert_eq!(applied(scene)?, "1");
        assert_eq!(scene.sql("SELECT count(*) FROM dblock_history")?, "2");
        assert_free(scene)?;
        scene.sql("DROP TABLE dblock_applied, dblock_history, DATABASECHANGELOGLOCK")?;
    }
    Ok(())
}

fn instances_that_drop_first_all_start(scene: &Scene) -> Result<()> {
    drop_first(scene, login(scene)[0].clone())
}

fn with_several_hosts_instances_that_drop_first_all_start(scene: &Scene) -> Result<()> {
    with_several_hosts(scene, drop_first)
}

/// The update makes its history table, and then waits behind a drop-all.
fn drop_first(scene: &Scene, url: String) -> Result<()> {
    changelog(scene, &[])?;
    let mut dropper = service(scene).url(url.clone()).start()?;
    let mut updater = service(scene).url(url).start()?;
    dropper.ask("lock")?;
    updater.waits(UPDATE, "")?;
    dropper.ask("dropAllAndUnlock")?;
    updater.answer()?;
    assert_eq!(applied(scene)?, "1");
    assert_eq!(scene.sql("SELECT count(*) FROM dblock_history")?, "2");
    Ok(())
}

fn a_waiter_does_not_block_an_index_build(scene: &Scene) -> Result<()> {
    changelog(scene, &[])?;
    scene.sql("CREATE TABLE indexed (n INT)")?;
    let user = scene.database.user();
    scene
        .sql(&format!("ALTER ROLE {user} SET default_transaction_isolation = 'repeatable read'"))?;
    scene.sql(&format!("ALTER ROLE {user} SET lock_timeout = '1min'"))?;
    let mut waiter = service(scene).start()?;
    // One holder has the key, and the other only the row.
    for strategy in ["session", "table"] {
        let holder = scene.holder(&format!("--owner {strategy} --strategy {strategy}"))?;
        waiter.waits(UPDATE, strategy)?;
        for _ in 0..3 {
            scene.sql("CREATE INDEX CONCURRENTLY ON indexed (n)")?;
        }
        waiter.tell("interrupt")?;
        waiter.fails("Interrupted")?;
        holder.end(0)?;
    }
    Ok(())
}

fn an_instance_with_nothing_to_apply_neither_waits_nor_frees_the_row(scene: &Scene) -> Result<()> {
    changelog(scene, &[])?;
    let mut newest = service(scene).start()?;
    let mut oldest = service(scene).jars(&[OLDEST, DBLOCK]).start()?;
    newest.ask(UPDATE)?;
    let _holder = scene.holder("")?;
    let row = scene.locked_by()?;
    newest.ask(UPDATE)?;
    oldest.ask(UPDATE)?;
    assert_eq!(scene.locked_by()?, row);
    Ok(())
}

fn a_dead_row_of_another_default_schema_is_cleared(scene: &Scene) -> Result<()> {
    scene.create_liquibases_table()?;
    changelog(scene, &[])?;
    let mut jar = service(scene).start()?;
    let holder = scene.holder("--owner tenant --schema tenant --table-schema public")?;
    jar.waits(UPDATE, "tenant (pid")?;
    holder.kill_everything()?;
    jar.answer()?;
    assert_free(scene)?;
    scene.run("--no-wait --schema tenant --table-schema public", "true").exits(0).map(drop)
}

fn a_statement_time_limit_does_not_end_a_wait(scene: &Scene) -> Result<()> {
    let limit = match scene.family {
        Family::Postgres => "SET statement_timeout = 240",
        Family::MySql => "SET max_execution_time = 500",
        _ => "SET max_statement_time = 0.5",
    };
    let mut jar = service(scene).start()?;
    let holder = scene.holder("")?;
    jar.ask(&format!("sql {limit}"))?;
    jar.waits("lock", "")?;
    until("dblock to count the waiter", || Ok(scene.holders()?[0]["waiters"] == 1))?;
    // The holder stays for several times the limit.
    scene.run("--wait 1s", "true").exits(75)?;
    holder.end(0)?;
    jar.answer().map(drop)
}

fn a_socket_timeout_of_a_second_does_not_end_a_wait(scene: &Scene) -> Result<()> {
    let url = login(scene)[0].clone();
    let joint = if url.contains('?') { '&' } else { '?' };
    let mut jar = service(scene).url(format!("{url}{joint}socketTimeout=1000")).start()?;
    let holder = scene.holder("")?;
    jar.waits("lock", "")?;
    scene.run("--wait 3s", "true").exits(75)?;
    holder.end(0)?;
    jar.answer().map(drop)
}

fn rows_that_no_key_shows_dead_are_left(scene: &Scene) -> Result<()> {
    let mut jar = service(scene).set("changelogLockWaitTimeInMinutes=0").start()?;
    let stamp = "a@b#dblock:1:0123456789abcdef:1700000000:4182:-";
    for row in [
        "web-3 (10.0.0.1)\u{1b}[2J".to_owned(),
        format!("{stamp}:table"),
        format!("{stamp}:table:1"),
        format!("{stamp}:session:x:1:=0123456789abcdef0123456789abcdef01234567"),
        format!("{stamp}:session:x:1:{}", "K".repeat(65)),
        format!("{stamp}:session:x:1:1,2%27%zz"),
    ] {
        scene.leave_foreign_row(&row)?;
        jar.tell("lock")?;
        let name = if row.starts_with("a@b") { "a@b (pid 4182" } else { "web-3 (10.0.0.1) [2J" };
        let error = jar.fails(&format!("Currently locked by {name}"))?;
        assert!(!error.contains('\u{1b}'));
        let holders = scene.holders()?;
        assert!(holders.len() == 1 && scene.locked_by()? == row, "{holders:?}");
        scene.sql("UPDATE DATABASECHANGELOGLOCK SET LOCKED = FALSE")?;
        jar.ask("unlock")?;
    }
    Ok(())
}

fn a_live_run_whose_key_is_elsewhere_is_waited_for(scene: &Scene) -> Result<()> {
    let (mut jar, stray) = (service(scene).start()?, Stray::start(scene)?);
    jar.waits("lock", "web-3")?;
    stray.die()?;
    jar.answer().map(drop)
}

fn a_changed_search_path_leaves_the_lock(scene: &Scene) -> Result<()> {
    let mut before = service(scene).start()?;
    before.ask("lock")?;
    scene.sql("CREATE SCHEMA shop")?;
    scene.sql("ALTER ROLE CURRENT_USER SET search_path = shop")?;
    scene.run("--no-wait", "true").exits(75)?;
    let mut after = service(scene).start()?;
    after.waits("lock", scene.database.user())?;
    before.kill()?;
    after.answer().map(drop)
}
