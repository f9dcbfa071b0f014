//! A holder that is killed, frozen or unplugged frees the lock, and none of its work comes after.

use anyhow::Result;
use dblock_conformance::servers::java::{DBLOCK, OLDEST};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use super::service::{Setup, login, service, url_of};
use super::{
    POOLERS, SHORT_TIMEOUT, UPDATE, UPDATE_SQL, applied, assert_free, changelog, find_canary,
    finish, is_soon_free, pause, pause_with, sql, until_started, wait, with_several_hosts,
    without_transaction,
};
use crate::harness::{Scene, send, until};
use crate::liquibase::Work;

const SERVERS: &[&str] =
    &["postgres18", "mysql9", "mariadb", "pgbouncer-transaction", "pgbouncer-session"];
const MYSQL: &[&str] = &["mysql9", "mariadb"];

cases! {
    SERVERS =>
        a_frozen_holder_is_replaced_and_writes_nothing_when_it_wakes,
        a_statement_ends_with_its_killed_holder,
        the_command_takes_over_from_an_unplugged_holder;
    MYSQL =>
        with_several_hosts_a_statement_ends_with_its_killed_holder,
        with_several_hosts_a_frozen_holder_writes_nothing_when_it_wakes,
        any_command_ends_the_statement_of_a_killed_holder;
    POOLERS => a_holder_frozen_between_transactions_sends_no_more_statements;
    &["pgbouncer-transaction"] =>
        a_killed_holders_statement_that_runs_on_is_waited_for,
        busy_neighbours_neither_delay_a_takeover_nor_are_ended;
}

fn quick<'a>(scene: &'a Scene, url: &str) -> Setup<'a> {
    service(scene).set(SHORT_TIMEOUT).url(url.to_owned())
}

fn a_frozen_holder_is_replaced_and_writes_nothing_when_it_wakes(scene: &Scene) -> Result<()> {
    freeze_and_wake(scene, login(scene)[0].clone())
}

fn with_several_hosts_a_frozen_holder_writes_nothing_when_it_wakes(scene: &Scene) -> Result<()> {
    with_several_hosts(scene, freeze_and_wake)
}

fn freeze_and_wake(scene: &Scene, url: String) -> Result<()> {
    let insert = "INSERT INTO dblock_applied VALUES (2)";
    changelog(scene, &[pause_with(&[("before", insert), ("after", insert)])])?;
    let mut second = quick(scene, &url).jars(&[OLDEST, DBLOCK]).start()?;
    let mut first = quick(scene, &url).start()?.paused(scene, 1)?;
    send(first.run.pid(), SIGSTOP)?;
    second.tell(UPDATE)?;
    until_started(scene, 2)?;
    second.run.has_said(&format!("(pid {}", first.run.pid()))?;
    second
        .run
        .has_said("it was in changeset changelog.json::1::test, which may be half applied")?;
    finish(scene)?;
    second.answer()?;
    send(first.run.pid(), SIGCONT)?;
    first.fails("")?;
    assert_eq!(applied(scene)?, "3");
    assert_eq!(scene.sql("SELECT count(*) FROM dblock_history")?, "3");
    assert_free(scene)
}

fn a_statement_ends_with_its_killed_holder(scene: &Scene) -> Result<()> {
    kill_in_statement(scene, login(scene)[0].clone())
}

fn with_several_hosts_a_statement_ends_with_its_killed_holder(scene: &Scene) -> Result<()> {
    with_several_hosts(scene, kill_in_statement)
}

fn kill_in_statement(scene: &Scene, url: String) -> Result<()> {
    let work = Work::set_up(scene)?;
    let (mut first, mut second) = (quick(scene, &url).start()?, quick(scene, &url).start()?);
    first.tell(UPDATE_SQL)?;
    first.run.until("the changeset to start", |_| Ok(work.count("started")? == 1))?;
    first.kill()?;
    second.tell(UPDATE_SQL)?;
    second.run.until("the changeset to start again", |_| Ok(work.count("started")? == 2))?;
    second.run.has_said("it was in changeset changelog.sql::0::test")?;
    until("the dead session to leave the list", || Ok(work.running()? == 1))?;
    work.finish()?;
    second.answer()?;
    assert_eq!(work.count("applied")?, 1);
    assert_free(scene)
}

