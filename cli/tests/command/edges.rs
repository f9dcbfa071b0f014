//! The end of a run, when something is in the way: a pipe, a process, a limit or the server.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal::{SIGKILL, SIGSTOP, SIGTERM, SIGUSR1};
use nix::unistd::Pid;

use crate::harness::{DBLOCK, EACH_KIND, HOLD, NETWORK, POSTGRES, Run, SQLITE, Scene, Unsupported};
use crate::harness::{children, is_alive, is_stopped, send, until};

cases! {
    NETWORK =>
        a_full_standard_error_does_not_delay_the_kill,
        a_success_in_silence_keeps_its_code,
        plain_rows_are_removed_when_a_silence_ends;
    EACH_KIND =>
        a_loss_just_before_the_end_gives_74,
        a_set_that_loses_one_row_clears_the_rest,
        too_few_descriptors_give_71,
        too_few_processes_give_71;
    POSTGRES =>
        a_process_that_cannot_be_killed_keeps_the_lock,
        a_loss_kills_what_the_check_left_running,
        a_blocked_table_gives_69_and_its_cause;
    SQLITE =>
        a_keeper_that_freezes_during_the_check_gives_74,
        a_signal_ends_a_run_that_waits_for_a_frozen_keeper,
        without_its_own_proc_a_killed_keeper_gives_74,
        a_run_needs_no_device_files,
        a_keeper_that_was_killed_unseen_gives_74,
        a_keeper_that_freezes_during_the_wait_gives_74,
        a_frozen_keeper_wakes_when_the_supervisor_is_killed,
        a_success_beside_a_frozen_keeper_keeps_its_code,
        a_signal_does_not_cut_the_release_short,
        a_log_at_its_size_limit_harms_nothing;
}

const STUBBORN: &str = "trap '' TERM; sleep 600 & echo $!; wait";

fn require_root() -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        bail!(Unsupported("only root can run a program as another user"));
    }
    Ok(())
}

fn pid_in(scene: &Scene, file: &str) -> Result<Pid> {
    until(file, || Ok(scene.read(file).ends_with('\n')))?;
    Ok(Pid::from_raw(scene.read(file).trim().parse()?))
}

fn a_full_standard_error_does_not_delay_the_kill(scene: &Scene) -> Result<()> {
    let ((relay, url), (_never_read, mut pipe)) = (scene.relay()?, std::io::pipe()?);
    let size = fcntl(&pipe, FcntlArg::F_GETPIPE_SZ)?;
    pipe.write_all(&vec![b'.'; size.try_into()?])?;
    // No timer that follows from this timeout fires while the case waits.
    let run =
        scene.run("-v --heartbeat-timeout 1h", "trap '' TERM; sleep 600 & echo $! > pid; wait");
    let mut run = run.env("DBLOCK_URL", url).0.stderr(pipe).spawn()?;
    let grandchild = pid_in(scene, "pid")?;
    relay.cut();
    until("the kill", || Ok(!is_alive(grandchild)))?;
    until("the exit", || Ok(run.try_wait()?.is_some()))?;
    assert_eq!(run.wait()?.code(), Some(74));
    Ok(())
}

fn a_success_in_silence_keeps_its_code(scene: &Scene) -> Result<()> {
    for (options, code) in [("--lock a", 0), ("--lock b --strategy lease --ttl 1h", 3)] {
        let (relay, url) = scene.relay()?;
        let holder = scene
            .run(&format!("{options} --heartbeat-timeout 1h"), &format!("{HOLD}; exit {code}"));
        let holder = holder.env("DBLOCK_URL", url).holding()?;
        relay.silence();
        holder.end(code)?.says("warning: the release of lock")?.says("was not confirmed")?;
    }
    Ok(())
}

