//! COMMAND never outlives the lock, and the lock never ends before COMMAND.

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

use crate::harness::{DBLOCK, EACH_KIND, POSTGRES, SQLITE, Scene};
use crate::harness::{children, is_alive, is_stopped, send, until};

cases! {
    POSTGRES =>
        a_frozen_keeper_is_killed_with_command_before_the_lock_moves_on,
        a_stopped_command_keeps_the_lock,
        a_stopped_supervisor_does_not_save_command_from_a_loss;
    EACH_KIND =>
        killing_the_supervisor_kills_the_group_and_clears_the_row,
        killing_the_keeper_kills_the_group;
    SQLITE =>
        a_failed_run_kills_its_leftovers_before_it_releases,
        a_run_that_succeeds_leaves_its_leftovers_alone,
        killing_both_processes_still_kills_the_program,
        the_keeper_outlasts_a_term_to_every_process,
        killing_a_waiter_leaves_no_process,
        a_stopped_waiter_does_not_sit_on_the_lock,
        a_stopped_supervisor_does_not_keep_the_lock_past_command,
        process_one_reaps_orphans_and_passes_on_term;
}

const STUBBORN: &str = "trap '' TERM; sleep 600 & echo $!; wait";

fn killing_the_supervisor_kills_the_group_and_clears_the_row(scene: &Scene) -> Result<()> {
    let holder = scene.run("", STUBBORN).holding()?;
    let (keeper, grandchild) = (holder.keeper()?, holder.command()?);
    send(holder.pid(), SIGKILL)?;
    until("the keeper to exit", || Ok(!is_alive(keeper)))?;
    assert!(!is_alive(grandchild));
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn killing_the_keeper_kills_the_group(scene: &Scene) -> Result<()> {
    let holder = scene.run("", STUBBORN).holding()?;
    let grandchild = holder.command()?;
    send(holder.keeper()?, SIGKILL)?;
    holder.exits(74)?.says("the process that held it was killed")?;
    assert!(!is_alive(grandchild));
    scene.run("--wait 1m", "true").exits(0).map(drop)
}

fn killing_both_processes_still_kills_the_program(scene: &Scene) -> Result<()> {
    let holder = scene.run("", "echo $$; exec sleep 600").holding()?;
    let (keeper, program) = (holder.keeper()?, holder.command()?);
    send(keeper, SIGSTOP)?;
    send(holder.pid(), SIGKILL)?;
    send(keeper, SIGKILL)?;
    until("the program to die", || Ok(!is_alive(program)))
}

fn a_frozen_keeper_is_killed_with_command_before_the_lock_moves_on(scene: &Scene) -> Result<()> {
    let script = format!("exec 9> guard; flock 9; {STUBBORN}");
    let holder = scene.run("--heartbeat-timeout 3s", &script).holding()?;
    let successor = scene.waiter("", "flock -n guard true")?;
    send(holder.keeper()?, SIGSTOP)?;
    holder.exits(74)?.says("killed or frozen")?;
    successor.exits(0).map(drop)
}

fn a_stopped_command_keeps_the_lock(scene: &Scene) -> Result<()> {
    let holder = scene.holder("--heartbeat-timeout 3s")?;
    let stopped = [holder.command()?, holder.pid()];
    stopped.iter().try_for_each(|&pid| send(pid, SIGSTOP))?;
    scene.run("--wait 4s", "true").exits(75)?;
    assert!(stopped.into_iter().all(is_stopped));
    send(holder.pid(), SIGCONT)?;
    holder.end(0).map(drop)
}

fn a_stopped_supervisor_does_not_save_command_from_a_loss(scene: &Scene) -> Result<()> {
    let (relay, url) = scene.relay()?;
    let holder = scene.run("", STUBBORN).env("DBLOCK_URL", url).holding()?;
    let (keeper, grandchild) = (holder.keeper()?, holder.command()?);
    send(holder.pid(), SIGSTOP)?;
    relay.cut();
    until("the keeper to exit", || Ok(!is_alive(keeper)))?;
    assert!(!is_alive(grandchild));
    send(holder.pid(), SIGCONT)?;
    holder.exits(74)?.says("lock \"changelog\" was lost").map(drop)
}

fn a_failed_run_kills_its_leftovers_before_it_releases(scene: &Scene) -> Result<()> {
    let script = "exec 9> guard; flock 9
        (trap 'touch asked' TERM; echo ready; while :; do sleep 1; done) & read -r line; exit 3";
    let holder = scene.run("--heartbeat-timeout 6s", script).holding()?;
    let successor = scene.waiter("", "flock -n guard true")?;
    holder.end(3)?;
    assert!(scene.has("asked"));
    successor.exits(0).map(drop)
}

fn a_run_that_succeeds_leaves_its_leftovers_alone(scene: &Scene) -> Result<()> {
    let script = "(for i in $(seq 1200); do [ -e go ] && exec touch lived; sleep 0.1; done) &";
    scene.run("", script).exits(0)?;
    // It has not inherited the lock, either.
    scene.run("--no-wait", "touch go").exits(0)?;
    until("the leftover to go on", || Ok(scene.has("lived")))
}

fn the_keeper_outlasts_a_term_to_every_process(scene: &Scene) -> Result<()> {
    let script = "trap 'echo tidying; read -r line; exit 0' TERM; echo $$; sleep 600 & wait";
    let mut holder = scene.run("", script).holding()?;
    [holder.keeper()?, holder.pid()].into_iter().try_for_each(|pid| send(pid, SIGTERM))?;
    holder.has_said("tidying")?;
    scene.run("--no-wait", "true").exits(75)?;
    holder.end(0).map(drop)
}

fn killing_a_waiter_leaves_no_process(scene: &Scene) -> Result<()> {
    let (_holder, waiter) = (scene.holder("")?, scene.waiter("", "true")?);
    let keeper = waiter.keeper()?;
    send(waiter.pid(), SIGKILL)?;
    until("the keeper to exit", || Ok(!is_alive(keeper)))
}

fn a_stopped_waiter_does_not_sit_on_the_lock(scene: &Scene) -> Result<()> {
    let holder = scene.holder("")?;
    let waiter = scene.waiter("--heartbeat-timeout 3s", "touch ran")?;
    let keeper = waiter.keeper()?;
    send(waiter.pid(), SIGSTOP)?;
    holder.end(0)?;
    until("the keeper to exit", || Ok(!is_alive(keeper)))?;
    assert!(scene.holders()?.is_empty());
    send(waiter.pid(), SIGCONT)?;
    waiter.exits(74)?.says("the lock was given up")?;
    assert!(!scene.has("ran"));
    Ok(())
}

fn a_stopped_supervisor_does_not_keep_the_lock_past_command(scene: &Scene) -> Result<()> {
    let script = "exec 9> guard; flock 9; sleep 600 & echo $!; cat";
    let mut holder = scene.run("--heartbeat-timeout 3s", script).holding()?;
    send(holder.pid(), SIGSTOP)?;
    until("the supervisor to stop", || Ok(is_stopped(holder.pid())))?;
    holder.child.stdin.take();
    scene.run("--wait 1m", "flock -n guard true").exits(0)?;
    let keeper = holder.keeper()?;
    until("the keeper to exit", || Ok(!is_alive(keeper)))?;
    send(holder.pid(), SIGCONT)?;
    holder.exits(74)?.says("the lock was given up").map(drop)
}

fn process_one_reaps_orphans_and_passes_on_term(scene: &Scene) -> Result<()> {
    let flags = "-Urp --kill-child --mount-proc";
    scene.require_unshare(flags, "true")?;
    let script = "orphan=$(sh -c 'sleep 0.1 > /dev/null & echo $!')
        while [ -e /proc/$orphan ]; do sleep 0.02; done; echo grandparent $(cut -d ' ' -f 4 /proc/$PPID/stat); sleep 600";
    let url = "sqlite:own.db";
    let unshare = scene.call("unshare").args(flags.split_whitespace());
    let run = unshare.args([DBLOCK, "run", "--url", url, "--", "sh", "-c", script]).holding()?;
    send(*children(run.pid()).first().context("dblock is not running")?, SIGTERM)?;
    run.exits(143)?.prints("grandparent 1\n")?;
    scene.bare("status --url sqlite:own.db").exits(0)?.prints("No lock is held").map(drop)
}
