//! `--unless`: check, lock, check again, work.

use anyhow::Result;
use nix::sys::signal::Signal::SIGTERM;

use crate::harness::{HOLD, SQLITE, Scene, send};

cases! {
    SQLITE =>
        with_nothing_to_do_a_run_never_queues,
        of_several_that_queue_only_one_does_the_work,
        when_the_holder_has_finished_the_waiters_check_side_by_side,
        command_follows_a_check_under_the_lock,
        the_check_has_neither_commands_input_nor_its_output,
        a_check_that_crashes_counts_as_not_done,
        a_signal_during_the_check_ends_the_run;
}

fn with_nothing_to_do_a_run_never_queues(scene: &Scene) -> Result<()> {
    let _holder = scene.holder("")?;
    scene.run("--no-wait --unless true", "touch ran").exits(0)?.says("skipped")?;
    assert!(!scene.has("ran"));
    Ok(())
}

fn of_several_that_queue_only_one_does_the_work(scene: &Scene) -> Result<()> {
    scene.write("dblock.toml", "unless = 'test -e log'")?;
    let holder = scene.holder("")?;
    let waiters =
        (0..3).map(|_| scene.waiter("", "echo worked >> log")).collect::<Result<Vec<_>>>()?;
    holder.end(0)?;
    waiters.into_iter().try_for_each(|waiter| waiter.exits(0).map(drop))?;
    assert_eq!(scene.read("log"), "worked\n");
    Ok(())
}

fn the_check_has_neither_commands_input_nor_its_output(scene: &Scene) -> Result<()> {
    let ended =
        scene.shell("echo input | dblock run --unless 'cat; echo check; false' -- cat").exits(0)?;
    assert_eq!((ended.output.as_str(), ended.errors.as_str()), ("input\n", "check\ncheck\n"));
    Ok(())
}

fn a_check_that_crashes_counts_as_not_done(scene: &Scene) -> Result<()> {
    scene.write("check", "ulimit -c 0; kill -ABRT $$")?;
    for check in ["exec sh check", "sh check; exit"] {
        let ended = scene.run("", "echo ran").env("DBLOCK_UNLESS", check).exits(0)?;
        ended.prints("ran")?.says("exited 134, as when a program crashes")?;
    }
    Ok(())
}

fn a_signal_during_the_check_ends_the_run(scene: &Scene) -> Result<()> {
    for (handler, code) in [("exit 1", 1), ("-", 143), ("exit 0", 143)] {
        let check = format!("trap '{handler}' TERM; echo checking; while :; do sleep 0.05; done");
        let mut run = scene.run("", "touch ran").env("DBLOCK_UNLESS", check).start()?;
        run.has_said("checking")?;
        send(run.pid(), SIGTERM)?;
        run.exits(code)?;
    }
    assert!(!scene.has("ran"));
    Ok(())
}

fn when_the_holder_has_finished_the_waiters_check_side_by_side(scene: &Scene) -> Result<()> {
    // Once there is nothing to do, no check ends before all five have begun.
    let check = "test -e done && touch checking.$$ && \
                 until [ $(ls checking.* | wc -l) = 5 ]; do sleep 0.05; done";
    scene.write("dblock.toml", format!("unless = '{check}'"))?;
    let holder = scene.run("", &format!("{HOLD}; touch done")).holding()?;
    let waiters = (0..5).map(|_| scene.waiter("", "false")).collect::<Result<Vec<_>>>()?;
    holder.end(0)?;
    waiters.into_iter().try_for_each(|waiter| waiter.exits(0).map(drop))
}

fn command_follows_a_check_under_the_lock(scene: &Scene) -> Result<()> {
    let holder = scene.holder("")?;
    scene.write("dblock.toml", "unless = 'echo check ${DBLOCK_TAG:+locked} >> log; false'")?;
    let waiter = scene.waiter("--history", "echo work >> log")?;
    holder.end(0)?;
    waiter.exits(0)?.says("acquired lock")?;
    assert_eq!(scene.read("log"), "check\ncheck\ncheck locked\nwork\n");
    Ok(())
}
