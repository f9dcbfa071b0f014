//! `--password-command`.

use anyhow::Result;
use dblock_conformance::Relay;
use nix::sys::signal::Signal::SIGKILL;
use nix::unistd::Pid;

use crate::harness::{Call, HOLD, NETWORK, POSTGRES, Scene, is_alive, send, until};

cases! {
    NETWORK => it_runs_for_each_login, a_password_file_is_read_for_each_login;
    POSTGRES => a_failure_is_named_without_its_output, one_that_hangs_is_killed,
        what_it_leaves_running_holds_nothing_up, it_does_not_outlive_dblock,
        a_slow_one_still_lets_a_lease_be_released, a_later_failure_is_waited_out,
        one_that_fails_in_a_release_is_named_and_not_hammered;
    &["pgbouncer-transaction"] => a_slow_one_is_not_taken_for_a_small_pool;
}

fn dblock(scene: &Scene, words: &str, script: &str) -> Call {
    scene
        .bare(words)
        .args(["--password-command", script])
        .env("DBLOCK_URL", scene.url_without_password())
}

fn relay_without_password(scene: &Scene) -> Result<(Relay, String)> {
    let (relay, url) = scene.relay()?;
    Ok((relay, url.replace(&format!(":{}@", scene.database.password()), "@")))
}

/// A `table` holder logs in again to release its lock.
fn assert_follows_the_file(scene: &Scene, source: [&str; 2]) -> Result<()> {
    scene.write("token", scene.database.password())?;
    let (relay, url) = relay_without_password(scene)?;
    let run = scene.bare("run --strategy table --url").args([url.as_str()]).args(source);
    let holder = run.args(["--", "sh", "-c", HOLD]).holding()?;
    let verb = if url.starts_with("postgres") { "PASSWORD" } else { "IDENTIFIED BY" };
    scene.admin_sql(&format!("ALTER USER {} {verb} 'second'", scene.database.user()))?;
    scene.write("token", "second\r\nmore")?;
    relay.cut();
    holder.end(0)?.does_not_say("warning")?;
    dblock(scene, "status", "echo second").exits(0)?.prints("No lock").map(drop)
}

fn it_runs_for_each_login(scene: &Scene) -> Result<()> {
    assert_follows_the_file(scene, ["--password-command", "cat token"])
}

fn a_password_file_is_read_for_each_login(scene: &Scene) -> Result<()> {
    assert_follows_the_file(scene, ["--password-file", "token"])
}

fn a_failure_is_named_without_its_output(scene: &Scene) -> Result<()> {
    for (script, code, problem) in [
        (
            "echo hunter2; echo hunter2 >&2; exit 3",
            78,
            "the password command failed: exit status: 3",
        ),
        ("hunter2", 78, "exit status: 127"),
        ("echo; echo hunter2", 78, "first line of output is empty"),
        ("yes hunter2 | tr -d '\n'", 78, "longer than"),
        ("echo hunter2", 77, "the password came from the password command"),
        ("echo ' hunter2'", 77, "starts or ends with a space"),
    ] {
        let run = dblock(scene, "run -v", script).args(["--", "touch", "ran"]);
        run.exits(code)?.says(problem)?.does_not_say("hunter2")?;
        let doctor = dblock(scene, "doctor --json", script).exits(code)?;
        assert!(!doctor.output.contains("hunter2") && !scene.has("ran"), "{}", doctor.output);
    }
    Ok(())
}

fn one_that_hangs_is_killed(scene: &Scene) -> Result<()> {
    let script = "sleep 1000 & echo $! > child; wait";
    let run = dblock(scene, "run --connect-timeout 2s", script).args(["--", "true"]);
    run.exits(78)?
        .says("the password command did not finish within 2s")?
        .says("--connect-timeout")?;
    let child = Pid::from_raw(scene.read("child").trim().parse()?);
    until("its child to end", || Ok(!is_alive(child)))
}

fn what_it_leaves_running_holds_nothing_up(scene: &Scene) -> Result<()> {
    let agent = "timeout 120 sh -c 'until [ -e ran ]; do sleep 0.1; done; touch survived' &";
    let unblocked = "grep -q '^SigBlk:.0*$' /proc/self/status";
    let script = format!("{agent} {unblocked} && echo {}", scene.database.password());
    dblock(scene, "run", &script).args(["--", "touch", "ran"]).exits(0)?;
    until("the agent to go on", || Ok(scene.has("survived")))
}

fn it_does_not_outlive_dblock(scene: &Scene) -> Result<()> {
    let mut status =
        dblock(scene, "status --connect-timeout 1h", "sleep 1000 & echo $! > child; wait")
            .start()?;
    status.until("it to start", |_| Ok(scene.read("child").ends_with('\n')))?;
    send(status.pid(), SIGKILL)?;
    let child = Pid::from_raw(scene.read("child").trim().parse()?);
    until("its child to end", || Ok(!is_alive(child)))
}

fn a_slow_one_still_lets_a_lease_be_released(scene: &Scene) -> Result<()> {
    let (relay, url) = relay_without_password(scene)?;
    let script = format!("test -e slow && sleep 6; echo {}", scene.database.password());
    let run = dblock(scene, "run --lock a --strategy lease", &script).env("DBLOCK_URL", url);
    let holder = run.args(["--", "sh", "-c", HOLD]).holding()?;
    scene.write("slow", "")?;
    relay.cut();
    holder.end(0)?;
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn a_later_failure_is_waited_out(scene: &Scene) -> Result<()> {
    let closed = tokio::net::TcpSocket::new_v4()?;
    closed.bind("127.0.0.1:0".parse()?)?;
    let url = format!("postgres://app@{}/shop", closed.local_addr()?);
    let script = "echo >> calls; test $(wc -l < calls) = 1 && echo secret";
    let mut status =
        dblock(scene, "status --wait-for-server 2m", script).env("DBLOCK_URL", url).start()?;
    status.until("a third call", |_| Ok(scene.read("calls").len() >= 3))
}

fn one_that_fails_in_a_release_is_named_and_not_hammered(scene: &Scene) -> Result<()> {
    let (relay, url) = relay_without_password(scene)?;
    let script =
        format!("test -e broken && echo >> calls && exit 3; echo {}", scene.database.password());
    let run = dblock(scene, "run --lock a --strategy lease --heartbeat-timeout 9s", &script);
    let holder = run.env("DBLOCK_URL", url).args(["--", "sh", "-c", HOLD]).holding()?;
    scene.write("broken", "")?;
    relay.cut();
    let said = holder.end(0)?.errors;
    let calls = scene.read("calls").len();
    assert!((2..=15).contains(&calls), "{calls} calls");
    assert!(said.contains("cannot log in: the password command failed"), "{said}");
    Ok(())
}

fn a_slow_one_is_not_taken_for_a_small_pool(scene: &Scene) -> Result<()> {
    let script =
        format!("test -e slow && sleep 1000; touch slow; echo {}", scene.database.password());
    let run = dblock(scene, "run --heartbeat-timeout 6s", &script).args(["--", "true"]);
    run.exits(78)?.says("--heartbeat-timeout")?.does_not_say("pool_size").map(drop)
}
