//! Untagged work that reaches the server in other ways than a direct TCP connection, and dead work
//! that waiting would not mend.

use anyhow::{Context, Result, ensure};
use dblock_conformance::servers::Family;
use nix::sys::signal::Signal::{SIGKILL, SIGSTOP, SIGTERM};

use super::ledger::{FirstCall, Ledger};
use super::matrix::{finish_bystander, start_bystander};
use super::project::Project;
use super::statement::{running, until_known};
use super::tools::{alembic, write_client};
use crate::harness::{Run, Scene, descendants, send, until};

cases! {
    &["postgres18", "mariadb", "mysql9"] =>
        through_address_translation_it_is_waited_for,
        through_a_unix_socket_it_is_waited_for,
        a_busy_bystander_is_waited_for_and_not_ended,
        a_failed_run_leaves_no_row_in_stock_liquibases_way,
        advice_to_force_names_the_dead_holder_of_a_slot,
        a_vanished_machines_transaction_is_ended,
        another_account_waits_for_what_it_cannot_see;
    &["postgres18"] => a_session_whose_login_is_slow_is_ended;
    &["pgbouncer-transaction"] => a_pipeline_is_waited_for_to_its_end;
    &["mariadb", "mysql9"] =>
        alembic_killed_in_an_alter_succeeds_at_the_next_deploy,
        a_session_that_follows_brief_ones_is_ended,
        a_lost_run_ends_its_statement_with_no_successor;
}

/// `bin/client` runs the statement of the ledger, under a name of its own.
fn project<'a>(scene: &'a Scene, ledger: &Ledger, options: &str) -> Result<Project<'a>> {
    scene.write("change.sql", format!("{};", ledger.call()))?;
    write_client(scene, "client", &format!("{options} < change.sql"))?;
    Ok(Project::new(scene, &[])?.env("DBLOCK_URL", scene.database.url()).env("PGAPPNAME", "mine"))
}

fn is_waited_for(scene: &Scene, ledger: &Ledger, project: &Project) -> Result<()> {
    let mut holder = project.shell("dblock run -- client").start()?;
    ledger.until_called_by(&mut holder)?;
    let bystander = start_bystander(scene, project, ledger)?;
    send(holder.pid(), SIGTERM)?;
    holder.exits(143)?.says("the next holder of lock \"changelog\" will wait")?;
    project.shell("dblock run --no-wait -- client").exits(75)?.says("is in a statement")?;
    ensure!(ledger.judge(project.shell("dblock run -- client").start()?)? == FirstCall::Committed);
    finish_bystander(scene, bystander, ledger)
}

fn through_address_translation_it_is_waited_for(scene: &Scene) -> Result<()> {
    let (ledger, (relay, url)) = (Ledger::create(scene)?, scene.relay()?);
    let port = scene.database.address().context("no address")?.port().to_string();
    let project = project(scene, &ledger, "")?.env("DBLOCK_URL", url);
    let launcher = scene.read("bin/client").replace(&port, &relay.port().to_string());
    super::project::write_program(scene, "bin/client", &launcher)?;
    is_waited_for(scene, &ledger, &project)
}

fn through_a_unix_socket_it_is_waited_for(scene: &Scene) -> Result<()> {
    let (ledger, socket) = (Ledger::create(scene)?, scene.server.socket().context("no socket")?);
    let options = match scene.family {
        Family::Postgres => format!("-d '{}?host={}'", scene.database.url(), socket.display()),
        _ => format!("--protocol=socket -h localhost -S '{}'", socket.display()),
    };
    let project = project(scene, &ledger, &options)?;
    let launcher =
        scene.read("bin/client").replacen(&format!("'{}' ", scene.database.url()), "", 1);
    super::project::write_program(scene, "bin/client", &launcher)?;
    is_waited_for(scene, &ledger, &project)
}

