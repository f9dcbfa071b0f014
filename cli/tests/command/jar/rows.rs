//! The jar clears every kind of row that a dead command leaves, once its statements are over.

use anyhow::Result;
use dblock_conformance::servers::{Server, java};
use nix::sys::signal::Signal::SIGSTOP;

use super::service::{login, service};
use super::{SHORT_TIMEOUT, assert_free, is_kept};
use crate::harness::{Call, NETWORK, POSTGRES, Scene, send, until};
use crate::liquibase::Work;

const SERVERS: &[&str] = &["postgres18", "mariadb", "pgbouncer-transaction"];

cases! {
    SERVERS =>
        a_heartbeat_is_watched_until_it_stands_still,
        a_dead_runs_untagged_statement_is_over_first;
    NETWORK => a_failed_runs_unlocked_row_counts;
    POSTGRES =>
        after_a_restart_the_old_holders_timeout_is_waited_out,
        the_jar_takes_the_commands_keys;
    &["pgbouncer-transaction"] => release_locks_tells_a_live_pooled_holder_from_a_dead_one;
}

fn a_heartbeat_is_watched_until_it_stands_still(scene: &Scene) -> Result<()> {
    let mut jar = service(scene).set(SHORT_TIMEOUT).start()?;
    let holder =
        scene.holder("--owner beats --strategy table --heartbeat --heartbeat-timeout 5s")?;
    jar.waits("lock", "beats (pid")?;
    is_kept(scene)?;
    assert!(scene.locked_by()?.starts_with("beats#"));
    holder.kill_everything()?;
    jar.answer()?;
    jar.run.has_said("took over the changelog lock from a dead run: beats (pid")
}

/// Work that has no tag, and that dblock cannot follow through a relay.
fn untagged_work(scene: &Scene, script: &str, port: u16) -> Result<Call> {
    let url = super::service::url_of(scene, &scene.database.on_port(port));
    let [_, user, password] = login(scene);
    let run = scene.run("", script).args(["java"]).args(java::program("Jdbc", &[])?);
    Ok(run.args([url, user, password, "CALL slow_change()".to_owned()]))
}

/// With no table of Liquibase's, the row is in dblock's own.
fn a_dead_runs_untagged_statement_is_over_first(scene: &Scene) -> Result<()> {
    for has_table in [false, true] {
        let scene = &Scene::new(scene.runtime, scene.server)?;
        let (work, (relay, _)) = (Work::set_up(scene)?, scene.relay()?);
        if has_table {
            scene.create_liquibases_table()?;
        }
        let mut jar = service(scene).start()?;
        work.started_by(untagged_work(scene, "java \"$@\"", relay.port())?, 1)?
            .kill_everything()?;
        until("the row to go stale", || Ok(scene.holders()?[0]["state"] == "stale"))?;
        jar.tell("lock")?;
        let session = scene.sql("SELECT n FROM started")?;
        jar.run.has_said(&format!(
            "session {session} is in a statement that may be the failed run's"
        ))?;
        scene.run("--wait 1s", "true").exits(75)?;
        assert!(!jar.run.errors().contains("holding the changelog lock"));
        work.finish()?;
        jar.answer()?;
        assert_eq!(work.count("applied")?, 1);
        jar.ask("unlock")?;
        assert_free(scene)?;
    }
    Ok(())
}

fn a_failed_runs_unlocked_row_counts(scene: &Scene) -> Result<()> {
    let (work, (relay, _)) = (Work::set_up(scene)?, scene.relay()?);
    scene.create_liquibases_table()?;
    let mut jar = service(scene).start()?;
    let script = "java \"$@\" & cat > /dev/null; exit 3";
    work.started_by(untagged_work(scene, script, relay.port())?, 1)?.end(3)?;
    assert!(scene.locked_by()?.contains(" unlocked"));
    jar.tell("lock")?;
    jar.run.has_said("is in a statement that may be the failed run's")?;
    work.finish()?;
    jar.answer().map(drop)
}

fn after_a_restart_the_old_holders_timeout_is_waited_out(scene: &Scene) -> Result<()> {
    let server = scene.runtime.block_on(Server::start(scene.server.name()))?;
    let scene = &Scene::new(scene.runtime, &server)?;
    scene.create_liquibases_table()?;
    let holder = scene.holder("--heartbeat-timeout 10m")?;
    send(holder.keeper()?, SIGSTOP)?;
    scene.runtime.block_on(server.restart(dblock_conformance::servers::Stop::Clean))?;
    let mut jar = service(scene).set("changelogLockWaitTimeInMinutes=0").start()?;
    jar.tell("lock")?;
    jar.fails("the server has restarted or failed over")?;
    holder.kill_everything()
}

fn the_jar_takes_the_commands_keys(scene: &Scene) -> Result<()> {
    let keys = "SELECT string_agg(concat_ws(' ', classid, objid, mode), ', ' ORDER BY objid) FROM pg_locks \
                WHERE objsubid = 2 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    for path in ["", "?currentSchema=later,public"] {
        let url = login(scene)[0].clone() + path;
        let [_, user, password] = login(scene);
        let run = scene.run(&format!("--url {url} --user {user}"), crate::harness::HOLD);
        let command = run.env("DBLOCK_PASSWORD", password).holding()?;
        let commands = scene.sql(keys)?;
        assert_eq!(commands.split(',').count(), 3, "{commands}");
        command.end(0)?;
        let mut jar = service(scene).url(url).start()?;
        jar.ask("lock")?;
        assert_eq!(scene.sql(keys)?, commands);
        jar.ask("unlock")?;
    }
    let mut jar = service(scene).start()?;
    jar.ask("lock")?;
    scene.sql(&format!("CREATE SCHEMA {}", scene.database.user()))?;
    scene.run("--no-wait", "true").exits(75).map(drop)
}

fn release_locks_tells_a_live_pooled_holder_from_a_dead_one(scene: &Scene) -> Result<()> {
    let start = || service(scene).set(SHORT_TIMEOUT).start();
    let (mut holder, mut other) = (start()?, start()?);
    holder.ask("lock")?;
    other.tell("releaseLocks")?;
    other.fails(&format!("(pid {})", holder.run.pid()))?;
    holder.kill()?;
    other.ask("releaseLocks")?;
    assert_free(scene)
}
