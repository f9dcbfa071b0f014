//! Liquibase's own session lock, the plugin, and an application's own services.

use anyhow::Result;
use dblock_conformance::servers::java::{DBLOCK, LAST_4, NEWEST, OLDEST, PLUGIN};

use super::service::{Setup, login, service};
use super::{UPDATE, applied, assert_free, changelog, finish, pause, sql};
use crate::harness::{POSTGRES, Scene};
use crate::liquibase::{install, set_up, with_java};

cases! {
    POSTGRES =>
        liquibases_own_session_lock_and_dblock_exclude_each_other,
        its_key_is_made_of_the_tables_schema_as_that_was_given,
        the_wrapper_keeps_its_liquibase_from_waiting_for_that_lock,
        an_applications_lock_is_taken_as_well,
        an_applications_service_keeps_its_rule_for_the_row,
        a_service_with_a_high_priority_stays_in_charge,
        an_applications_history_service_works_beside_the_checks,
        another_databases_history_service_is_left_alone;
    &["pgbouncer-session"] =>
        behind_a_pooler_the_applications_service_stays_in_charge,
        behind_a_pooler_the_jar_waits_for_a_holder_of_a_key;
}

const OWN_LOCK: &str = "useSessionLock=true";

fn with_own_lock<'a>(scene: &'a Scene) -> Setup<'a> {
    service(scene).jars(&[NEWEST]).set(OWN_LOCK).set("changelogLockPollRate=1")
}

fn bring(scene: &Scene, interface: &str, class: &str) -> Result<()> {
    let class = format!("dblock.liquibase.rig.Application${class}");
    scene.write(&format!("META-INF/services/liquibase.{interface}"), class)
}

fn liquibases_own_session_lock_and_dblock_exclude_each_other(scene: &Scene) -> Result<()> {
    let mut own = with_own_lock(scene).start()?;
    // With both in one JVM, the jar is the one that locks.
    let mut jar = service(scene).set(OWN_LOCK).start()?;
    let session = own.ask("sql SELECT pg_backend_pid()")?;
    own.ask("lock")?;
    let holders = scene.holders()?;
    assert!(holders.len() == 1 && holders[0]["session"] == session, "{holders:?}");
    for strategy in ["session", "table"] {
        scene.run(&format!("--no-wait --strategy {strategy}"), "true").exits(75)?;
    }
    jar.waits("lock", &format!("{}@127.0.0.1 (session {session})", scene.database.user()))?;
    own.ask("unlock")?;
    jar.answer()?;
    assert!(scene.locked_by()?.contains("#dblock:1:") && scene.holders()?.len() == 1);

    own.tell("lock")?;
    own.run.has_said("Waiting for changelog lock")?;
    jar.ask("unlock")?;
    own.answer()?;
    own.ask("unlock")?;

    let command = scene.holder("")?;
    let waits = own.run.errors().matches("Waiting for changelog lock").count();
    own.tell("lock")?;
    own.run.until("a wait", |run| {
        Ok(run.errors().matches("Waiting for changelog lock").count() > waits)
    })?;
    command.end(0)?;
    own.answer().map(drop)
}

fn its_key_is_made_of_the_tables_schema_as_that_was_given(scene: &Scene) -> Result<()> {
    scene.sql("CREATE SCHEMA meta")?;
    let settings = ["liquibaseSchemaName=META", "databaseChangelogLockTableName=My_Lock"];
    let mut own = settings.iter().fold(with_own_lock(scene), |setup, it| setup.set(it)).start()?;
    let mut jar = settings.iter().fold(service(scene), |setup, it| setup.set(it)).start()?;
    own.ask("lock")?;
    scene.run("--no-wait --table-schema META --table My_Lock", "true").exits(75)?;
    scene.run("--no-wait", "true").exits(0)?;
    jar.waits("lock", scene.database.user())
}

fn the_wrapper_keeps_its_liquibase_from_waiting_for_that_lock(scene: &Scene) -> Result<()> {
    set_up(scene, &["CREATE TABLE seen AS SELECT LOCKEDBY FROM DATABASECHANGELOGLOCK"])?;
    let launcher = install(scene, &[])?;
    let in_script =
        |script: &str| scene.bare("run --liquibase -- sh -c").args([script]).args([&launcher]);
    for call in [
        scene.bare("run --").args([&launcher]).args(["--use-session-lock=true", "update"]),
        in_script("LIQUIBASE_USE_SESSION_LOCK=true \"$0\" update"),
    ] {
        with_java(call)?.exits(0)?;
        assert!(scene.sql("SELECT * FROM seen")?.contains("#dblock:1:"));
        scene.sql("DROP TABLE seen, DATABASECHANGELOG")?;
    }
    let by_flag = with_java(in_script("\"$0\" --use-session-lock=true update"))?;
    by_flag.exits(78)?.says("it would wait for dblock's own lock")?;
    assert_free(scene)
}

