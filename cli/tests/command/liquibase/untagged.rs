//! Killed runs in which the tag, or the stamp, does not reach Liquibase's work in the usual way.

use anyhow::{Result, ensure};
use dblock_conformance::servers::{liquibase, psql};

use super::{Work, with_java, wrapped};
use crate::harness::{Call, NETWORK, POSTGRES, Scene};
use crate::recipes::statement::until_known;

cases! {
    NETWORK => a_session_without_the_tag_is_ended;
    POSTGRES =>
        a_session_with_a_name_from_the_url_is_ended,
        an_update_that_follows_a_printed_script_is_taken_over,
        a_printed_script_that_the_run_applies_is_taken_over,
        a_step_that_follows_liquibase_is_ended;
}

/// In `script`, `$0` is the launcher, and `$1` is psql.
fn scripted(scene: &Scene, script: &str) -> Result<Call> {
    let run = scene.bare("run --liquibase -- sh -ec").args([script]).args([liquibase()?, psql()?]);
    with_java(run.env("DATABASE", scene.database.url()).env("PGAPPNAME", "mine"))
}

fn is_applied_once(scene: &Scene, work: &Work, call: Call) -> Result<()> {
    let mut run = work.started_by(call, 1)?;
    until_known(scene, &mut run)?;
    run.kill_everything()?;
    ensure!(work.running()? == 1, "the server should not have noticed");
    let next = work.started_by(wrapped(scene, "update")?.env("DBLOCK_WAIT", "1m"), 2)?;
    ensure!(work.running()? == 1, "both are at work");
    work.finish()?;
    next.exits(0)?.says("ended its database session")?;
    assert_eq!((work.count("applied")?, scene.locked_by()?), (1, String::new()));
    Ok(())
}

fn a_session_without_the_tag_is_ended(scene: &Scene) -> Result<()> {
    // As when an application opens the connection: the row is stamped, and the driver file unread.
    let script = "stamp=${JAVA_TOOL_OPTIONS%% *}; unset JAVA_TOOL_OPTIONS LIQUIBASE_COMMAND_DRIVER_PROPERTIES_FILE
        JAVA_OPTS=\"-XX:TieredStopAtLevel=1 $stamp\" exec \"$0\" update";
    is_applied_once(scene, &Work::set_up(scene)?, scripted(scene, script)?)
}

fn a_session_with_a_name_from_the_url_is_ended(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    let words = format!("update --url={}?ApplicationName=mine", scene.database.jdbc_url());
    is_applied_once(scene, &work, wrapped(scene, &words)?)
}

fn an_update_that_follows_a_printed_script_is_taken_over(scene: &Scene) -> Result<()> {
    let work = Work::set_up(scene)?;
    scene.write("apply.sh", "exec \"$1\" update")?;
    let script = "$0 update-sql > plan && sh apply.sh $0";
    is_applied_once(scene, &work, scripted(scene, script)?)?;
    ensure!(!scene.read("plan").contains("dblock:"), "the printed script has a stamp");
    Ok(())
}

fn a_printed_script_that_the_run_applies_is_taken_over(scene: &Scene) -> Result<()> {
    let script = "$0 update-sql > plan && $1 -X -f plan $DATABASE";
    is_applied_once(scene, &Work::set_up(scene)?, scripted(scene, script)?)
}

fn a_step_that_follows_liquibase_is_ended(scene: &Scene) -> Result<()> {
    let script = "$0 tag before && $1 -X -c 'CALL slow_change()' $DATABASE";
    let work = Work::set_up(scene)?;
    is_applied_once(scene, &work, scripted(scene, script)?)
}
