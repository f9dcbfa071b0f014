//! What a pooled connection is like after the jar has used it.

use anyhow::Result;
use dblock_conformance::servers::Family;
use dblock_conformance::servers::java::{DBLOCK, LAST_4, NEWEST, OLDEST};
use serde_json::json;

use super::service::{Service, login, service};
use super::{DRIVERS, UPDATE, applied, assert_free, changelog, finish, pause, sql, until_started};
use crate::harness::{NETWORK, POSTGRES, Scene, until};

cases! {
    DRIVERS =>
        the_connection_goes_back_as_it_was,
        a_changeset_that_drops_the_lock_is_the_last;
    NETWORK => databases_that_migrate_at_once_each_take_and_free_their_lock;
    POSTGRES =>
        a_row_that_cannot_be_freed_does_not_keep_the_key,
        a_lock_dropped_by_the_last_changeset_fails_the_run_and_leaves_no_row;
    &["mysql9"] => a_driver_that_reconnects_runs_nothing_without_the_lock;
}

/// The session's id, its settings, and how many locks it has.
fn state(scene: &Scene, jar: &mut Service) -> Result<String> {
    jar.ask(match scene.family {
        // Liquibase itself leaves its default schema at the front of the search path.
        Family::Postgres => {
            "sql SELECT pg_backend_pid(), string_agg(concat_ws('=', name, setting, source), ' '), \
             (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()) \
             FROM pg_settings WHERE name <> 'search_path' AND name NOT LIKE 'plpgsql.%'"
        }
        _ => "sql SELECT CONNECTION_ID(), @@wait_timeout, @@autocommit, RELEASE_ALL_LOCKS()",
    })
}

fn the_connection_goes_back_as_it_was(scene: &Scene) -> Result<()> {
    let mut jar = service(scene).start()?;
    jar.ask(match scene.family {
        Family::Postgres => "sql SET tcp_keepalives_idle = 77; SET application_name = 'shop'",
        _ => "sql SET wait_timeout = 777",
    })?;
    let before = state(scene, &mut jar)?;
    changelog(scene, &[pause(), sql("INSERT INTO late VALUES (1)")])?;

    let holder = scene.holder("")?;
    jar.waits(UPDATE, "")?;
    jar.tell("interrupt")?;
    jar.fails("Interrupted")?;
    assert_eq!(state(scene, &mut jar)?, before);
    holder.end(0)?;

    jar.tell(UPDATE)?;
    until_started(scene, 1)?;
    jar.tell("interrupt")?;
    jar.fails("InterruptedException")?;
    assert_eq!(state(scene, &mut jar)?, before);

    finish(scene)?;
    jar.tell(UPDATE)?;
    jar.fails("late")?;
    assert_eq!(state(scene, &mut jar)?, before);

    scene.sql("CREATE TABLE late (n INT)")?;
    jar.ask(UPDATE)?;
    assert_eq!(state(scene, &mut jar)?, before);
    assert_free(scene)
}

fn databases_that_migrate_at_once_each_take_and_free_their_lock(scene: &Scene) -> Result<()> {
    let scenes =
        (0..4).map(|_| Scene::new(scene.runtime, scene.server)).collect::<Result<Vec<_>>>()?;
    // Each run notes who has the row, so each that locked adds a new stamp.
    let note = sql("INSERT INTO seen SELECT LOCKEDBY FROM DATABASECHANGELOGLOCK");
    let always = json!({"id": 1, "author": "test", "runAlways": true, "changes": [note]});
    scene.write(
        "changelog.json",
        json!({"databaseChangeLog": [{"changeSet": always}]}).to_string(),
    )?;
    let mut jar = service(scene)
        .jars(&[LAST_4, DBLOCK])
        .databases(scenes.iter().map(login).collect())
        .start()?;
    let orders = [UPDATE, "tag tag=t", UPDATE, "tagExists tag=t"].repeat(8);
    for (number, each) in scenes.iter().enumerate() {
        each.sql("CREATE TABLE seen (holder VARCHAR(255))")?;
        jar.tell_on(number, UPDATE)?;
        jar.answer_on(number)?;
    }
    for order in orders {
        (0..scenes.len()).try_for_each(|number| jar.tell_on(number, order))?;
        (0..scenes.len()).try_for_each(|number| jar.answer_on(number).map(drop))?;
        scenes.iter().try_for_each(assert_free)?;
    }
    for each in &scenes {
        assert_eq!(each.sql("SELECT count(DISTINCT holder) FROM seen")?, "17");
    }
    Ok(())
}

fn a_changeset_that_drops_the_lock_is_the_last(scene: &Scene) -> Result<()> {
    let unlock = match scene.family {
        Family::Postgres => "SELECT pg_advisory_unlock_all()",
        _ => "DO RELEASE_ALL_LOCKS()",
    };
    changelog(scene, &[sql(unlock)])?;
    let mut jar = service(scene).start()?;
    let before = state(scene, &mut jar)?;
    jar.tell(UPDATE)?;
    jar.fails("The changelog lock is lost")?;
    assert_eq!(applied(scene)?, "0");
    assert_eq!(state(scene, &mut jar)?, before);
    assert_free(scene)?;
    jar.ask(UPDATE)?;
    assert_eq!(applied(scene)?, "1");
    assert_free(scene)
}

fn a_lock_dropped_by_the_last_changeset_fails_the_run_and_leaves_no_row(
    scene: &Scene,
) -> Result<()> {
    scene.write(
        "changelog.sql",
        "--liquibase formatted sql\n--changeset test:1 runInTransaction:false\nDISCARD ALL;\n",
    )?;
    for (version, order) in
        [(OLDEST, "update"), (NEWEST, "update"), (NEWEST, "updateCount count=1")]
    {
        let mut jar = service(scene).jars(&[version, DBLOCK]).start()?;
        jar.tell(&format!("{order} changelogFile=changelog.sql"))?;
        jar.fails("The changelog lock is lost")?;
        assert_eq!(scene.sql("DELETE FROM dblock_history RETURNING id")?, "1");
        assert_free(scene)?;
    }
    Ok(())
}

fn a_driver_that_reconnects_runs_nothing_without_the_lock(scene: &Scene) -> Result<()> {
    changelog(scene, &[pause()])?;
    let url = login(scene)[0].clone() + "&autoReconnect=true&autoReconnectForPools=true";
    let mut jar = service(scene).url(url).start()?;
    jar.tell(UPDATE)?;
    until_started(scene, 1)?;
    scene.dblock("clear --force").exits(0)?;
    finish(scene)?;
    jar.fails("")?;
    assert_eq!(applied(scene)?, "0");
    assert_free(scene)
}

fn a_row_that_cannot_be_freed_does_not_keep_the_key(scene: &Scene) -> Result<()> {
    let mut jar = service(scene).start()?;
    let before = state(scene, &mut jar)?;
    jar.ask("lock")?;
    scene.sql("ALTER TABLE DATABASECHANGELOGLOCK ADD CONSTRAINT stuck CHECK (LOCKED)")?;
    jar.tell("unlock")?;
    jar.fails("stuck")?;
    until("the row to be stale", || Ok(scene.holders()?[0]["state"] == "stale"))?;
    assert_eq!(state(scene, &mut jar)?, before);
    Ok(())
}