fn a_pipeline_is_waited_for_to_its_end(scene: &Scene) -> Result<()> {
    let ledger = Ledger::create(scene)?;
    let project = project(scene, &ledger, "")?;
    // The server has both statements, and each is a transaction of its own.
    let (first, call) = ("SELECT pg_advisory_xact_lock(8)", ledger.call());
    let pipeline = format!("\\startpipeline\n{first};\n\\syncpipeline\n{call};\n\\endpipeline\n");
    scene.write("pipeline.sql", pipeline)?;
    write_client(scene, "psql", "")?;
    let mut gate = project.shell("exec psql").start()?;
    gate.tell(&format!("BEGIN; {first};"))?;
    let is_at = |state: &str| {
        Ok(scene.sql(&format!("{} LIKE '{first}%' AND {state}", running(scene)))? == "1")
    };
    until("the gate", || is_at("state = 'idle in transaction'"))?;
    let mut holder = project.shell("dblock run -- psql < pipeline.sql").start()?;
    holder.until("the pipeline", |_| is_at("wait_event = 'advisory'"))?;
    holder.kill_everything()?;
    project.shell("dblock run --no-wait -- client").exits(75)?;
    gate.tell("COMMIT;")?;
    ledger.until_called_by(&mut gate)?;
    ensure!(ledger.judge(project.shell("dblock run -- client").start()?)? == FirstCall::Committed);
    Ok(())
}

fn start_known(scene: &Scene, ledger: &Ledger, project: &Project) -> Result<Run> {
    let mut holder = project.shell("dblock run -- client").start()?;
    ledger.until_called_by(&mut holder)?;
    until_known(scene, &mut holder)?;
    Ok(holder)
}

/// As a cold JVM's is.
fn a_session_whose_login_is_slow_is_ended(scene: &Scene) -> Result<()> {
    let ledger = Ledger::create(scene)?;
    let project = project(scene, &ledger, "")?;
    let slowly = "dblock run -- env PGAPPNAME=mine PGOPTIONS=--post_auth_delay=3 client";
    let mut holder = project.shell(slowly).start()?;
    ledger.until_called_by(&mut holder)?;
    until_known(scene, &mut holder)?;
    holder.kill_everything()?;
    ensure!(ledger.judge(project.shell("dblock run -- client").start()?)? == FirstCall::Undone);
    Ok(())
}

fn a_busy_bystander_is_waited_for_and_not_ended(scene: &Scene) -> Result<()> {
    let ledger = Ledger::create(scene)?;
    let project = project(scene, &ledger, "")?;
    let holder = start_known(scene, &ledger, &project)?;
    let (first, mut second) =
        (start_bystander(scene, &project, &ledger)?, project.shell("exec bystander").start()?);
    // It waits for the first one's transaction.
    let (table, sessions) = (ledger.table("neighbours"), running(scene));
    second.tell(&format!("ALTER TABLE {table} ADD later int;"))?;
    until("the ALTER", || Ok(scene.sql(&format!("{sessions} LIKE 'ALTER%'"))? == "1"))?;
    holder.kill_everything()?;
    let mut successor = project.shell("dblock run -- client").start()?;
    successor.has_said("is in a statement")?;
    finish_bystander(scene, first, &ledger)?;
    second.end(0)?;
    ensure!(ledger.judge(successor)? == FirstCall::Undone);
    Ok(())
}

/// To the server, a frozen client is one whose machine has vanished: its socket stays open.
fn a_vanished_machines_transaction_is_ended(scene: &Scene) -> Result<()> {
    let ledger = Ledger::create(scene)?;
    let (project, table) = (project(scene, &ledger, "")?, ledger.table("neighbours"));
    write_client(scene, "session", "")?;
    let mut holder = project.shell("dblock run --heartbeat-timeout 6s -- session").start()?;
    holder.tell(&format!("BEGIN; INSERT INTO {table} VALUES (1); SELECT 'open';"))?;
    holder.has_said("open")?;
    until_known(scene, &mut holder)?;
    let machine = [descendants(holder.pid()), vec![holder.pid()]].concat();
    machine.iter().rev().try_for_each(|&pid| send(pid, SIGSTOP))?;
    scene.write("change.sql", format!("ALTER TABLE {table} ADD later int;"))?;
    let next = project.shell("dblock run --max-hold 20s -- client").exits(0);
    machine.iter().for_each(|&pid| drop(send(pid, SIGKILL)));
    next?.says("ended its database session").map(drop)
}

fn alembic_killed_in_an_alter_succeeds_at_the_next_deploy(scene: &Scene) -> Result<()> {
    scene.sql(
        "CREATE TABLE orders AS SELECT a.id + b.id AS n \
               FROM information_schema.collations a, information_schema.collations b",
    )?;
    let alter = |size| {
        let column = format!("digest CHAR(64) AS (SHA2(REPEAT(n, {size}), 256)) STORED");
        alembic(scene, &format!("ALTER TABLE orders ADD COLUMN {column}"))
    };
    let deploy = "dblock run -- alembic upgrade head";
    let mut first = alter(1_000_000)?.shell(deploy).start()?;
    let altering = format!("{} LIKE 'ALTER%'", running(scene));
    first.until("the ALTER", |_| Ok(scene.sql(&altering)? == "1"))?;
    until_known(scene, &mut first)?;
    first.kill_everything()?;
    alter(1)?.shell(deploy).exits(0)?.says("ended its database session")?;
    assert_eq!(scene.sql("SELECT version_num FROM alembic_version")?, "1");
    scene.sql("SELECT digest FROM orders LIMIT 1").map(drop)
}