fn plain_rows_are_removed_when_a_silence_ends(scene: &Scene) -> Result<()> {
    let (relay, url) = scene.relay()?;
    let holder = scene.run("--lock a --lock b --strategy table", HOLD);
    let mut holder = holder.env("DBLOCK_URL", url).holding()?;
    relay.silence();
    holder.child.stdin.take();
    holder.has_said("was not confirmed")?;
    // Longer than a run waits for a lock that frees itself.
    std::thread::sleep(Duration::from_secs(2));
    relay.restore();
    holder.exits(0)?.says("`dblock clear --lock a --force`")?.says("each other name")?;
    assert_eq!(
        scene.sql(&format!("SELECT count(*) FROM {}", scene.own_table("dblock_locks")))?,
        "0"
    );
    Ok(())
}

fn a_loss_just_before_the_end_gives_74(scene: &Scene) -> Result<()> {
    let take_away = match scene.database.address() {
        Some(_) => "dblock clear --force --lock a",
        None => "rm \"${DBLOCK_URL#sqlite:}.dblock\"",
    };
    for options in ["", "--no-report"] {
        let script = format!("sleep 600 & echo $! > pid; {take_away}");
        scene.run(&format!("--lock a {options}"), &script).exits(74)?.says("was lost")?;
        assert!(!is_alive(pid_in(scene, "pid")?));
    }
    scene.run("--lock a --strategy table", "dblock clear --force --lock a").exits(74).map(drop)
}

fn a_set_that_loses_one_row_clears_the_rest(scene: &Scene) -> Result<()> {
    let names = (0..1000).map(|number| format!(" --lock n{number}")).collect::<String>();
    let holder = scene.holder(&format!("--strategy table --heartbeat-rate 1s {names}"))?;
    scene.sql(&format!(
        "DELETE FROM {} WHERE lock_name = 'n500'",
        scene.own_table("dblock_locks")
    ))?;
    holder.exits(74)?;
    assert_eq!(
        scene.sql(&format!("SELECT count(*) FROM {}", scene.own_table("dblock_locks")))?,
        "0"
    );
    Ok(())
}

/// Raises a limit from `least` until the run works.
fn gives_71_until_it_works(least: u32, mut start: impl FnMut(u32) -> Result<Run>) -> Result<()> {
    for limit in least..least + 40 {
        let mut run = start(limit)?;
        let (code, errors) = (run.child.wait()?.code(), run.errors());
        if code == Some(0) && limit > least {
            return Ok(());
        }
        assert!(code == Some(71) && !errors.contains("panicked"), "at {limit}: {code:?} {errors}");
    }
    bail!("it never worked")
}

fn too_few_descriptors_give_71(scene: &Scene) -> Result<()> {
    gives_71_until_it_works(5, |limit| {
        scene.shell(&format!("ulimit -n {limit}; exec dblock run -- true")).start()
    })
}

fn too_few_processes_give_71(scene: &Scene) -> Result<()> {
    require_root()?;
    // The limit counts all the processes of a user, so this one has no others.
    let user = 2_000_000 + std::process::id() * 8 + scene.family as u32;
    std::fs::set_permissions(scene.path(""), PermissionsExt::from_mode(0o777))?;
    std::fs::copy(DBLOCK, scene.path("dblock"))?;
    // A host name is looked up on a thread of its own.
    let url = match scene.database.address() {
        Some(_) => scene.database.url().replace("127.0.0.1", "localhost"),
        None => "sqlite:own.db".to_owned(),
    };
    gives_71_until_it_works(1, |limit| {
        let as_user = format!("setpriv --reuid {user} --regid {user} --clear-groups");
        let script = format!("exec {as_user} prlimit --nproc={limit} ./dblock run -- true");
        scene.shell(&script).env("DBLOCK_URL", &url).start()
    })
}

