//! `dblock doctor`.

use anyhow::{Context, Result};
use dblock_conformance::servers::{Family, Server};
use serde_json::Value;

use crate::harness::{EACH_KIND, SQLITE, Scene};

cases! {
    EACH_KIND => it_proves_exclusion_and_changes_nothing;
    &["pgbouncer-transaction"] => it_names_a_pooler;
    &["postgres18", "mariadb", "mysql9"] => it_fails_where_a_run_does;
    &["mariadb"] => an_unsafe_server_gives_69;
    SQLITE => it_shows_settings_that_lead_nowhere, strategy_none_is_unsafe;
}

fn check(report: &Value, subject: &str) -> Result<Value> {
    let mut checks = report["checks"].as_array().into_iter().flatten();
    checks
        .find(|check| check["subject"] == subject)
        .cloned()
        .with_context(|| format!("no {subject} in {report}"))
}

fn it_proves_exclusion_and_changes_nothing(scene: &Scene) -> Result<()> {
    let report = serde_json::from_str(&scene.dblock("doctor --json").exits(0)?.output)?;
    for subject in ["server", "tls", "pooler", "key", "table", "exclusion"] {
        assert_eq!(check(&report, subject)?["verdict"], "ok", "{report}");
    }
    assert!(check(&report, "recovery")?["detail"].to_string().contains("frozen"));
    assert_eq!(report["safe"], true);
    assert!(!scene.has_lock_table(), "doctor made a table");

    let holder = scene.holder("")?;
    let text = scene.dblock("doctor").exits(0)?.prints("DBLOCK_URL")?.prints("exclusion")?.output;
    assert!(text.lines().last().is_some_and(|line| line.starts_with("Verdict: ok")), "{text}");
    assert!(!text.contains("heartbeat-rate"), "{text}");
    scene
        .dblock("doctor -v --history")
        .exits(0)?
        .prints("heartbeat-rate")?
        .prints("dblock_runs")?;
    holder.end(0).map(drop)
}

fn it_names_a_pooler(scene: &Scene) -> Result<()> {
    let pooler = |url| {
        let output = scene.bare("doctor --json").env("DBLOCK_URL", url).exits(0)?.output;
        check(&serde_json::from_str(&output)?, "pooler")
    };
    assert_ne!(pooler(scene.database.url())?, pooler(scene.database.direct_url())?);
    Ok(())
}

fn an_unsafe_server_gives_69(scene: &Scene) -> Result<()> {
    let server = scene.runtime.block_on(Server::start("mariadb"))?;
    let replica = Scene::new(scene.runtime, &server)?;
    scene.runtime.block_on(replica.database.admin_sql("SET GLOBAL read_only = 1"))?;
    replica.dblock("doctor --json").exits(69)?.prints("\"safe\": false")?;
    replica.run("--lock a", "touch ran").exits(69)?.says("--allow-unsafe-server")?;
    assert!(!replica.has("ran"));
    replica.run("--lock a --no-report --allow-unsafe-server", "true").exits(0).map(drop)
}

fn it_shows_settings_that_lead_nowhere(scene: &Scene) -> Result<()> {
    scene
        .bare("doctor --wait 7s")
        .exits(78)?
        .says("bad url")?
        .prints("7s")?
        .prints("--wait")
        .map(drop)
}

fn strategy_none_is_unsafe(scene: &Scene) -> Result<()> {
    scene.dblock("doctor --strategy none").exits(69)?.prints("keeps nobody out").map(drop)
}

/// A statement that takes something from the account `$`, and the options of a run that needs it.
const ON_POSTGRES: &[(&str, &str)] = &[
    ("ALTER SCHEMA public OWNER TO CURRENT_USER", ""),
    ("ALTER SCHEMA public OWNER TO CURRENT_USER", "--lock a --token --table-schema public"),
    ("ALTER ROLE $ SET default_transaction_read_only = on", ""),
    ("ALTER DATABASE $ SET default_transaction_read_only = on", "--lock a --strategy lease"),
    ("ALTER DEFAULT PRIVILEGES FOR ROLE $ REVOKE INSERT ON TABLES FROM $", ""),
    ("REVOKE CREATE ON DATABASE $ FROM $", "--lock a --table-schema new --strategy table"),
    (
        "CREATE FUNCTION no() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END'|\
         CREATE EVENT TRIGGER no ON ddl_command_start EXECUTE FUNCTION no()",
        "--lock a",
    ),
    ("TABLE|GRANT SELECT, UPDATE ON DATABASECHANGELOGLOCK TO $", ""),
    ("TABLE|GRANT ALL ON DATABASECHANGELOGLOCK TO $", "--strategy table --heartbeat"),
    ("CREATE TABLE dblock_locks (lock_id text)|GRANT ALL ON dblock_locks TO $", "--lock a"),
];

const ON_MYSQL: &[(&str, &str)] = &[
    ("REVOKE CREATE ON $.* FROM $", ""),
    ("REVOKE INSERT ON $.* FROM $", ""),
    ("REVOKE SELECT ON $.* FROM $", ""),
    ("REVOKE UPDATE ON $.* FROM $", ""),
    ("TABLE|REVOKE UPDATE ON $.* FROM $", ""),
    ("TABLE|REVOKE ALTER ON $.* FROM $", "--strategy table --heartbeat"),
    ("DO 0", "--lock a --table-schema anothers --strategy table"),
    ("DO 0", "--lock a --shared"),
];

fn it_fails_where_a_run_does(scene: &Scene) -> Result<()> {
    const TABLE: &str = "CREATE TABLE DATABASECHANGELOGLOCK \
        (ID INT PRIMARY KEY, LOCKED BOOLEAN, LOCKGRANTED TIMESTAMP NULL, LOCKEDBY VARCHAR(255))";
    let mut cases = if scene.family == Family::Postgres { ON_POSTGRES } else { ON_MYSQL }.to_vec();
    if scene.family == Family::MySql {
        cases.push(("ALTER DATABASE $ READ ONLY = 1", ""));
    }
    for (statements, options) in cases {
        let scene = Scene::new(scene.runtime, scene.server)?;
        for statement in statements.replace('$', scene.database.name()).split('|') {
            scene.admin_sql(if statement == "TABLE" { TABLE } else { statement })?;
        }
        let options = format!("--table DATABASECHANGELOGLOCK {options}");
        let codes = format!(
            "dblock doctor --json {options} > report; a=$?; dblock run {options} -- true; echo $a $?"
        );
        let ended = scene.shell(&codes).exits(0)?;
        let (doctor, run) = ended.output.trim().split_once(' ').context("no codes")?;
        assert!(doctor == run && run != "0", "{statements}: {doctor}, {run}: {}", ended.errors);
        let report = scene.read("report");
        assert!(report.contains(r#""failed""#) && report.contains(r#""safe": false"#), "{report}");
    }
    // A named lock bears it, and so does its diagnosis.
    let statement = if scene.family == Family::Postgres { ON_POSTGRES } else { ON_MYSQL }[0].0;
    scene.admin_sql(&statement.replace('$', scene.database.name()))?;
    let schema = if scene.family == Family::Postgres { "public" } else { scene.database.name() };
    let options = format!("--lock a --table-schema {schema}");
    scene.run(&options, "true").exits(0)?;
    scene.dblock(&format!("doctor {options}")).exits(0)?.prints("warning").map(drop)
}
