//! `--once`, `--min-interval`, `--history` and `dblock history`.

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::{Value, json};

use crate::harness::{EACH_KIND, HOLD, NETWORK, SQLITE, Scene, send, until};

cases! {
    EACH_KIND =>
        of_a_fleet_one_runs_and_all_exit_0,
        each_way_of_ending_is_recorded_and_told_to_the_next,
        the_history_has_every_field_and_no_argument,
        a_long_journal_is_read_in_part;
    NETWORK => a_run_that_lost_the_lock_has_died;
    SQLITE =>
        a_minimum_interval_skips_quietly,
        a_run_that_never_reaches_command_is_not_recorded,
        a_nested_run_inherits_neither_the_past_nor_the_rule,
        a_mix_with_no_meaning_is_refused;
}

const PREVIOUS: &str = "echo $DBLOCK_PREVIOUS";

fn history(scene: &Scene, options: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&scene.dblock(&format!("history --json {options}")).exits(0)?.output)?)
}

fn of_a_fleet_one_runs_and_all_exit_0(scene: &Scene) -> Result<()> {
    let first = scene.holder("--once v1 --owner first")?;
    let fleet =
        (0..6).map(|_| scene.waiter("--once v1", "touch ran")).collect::<Result<Vec<_>>>()?;
    first.end(0)?;
    for instance in fleet {
        instance
            .exits(0)?
            .says("skipped: a run of lock \"changelog\" with the id \"v1\" has succeeded")?
            .says("by first")?;
    }
    assert!(!scene.has("ran") && history(scene, "")?.len() == 1);
    scene.run("--once v2", "touch ran").exits(0)?;
    assert!(scene.has("ran") && scene.holders()?.is_empty());
    let run_id = history(scene, "")?[0]["tag"].as_str().context("no tag")?.replace("dblock-", "");
    let journal = scene.own_table("dblock_runs");
    scene.sql(&format!("UPDATE {journal} SET once_hash = NULL WHERE run_id = '{run_id}'"))?;
    scene.run("--once v2", PREVIOUS).exits(0)?.prints("succeeded")?;
    Ok(())
}

fn each_way_of_ending_is_recorded_and_told_to_the_next(scene: &Scene) -> Result<()> {
    let start = |previous: &str| {
        let run =
            scene.run("--once v1", &format!("{PREVIOUS} > previous; {HOLD}; exit 3")).holding()?;
        assert_eq!(scene.read("previous").trim(), previous);
        assert_eq!(history(scene, "")?[0]["outcome"], "running");
        anyhow::Ok(run)
    };
    let ends_as = |outcome: &str, code: Value| {
        until(outcome, || Ok(history(scene, "")?[0]["outcome"] != "running"))?;
        let run = history(scene, "")?.remove(0);
        assert_eq!((&run["outcome"], &run["exit_code"]), (&json!(outcome), &code));
        assert_eq!(run["ended"].is_null(), outcome == "died");
        anyhow::Ok(())
    };
    start("none")?.end(3)?;
    ends_as("failed", json!(3))?;
    let run = start("failed")?;
    send(run.pid(), SIGKILL)?;
    ends_as("died", json!(null))?;
    let run = start("died")?;
    assert_eq!(run.errors().matches("took over").count(), 1, "{}", run.errors());
    send(run.command()?, SIGKILL)?;
    ends_as("failed", json!(137))?;
    let run = start("failed")?;
    send(run.keeper()?, SIGKILL)?;
    ends_as("died", json!(null))?;
    start("died")?.kill_everything()?;
    ends_as("died", json!(null))?;
    scene.dblock("run --once v1 -- ./missing").exits(127)?;
    ends_as("failed", json!(127))?;
    scene.run("--once v1", PREVIOUS).exits(0)?.prints("failed")?;
    scene.run("--history", PREVIOUS).exits(0)?.prints("succeeded").map(drop)
}

fn a_run_that_lost_the_lock_has_died(scene: &Scene) -> Result<()> {
    let run = scene.holder("--once v1")?;
    scene.dblock("clear --force").exits(0)?;
    run.end(74)?;
    scene.run("--once v1", PREVIOUS).exits(0)?.prints("died").map(drop)
}

