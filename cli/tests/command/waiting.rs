//! What a waiter writes to a log.

use anyhow::Result;

use crate::harness::{EACH_KIND, SQLITE, Scene};

cases! {
    EACH_KIND => a_log_gets_one_plain_line_that_names_the_holder;
    SQLITE => a_holder_is_named_as_soon_as_its_row_shows, quiet_prints_only_the_error, a_foreign_row_is_waited_for_and_explained;
}

fn a_log_gets_one_plain_line_that_names_the_holder(scene: &Scene) -> Result<()> {
    let holder = scene.holder("--owner deploy@web-3")?;
    let ended = scene.run("--wait 2500ms", "true").env("TERM", "xterm").exits(75)?;
    let line = format!(
        "dblock: waiting for lock \"changelog\": held by deploy@web-3 (pid {}",
        holder.pid()
    );
    assert!(ended.errors.starts_with(&line), "{}", ended.errors);
    assert_eq!(ended.errors.matches("waiting").count(), 1);
    assert!(ended.output.is_empty() && !ended.errors.contains(['\r', '\x1b']));
    Ok(())
}

fn a_holder_is_named_as_soon_as_its_row_shows(scene: &Scene) -> Result<()> {
    // A wrapped Liquibase writes the row only when its JVM is up.
    let holder = scene.run("--liquibase", "echo $JAVA_OPTS; cat").holding()?;
    let mut waiter = scene.waiter("--wait 25s", "true")?;
    waiter.has_said("an unnamed holder")?;
    let stamp = holder.output().trim().replace("-Dliquibase.hostDescription=", "web-3#");
    scene.sql(&format!("UPDATE DATABASECHANGELOGLOCK SET LOCKED = 1, LOCKEDBY = '{stamp}'"))?;
    waiter.has_said("waiting for lock \"changelog\": held by web-3")
}

fn quiet_prints_only_the_error(scene: &Scene) -> Result<()> {
    let _holder = scene.holder("")?;
    let ended = scene.run("-q --wait 1s", "true").exits(75)?;
    assert!(ended.errors.starts_with("error: "), "{}", ended.errors);
    Ok(())
}

fn a_foreign_row_is_waited_for_and_explained(scene: &Scene) -> Result<()> {
    scene.leave_foreign_row("build-7 (10.0.0.7)")?;
    scene
        .run("--wait 300ms", "true")
        .exits(75)?
        .says("marked as held by build-7 (10.0.0.7)")?
        .says("dblock clear --force")?
        .says("--ignore-table-lock")?;
    scene.run("--no-wait --ignore-table-lock", "true").exits(0)?;
    scene.run("--no-wait --no-report", "true").exits(0)?;
    assert_eq!(scene.locked_by()?, "build-7 (10.0.0.7)");
    Ok(())
}
