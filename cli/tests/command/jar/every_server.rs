//! The cases that need no SQL of one server's own. The container matrix runs them too.

use anyhow::Result;
use dblock_conformance::servers::Family;
use dblock_conformance::servers::java::{DBLOCK, LAST_4, NEWEST, OLDEST, PLUGIN};

use super::service::service;
use super::{UPDATE, applied, assert_free, changelog, finish, pause, sql, starts, until_started};
use crate::harness::{OUTSIDE, Scene, Unsupported, until};

const SERVERS: &[&str] = &["postgres18", "mysql9", "mariadb", OUTSIDE];

cases! {
    &["postgres15", "postgres18", "mysql8", "mysql9", "mariadb", OUTSIDE] =>
        a_killed_instance_blocks_nobody;
    SERVERS =>
        the_jar_and_the_command_exclude_each_other_and_clear_dead_rows,
        the_jar_excludes_stock_liquibase_and_the_plugin,
        a_failure_or_an_interrupt_frees_the_lock,
        it_does_not_wait_for_its_own_wrapper;
}

fn require_no_pooler(scene: &Scene) -> Result<()> {
    if scene.server.is_pooled() {
        return Err(anyhow::Error::msg(Unsupported("behind a pooler the jar has no session lock")));
    }
    Ok(())
}

fn a_killed_instance_blocks_nobody(scene: &Scene) -> Result<()> {
    require_no_pooler(scene)?;
    changelog(scene, &[pause()])?;
    let mut first = service(scene).start()?;
    let mut second = service(scene).jars(&[OLDEST, DBLOCK]).start()?;
    first.tell(UPDATE)?;
    until_started(scene, 1)?;
    let holders = scene.holders()?;
    assert!(holders.len() == 1 && holders[0]["state"] == "held", "{holders:?}");
    assert_eq!(holders[0]["pid"], first.run.pid().as_raw());
    let [owner, session] =
        ["owner", "session"].map(|field| holders[0][field].as_str().unwrap_or("missing"));
    let name = format!("{owner} (pid {}, session {session})", first.run.pid());
    scene.run("--no-wait", "true").exits(75)?.says(&name)?;

    second.waits(UPDATE, &name)?;
    assert_eq!(starts(scene), 1);
    first.kill()?;
    until_started(scene, 2)?;
    second.run.has_said(&format!(
        "from a dead run: {name}; it was in changeset changelog.json::1::test"
    ))?;
    finish(scene)?;
    second.answer()?;
    assert_eq!(applied(scene)?, "1");
    assert_free(scene)
}

fn the_jar_and_the_command_exclude_each_other_and_clear_dead_rows(scene: &Scene) -> Result<()> {
    require_no_pooler(scene)?;
    scene.create_liquibases_table()?;
    let mut jar = service(scene).start()?;
    let command = scene.holder("--owner deploy@web-3")?;
    jar.waits("lock", "deploy@web-3 (pid")?;
    command.kill_everything()?;
    jar.answer()?;
    for strategy in ["session", "table", "session --no-report"] {
        scene.run(&format!("--no-wait --strategy {strategy}"), "true").exits(75)?;
    }
    jar.ask("unlock")?;

    let command = scene.holder("--owner by@table --strategy table")?;
    jar.waits("lock", "by@table (pid")?;
    command.end(0)?;
    jar.answer()?;
    jar.kill()?;
    until("the row to go stale", || Ok(scene.holders()?[0]["state"] == "stale"))?;
    scene.run("--wait 1m", "true").exits(0)?;
    assert_free(scene)
}

fn the_jar_excludes_stock_liquibase_and_the_plugin(scene: &Scene) -> Result<()> {
    require_no_pooler(scene)?;
    let mut jar = service(scene).start()?;
    for jars in [&[NEWEST][..], &[LAST_4, PLUGIN]] {
        let mut other = service(scene).jars(jars).set("changelogLockPollRate=1").start()?;
        other.ask("lock")?;
        let row = scene.locked_by()?;
        assert_eq!(row.is_empty(), jars.contains(&PLUGIN));
        jar.waits("lock", &row)?;
        other.ask("unlock")?;
        jar.answer()?;

        other.tell("lock")?;
        other.run.has_said("Waiting for changelog lock")?;
        jar.ask("unlock")?;
        other.answer()?;
        other.ask("unlock")?;
    }
    assert_free(scene)
}

fn a_failure_or_an_interrupt_frees_the_lock(scene: &Scene) -> Result<()> {
    require_no_pooler(scene)?;
    changelog(scene, &[pause(), sql("UPDATE dblock_missing SET n = 1")])?;
    let mut jar = service(scene).start()?;
    let command = scene.holder("")?;
    jar.waits(UPDATE, "")?;
    jar.tell("interrupt")?;
    jar.fails("Interrupted while waiting for the changelog lock (still interrupted)")?;
    command.end(0)?;
    assert_free(scene)?;

    jar.tell(UPDATE)?;
    until_started(scene, 1)?;
    jar.tell("interrupt")?;
    jar.fails("(still interrupted)")?;
    if scene.family == Family::Oracle {
        // Its driver may have closed the connection, which leaves a dead row.
        until("the row to go", || {
            Ok(scene.dblock("clear").exits(0).and_then(|_| scene.holders())?.is_empty())
        })?;
    }
    assert_free(scene)?;

    finish(scene)?;
    jar.tell(UPDATE)?;
    jar.fails("dblock_missing")?;
    assert_free(scene)
}

fn it_does_not_wait_for_its_own_wrapper(scene: &Scene) -> Result<()> {
    require_no_pooler(scene)?;
    changelog(scene, &[pause()])?;
    for (round, options) in [(1, ""), (2, "--liquibase")] {
        let mut wrapped = service(scene).start_under(options)?;
        wrapped.tell(UPDATE)?;
        until_started(scene, round)?;
        let holders = scene.holders()?;
        assert!(holders.len() == 1 && holders[0]["state"] == "held", "{holders:?}");
        scene.run("--no-wait --strategy table", "true").exits(75)?;
        wrapped.tell("interrupt")?;
        wrapped.fails("InterruptedException")?;
        wrapped.run.end(0)?;
        assert_free(scene)?;
    }
    Ok(())
}