fn the_history_has_every_field_and_no_argument(scene: &Scene) -> Result<()> {
    scene.run("--lock b", "true").exits(0)?;
    assert_eq!(history(scene, "")?, [] as [Value; 0]);
    scene.dblock("history").exits(0)?.prints("No run is recorded.")?;
    let tag = scene
        .dblock("run --lock a --once v1 --owner me -- /bin/sh -c")
        .args(["echo $DBLOCK_TAG # hunter2"]);
    let tag = tag.exits(0)?.output;
    for line in
        ["tool --password=/hunter2", "PASSWORD=hunter2", "postgres://app:hunter2@db", "-phunter2"]
    {
        scene.dblock("run --history --").args([line]).exits(127)?.does_not_say("hunter2")?;
    }
    let mut run = history(scene, "--lock a")?.remove(0);
    for name in ["started", "ended"] {
        let time = run.as_object_mut().and_then(|run| run.remove(name)).context(name)?;
        assert!(humantime::parse_rfc3339(time.as_str().context(name)?)?.elapsed()?.as_secs() < 600);
    }
    let rest = json!({
        "lock": "a", "outcome": "succeeded", "owner": "me", "program": "sh", "exit_code": 0,
        "schema": null, "once": "v1", "tag": tag.trim(),
    });
    assert_eq!(run, rest);
    let table = scene.dblock("history").exits(0)?.output;
    let locks = table.lines().filter_map(|line| line.split_whitespace().nth(1)).collect::<Vec<_>>();
    assert_eq!(locks, ["LOCK", "changelog", "changelog", "changelog", "changelog", "a"]);
    assert!(!table.contains("hunter2"), "{table}");
    Ok(())
}

fn a_long_journal_is_read_in_part(scene: &Scene) -> Result<()> {
    scene.run("--once v1", "true").exits(0)?;
    let journal = scene.own_table("dblock_runs");
    for doubling in 0..6 {
        scene.sql(&format!(
            "INSERT INTO {journal} (lock_id, run_number, run_id, lock_name, outcome, started_ms) \
             SELECT lock_id, run_number + {}, run_id, lock_name, 'failed', started_ms FROM {journal}",
            1 << doubling
        ))?;
    }
    let table = scene.dblock("history").exits(0)?.prints("raise --limit")?.output;
    assert_eq!(table.matches("failed").count(), 50);
    assert_eq!((history(scene, "")?.len(), history(scene, "--limit 3")?.len()), (64, 3));
    Ok(())
}

fn a_minimum_interval_skips_quietly(scene: &Scene) -> Result<()> {
    scene.run("--min-interval 1h", "echo ran; false").exits(1)?.prints("ran")?;
    scene.run("--min-interval 1h", "echo ran").exits(0)?.prints("ran")?;
    scene.run("--min-interval 1h", "false").exits(0)?.says("within the minimum interval")?;
    let success = &history(scene, "")?[0];
    let (owner, start) = (success["owner"].as_str(), success["started"].as_str());
    let whose = format!(
        "\"sh\" started by {} at {}",
        owner.context("no owner")?,
        start.context("no start")?
    );
    scene.run("--min-interval 1h", "false").exits(0)?.says(&whose)?;
    assert_eq!(scene.run("--min-interval 1h -q", "false").exits(0)?.errors, "");
    scene.run("--min-interval 0s", "false").exits(1).map(drop)
}

fn a_run_that_never_reaches_command_is_not_recorded(scene: &Scene) -> Result<()> {
    scene.holder("--history")?.kill_everything()?;
    let locked_check = |check: &str| {
        scene
            .run("--once v1", "false")
            .env("DBLOCK_UNLESS", format!("test \"$DBLOCK_TAG\" && {check}"))
    };
    locked_check("true").exits(0)?;
    let mut run = locked_check("echo checking && sleep 600").start()?;
    run.has_said("checking")?;
    send(run.pid(), SIGTERM)?;
    run.exits(143)?;
    assert_eq!(history(scene, "")?.len(), 1);
    scene.run("--once v1", PREVIOUS).exits(0)?.prints("died").map(drop)
}

fn a_nested_run_inherits_neither_the_past_nor_the_rule(scene: &Scene) -> Result<()> {
    let inner = "dblock run --lock inner -- sh -c 'echo ${DBLOCK_PREVIOUS-unset}'";
    let ended = scene.run("--history", &format!("{PREVIOUS}; {inner}")).exits(0)?;
    assert_eq!(ended.output, "none\nunset\n");
    let steps = "for step in 1 2; do dblock run --lock inner -- echo $step; done";
    let outer =
        scene.run("--lock outer", steps).env("DBLOCK_ONCE", "v1").env("DBLOCK_MIN_INTERVAL", "1h");
    assert_eq!(outer.exits(0)?.output, "1\n2\n");
    Ok(())
}

fn a_mix_with_no_meaning_is_refused(scene: &Scene) -> Result<()> {
    scene.make_new()?;
    for options in [
        "--once v1 --lock a --shared",
        "--once v1 --lock a --lock b",
        "--min-interval 1h --lock a --slots 2",
        "--history --no-report",
        "--history --strategy none",
        "--max-hold 1m --strategy none",
        "--max-hold 0s",
        "--once=",
    ] {
        scene.run(options, "true").exits(2)?;
    }
    scene.write("dblock.toml", "once = 1.10")?;
    scene.run("", "true").exits(78)?.says("in quotes")?;
    assert_eq!(scene.sql("SELECT count(*) FROM sqlite_master")?, "0");
    Ok(())
}
