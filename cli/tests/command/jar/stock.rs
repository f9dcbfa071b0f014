//! Where the jar is stock Liquibase, or takes no lock.

use anyhow::Result;
use dblock_conformance::servers::java::{DBLOCK, OLDEST};

use super::service::{Setup, login, service};
use super::{UPDATE, applied, changelog};
use crate::harness::{POSTGRES, Scene, until};

cases! {
    POSTGRES =>
        a_missing_grant_is_found,
        an_old_liquibase_frees_no_row_but_its_own,
        with_the_lock_off_nobody_waits,
        bad_settings_are_named;
    &["mariadb"] => with_no_second_connection_there_is_a_warning;
}

fn assert_stock(scene: &Scene, setup: Setup, reason: &str) -> Result<()> {
    let mut jar = setup.start()?;
    jar.ask("lock")?;
    jar.run.has_said(&format!("which sticks if this process is killed: {reason}"))?;
    let row = scene.locked_by()?;
    assert!(row.ends_with(')') && !row.contains("#dblock"), "{row}");
    jar.ask("unlock")?;
    assert_eq!(scene.locked_by()?, "");
    Ok(())
}

fn revoke_lock_function(scene: &Scene) -> Result<()> {
    scene.admin_sql("REVOKE ALL ON FUNCTION pg_try_advisory_lock(int, int) FROM PUBLIC")
}

fn a_missing_grant_is_found(scene: &Scene) -> Result<()> {
    revoke_lock_function(scene)?;
    assert_stock(scene, service(scene), "the server refuses its lock functions")
}

fn with_no_second_connection_there_is_a_warning(scene: &Scene) -> Result<()> {
    changelog(scene, &[])?;
    scene
        .admin_sql(&format!("ALTER USER {} WITH MAX_USER_CONNECTIONS 1", scene.database.user()))?;
    let sessions = format!(
        "SELECT count(*) FROM information_schema.processlist WHERE user = '{}'",
        scene.database.user()
    );
    let is_alone = || {
        Ok(scene.runtime.block_on(scene.database.admin_sql(&sessions))?[0][0].as_deref()
            == Some("0"))
    };
    until("the account to have no session", is_alone)?;
    let mut jar = service(scene).start()?;
    jar.ask(UPDATE)?;
    jar.run.has_said("warning: a frozen or unplugged instance will keep the changelog lock")?;
    jar.run.end(0)?;

    until("the account to have no session", is_alone)?;
    let url = login(scene)[0].replace("jdbc:mariadb:", "jdbc:mariadb:loadbalance:");
    let mut jar = service(scene).url(url).start()?;
    jar.ask("lock")?;
    jar.run.has_said("to another server, and there is no second connection")
}

fn an_old_liquibase_frees_no_row_but_its_own(scene: &Scene) -> Result<()> {
    changelog(scene, &[])?;
    revoke_lock_function(scene)?;
    let mut jar = service(scene).jars(&[OLDEST, DBLOCK]).start()?;
    jar.ask(UPDATE)?;
    scene.sql("UPDATE DATABASECHANGELOGLOCK SET LOCKED = TRUE, LOCKEDBY = 'web-3'")?;
    jar.ask(&format!("{UPDATE} contextFilter=again"))?;
    assert_eq!(scene.locked_by()?, "web-3");
    Ok(())
}

fn with_the_lock_off_nobody_waits(scene: &Scene) -> Result<()> {
    scene.create_liquibases_table()?;
    changelog(scene, &[])?;
    let _holder = scene.holder("")?;
    let row = scene.locked_by()?;
    let mut jar = service(scene).set("lockservice.enabled=false").start()?;
    jar.ask(UPDATE)?;
    jar.run.has_said("nothing keeps two migrations apart")?;
    assert_eq!((applied(scene)?, scene.locked_by()?), ("1".into(), row));
    Ok(())
}

fn bad_settings_are_named(scene: &Scene) -> Result<()> {
    for (key, value, problem) in [
        ("enabled", "ture", "true or false"),
        ("heartbeat.timeout", "30s", "a whole number of seconds from 1 to a day"),
        ("heartbeat.rate", "11", "a whole number of seconds from 1 to a third of the timeout"),
    ] {
        let setup = service(scene).set("lockservice.heartbeat.enabled= Yes");
        let mut jar = setup.set(&format!("lockservice.{key}={value}")).start()?;
        jar.tell("lock")?;
        jar.fails(&format!("bad liquibase.lockservice.{key}: \"{value}\" is not {problem}"))?;
        assert!(scene.holders()?.is_empty());
    }
    Ok(())
}
