//! A healthy changeset is never ended or changed, however long it takes, and costs little.

use anyhow::Result;
use dblock_conformance::servers::java::{DBLOCK, NEWEST};
use dblock_conformance::servers::{Family, Server};
use serde_json::Value;

use super::service::{login, service};
use super::{
    DRIVERS, POOLERS, SHORT_TIMEOUT, UPDATE, UPDATE_SQL, applied, assert_free, changelog,
    find_canary, finish, is_kept, pause, pause_with, sql, starts, with_several_hosts,
    without_transaction,
};
use crate::harness::{POSTGRES, Scene, until};
use crate::liquibase::Work;

cases! {
    &["postgres18", "mysql9", "mariadb", "pgbouncer-transaction", "pgbouncer-session"] =>
        a_long_statement_keeps_the_lock,
        a_long_pause_in_java_keeps_the_lock;
    &["mysql9", "mariadb"] =>
        with_several_hosts_a_long_statement_keeps_the_lock,
        row_count_is_left_alone,
        a_blocked_lock_table_costs_no_canary,
        a_canary_that_is_ended_comes_back;
    &["mariadb"] => on_galera_a_long_alter_that_holds_up_the_heartbeat_keeps_the_lock;
    &["mysql9"] => a_pause_in_a_streaming_result_keeps_the_lock;
    POSTGRES => a_pause_in_a_large_copy_keeps_the_lock;
    POOLERS =>
        a_pause_in_no_transaction_keeps_the_lock,
        a_changeset_can_choose_its_kind_of_transaction,
        nothing_is_left_in_the_pool;
    &["pgbouncer-transaction"] =>
        a_statement_that_commits_in_batches_keeps_the_lock,
        a_changeset_under_another_role_keeps_the_lock;
    &["postgres18", "pgbouncer-transaction"] => the_default_schema_is_liquibases;
    DRIVERS => a_changeset_costs_at_most_three_statements;
    &["pgbouncer-transaction"] => a_changeset_costs_at_most_three_statements;
}

fn a_long_statement_keeps_the_lock(scene: &Scene) -> Result<()> {
    survives_statement(scene, login(scene)[0].clone())
}

fn with_several_hosts_a_long_statement_keeps_the_lock(scene: &Scene) -> Result<()> {
    with_several_hosts(scene, survives_statement)
}

fn survives_statement(scene: &Scene, url: String) -> Result<()> {
    let work = Work::set_up(scene)?;
    let start = || service(scene).set(SHORT_TIMEOUT).url(url.clone()).start();
    let (mut holder, mut waiter) = (start()?, start()?);
    holder.tell(UPDATE_SQL)?;
    holder.run.until("the changeset to start", |_| Ok(work.count("started")? == 1))?;
    waiter.waits(UPDATE_SQL, "")?;
    is_kept(scene)?;
    work.finish()?;
    holder.answer()?;
    waiter.answer()?;
    assert_eq!((work.count("started")?, work.count("applied")?), (1, 1));
    assert_free(scene)
}

/// The changelog must have been written.
fn survives_pause(scene: &Scene) -> Result<()> {
    let mut jar = service(scene).set(SHORT_TIMEOUT).start()?.paused(scene, 1)?;
    is_kept(scene)?;
    finish(scene)?;
    jar.answer()?;
    assert_eq!(starts(scene), 1);
    assert_free(scene)
}

fn a_long_pause_in_java_keeps_the_lock(scene: &Scene) -> Result<()> {
    changelog(scene, &[pause()])?;
    survives_pause(scene)
}

fn a_pause_in_no_transaction_keeps_the_lock(scene: &Scene) -> Result<()> {
    changelog(scene, &[pause()])?;
    without_transaction(scene)?;
    survives_pause(scene)
}

fn a_pause_in_a_streaming_result_keeps_the_lock(scene: &Scene) -> Result<()> {
    changelog(scene, &[pause_with(&[("query", "SELECT 1 UNION SELECT 2 UNION SELECT 3")])])?;
    survives_pause(scene)
}

fn a_pause_in_a_large_copy_keeps_the_lock(scene: &Scene) -> Result<()> {
    let copy = "COPY (SELECT repeat('x', 10000) FROM generate_series(1, 10000)) TO STDOUT";
    changelog(scene, &[pause_with(&[("copy", copy)])])?;
    survives_pause(scene)
}

