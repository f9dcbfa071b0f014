//! Where the jar is stock Liquibase, or takes no lock.

use anyhow::Result;
use dblock_conformance::servers::Server;
use dblock_conformance::servers::java::{DBLOCK, OLDEST};

use super::service::{Setup, login, service};
use super::{UPDATE, applied, changelog};
use crate::harness::{POSTGRES, Scene};

cases! {
    &["pgbouncer-transaction", "pgbouncer-session"] => a_pooler_is_found;
    &["pgbouncer-transaction"] => an_old_liquibase_frees_no_row_but_its_own;
    POSTGRES => a_missing_grant_is_found, with_the_lock_off_nobody_waits, bad_settings_are_named;
    &["mariadb"] => galera_and_a_driver_that_fails_over_are_found;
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

fn a_pooler_is_found(scene: &Scene) -> Result<()> {
    assert_stock(scene, service(scene), "a pooler")
}

fn a_missing_grant_is_found(scene: &Scene) -> Result<()> {
    let revoke = "REVOKE ALL ON FUNCTION pg_try_advisory_lock(int, int) FROM PUBLIC";
    scene.runtime.block_on(scene.database.admin_sql(revoke))?;
    assert_stock(scene, service(scene), "the server refuses its lock functions")
}

fn galera_and_a_driver_that_fails_over_are_found(scene: &Scene) -> Result<()> {
    let url = login(scene)[0].replace("jdbc:mariadb:", "jdbc:mariadb:sequential:");
    assert_stock(scene, service(scene).url(url), "the driver may move this connection")?;
    let galera = scene.runtime.block_on(Server::start("galera"))?;
    let scene = Scene::new(scene.runtime, &galera)?;
    assert_stock(&scene, service(&scene), "other Galera nodes")
}

fn an_old_liquibase_frees_no_row_but_its_own(scene: &Scene) -> Result<()> {
    changelog(scene, &[])?;
    let url = format!("{}?prepareThreshold=0", scene.database.jdbc_url());
    let mut jar = service(scene).jars(&[OLDEST, DBLOCK]).url(url).start()?;
    jar.ask(UPDATE)?;
    scene.leave_foreign_row("web-3")?;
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
