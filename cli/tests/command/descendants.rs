//! No descendant of a stopped COMMAND runs beside the next holder, wherever it has moved.

use anyhow::{Context, Result};
use nix::sys::signal::Signal::{SIGKILL, SIGSTOP, SIGTERM};
use procfs::process::Process;

use crate::harness::{EACH_KIND, POSTGRES, Run, SQLITE, Scene};
use crate::harness::{descendants, is_alive, is_stopped, send, until};

cases! {
    SQLITE =>
        none_survives_a_term,
        none_survives_the_supervisor,
        none_survives_the_keeper,
        none_survives_the_reaper,
        none_survives_a_failure,
        none_survives_the_limit,
        what_a_success_has_detached_is_left_alone,
        a_failed_scripts_logger_writes_its_last_line,
        a_signal_to_the_parent_reaches_dblock,
        a_stopped_reaper_holds_nothing_up,
        a_nested_run_still_clears_its_row;
    POSTGRES => none_survives_a_loss;
    EACH_KIND => none_survives_all_that_is_called_dblock, the_lock_outlasts_the_keeper;
}

/// Each way out of the group has a shared lock on `guard` for as long as it lives.
const ESCAPES: &str = r#"
    stay='flock -s guard sh -c "touch $0; exec sleep 600"'
    timeout 600 sh -c "$stay" a &
    setsid sh -c "$stay" b &
    bash -c 'set -m; sh -c "$0" c & wait' "$stay" &
    (setsid sh -c "$stay" d &)
    until [ -e a ] && [ -e b ] && [ -e c ] && [ -e d ]; do sleep 0.01; done
    echo $$; read -r line; exit 3"#;

const NONE_IS_LEFT: &str = "flock -n guard true";

fn check(scene: &Scene, options: &str, stop: impl FnOnce(Run) -> Result<()>) -> Result<()> {
    let holder = scene.run(options, ESCAPES).holding()?;
    scene.shell(NONE_IS_LEFT).exits(1)?;
    let successor = scene.waiter("", NONE_IS_LEFT)?;
    stop(holder)?;
    successor.exits(0).map(drop)
}

fn none_survives_a_term(scene: &Scene) -> Result<()> {
    check(scene, "", |run| send(run.pid(), SIGTERM).and(run.exits(143)).map(drop))
}

fn none_survives_the_supervisor(scene: &Scene) -> Result<()> {
    check(scene, "", |run| send(run.pid(), SIGKILL))
}

fn none_survives_the_keeper(scene: &Scene) -> Result<()> {
    check(scene, "", |run| send(run.keeper()?, SIGKILL).and(run.exits(74)).map(drop))
}

fn none_survives_the_reaper(scene: &Scene) -> Result<()> {
    check(scene, "", |run| send(run.reaper()?, SIGKILL).and(run.exits(137)).map(drop))
}

fn none_survives_a_failure(scene: &Scene) -> Result<()> {
    check(scene, "", |run| run.end(3).map(drop))
}

fn none_survives_the_limit(scene: &Scene) -> Result<()> {
    check(scene, "--max-hold 8s", |run| run.exits(124).map(drop))
}

fn none_survives_a_loss(scene: &Scene) -> Result<()> {
    let (relay, url) = scene.relay()?;
    let holder = scene.run("", ESCAPES).env("DBLOCK_URL", url).holding()?;
    relay.cut();
    holder.exits(74)?;
    scene.shell(NONE_IS_LEFT).exits(0).map(drop)
}

/// As by `pkill -9 dblock`.
fn none_survives_all_that_is_called_dblock(scene: &Scene) -> Result<()> {
    check(scene, "", |run| {
        let mut all = Vec::new();
        for pid in descendants(run.pid()).into_iter().chain([run.pid()]) {
            let name = Process::new(pid.as_raw()).and_then(|it| it.stat()).map(|stat| stat.comm);
            all.extend(name.is_ok_and(|name| name.contains("dblock")).then_some(pid));
        }
        assert_eq!(all.len(), 2);
        for signal in [SIGSTOP, SIGKILL] {
            all.iter().try_for_each(|&pid| send(pid, signal))?;
        }
        Ok(())
    })
}

fn the_lock_outlasts_the_keeper(scene: &Scene) -> Result<()> {
    let holder = scene.holder("")?;
    let keeper = holder.keeper()?;
    send(holder.pid(), SIGSTOP)?;
    until("the supervisor to stop", || Ok(is_stopped(holder.pid())))?;
    send(keeper, SIGKILL)?;
    until("the keeper to die", || Ok(!is_alive(keeper)))?;
    scene.run("--wait 1s", "true").exits(75)?;
    drop(holder);
    scene.run("", "true").exits(0).map(drop)
}

fn what_a_success_has_detached_is_left_alone(scene: &Scene) -> Result<()> {
    let wait = "for i in $(seq 1200); do [ -e go ] && exec touch $0; sleep 0.1; done";
    let run = scene.run("", &format!("setsid sh -c '{wait}' command &"));
    run.env("DBLOCK_UNLESS", format!("setsid sh -c '{wait}' check${{DBLOCK_TAG+2}} & false"))
        .exits(0)?;
    scene.run("--no-wait", "touch go").exits(0)?;
    until("them to go on", || Ok(["command", "check", "check2"].iter().all(|it| scene.has(it))))
}

fn a_signal_to_the_parent_reaches_dblock(scene: &Scene) -> Result<()> {
    scene.run("", "kill -TERM $PPID; sleep 600").exits(143).map(drop)
}

fn a_stopped_reaper_holds_nothing_up(scene: &Scene) -> Result<()> {
    scene.run("", "kill -STOP $PPID; exit 3").exits(3).map(drop)
}

fn a_nested_run_still_clears_its_row(scene: &Scene) -> Result<()> {
    let inner = "dblock run --lock b --strategy table -- sh -c 'echo $$; exec sleep 600'; true";
    let outer = scene.run("--lock a", inner).holding()?;
    let command = outer.command().context("the inner COMMAND")?;
    send(outer.pid(), SIGKILL)?;
    scene.run("--lock a --lock b --wait 1m", "true").exits(0)?;
    assert!(!is_alive(command));
    Ok(())
}

fn a_failed_scripts_logger_writes_its_last_line(scene: &Scene) -> Result<()> {
    let script = "exec > >(read -r line; sleep 0.05; echo $line > log); echo the reason; exit 1";
    scene.dblock("run -- bash -c").args([script]).exits(1)?;
    assert_eq!(scene.read("log"), "the reason\n");
    Ok(())
}