fn row_count_is_left_alone(scene: &Scene) -> Result<()> {
    let before = "INSERT INTO dblock_applied VALUES (1), (2), (3)";
    let change = pause_with(&[("before", before), ("after", "SET @seen = ROW_COUNT()")]);
    changelog(
        scene,
        &[change, sql("CREATE TABLE seen AS SELECT @seen AS n"), sql("SET sql_select_limit = 0")],
    )?;
    survives_pause(scene)?;
    assert_eq!(scene.sql("SELECT n FROM seen")?, "3");
    Ok(())
}

fn a_canary_that_is_ended_comes_back(scene: &Scene) -> Result<()> {
    changelog(scene, &[pause()])?;
    let mut jar = service(scene).set(SHORT_TIMEOUT).start()?.paused(scene, 1)?;
    let canary = find_canary(scene)?;
    let first = scene.sql(&canary)?;
    scene.sql(&format!("KILL {first}"))?;
    until("a new canary", || Ok(![String::new(), first.clone()].contains(&scene.sql(&canary)?)))?;
    scene.run("--no-wait", "true").exits(75)?;
    finish(scene)?;
    jar.answer().map(drop)
}

fn on_galera_a_long_alter_that_holds_up_the_heartbeat_keeps_the_lock(scene: &Scene) -> Result<()> {
    let galera = scene.runtime.block_on(Server::start("galera"))?;
    let scene = &Scene::new(scene.runtime, &galera)?;
    // Galera runs a write to such a table as it does an ALTER: nothing else commits meanwhile.
    scene.admin_sql("SET GLOBAL wsrep_mode = 'REPLICATE_MYISAM'")?;
    scene.sql("CREATE TABLE slow (n INT PRIMARY KEY) ENGINE = MyISAM")?;
    changelog(scene, &[pause()])?;
    let start = || service(scene).set(SHORT_TIMEOUT).start();
    let (mut holder, mut waiter) = (start()?.paused(scene, 1)?, start()?);
    waiter.ask("sql SET innodb_lock_wait_timeout = 1")?;
    waiter.waits(UPDATE, "")?;
    let command = super::wait(scene, 60).start()?;
    let mut neighbour = service(scene).start()?;
    neighbour.tell("sql INSERT INTO slow VALUES (SLEEP(12))")?;
    let held_up = "SELECT count(*) FROM information_schema.processlist \
                   WHERE info LIKE 'UPDATE%heartbeat%' AND time > 5";
    until("a beat to outlast the timeout", || Ok(scene.sql(held_up)? != "0"))?;
    neighbour.answer()?;
    finish(scene)?;
    holder.answer()?;
    waiter.answer()?;
    command.exits(0)?.does_not_say("took over")?;
    assert_eq!(applied(scene)?, "1");
    Ok(())
}

fn a_statement_that_commits_in_batches_keeps_the_lock(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    scene.sql(
        "CREATE OR REPLACE PROCEDURE slow_change() LANGUAGE plpgsql AS $$ BEGIN \
         INSERT INTO started VALUES (1); \
         WHILE NOT EXISTS (SELECT FROM finish) LOOP COMMIT; PERFORM pg_sleep(0.05); END LOOP; END $$",
    )?;
    let mut jar = service(scene).set(SHORT_TIMEOUT).start()?;
    jar.tell(UPDATE_SQL)?;
    jar.run.until("the changeset to start", |_| Ok(work.count("started")? == 1))?;
    is_kept(scene)?;
    work.finish()?;
    jar.answer().map(drop)
}

fn a_changeset_under_another_role_keeps_the_lock(scene: &Scene) -> Result<()> {
    let user = scene.database.user();
    scene.admin_sql(&format!("CREATE ROLE {user}_other ROLE {user}"))?;
    // The heartbeat must leave the role as it was, and this must go to the same session.
    let reset = format!("SELECT 1 / (current_user = '{user}_other')::int; RESET ROLE");
    changelog(
        scene,
        &[pause_with(&[("before", &format!("SET ROLE {user}_other")), ("after", &reset)])],
    )?;
    without_transaction(scene)?;
    let mut jar = service(scene).set(SHORT_TIMEOUT).start()?.paused(scene, 1)?;
    let row = || {
        scene
            .runtime
            .block_on(scene.database.admin_sql("SELECT lockedby FROM databasechangeloglock"))
    };
    let first = row()?;
    until("a beat", || Ok(row()? != first))?;
    finish(scene)?;
    jar.answer().map(drop)
}

