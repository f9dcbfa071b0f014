//! Liquibase's other commands.

use anyhow::Result;
use dblock_conformance::servers::java::{self, DBLOCK, LAST_4, NEWEST, OLDEST, PLUGIN};
use dblock_conformance::servers::liquibase;
use serde_json::json;

use super::service::{Service, login, service};
use super::{UPDATE, assert_free, changelog};
use crate::harness::{NETWORK, POSTGRES, Scene, until};
use crate::liquibase::{Work, install, set_up, with_java};

cases! {
    &["postgres18", "mysql9", "mariadb", "pgbouncer-transaction"] => rollback_and_drop_all_lock_and_release;
    NETWORK =>
        list_locks_and_release_locks_tell_the_living_from_the_dead,
        a_dead_wrapped_runs_statement_is_ended_first;
    POSTGRES =>
        a_command_that_fails_beside_another_thread_frees_the_lock,
        printed_scripts_are_stocks_and_a_dead_row_does_not_delay_them,
        the_jar_works_from_lib_and_strict_knows_its_keys;
}

/// What the service logs or prints while it obeys.
fn said_during(jar: &mut Service, order: &str) -> Result<String> {
    let before = jar.run.errors().len();
    jar.ask(order)?;
    Ok(jar.run.errors().split_off(before))
}

fn list_locks_and_release_locks_tell_the_living_from_the_dead(scene: &Scene) -> Result<()> {
    let mut jar = service(scene).start()?;
    assert!(said_during(&mut jar, "listLocks")?.contains("No locks"));
    scene.create_liquibases_table()?;
    for (options, name) in [("--no-report", scene.database.user()), ("--owner alive", "alive (pid")]
    {
        let holder = scene.holder(options)?;
        let list = said_during(&mut jar, "listLocks")?;
        assert!(list.contains(&format!(" - {name}")) && !list.contains("stale"), "{list}");
        jar.tell("releaseLocks")?;
        jar.fails(&format!("is still there, and is {name}"))?;
        holder.end(0)?;
    }
    scene.leave_stale_row("")?;
    assert!(said_during(&mut jar, "listLocks")?.contains("(stale: it is dead)"));
    jar.ask("releaseLocks")?;
    assert_free(scene)?;

    // A waiter for the row has the key, and is no reason to refuse.
    scene.leave_foreign_row("stuck")?;
    let waiter = scene.waiter("", "true")?;
    jar.ask("releaseLocks")?;
    waiter.exits(0).map(drop)
}

fn a_command_that_fails_beside_another_thread_frees_the_lock(scene: &Scene) -> Result<()> {
    let other = Scene::new(scene.runtime, scene.server)?;
    let check = json!({"sqlCheck": {"expectedResult": "1", "sql": "SELECT count(*) FROM gate"}});
    scene.write(
        "changelog.json",
        json!({"databaseChangeLog": [{"preConditions": [check]}]}).to_string(),
    )?;
    scene.sql("CREATE TABLE gate (n INT)")?;
    let logins = vec![login(scene), login(&other), login(scene)];
    let mut jar = service(scene).jars(&[LAST_4, DBLOCK]).databases(logins).start()?;
    jar.tell_on(2, "sql BEGIN; LOCK TABLE gate")?;
    jar.answer_on(2)?;

    let order = "changelogSync changelogFile=changelog.json";
    jar.tell(order)?;
    let at_gate = "SELECT count(*) FROM pg_locks WHERE relation = 'gate'::regclass AND NOT granted";
    until("the first thread to wait", || Ok(scene.sql(at_gate)? == "1"))?;
    assert_eq!(scene.holders()?.len(), 1);
    jar.tell_on(1, order)?;
    assert!(jar.answer_on(1).is_err());
    jar.tell_on(2, "sql COMMIT")?;
    jar.fails("")?;
    assert_free(scene)
}

