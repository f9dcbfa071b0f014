//! Where creating the lock table for Liquibase would change what it does.

use anyhow::{Context, Result};

use super::{set_up, wrapped};
use crate::harness::{POSTGRES, Scene};

cases! {
    POSTGRES => a_printed_script_creates_the_lock_table, the_lock_table_goes_to_liquibases_tablespace;
}

fn a_printed_script_creates_the_lock_table(scene: &Scene) -> Result<()> {
    set_up(scene, &["CREATE TABLE orders (n INT)"])?;
    for goal in ["liquibase:updateSQL", "futureRollbackSql"] {
        scene.bare("run --liquibase -- true").args([goal]).exits(0)?;
    }
    let script = wrapped(scene, "update-sql")?.exits(0)?;
    let script = script.prints("CREATE TABLE public.databasechangeloglock")?.output;
    assert!(script.contains("LOCKEDBY = '") && !script.contains("dblock"), "{script}");
    assert!(scene.locked_by().is_err(), "the table was created");
    scene.bare("run --liquibase -- true update.sql update-mysql").exits(0)?;
    scene.locked_by()?;
    let both =
        scene.bare("run --liquibase -- sh -c").args(["echo $JAVA_OPTS update-sql; true update"]);
    both.exits(0)?.prints("hostDescription").map(drop)
}

fn the_lock_table_goes_to_liquibases_tablespace(scene: &Scene) -> Result<()> {
    let (admin, name) =
        (scene.database.admin_url().context("no administrator")?, scene.database.name());
    let create = format!("CREATE TABLESPACE {name} OWNER {name} LOCATION ''");
    let psql = scene.call(dblock_conformance::servers::psql()?);
    psql.args(["-c", "SET allow_in_place_tablespaces = on", "-c", &create, admin]).exits(0)?;
    set_up(scene, &["CREATE TABLE orders (n INT)"])?;
    wrapped(scene, &format!("--liquibase-tablespace-name={name} update"))?.exits(0)?;
    let place =
        scene.sql("SELECT tablespace FROM pg_tables WHERE tablename = 'databasechangeloglock'")?;
    assert_eq!(place, name);
    Ok(())
}
