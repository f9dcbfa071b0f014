//! Exit codes, signals and streams.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::harness::{HOLD, NETWORK, SQLITE, Scene, Unsupported, send};

cases! {
    SQLITE =>
        the_status_is_commands,
        a_program_that_cannot_start_gives_126_or_127,
        a_script_needs_no_first_line,
        a_damaged_binary_ends_as_under_env,
        signals_are_passed_on,
        a_signal_ends_a_wait,
        an_ignored_signal_stays_ignored,
        command_starts_with_the_callers_signal_state_and_descriptors,
        streams_and_arguments_are_untouched,
        a_busy_lock_gives_75_or_the_chosen_code,
        a_closed_standard_error_harms_nothing,
        a_missing_oracle_client_gives_69;
    NETWORK =>
        an_unreachable_server_gives_69,
        a_wrong_password_gives_77,
        a_failed_release_is_only_a_warning;
}

fn the_status_is_commands(scene: &Scene) -> Result<()> {
    for code in [0, 1, 74, 101, 255] {
        assert_eq!(scene.run("", &format!("exit {code}")).exits(code)?.errors, "");
    }
    for signal in [2, 9, 15, 40] {
        scene.run("", &format!("kill -{signal} $$")).exits(128 + signal)?;
    }
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn a_program_that_cannot_start_gives_126_or_127(scene: &Scene) -> Result<()> {
    scene.write("plain", "")?;
    scene.dblock("run -- ./missing").exits(127)?.says("cannot start \"./missing\"")?;
    scene.dblock("run -- ./plain").exits(126)?.says("Permission denied")?;
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn a_script_needs_no_first_line(scene: &Scene) -> Result<()> {
    let script = r#"echo 'echo "$1" $DBLOCK_TAG; exit 3' > bare; chmod +x bare; dblock run -- ./bare "a  b""#;
    scene.shell(script).exits(3)?.prints("a  b dblock-").map(drop)
}

fn a_damaged_binary_ends_as_under_env(scene: &Scene) -> Result<()> {
    scene.write("damaged", b"\x7fELF\x02\x01\nexit 9\n")?;
    scene.call("chmod").args(["+x", "damaged"]).exits(0)?;
    let under = |wrapper| scene.shell(&format!("{wrapper} ./damaged; echo $?")).exits(0);
    assert_eq!(under("dblock run --")?.does_not_say("cannot start")?.output, under("env")?.output);
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn signals_are_passed_on(scene: &Scene) -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM] {
        // dash's `read` would sleep through a signal that comes just before it, and `wait` does not.
        let script = format!("trap 'exit 7' {}; sleep 600 & echo $$; wait", signal as i32);
        let holder = scene.run("", &script).holding()?;
        send(holder.pid(), signal)?;
        holder.exits(7)?;
    }
    Ok(())
}

fn a_signal_ends_a_wait(scene: &Scene) -> Result<()> {
    let _holder = scene.holder("")?;
    for (signal, code) in [(SIGTERM, 143), (SIGINT, 130)] {
        let waiter = scene.waiter("", "touch ran")?;
        send(waiter.pid(), signal)?;
        waiter.exits(code)?;
    }
    assert!(!scene.has("ran"));
    Ok(())
}

fn an_ignored_signal_stays_ignored(scene: &Scene) -> Result<()> {
    let holder = scene.holder("")?;
    let mut waiter = scene.shell(&format!("exec nohup dblock run -- sh -c '{HOLD}'")).start()?;
    waiter.has_said("waiting for")?;
    send(waiter.pid(), SIGHUP)?;
    holder.end(0)?;
    waiter.end(0).map(drop)
}

fn command_starts_with_the_callers_signal_state_and_descriptors(scene: &Scene) -> Result<()> {
    for look in ["grep -E 'Sig(Blk|Ign)' /proc/self/status", "ls /proc/self/fd"] {
        let seen = |wrapper| {
            let script = format!("trap '' USR1; exec 7< /dev/null; exec {wrapper} {look}");
            scene.shell(&script).exits(0).map(|ended| ended.output)
        };
        assert_eq!(seen("dblock run --")?, seen("")?);
    }
    Ok(())
}

fn streams_and_arguments_are_untouched(scene: &Scene) -> Result<()> {
    let odd = [b"--url".as_slice(), b"", b"a b", b"\xff"].map(std::ffi::OsStr::from_bytes);
    let script = "cat; printf '[%s]' \"$@\" | tr '\\377' X; echo note >&2";
    let mut run = scene.run("-v", script).args(["sh"]).args(odd).start()?;
    run.child.stdin.as_mut().context("no input")?.write_all(b"input")?;
    assert_eq!(run.end(0)?.says("note")?.output, "input[--url][][a b][X]");
    Ok(())
}

fn a_busy_lock_gives_75_or_the_chosen_code(scene: &Scene) -> Result<()> {
    let holder = scene.holder("--lock reindex --owner deploy@web-3")?;
    let busy = |options: &str| scene.run(&format!("--lock reindex {options}"), "touch ran");
    busy("--no-wait").exits(75)?.says("error: lock \"reindex\" is busy")?;
    busy("--wait 200ms")
        .exits(75)?
        .says("is still busy after 200ms")?
        .says(&format!("held by deploy@web-3 (pid {}", holder.pid()))?
        .says("dblock status --lock reindex")?;
    busy("--no-wait --conflict-exit-code 101").exits(101)?;
    busy("--no-wait --conflict-exit-code 0").exits(0)?.says("is busy")?;
    assert_eq!(busy("--no-wait --conflict-exit-code 0 -q").exits(0)?.errors, "");
    assert!(!scene.has("ran"));
    Ok(())
}

fn a_closed_standard_error_harms_nothing(scene: &Scene) -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    drop(reader);
    assert_eq!(scene.run("-v", "exit 5").0.stderr(writer).status()?.code(), Some(5));
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn an_unreachable_server_gives_69(scene: &Scene) -> Result<()> {
    let (relay, url) = scene.relay()?;
    relay.silence();
    for words in ["run -- touch ran", "status", "clear", "doctor"] {
        let call = scene.bare(words).env("DBLOCK_URL", &url).env("DBLOCK_CONNECT_TIMEOUT", "200ms");
        call.exits(69)?.says("did not answer")?;
    }
    assert!(!scene.has("ran"));
    Ok(())
}

fn a_missing_oracle_client_gives_69(scene: &Scene) -> Result<()> {
    if scene.shell("/sbin/ldconfig -p | grep -q libclntsh").exits(0).is_ok() {
        bail!(Unsupported("Oracle Client is installed"));
    }
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let url = format!("oracle://app:secret@{}/shop", listener.local_addr()?);
    let ended = scene.run("", "touch ran").env("DBLOCK_URL", url).exits(69)?;
    ended.says("Oracle Client")?.says("help: install")?;
    assert!(!scene.has("ran"));
    Ok(())
}

fn a_wrong_password_gives_77(scene: &Scene) -> Result<()> {
    let url = scene.database.url().replace(scene.database.password(), "wrong");
    scene.run("", "true").env("DBLOCK_URL", url).exits(77).map(drop)
}

fn a_failed_release_is_only_a_warning(scene: &Scene) -> Result<()> {
    scene.create_liquibases_table()?;
    let holder = scene.holder("")?;
    scene.sql(
        "ALTER TABLE DATABASECHANGELOGLOCK ADD CONSTRAINT kept CHECK (LOCKEDBY IS NOT NULL)",
    )?;
    holder.end(0)?.says("warning: cannot release lock \"changelog\"").map(drop)
}
