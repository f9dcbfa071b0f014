//! `--max-hold`.

use anyhow::Result;
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use crate::harness::{SQLITE, Scene, is_alive, send, until};

cases! {
    SQLITE =>
        a_run_that_exits_0_on_term_has_still_failed,
        a_stubborn_run_is_killed_before_the_lock_moves_on,
        a_stopped_supervisor_does_not_stop_the_clock,
        nor_does_a_frozen_keeper,
        an_overdue_check_is_no_skip,
        the_wait_does_not_count;
}

fn a_run_that_exits_0_on_term_has_still_failed(scene: &Scene) -> Result<()> {
    let script = "trap 'echo stopping; exit 0' TERM; sleep 600 & wait";
    let ended = scene.run("--once v1 --max-hold 5s", script).exits(124)?.prints("stopping")?;
    ended.says("held for its limit of 5s")?.says("--max-hold")?;
    scene.dblock("history --json").exits(0)?.prints("\"exit_code\": 124")?;
    scene
        .run("--once v1 --max-hold forever", "echo $DBLOCK_PREVIOUS")
        .exits(0)?
        .prints("failed")
        .map(drop)
}

fn a_stubborn_run_is_killed_before_the_lock_moves_on(scene: &Scene) -> Result<()> {
    let run = scene.run("--max-hold 5s", "trap '' TERM; echo $$; exec sleep 600").holding()?;
    let command = run.command()?;
    scene.run("", &format!("! grep -q '^State:.S' /proc/{command}/status")).exits(0)?;
    run.exits(124).map(drop)
}

fn a_stopped_supervisor_does_not_stop_the_clock(scene: &Scene) -> Result<()> {
    let run = scene.holder("--max-hold 5s")?;
    send(run.pid(), SIGSTOP)?;
    scene.run("", "true").exits(0)?;
    assert!(!is_alive(run.command()?));
    send(run.pid(), SIGCONT)?;
    run.exits(124).map(drop)
}

fn the_wait_does_not_count(scene: &Scene) -> Result<()> {
    let holder = scene.holder("")?;
    let waiter = scene.waiter("--max-hold 3s", "true")?;
    scene.run("--wait 3s", "true").exits(75)?;
    holder.end(0)?;
    waiter.exits(0).map(drop)
}

fn nor_does_a_frozen_keeper(scene: &Scene) -> Result<()> {
    let run = scene.holder("--max-hold 5s --strategy table")?;
    send(run.keeper()?, SIGSTOP)?;
    let command = run.command()?;
    until("COMMAND to be killed", || Ok(!is_alive(command)))?;
    run.exits(74).map(drop)
}

fn an_overdue_check_is_no_skip(scene: &Scene) -> Result<()> {
    let check = "test \"$DBLOCK_TAG\" && trap 'exit 0' TERM && { sleep 600 & wait; }";
    let run = scene.run("--max-hold 5s", "true").env("DBLOCK_UNLESS", check);
    run.exits(124)?.does_not_say("skipped").map(drop)
}