fn a_process_that_cannot_be_killed_keeps_the_lock(scene: &Scene) -> Result<()> {
    require_root()?;
    let script = "setpriv --reuid 65534 sleep 600 & \
                  until [ $(stat -c %u /proc/$!) = 65534 ]; do sleep 0.01; done; echo $!; exit 3";
    let without_the_right = ["--bounding-set=-kill", "--inh-caps=-kill", DBLOCK];
    let holder = scene.call("setpriv").args(without_the_right);
    let holder = holder.args(["run", "--heartbeat-timeout", "3s", "--", "sh", "-c", script]);
    let mut holder = holder.env("DBLOCK_URL", scene.database.url()).holding()?;
    holder.has_said("cannot be killed")?;
    let is_busy = scene.run("--wait 4s", "true").exits(75);
    send(holder.command()?, SIGKILL)?;
    is_busy?;
    holder.exits(3).map(drop)
}

fn a_loss_kills_what_the_check_left_running(scene: &Scene) -> Result<()> {
    // Only the check under the lock has a tag.
    let check = "[ -z \"$PGAPPNAME\" ] || { sleep 600 & echo $! > pid; }; false";
    for kills_keeper in [false, true] {
        let (relay, url) = scene.relay()?;
        let holder =
            scene.run("", STUBBORN).env("DBLOCK_UNLESS", check).env("DBLOCK_URL", url).holding()?;
        let leftover = pid_in(scene, "pid")?;
        if kills_keeper {
            send(holder.keeper()?, SIGKILL)?
        } else {
            relay.cut()
        }
        holder.exits(74)?;
        assert!(!is_alive(leftover));
    }
    Ok(())
}

fn a_blocked_table_gives_69_and_its_cause(scene: &Scene) -> Result<()> {
    scene.run("--lock a", "true").exits(0)?;
    let psql = dblock_conformance::servers::psql()?;
    let mut backup = scene.call(psql).args([scene.database.url(), "-XAt"]).start()?;
    if let Some(input) = &mut backup.child.stdin {
        input.write_all(b"BEGIN; LOCK dblock.dblock_locks IN SHARE MODE; SELECT 'locked';\n")?;
    }
    backup.has_said("locked")?;
    let cron = "--lock a --no-wait --conflict-exit-code 0 -q --heartbeat-timeout 6s";
    scene.run(cron, "touch ran").exits(69)?.says("dblock_locks\" is blocked")?;
    assert!(!scene.has("ran"));
    Ok(())
}

/// A run whose keeper is frozen, and whose COMMAND waits to be let through.
fn at_the_gate(scene: &Scene, options: &str) -> Result<Run> {
    let check = "[ -z \"$DBLOCK_ENCLOSING\" ] || { echo $$ > pid; until [ -e go ]; do sleep 0.02; done; }; false";
    let mut run = scene.run(options, "touch ran").env("DBLOCK_UNLESS", check).start()?;
    pid_in(scene, "pid")?;
    let (check, keeper) = (run.reaper()?, run.keeper()?);
    send(keeper, SIGSTOP)?;
    scene.write("go", "")?;
    let has_forked =
        |run: &Run| Ok(children(run.pid()).iter().any(|pid| ![check, keeper].contains(pid)));
    run.until("COMMAND's process", has_forked)?;
    Ok(run)
}

fn a_keeper_that_freezes_during_the_check_gives_74(scene: &Scene) -> Result<()> {
    for options in ["--lock a", "--lock b --strategy table"] {
        at_the_gate(scene, &format!("{options} --heartbeat-timeout 6s"))?
            .exits(74)?
            .says("frozen")?;
        assert!(!scene.has("ran"));
        scene.shell("rm pid go").exits(0)?;
    }
    Ok(())
}

fn a_signal_ends_a_run_that_waits_for_a_frozen_keeper(scene: &Scene) -> Result<()> {
    let run = at_the_gate(scene, "--heartbeat-timeout 1h")?;
    send(run.pid(), SIGTERM)?;
    run.exits(143)?;
    assert!(!scene.has("ran"));
    scene.run("--no-wait", "true").exits(0).map(drop)
}

