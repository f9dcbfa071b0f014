//! Several instances, killed instances, and instances that are not wrapped yet.

use anyhow::Result;
use dblock_conformance::servers::liquibase;
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use super::{Work, set_up, stock, with_java, wrapped};
use crate::harness::{Call, EACH_KIND, NETWORK, POSTGRES, SQLITE, Scene, send};

cases! {
    &["postgres18", "mariadb", "mysql9"] => a_changeset_that_is_killed_halfway_is_applied_once;
    EACH_KIND => four_updates_at_once_run_each_changeset_once;
    NETWORK =>
        stock_liquibase_waits_for_dblock_and_names_it,
        dblock_waits_for_stock_liquibase_and_leaves_its_row,
        with_none_nobody_waits,
        drop_all_is_survived,
        every_jvm_of_a_killed_script_is_fenced;
    POSTGRES => a_terminated_update_leaves_no_row;
    SQLITE => the_plugin_is_refused;
}

const CREATE: &str = "CREATE TABLE applied (n INT)";
const INSERT: &str = "INSERT INTO applied VALUES (1)";

fn four_updates_at_once_run_each_changeset_once(scene: &Scene) -> Result<()> {
    set_up(scene, &[CREATE, INSERT])?;
    let runs = (0..4).map(|_| wrapped(scene, "update")?.start()).collect::<Result<Vec<_>>>()?;
    runs.into_iter().try_for_each(|run| run.exits(0).map(drop))?;
    assert_eq!(scene.sql("SELECT count(*) FROM applied")?, "1");
    assert_eq!(scene.sql("SELECT count(*) FROM DATABASECHANGELOG")?, "2");
    assert_eq!(scene.locked_by()?, "");
    Ok(())
}

fn a_changeset_that_is_killed_halfway_is_applied_once(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let first = work.started_by(wrapped(scene, "update")?, 1)?;
    let holders = scene.holders()?;
    assert!(holders.len() == 1 && holders[0]["state"] == "held", "{holders:?}");
    send(first.pid(), SIGKILL)?;

    work.started_by(wrapped(scene, "update")?, 2)?.kill_everything()?;
    assert_eq!(work.running()?, 1);
    assert!(scene.locked_by()?.contains("#dblock:"), "the row should be stuck");

    let last = work.started_by(wrapped(scene, "update")?, 3)?;
    assert_eq!(work.running()?, 1);
    work.finish()?;
    last.exits(0)?;
    assert_eq!((work.count("applied")?, work.count("DATABASECHANGELOG")?), (1, 1));
    assert_eq!(scene.locked_by()?, "");
    Ok(())
}

fn a_terminated_update_leaves_no_row(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let run = work.started_by(wrapped(scene, "update")?, 1)?;
    let files = || scene.shell("stat -c %a dblock-*; true").exits(0);
    assert_eq!(files()?.output, "600\n");
    send(run.pid(), SIGTERM)?;
    run.exits(143)?;
    assert_eq!((scene.locked_by()?, files()?.output), Default::default());
    work.finish()?;
    stock(scene, "update")?.exits(0)?;
    assert_eq!(work.count("applied")?, 1);
    Ok(())
}

fn stock_liquibase_waits_for_dblock_and_names_it(scene: &Scene) -> Result<()> {
    scene.create_liquibases_table()?;
    set_up(scene, &[CREATE])?;
    let holder = scene.holder("--owner deploy@web-3")?;
    let mut update = stock(scene, "--log-level=info update")?.start()?;
    update.has_said("Waiting for changelog lock")?;
    stock(scene, "list-locks")?.exits(0)?.prints("deploy@web-3#dblock:1:")?;
    assert!(scene.sql("SELECT * FROM applied").is_err());
    holder.end(0)?;
    update.exits(0)?;
    scene.sql("SELECT * FROM applied").map(drop)
}