/// Liquibase 5 sets the search path for one transaction only.
fn the_default_schema_is_liquibases(scene: &Scene) -> Result<()> {
    scene.write(
        "changelog.sql",
        "--liquibase formatted sql\n--changeset test:1\n--preconditions onFail:HALT\n\
         --precondition-sql-check expectedResult:app SELECT current_schema()\n\
         CREATE TABLE t (n INT);\n--rollback DROP TABLE t;\n",
    )?;
    scene.sql("CREATE SCHEMA app")?;
    scene.sql("CREATE TABLE public.t (n INT)")?;
    let mut jar = service(scene).set("defaultSchema=app").start()?;
    jar.ask(UPDATE_SQL)?;
    scene.sql("SELECT * FROM app.t")?;
    jar.ask("rollbackCount changelogFile=changelog.sql count=1")?;
    assert!(
        scene.sql("SELECT * FROM app.t").is_err() && scene.sql("SELECT * FROM public.t").is_ok()
    );
    Ok(())
}

fn a_blocked_lock_table_costs_no_canary(scene: &Scene) -> Result<()> {
    changelog(scene, &[pause(), sql("DO 1")])?;
    let mut backup = service(scene).start()?;
    let mut jar = service(scene).set(SHORT_TIMEOUT).start()?.paused(scene, 1)?;
    let canary = find_canary(scene)?;
    let first = scene.sql(&canary)?;
    backup.ask("sql LOCK TABLES DATABASECHANGELOGLOCK READ")?;
    finish(scene)?;
    until("the last changeset", || Ok(applied(scene)? == "1"))?;
    assert_eq!(scene.sql(&canary)?, first);
    backup.ask("sql UNLOCK TABLES")?;
    jar.answer().map(drop)
}

fn a_changeset_can_choose_its_kind_of_transaction(scene: &Scene) -> Result<()> {
    let choice = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE READ ONLY";
    changelog(scene, &[pause_with(&[("before", choice), ("after", "SELECT 1")])])?;
    survives_pause(scene)
}

fn nothing_is_left_in_the_pool(scene: &Scene) -> Result<()> {
    let state = "sql SELECT string_agg(concat_ws('=', name, setting), ' ' ORDER BY name), \
                 (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()) \
                 FROM pg_settings WHERE name ~ '^(idle_|tcp_|client_|application_name)'";
    changelog(scene, &[sql("SELECT 1")])?;
    without_transaction(scene)?;
    let mut jar = service(scene).start()?;
    let before = jar.ask(state)?;
    jar.ask(UPDATE)?;
    jar.run.has_said("holding the changelog lock as its row, since a pooler is in the way")?;
    assert_eq!(jar.ask(state)?, before);
    assert_free(scene)
}

fn a_changeset_costs_at_most_three_statements(scene: &Scene) -> Result<()> {
    // The counts are the whole server's.
    let server = scene.runtime.block_on(Server::start(scene.server.name()))?;
    let count = |jars: &[&'static str], changesets: usize| -> Result<i64> {
        let scene = &Scene::new(scene.runtime, &server)?;
        let changes: Vec<Value> = vec![sql("INSERT INTO dblock_applied VALUES (2)"); changesets];
        changelog(scene, &changes)?;
        let so_far = || -> Result<i64> {
            if scene.family == Family::Postgres {
                let log = server.log().unwrap_or_default();
                return Ok(log
                    .lines()
                    .filter(|line| line.contains("LOG:  execute "))
                    .count()
                    .try_into()?);
            }
            let status = scene
                .runtime
                .block_on(scene.database.sql("SHOW GLOBAL STATUS LIKE 'Questions'"))?;
            Ok(status[0][1].as_deref().unwrap_or_default().parse()?)
        };
        if scene.family == Family::Postgres {
            scene.admin_sql(&format!(
                "ALTER ROLE {} SET log_statement = 'all'",
                scene.database.user()
            ))?;
            scene.admin_sql(&format!(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = '{}'",
                scene.database.user()
            ))?;
        }
        let before = so_far()?;
        service(scene).jars(jars).start()?.ask(UPDATE)?;
        Ok(so_far()? - before)
    };
    let stock = count(&[NEWEST], 41)? - count(&[NEWEST], 1)?;
    let jar = count(&[NEWEST, DBLOCK], 41)? - count(&[NEWEST, DBLOCK], 1)?;
    // A heartbeat may fall in either run.
    assert!(
        stock >= 40 * 3 && jar - stock <= 40 * 3 + 6,
        "{stock} statements without the jar, {jar} with it"
    );
    Ok(())
}