fn an_applications_lock_is_taken_as_well(scene: &Scene) -> Result<()> {
    bring(scene, "lockservice.LockService", "FileLockService")?;
    changelog(scene, &[pause()])?;
    let mut jar = service(scene).set("changelogLockPollRate=1").start()?;
    scene.write("application-lock", "")?;
    jar.tell(UPDATE)?;
    jar.run.has_said("Waiting for changelog lock")?;
    std::fs::remove_file(scene.path("application-lock"))?;
    super::until_started(scene, 1)?;
    assert!(scene.has("application-lock") && scene.locked_by()?.contains("#dblock:1:"));
    finish(scene)?;
    jar.answer()?;
    assert!(!scene.has("application-lock"));
    assert_free(scene)
}

fn an_applications_service_keeps_its_rule_for_the_row(scene: &Scene) -> Result<()> {
    bring(scene, "lockservice.LockService", "RowLockService")?;
    changelog(scene, &[pause()])?;
    scene.leave_foreign_row("stuck")?;
    scene.sql("UPDATE DATABASECHANGELOGLOCK SET LOCKGRANTED = now()")?;
    let mut jar = service(scene).start()?.paused(scene, 1)?;
    assert!(scene.locked_by()?.ends_with(')'));
    jar.run.has_said("RowLockService has the lock row, so only it can free that")?;
    scene.run("--no-wait --no-report", "true").exits(75)?;
    finish(scene)?;
    jar.answer()?;
    let mut wrapped = service(scene).start_under("")?;
    wrapped.ask("lock")?;
    assert!(!scene.locked_by()?.ends_with(')'));
    wrapped.run.end(0)?;
    assert_free(scene)
}

fn a_service_with_a_high_priority_stays_in_charge(scene: &Scene) -> Result<()> {
    bring(scene, "lockservice.LockService", "FileLockService")?;
    let mut jar = service(scene).set("applicationPriority=5").start()?;
    jar.ask("lock")?;
    jar.run.has_said("FileLockService: it has a higher priority")?;
    assert!(scene.has("application-lock") && scene.holders()?.is_empty());
    Ok(())
}

fn behind_a_pooler_the_applications_service_stays_in_charge(scene: &Scene) -> Result<()> {
    let mut plain = service(scene).start()?;
    for (setup, name) in [
        (service(scene).jars(&[LAST_4, DBLOCK, PLUGIN]), "PGLockService"),
        (service(scene).set(OWN_LOCK), "PostgreSQLSessionLockService"),
    ] {
        let mut jar = setup.start()?;
        jar.ask("lock")?;
        jar.run.has_said(&format!("{name}: a pooler"))?;
        let holders = scene.holders()?;
        assert!(holders.len() == 1 && holders[0]["owner"].is_null(), "{holders:?}");
        plain.waits("lock", "")?;
        jar.ask("unlock")?;
        plain.answer()?;
        jar.waits("lock", "")?;
        plain.ask("unlock")?;
        jar.answer()?;
        jar.ask("unlock")?;
    }
    scene.sql("DROP TABLE DATABASECHANGELOGLOCK")?;
    bring(scene, "lockservice.LockService", "FileLockService")?;
    service(scene).start()?.ask("lock")?;
    assert!(scene.has("application-lock") && !scene.has_lock_table());
    let mut strict = service(scene).set("lockservice.required=true").start()?;
    strict.tell("lock")?;
    strict.fails("required is true, which forbids this: leaving the changelog lock to").map(drop)
}

fn behind_a_pooler_the_jar_waits_for_a_holder_of_a_key(scene: &Scene) -> Result<()> {
    let mut jar = service(scene).start()?;
    let mut own = with_own_lock(scene).start()?;
    own.ask("lock")?;
    jar.waits("lock", scene.database.user())?;
    own.ask("unlock")?;
    jar.answer()?;
    scene.run("--no-wait", "true").exits(75).map(drop)
}

fn an_applications_history_service_works_beside_the_checks(scene: &Scene) -> Result<()> {
    for version in [OLDEST, NEWEST] {
        let scene = &Scene::new(scene.runtime, scene.server)?;
        bring(scene, "changelog.ChangeLogHistoryService", "HistoryService")?;
        changelog(scene, &[sql("SELECT pg_advisory_unlock_all()")])?;
        let mut jar = service(scene).jars(&[version, DBLOCK]).start()?;
        jar.tell(UPDATE)?;
        jar.fails("The changelog lock is lost")?;
        jar.run.has_said("the application records 1")?;
        assert_eq!(applied(scene)?, "0");
    }
    Ok(())
}

fn another_databases_history_service_is_left_alone(scene: &Scene) -> Result<()> {
    let other = Scene::new(scene.runtime, scene.server)?;
    bring(scene, "changelog.ChangeLogHistoryService", "HistoryService")?;
    changelog(scene, &[pause()])?;
    let mut jar =
        service(scene).databases(vec![login(scene), login(&other)]).start()?.paused(scene, 1)?;
    let before = jar.run.errors().len();
    jar.tell_on(1, "lock")?;
    jar.answer_on(1)?;
    let said = jar.run.errors().split_off(before);
    let resets = |scene: &Scene| said.contains(&format!("resets {}\n", scene.database.name()));
    assert!(resets(&other) && !resets(scene), "{said}");
    Ok(())
}