fn without_its_own_proc_a_killed_keeper_gives_74(scene: &Scene) -> Result<()> {
    let cover = "mount -t tmpfs none /proc";
    scene.require_unshare("-Urmpf", cover)?;
    for hide in ["true", cover] {
        let script =
            format!("{hide} && exec dblock run --url sqlite:own.db -- sh -c '{HOLD} & sleep 600'");
        let run = scene.unshare("-Urmpf --kill-child", &script).holding()?;
        let supervisor = children(run.pid())[0];
        let leads_a_session = |&pid: &Pid| nix::unistd::getsid(Some(pid)) == Ok(pid);
        children(supervisor)
            .into_iter()
            .filter(leads_a_session)
            .try_for_each(|keeper| send(keeper, SIGKILL))?;
        run.exits(74)?.says("was killed")?;
    }
    Ok(())
}

fn a_run_needs_no_device_files(scene: &Scene) -> Result<()> {
    scene.require_unshare("-Urm", "mount -t tmpfs none /dev")?;
    let script = "mount -t tmpfs none /dev && dblock run --url sqlite:own.db -- echo ran";
    scene.unshare("-Urm", script).exits(0)?.prints("ran").map(drop)
}

fn a_keeper_that_was_killed_unseen_gives_74(scene: &Scene) -> Result<()> {
    let mut holder = scene.holder("")?;
    let (keeper, command) = (holder.keeper()?, holder.command()?);
    send(holder.pid(), SIGSTOP)?;
    send(keeper, SIGKILL)?;
    holder.child.stdin.take();
    until("COMMAND to succeed without the lock", || Ok(!is_alive(keeper) && !is_alive(command)))?;
    send(holder.pid(), nix::sys::signal::SIGCONT)?;
    holder.exits(74).map(drop)
}

fn a_keeper_that_freezes_during_the_wait_gives_74(scene: &Scene) -> Result<()> {
    let _holder = scene.holder("")?;
    let waiter = scene.waiter("--heartbeat-timeout 3s", "true")?;
    send(waiter.keeper()?, SIGSTOP)?;
    waiter.exits(74)?.says("frozen").map(drop)
}

fn a_frozen_keeper_wakes_when_the_supervisor_is_killed(scene: &Scene) -> Result<()> {
    let holder = scene.run("", STUBBORN).holding()?;
    let (keeper, child) = (holder.keeper()?, holder.command()?);
    send(keeper, SIGSTOP)?;
    until("the keeper to stop", || Ok(is_stopped(keeper)))?;
    send(holder.pid(), SIGKILL)?;
    scene.run("", "true").exits(0)?;
    assert!(!is_alive(child));
    Ok(())
}

fn a_success_beside_a_frozen_keeper_keeps_its_code(scene: &Scene) -> Result<()> {
    let holder = scene.run("--heartbeat-timeout 15s", "sleep 600 & echo $!; cat").holding()?;
    let leftover = holder.command()?;
    send(holder.keeper()?, SIGSTOP)?;
    holder.end(0)?.says("not confirmed")?;
    until("the leftover to be killed", || Ok(!is_alive(leftover)))
}

/// As process 1 of a container, it would take the keeper with it.
fn a_signal_does_not_cut_the_release_short(scene: &Scene) -> Result<()> {
    let leftover = "trap '' USR1; trap 'touch asked' TERM; echo $$; while :; do sleep 0.02; done";
    scene.write("leftover", leftover)?;
    let holder = scene.run("--strategy table", "sh leftover & wait").holding()?;
    send(holder.pid(), SIGUSR1)?;
    until("the group to be stopped", || Ok(scene.has("asked")))?;
    send(holder.pid(), SIGTERM)?;
    let ended = holder.exits(128 + SIGUSR1 as i32)?;
    assert!(scene.holders()?.is_empty() && !ended.errors.contains("not confirmed"));
    Ok(())
}

fn a_log_at_its_size_limit_harms_nothing(scene: &Scene) -> Result<()> {
    let run = "dblock run -v --url sqlite:own.db --no-report -- sh -c 'exit 3' 2> log";
    scene.shell(&format!("ulimit -f 0; {run}")).exits(3).map(drop)
}