fn any_command_ends_the_statement_of_a_killed_holder(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    for (round, words) in
        (1..).zip(["run --no-wait -- true", "run --strategy table -- true", "clear"])
    {
        let mut jar = service(scene).start()?;
        jar.tell(UPDATE_SQL)?;
        jar.run.until("the changeset to start", |_| Ok(work.count("started")? == round))?;
        let canary = find_canary(scene)?;
        assert_ne!(scene.sql(&canary)?, "");
        jar.kill()?;
        until("the canary to go", || Ok(scene.sql(&canary)?.is_empty()))?;
        let ended = scene.dblock(words).exits(0)?;
        assert!(words == "clear" || ended.errors.contains("in changeset changelog.sql::0::test"));
        until("the dead session to leave the list", || Ok(work.running()? == 0))?;
        assert_free(scene)?;
    }
    Ok(())
}

fn the_command_takes_over_from_an_unplugged_holder(scene: &Scene) -> Result<()> {
    changelog(scene, &[pause()])?;
    let (relay, _) = scene.relay()?;
    let url = url_of(scene, &scene.database.on_port(relay.port()));
    let _jar = quick(scene, &url).start()?.paused(scene, 1)?;
    relay.silence();
    wait(scene, 15).exits(0)?.says("it was in changeset changelog.json::1::test")?;
    assert_free(scene)
}

/// Nothing in the server can stop it, so the jar must.
fn a_holder_frozen_between_transactions_sends_no_more_statements(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let mut change = sql("CALL slow_change(); INSERT INTO dblock_applied VALUES (2)");
    change["sql"]["splitStatements"] = true.into();
    changelog(scene, &[change])?;
    without_transaction(scene)?;
    let mut jar = service(scene).set(SHORT_TIMEOUT).start()?;
    jar.tell(UPDATE)?;
    jar.run.until("the changeset to start", |_| Ok(work.count("started")? == 1))?;
    send(jar.run.pid(), SIGSTOP)?;
    work.finish()?;
    is_soon_free(scene)?;
    send(jar.run.pid(), SIGCONT)?;
    jar.fails("")?;
    assert_eq!(applied(scene)?, "0");
    assert_free(scene)
}

fn a_killed_holders_statement_that_runs_on_is_waited_for(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    scene.sql("ALTER PROCEDURE slow_change() RENAME TO inner_change")?;
    scene.sql(
        "CREATE PROCEDURE slow_change() LANGUAGE plpgsql AS $$ BEGIN \
         SET client_connection_check_interval = 0; CALL inner_change(); END $$",
    )?;
    let mut first = service(scene).set(SHORT_TIMEOUT).start()?;
    let mut second = service(scene).set(SHORT_TIMEOUT).start()?;
    first.tell(UPDATE_SQL)?;
    first.run.until("the changeset to start", |_| Ok(work.count("started")? == 1))?;
    // The check that was due when the statement began has passed by the end of this wait.
    wait(scene, 1).exits(75)?;
    first.kill()?;
    second.waits("lock", "")?;
    wait(scene, 7).exits(75)?;
    assert!(work.running()? == 1 && !second.run.errors().contains("took over"));
    work.finish()?;
    second.answer().map(drop)
}

fn busy_neighbours_neither_delay_a_takeover_nor_are_ended(scene: &Scene) -> Result<()> {
    changelog(scene, &[pause()])?;
    let mut neighbour = service(scene).databases(vec![login(scene); 2]).start()?;
    scene.sql("CREATE TABLE stop (n INT)")?;
    let until_stop = "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM stop) LOOP PERFORM pg_sleep(0.05); END LOOP; END $$";
    neighbour.ask("sql SELECT 1")?;
    neighbour.tell(&format!("sql {until_stop}"))?;
    service(scene).set(SHORT_TIMEOUT).start()?.paused(scene, 1)?.kill()?;
    let short = "sql SELECT pg_sleep(0.2) WHERE NOT EXISTS (SELECT FROM stop)";
    (0..100).try_for_each(|_| neighbour.tell_on(1, short))?;
    is_soon_free(scene)?;
    scene.sql("INSERT INTO stop VALUES (1)")?;
    neighbour.answer()?;
    (0..100).try_for_each(|_| neighbour.answer_on(1).map(drop))
}