fn dblock_waits_for_stock_liquibase_and_leaves_its_row(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let update = work.started_by(stock(scene, "update")?, 1)?;
    let row = scene.locked_by()?;
    let mut waiter = wrapped(scene, "update")?.start()?;
    waiter.has_said(&format!("marked as held by {row}"))?;
    scene.run("--wait 1s", "true").exits(75)?;
    scene.dblock("clear").exits(0)?;
    assert_eq!(scene.locked_by()?, row);
    work.finish()?;
    update.exits(0)?;
    waiter.exits(0)?;
    assert_eq!(work.count("started")?, 1);
    Ok(())
}

fn with_none_nobody_waits(scene: &Scene) -> Result<()> {
    set_up(scene, &[CREATE])?;
    let without = scene.holder("--strategy none")?;
    let off = "LIQUIBASE_LOCKSERVICE_ENABLED";
    let update = wrapped(scene, "--strict=false update")?.env(off, "false");
    update.exits(0)?.says("warning: strategy none")?;

    scene.sql("DROP TABLE applied")?;
    scene.sql("DELETE FROM DATABASECHANGELOG")?;
    let work = Work::set_up(scene)?;
    let update = work.started_by(wrapped(scene, "update")?.env("DBLOCK_NO_WAIT", "true"), 1)?;
    scene.run("--strategy none --no-wait", "true").exits(0)?;
    without.end(0)?;
    assert_eq!(scene.holders()?[0]["state"], "held");
    work.finish()?;
    update.exits(0)?;
    assert_eq!((work.count("applied")?, scene.locked_by()?), (1, String::new()));
    Ok(())
}

fn drop_all_is_survived(scene: &Scene) -> Result<()> {
    set_up(scene, &[CREATE])?;
    scene.sql(CREATE)?;
    let dropped = wrapped(scene, "drop-all")?.exits(0)?;
    assert!(!dropped.errors.contains("warning: "), "{}", dropped.errors);
    assert!(scene.locked_by().is_err() && scene.holders()?.is_empty());
    wrapped(scene, "update")?.exits(0).map(drop)
}

fn every_jvm_of_a_killed_script_is_fenced(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    // They start as Maven or an application would, with no launcher to read JAVA_OPTS.
    // The second has tables of its own, so that both work at once.
    let script = "export LIQUIBASE_HOME=${0%/*}
        start() { java -XX:TieredStopAtLevel=1 -jar \"$LIQUIBASE_HOME/internal/lib/liquibase-core.jar\" \"$@\"; }
        start update &
        start --database-changelog-table-name=a --database-changelog-lock-table-name=b update";
    let run = scene.bare("run --liquibase -- sh -c").args([script]).args([liquibase()?]);
    work.started_by(with_java(run)?, 2)?.kill_everything()?;
    assert_eq!(work.running()?, 2);
    scene.run("--wait 1m", "true").exits(0)?;
    assert_eq!(work.running()?, 0);
    Ok(())
}

fn the_plugin_is_refused(scene: &Scene) -> Result<()> {
    set_up(scene, &[CREATE])?;
    let refuses = |call: Call, folder: &str| {
        let jar = format!("{folder}/liquibase-sessionlock-1.6.9.jar");
        scene.write(&jar, "")?;
        call.exits(78)?.says("would wait for dblock's own lock")?.says(&jar)?;
        anyhow::Ok(std::fs::remove_file(scene.path(&jar))?)
    };
    refuses(wrapped(scene, "update")?, "liquibase_libs")?;
    refuses(wrapped(scene, "update")?.env("LIQUIBASE_HOME", "home"), "home/internal/lib")?;
    refuses(
        wrapped(scene, "--classpath a.jar:own/liquibase-sessionlock-1.6.9.jar update")?,
        "own",
    )?;
    scene.write("install/liquibase", "")?;
    std::os::unix::fs::symlink("install/liquibase", scene.path("liquibase"))?;
    refuses(scene.bare("run -- ./liquibase update"), "install/lib")?;
    assert!(scene.locked_by().is_err());
    Ok(())
}
