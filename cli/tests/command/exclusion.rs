//! The main job: one at a time, whatever happens to the holder.

use anyhow::{Context, Result};
use dblock_conformance::servers::REQUIRED;
use nix::sys::signal::Signal::SIGKILL;

use crate::harness::{NETWORK, Scene, is_alive, send, until};

cases! {
    REQUIRED => eight_runs_take_turns_though_one_is_killed;
    &["postgres15", "postgres18", "mariadb", "mysql8", "mysql9", "pgbouncer-transaction"] =>
        a_holder_that_is_cut_off_exits_before_its_successor_starts;
    NETWORK =>
        a_holder_whose_connection_closes_kills_at_once,
        a_lost_lock_is_never_reported_as_success,
        a_waiter_reconnects;
}

/// The file lock lasts until every process of the script is dead, so it shows any overlap.
const TURN: &str = "
    exec 9>> guard; flock -n 9 || echo overlap >> log
    if mkdir first 2> /dev/null; then echo $$; sleep 600; fi
    sleep 0.02; echo done >> log";

fn eight_runs_take_turns_though_one_is_killed(scene: &Scene) -> Result<()> {
    let mut runs = (0..8).map(|_| scene.run("", TURN).start()).collect::<Result<Vec<_>>>()?;
    for run in &mut runs {
        run.until("its turn or its wait", |run| {
            Ok(!run.output().is_empty() || run.errors().contains("waiting for"))
        })?;
    }
    until("a first holder", || Ok(runs.iter().any(|run| !run.output().is_empty())))?;
    let first = runs.iter().position(|run| !run.output().is_empty()).context("no holder")?;
    send(runs[first].pid(), SIGKILL)?;
    for (index, run) in runs.into_iter().enumerate() {
        let ended = run.exits(if index == first { -9 } else { 0 })?;
        assert!(index == first || !ended.errors.contains("warning"), "{}", ended.errors);
    }
    assert_eq!(scene.read("log"), "done\n".repeat(7));
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn a_holder_that_is_cut_off_exits_before_its_successor_starts(scene: &Scene) -> Result<()> {
    let (relay, url) = scene.relay()?;
    // dblock's own processes inherit this file lock too.
    let holder = scene.shell(
        "exec 9> guard; flock 9; exec dblock run --heartbeat-timeout 3s -- \
         sh -c 'trap \"echo asked\" TERM; echo $$; while :; do sleep 1; done'",
    );
    let holder = holder.env("DBLOCK_URL", url).holding()?;
    let successor = scene.waiter("", "flock -n guard true")?;
    relay.silence();
    holder.exits(74)?.prints("asked")?.says("lock \"changelog\" was lost")?;
    successor.exits(0).map(drop)
}

fn a_holder_whose_connection_closes_kills_at_once(scene: &Scene) -> Result<()> {
    let (relay, url) = scene.relay()?;
    let script = "trap 'echo asked' TERM; sleep 600 & echo $!; wait";
    let holder = scene.run("", script).env("DBLOCK_URL", url).holding()?;
    let grandchild = holder.command()?;
    relay.cut();
    let ended = holder.exits(74)?.says("lock \"changelog\" was lost")?;
    assert!(!ended.output.contains("asked") && !is_alive(grandchild));
    Ok(())
}

fn a_lost_lock_is_never_reported_as_success(scene: &Scene) -> Result<()> {
    let (relay, url) = scene.relay()?;
    let holder = scene.run("--heartbeat-timeout 3s", "trap 'exit 0' TERM; echo $$; sleep 600");
    let holder = holder.env("DBLOCK_URL", url).holding()?;
    relay.silence();
    holder.exits(74)?.says("was lost").map(drop)
}

fn a_waiter_reconnects(scene: &Scene) -> Result<()> {
    let (holder, (relay, url)) = (scene.holder("")?, scene.relay()?);
    let mut waiter = scene.run("-v", "echo ran").env("DBLOCK_URL", url).start()?;
    waiter.has_said("waiting for")?;
    relay.cut();
    waiter.has_said("trying again")?;
    holder.end(0)?;
    waiter.exits(0)?.prints("ran").map(drop)
}
