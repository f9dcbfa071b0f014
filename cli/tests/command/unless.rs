//! `--unless`: check, lock, check again, work.

use anyhow::Result;
use nix::sys::signal::Signal::SIGTERM;

use crate::harness::{SQLITE, Scene, send};

cases! {
    SQLITE =>
        with_nothing_to_do_a_run_never_queues,
        of_several_that_queue_only_one_does_the_work,
        the_check_has_neither_commands_input_nor_its_output,
        a_signal_during_the_check_ends_the_run;
}

fn with_nothing_to_do_a_run_never_queues(scene: &Scene) -> Result<()> {
    let _holder = scene.holder("")?;
    assert_eq!(scene.run("--no-wait --unless true", "touch ran").exits(0)?.errors, "");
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
    scene.run("", "true").exits(0)?.says("created the table")?;
    let ended =
        scene.shell("echo input | dblock run --unless 'cat; echo check; false' -- cat").exits(0)?;
    assert_eq!((ended.output.as_str(), ended.errors.as_str()), ("input\n", "check\ncheck\n"));
    Ok(())
}

fn a_signal_during_the_check_ends_the_run(scene: &Scene) -> Result<()> {
    for (handler, code) in [("exit 1", 1), ("-", 143)] {
        let check = format!("trap '{handler}' TERM; echo checking; while :; do sleep 0.05; done");
        let mut run = scene.run("", "touch ran").env("DBLOCK_UNLESS", check).start()?;
        run.has_said("checking")?;
        send(run.pid(), SIGTERM)?;
        run.exits(code)?;
    }
    assert!(!scene.has("ran"));
    Ok(())
}