fn a_lost_run_ends_its_statement_with_no_successor(scene: &Scene) -> Result<()> {
    let ledger = Ledger::create(scene)?;
    let holder = start_known(scene, &ledger, &project(scene, &ledger, "")?)?;
    scene
        .sql(&format!("KILL {}", scene.holders()?[0]["session"].as_str().context("no session")?))?;
    holder.exits(74)?;
    ensure!(!ledger.is_called()?);
    Ok(())
}

fn another_account_waits_for_what_it_cannot_see(scene: &Scene) -> Result<()> {
    let ledger = Ledger::create(scene)?;
    let project = project(scene, &ledger, "")?;
    start_known(scene, &ledger, &project)?.kill_everything()?;
    let (url, name) = scene.stranger()?;
    if scene.family == Family::Postgres {
        scene.admin_sql(&format!("GRANT USAGE ON SCHEMA dblock TO {name}"))?;
    } else {
        scene.admin_sql(&format!("GRANT ALL ON {}.* TO {name}", scene.database.name()))?;
    }
    scene.admin_sql(&format!("GRANT ALL ON {} TO {name}", scene.own_table("dblock_locks")))?;
    scene
        .run("--wait 1s", "true")
        .env("DBLOCK_URL", url)
        .exits(75)?
        .says("sessions of the failed run")?;
    ensure!(ledger.is_called()?);
    ledger.judge(project.shell("dblock run -- client").start()?).map(drop)
}

fn a_session_that_follows_brief_ones_is_ended(scene: &Scene) -> Result<()> {
    let ledger = Ledger::create(scene)?;
    let project = project(scene, &ledger, "")?;
    write_client(scene, "brief", "-e 'DO SLEEP(0.01)'")?;
    let script = "dblock run -- sh -c 'for i in $(seq 60); do brief; done; client'";
    let mut holder = project.shell(script).start()?;
    ledger.until_called_by(&mut holder)?;
    until_known(scene, &mut holder)?;
    holder.kill_everything()?;
    ensure!(ledger.judge(project.shell("dblock run -- client").start()?)? == FirstCall::Undone);
    Ok(())
}

/// The neighbour is in a statement that began during `run`, which then fails.
fn fail_beside_a_neighbour(scene: &Scene, ledger: &Ledger, run: Run) -> Result<Run> {
    let mut neighbour = project(scene, ledger, "")?.shell("client").start()?;
    ledger.until_called_by(&mut neighbour)?;
    run.end(1)?.says("will wait")?;
    Ok(neighbour)
}

fn a_failed_run_leaves_no_row_in_stock_liquibases_way(scene: &Scene) -> Result<()> {
    let ledger = Ledger::create(scene)?;
    scene.create_liquibases_table()?;
    let run = scene.run("", "echo; cat; false").holding()?;
    let _neighbour = fail_beside_a_neighbour(scene, &ledger, run)?;
    assert_eq!(scene.sql("SELECT count(*) FROM DATABASECHANGELOGLOCK WHERE LOCKED")?, "0");
    scene.run("--no-wait", "true").exits(75)?;
    ledger.judge(scene.run("", "true").start()?)?;
    assert_eq!(scene.sql("SELECT count(LOCKEDBY) FROM DATABASECHANGELOGLOCK")?, "0");
    Ok(())
}

fn advice_to_force_names_the_dead_holder_of_a_slot(scene: &Scene) -> Result<()> {
    let (ledger, slots) = (Ledger::create(scene)?, "--lock s --slots 2");
    let (healthy, run) = (scene.holder(slots)?, scene.run(slots, "echo; cat; false").holding()?);
    let _neighbour = fail_beside_a_neighbour(scene, &ledger, run)?;
    let errors = scene.run(&format!("{slots} --no-wait"), "true").exits(75)?.errors;
    let advice = errors.split("`dblock ").last().and_then(|rest| rest.split('`').next());
    scene.dblock(advice.context("no advice")?).exits(0)?;
    scene.run(&format!("{slots} --no-wait"), "true").exits(0)?;
    healthy.end(0).map(drop)
}