fn rollback_and_drop_all_lock_and_release(scene: &Scene) -> Result<()> {
    changelog(scene, &[])?;
    for version in [OLDEST, NEWEST] {
        let mut jar = service(scene).jars(&[version, DBLOCK]).start()?;
        jar.ask("updateCount changelogFile=changelog.json count=1")?;
        let holder = scene.holder("--owner one")?;
        jar.waits("rollbackCount changelogFile=changelog.json count=1", "one")?;
        holder.end(0)?;
        jar.answer()?;
        assert!(scene.sql("SELECT * FROM dblock_applied").is_err());
        assert_free(scene)?;

        jar.ask(UPDATE)?;
        let holder = scene.holder("--owner two")?;
        jar.waits("dropAll", "two")?;
        holder.end(0)?;
        jar.answer()?;
        for table in ["dblock_applied", "dblock_history", "DATABASECHANGELOGLOCK"] {
            assert!(
                scene.sql(&format!("SELECT * FROM {table}")).is_err(),
                "{version} left {table}"
            );
        }
        assert!(scene.holders()?.is_empty());
    }
    Ok(())
}

fn printed_scripts_are_stocks_and_a_dead_row_does_not_delay_them(scene: &Scene) -> Result<()> {
    changelog(scene, &[])?;
    // On a connection that Liquibase has used before, it prints no search path.
    let script = |jars: &[&'static str]| {
        let mut jar = service(scene).jars(jars).start()?;
        let said = said_during(&mut jar, "updateSql changelogFile=changelog.json")?;
        let is_sql = |line: &&str| line.ends_with(';') || line.starts_with("-- ");
        // The time, and the deployment's id, differ from run to run.
        let lines = said.lines().filter(is_sql).filter(|line| !line.starts_with("-- Ran at"));
        anyhow::Ok(lines.collect::<Vec<_>>().join("\n").replace(char::is_numeric, ""))
    };
    for version in [OLDEST, NEWEST] {
        let (stock, jar) = ([version], [version, DBLOCK]);
        let on_empty = script(&jar)?;
        assert!(scene.locked_by().is_err(), "update-sql made the lock table");
        assert!(on_empty.contains("-- Lock Database"), "{on_empty}");
        assert_eq!(on_empty, script(&stock)?);

        scene.create_liquibases_table()?;
        let on_free_row = script(&stock)?;
        scene.leave_stale_row("")?;
        let row = scene.locked_by()?;
        assert_eq!(script(&jar)?, on_free_row);
        assert_eq!(scene.locked_by()?, row);
        scene.sql("DROP TABLE DATABASECHANGELOGLOCK")?;
    }
    Ok(())
}

fn the_jar_works_from_lib_and_strict_knows_its_keys(scene: &Scene) -> Result<()> {
    set_up(scene, &["CREATE TABLE seen AS SELECT LOCKEDBY FROM DATABASECHANGELOGLOCK"])?;
    let keys = "liquibase.lockservice.enabled: true\nliquibase.lockservice.required: true\n\
                liquibase.lockservice.heartbeat.enabled: true\n\
                liquibase.lockservice.heartbeat.rate: 5\nliquibase.lockservice.heartbeat.timeout: 60\n";
    scene.write("liquibase.properties", scene.read("liquibase.properties") + keys)?;
    with_java(scene.call(liquibase()?).args(["status"]))?.exits(1)?.says("lockservice")?;

    // With both on the class path, the jar is the one that locks.
    let newest = scene.call(install(scene, &[DBLOCK, PLUGIN])?).args(["update"]);
    // The packaged 4.28 has Liquibase's commercial extensions in it.
    scene.write("liquibase_libs/dblock.jar", std::fs::read(java::jar(DBLOCK)?)?)?;
    for call in [scene.call(liquibase()?).args(["update"]), newest] {
        with_java(call.env("LIQUIBASE_LOCKSERVICE_HEARTBEAT_RATE", "6"))?.exits(0)?;
        assert!(scene.sql("SELECT * FROM seen")?.contains("#dblock:1:"));
        assert_free(scene)?;
        scene.sql("DROP TABLE seen, DATABASECHANGELOG")?;
        std::fs::remove_dir_all(scene.path("liquibase_libs")).ok();
    }
    Ok(())
}

fn a_dead_wrapped_runs_statement_is_ended_first(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let wrapped = with_java(scene.bare("run --").args([liquibase()?]).args(["update"]))?;
    let mut jar = service(scene).start()?;
    work.started_by(wrapped, 1)?.kill_everything()?;
    assert_eq!(work.running()?, 1);
    jar.ask("lock")?;
    work.finish()?;
    until("the session to leave the list", || Ok(work.running()? == 0))?;
    assert_eq!(work.count("applied")?, 0);
    Ok(())
}
