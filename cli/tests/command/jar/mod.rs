//! The jar, inside real Liquibase.

mod bounds;
mod commands;
mod every_server;
mod frameworks;
mod healthy;
mod others;
mod pool;
mod recovery;
mod rows;
mod service;
mod sqlite;
mod stock;
mod waiting;
mod wrapped;

use anyhow::{Context, Result};
use dblock_conformance::servers::{Family, Server};
use serde_json::{Value, json};

use self::service::login;
use crate::harness::{Call, Case, Scene, until};

/// One server for each JDBC driver that can run here.
const DRIVERS: &[&str] = &["postgres18", "mysql9", "mariadb"];

const POOLERS: &[&str] = &["pgbouncer-transaction", "pgbouncer-session"];

const UPDATE: &str = "update changelogFile=changelog.json";
/// For the changelog of a [`Work`](crate::liquibase::Work).
const UPDATE_SQL: &str = "update changelogFile=changelog.sql";
/// With [`is_kept`] and [`is_soon_free`].
const SHORT_TIMEOUT: &str = "lockservice.heartbeat.timeout=5";

pub fn cases() -> Vec<Case> {
    let modules = [
        every_server::cases(),
        frameworks::cases(),
        recovery::cases(),
        healthy::cases(),
        others::cases(),
        rows::cases(),
        sqlite::cases(),
        waiting::cases(),
        pool::cases(),
        stock::cases(),
        commands::cases(),
        wrapped::cases(),
        bounds::cases(),
    ];
    modules.into_iter().flatten().collect()
}

/// Writes a changelog that creates `dblock_applied`, makes `changes`, and then inserts one row.
fn changelog(scene: &Scene, changes: &[Value]) -> Result<()> {
    let column = json!([{"column": {"name": "n", "type": "int", "valueNumeric": 1}}]);
    let create = json!({"createTable": {"tableName": "dblock_applied", "columns": column}});
    let insert = json!({"insert": {"tableName": "dblock_applied", "columns": column}});
    let mut changesets = Vec::new();
    for (id, change) in [&[create], changes, &[insert]].concat().into_iter().enumerate() {
        changesets.push(json!({"changeSet": {"id": id, "author": "test", "changes": [change]}}));
    }
    scene.write("changelog.json", json!({"databaseChangeLog": changesets}).to_string())
}

/// A change that pauses in Java code until the test calls [`finish`].
fn pause() -> Value {
    json!({"customChange": {"class": "dblock.liquibase.rig.JavaChange"}})
}

/// The same, with these properties of `JavaChange.java`.
fn pause_with(properties: &[(&str, &str)]) -> Value {
    let mut change = pause();
    let params =
        properties.iter().map(|(name, value)| json!({"param": {"name": name, "value": value}}));
    change["customChange"]["params"] = params.collect();
    change
}

/// Has the changelog's second changeset run in no transaction.
fn without_transaction(scene: &Scene) -> Result<()> {
    let mut log: Value = serde_json::from_str(&scene.read("changelog.json"))?;
    log["databaseChangeLog"][1]["changeSet"]["runInTransaction"] = json!(false);
    scene.write("changelog.json", log.to_string())
}

/// Only a holder that outlasts the timeout makes the wait fail.
fn is_kept(scene: &Scene) -> Result<()> {
    wait(scene, 7).exits(75).map(drop)
}

/// The limit is under the default timeout, and leaves room for a slow machine.
fn is_soon_free(scene: &Scene) -> Result<()> {
    wait(scene, 15).exits(0).map(drop)
}

fn wait(scene: &Scene, seconds: u32) -> Call {
    let strategy = if scene.server.name() == "galera" { "table --heartbeat" } else { "session" };
    scene.run(&format!("--wait {seconds}s --heartbeat-timeout 5s --strategy {strategy}"), "true")
}

/// Runs a case on each URL with several hosts that the scene's driver has, and beside MariaDB on Galera.
fn with_several_hosts(scene: &Scene, case: fn(&Scene, String) -> Result<()>) -> Result<()> {
    let modes = if scene.family == Family::MySql {
        ["", "loadbalance:"]
    } else {
        ["sequential:", "galera"]
    };
    for mode in modes {
        let galera =
            (mode == "galera").then(|| scene.runtime.block_on(Server::start(mode))).transpose()?;
        let scene = &Scene::new(scene.runtime, galera.as_ref().unwrap_or(scene.server))?;
        let (url, host) =
            (login(scene)[0].clone(), scene.database.address().context("no address")?);
        let several = url.replace(&format!("//{host}"), &format!("{mode}//{host},{host}"));
        case(scene, if galera.is_some() { url } else { several }).context(mode)?;
    }
    Ok(())
}

fn sql(statement: &str) -> Value {
    json!({"sql": {"sql": statement, "splitStatements": false}})
}

/// A query for the session of the holder's canary.
fn find_canary(scene: &Scene) -> Result<String> {
    let row = scene.locked_by()?;
    let run = row.split(':').nth(2).context("no stamp")?;
    Ok(format!("SELECT IS_USED_LOCK('dblock-{run}.canary')"))
}

fn starts(scene: &Scene) -> usize {
    scene.read("started").lines().count()
}

fn until_started(scene: &Scene, times: usize) -> Result<()> {
    until("the changeset to start", || Ok(starts(scene) == times))
}

fn finish(scene: &Scene) -> Result<()> {
    scene.write("finish", "")
}

fn applied(scene: &Scene) -> Result<String> {
    scene.sql("SELECT count(*) FROM dblock_applied")
}

fn assert_free(scene: &Scene) -> Result<()> {
    assert_eq!((scene.locked_by()?, scene.holders()?), Default::default());
    Ok(())
}
