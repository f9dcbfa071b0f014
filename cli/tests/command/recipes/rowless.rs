//! Killed runs that leave no row: the first in a new schema, and work that drops dblock's table.

use anyhow::{Result, ensure};
use dblock_conformance::servers::Family;
use nix::sys::signal::Signal::SIGKILL;

use super::project::Project;
use super::statement::{is_running, slow};
use super::tools::write_client;
use crate::harness::{Run, Scene, send};

cases! {
    &["postgres18", "mariadb", "mysql9"] =>
        work_that_dropped_the_table_is_waited_for,
        a_live_holders_statement_delays_no_other_lock;
    &["mariadb", "mysql9"] =>
        a_routine_is_waited_for_while_it_pauses,
        a_write_from_another_database_is_waited_for,
        a_first_run_is_waited_for_and_a_query_is_not,
        a_first_run_that_has_just_made_a_table_is_waited_for;
    &["mysql9"] => a_writer_in_an_older_schema_delays_no_first_run;
}

fn project<'a>(scene: &'a Scene) -> Result<Project<'a>> {
    write_client(scene, "client", "")?;
    Ok(Project::new(scene, &[])?.env("DBLOCK_URL", scene.database.url()))
}

const MAKING: &str = "CREATE TABLE made";

/// A slow statement that is no query, and starts with `head`.
fn making(scene: &Scene, head: &str) -> String {
    let query = slow(scene).replace(" FROM ", " AS n FROM ");
    match scene.family {
        Family::Postgres => format!("{head} AS SELECT 1 FROM ({query}) AS slow"),
        _ => format!("{head} AS {query}"),
    }
}

/// Runs `line` with the SQL of `before` and then a slow statement that is no query, up to that statement.
fn start(scene: &Scene, project: &Project, line: &str, before: &str) -> Result<Run> {
    run_until(scene, project, line, &format!("{before} {};", making(scene, MAKING)), MAKING)
}

/// Runs `line` with `sql`, up to the statement that starts with `head`.
fn run_until(scene: &Scene, project: &Project, line: &str, sql: &str, head: &str) -> Result<Run> {
    scene.write("work.sql", sql)?;
    let mut run = project.shell(&format!("{line} < work.sql")).start()?;
    run.until("the statement", |_| Ok(!session_in(scene, head)?.is_empty()))?;
    Ok(run)
}

fn session_in(scene: &Scene, head: &str) -> Result<String> {
    let find = match scene.family {
        Family::Postgres => {
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query"
        }
        _ => {
            "SELECT id FROM information_schema.processlist \
             WHERE db IN (DATABASE(), 'information_schema') AND info"
        }
    };
    scene.sql(&format!("{find} LIKE '{head}%'"))
}

fn is_waited_for(scene: &Scene, project: &Project, head: &str) -> Result<()> {
    let end =
        if scene.family == Family::Postgres { "SELECT pg_terminate_backend" } else { "KILL " };
    let id = session_in(scene, head)?;
    let reason = format!("session {id} is in a statement that may be a killed run's");
    // A run that gives up must leave the next one as much to go by.
    project
        .shell("dblock run --wait 2s -- true")
        .exits(75)?
        .says(&reason)?
        .does_not_say("clear")?;
    let mut successor = project.shell("dblock run -- true").start()?;
    successor.has_said(&reason)?;
    scene.sql(&format!("{end}({id})"))?;
    successor.exits(0).map(drop)
}

fn drop_table(scene: &Scene) -> String {
    format!("DROP TABLE {};", scene.own_table("dblock_locks"))
}

fn work_that_dropped_the_table_is_waited_for(scene: &Scene) -> Result<()> {
    let project = project(scene)?;
    start(scene, &project, "dblock run -- client", &drop_table(scene))?.kill_everything()?;
    is_waited_for(scene, &project, MAKING)
}

fn a_routine_is_waited_for_while_it_pauses(scene: &Scene) -> Result<()> {
    let project = project(scene)?;
    let pause = format!("DO ({})", slow(scene));
    let sql =
        format!("CREATE PROCEDURE backfill() {pause}; {} CALL backfill();", drop_table(scene));
    run_until(scene, &project, "dblock run -- client", &sql, &pause)?.kill_everything()?;
    is_waited_for(scene, &project, &pause)
}

fn a_write_from_another_database_is_waited_for(scene: &Scene) -> Result<()> {
    let project = project(scene)?;
    let head = format!("CREATE TABLE `{}`.made", scene.database.name());
    let sql = format!("{}\nUSE information_schema;\n{};", drop_table(scene), making(scene, &head));
    run_until(scene, &project, "dblock run -- client", &sql, &head)?.kill_everything()?;
    is_waited_for(scene, &project, &head)
}

fn a_live_holders_statement_delays_no_other_lock(scene: &Scene) -> Result<()> {
    let project = project(scene)?;
    let _holder = start(scene, &project, "dblock run --lock one -- client", &drop_table(scene))?;
    project.shell("dblock run --lock another --no-wait -- true").exits(0).map(drop)
}

fn a_first_run_is_waited_for_and_a_query_is_not(scene: &Scene) -> Result<()> {
    scene.make_new()?;
    let project = project(scene)?;
    scene.write("query.sql", format!("{};", slow(scene)))?;
    let mut neighbour = project.shell("exec client < query.sql").start()?;
    neighbour.until("the query", |_| is_running(scene))?;
    start(scene, &project, "dblock run --no-wait -- client", "")?.kill_everything()?;
    is_waited_for(scene, &project, MAKING)?;
    ensure!(is_running(scene)?, "the neighbour's query was ended");
    Ok(())
}

/// A bare client stands for a run that is killed before dblock has seen that table.
fn a_first_run_that_has_just_made_a_table_is_waited_for(scene: &Scene) -> Result<()> {
    scene.make_new()?;
    let project = project(scene)?;
    let client = start(scene, &project, "exec client", "CREATE TABLE first (n int);")?;
    send(client.pid(), SIGKILL)?;
    is_waited_for(scene, &project, MAKING)
}

/// MariaDB takes a table's age from its file, which a test cannot set back.
fn a_writer_in_an_older_schema_delays_no_first_run(scene: &Scene) -> Result<()> {
    scene.make_new()?;
    let project = project(scene)?;
    let old_table = "SET timestamp = UNIX_TIMESTAMP() - 25 * 3600; CREATE TABLE old (n int); \
                     SET timestamp = DEFAULT;";
    let _neighbour = start(scene, &project, "exec client", old_table)?;
    project.shell("dblock run --no-wait -- true").exits(0).map(drop)
}
