//! A run that was told to stop has not succeeded, whatever COMMAND's exit code.

use anyhow::Result;
use nix::sys::signal::Signal::{self, SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::harness::{Run, SQLITE, Scene, is_alive, send};

cases! {
    SQLITE =>
        a_stopped_run_that_exits_0_is_retried,
        other_signals_do_not_ask_for_a_stop,
        with_no_journal_the_code_stands_and_nothing_is_left_running;
}

/// A run whose COMMAND exits 0 on the signal that it has been sent.
fn signalled(scene: &Scene, options: &str, signal: Signal) -> Result<Run> {
    let script = format!("trap 'exit 0' {}; echo $$; while :; do sleep 0.05; done", signal as i32);
    let run = scene.run(options, &format!("ulimit -c 0; {script}")).holding()?;
    send(run.pid(), signal)?;
    Ok(run)
}

fn a_stopped_run_that_exits_0_is_retried(scene: &Scene) -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        let once = format!("--once {signal}");
        let run = signalled(scene, &once, signal)?;
        run.exits(128 + signal as i32)?.says(&format!("exited 0 after {signal}"))?;
        scene.run(&once, "echo $DBLOCK_PREVIOUS").exits(0)?.prints("failed")?;
    }
    Ok(())
}

fn other_signals_do_not_ask_for_a_stop(scene: &Scene) -> Result<()> {
    for signal in [SIGUSR1, SIGUSR2, SIGALRM] {
        let once = format!("--once {signal}");
        signalled(scene, &once, signal)?.exits(0)?;
        scene.run(&once, "false").exits(0)?.says("skipped")?;
    }
    Ok(())
}

fn with_no_journal_the_code_stands_and_nothing_is_left_running(scene: &Scene) -> Result<()> {
    let script = "trap '' HUP; sleep 600 & trap 'exit 0' HUP; echo $!; wait";
    let run = scene.run("", script).holding()?;
    let leftover = run.command()?;
    send(run.pid(), SIGHUP)?;
    run.exits(0)?;
    assert!(!is_alive(leftover));
    Ok(())
}
