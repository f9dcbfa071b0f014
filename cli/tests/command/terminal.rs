//! An interactive COMMAND, under an interactive shell on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result};
use nix::pty::{Winsize, openpty};

use crate::harness::{SQLITE, Scene, until};

cases! {
    SQLITE =>
        command_can_prompt,
        command_can_prompt_inside_a_substitution,
        a_paused_terminal_does_not_hold_up_a_waiter,
        command_can_open_the_terminal_from_a_pipeline,
        a_pager_keeps_the_terminal,
        a_script_gets_the_terminal_back,
        ctrl_c_stops_command_and_the_script_around_it,
        ctrl_c_stops_a_waiter_and_the_script_around_it,
        ctrl_c_during_the_release_stops_the_script_after_it,
        a_command_that_handles_ctrl_c_keeps_the_lock,
        a_ctrl_c_that_command_catches_is_no_success,
        ctrl_z_suspends_command_and_keeps_the_lock,
        ctrl_z_takes_a_waiter_out_of_the_queue,
        a_background_run_stops_for_input,
        a_killed_prompt_leaves_the_echo_on,
        the_waiting_line_is_redrawn_and_then_cleared;
}

const ASK: &str = "printf 'name? '; read -r name; echo \"hello $name\"";

struct Shell {
    bash: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Shell {
    /// `script` is saved as the file `script`.
    fn open(scene: &Scene, script: &str) -> Result<Self> {
        scene.write("script", script)?;
        let pty = openpty(&Winsize { ws_row: 24, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
        // The copies are closed on exec.
        let (keyboard, device) = (File::from(pty.master.try_clone()?), pty.slave.try_clone()?);
        drop(pty);
        // The program that starts every call is setsid, and this is its option.
        let call = scene.call("--ctty").args(["bash", "--norc", "--noediting", "-b", "-i"]);
        let mut call =
            call.env("DBLOCK_URL", scene.database.url()).env("TERM", "xterm").env("PS1", "ready> ");
        let bash =
            call.0.stdin(device.try_clone()?).stdout(device.try_clone()?).stderr(device).spawn()?;
        let ((sender, screen), mut reader) = (mpsc::channel(), keyboard.try_clone()?);
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                let _ = sender.send(buffer[..length].to_vec());
            }
        });
        let mut shell = Self { bash, keyboard, screen, unread: String::new() };
        shell.shows("ready> ")?;
        Ok(shell)
    }

    /// Gives what was shown before `text`.
    fn shows(&mut self, text: &str) -> Result<String> {
        until(text, || {
            self.unread +=
                &String::from_utf8_lossy(&self.screen.try_iter().flatten().collect::<Vec<_>>());
            Ok(self.unread.contains(text))
        })
        .with_context(|| format!("the screen has {:?}", self.unread))?;
        let unread = std::mem::take(&mut self.unread);
        let (before, after) = unread.split_once(text).unwrap_or_default();
        self.unread = after.to_owned();
        Ok(before.to_owned())
    }

    fn answers(&mut self, keys: &str, text: &str) -> Result<String> {
        self.keyboard.write_all(keys.as_bytes())?;
        self.shows(text)
    }

    /// Waits for the prompt, and gives the last exit status.
    fn status(&mut self) -> Result<String> {
        self.shows("ready> ")?;
        self.answers("echo \"status\"=$?\n", "status=")?;
        Ok(self.shows("ready> ")?.trim().to_owned())
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.bash.kill().and_then(|()| self.bash.wait());
    }
}

fn command_can_prompt_inside_a_substitution(scene: &Scene) -> Result<()> {
    let mut shell = Shell::open(scene, "printf 'name? ' >&2; head -n 1")?;
    shell.answers("echo \"hello $(dblock run -- sh script)\"\n", "name? ")?;
    shell.answers("world\n", "hello world").map(drop)
}

fn a_paused_terminal_does_not_hold_up_a_waiter(scene: &Scene) -> Result<()> {
    let (holder, mut shell) = (scene.holder("")?, Shell::open(scene, "touch ran")?);
    shell.answers("dblock run -- sh script\n", "waiting for lock")?;
    shell.keyboard.write_all(b"\x13")?;
    holder.end(0)?;
    until("COMMAND to run", || Ok(scene.has("ran")))?;
    shell.keyboard.write_all(b"\x11")?;
    assert_eq!(shell.status()?, "0");
    Ok(())
}

fn command_can_prompt(scene: &Scene) -> Result<()> {
    let mut shell = Shell::open(scene, ASK)?;
    shell.answers("dblock run -- sh script\n", "name? ")?;
    shell.answers("world\n", "hello world")?;
    assert_eq!(shell.status()?, "0");
    Ok(())
}

fn command_can_open_the_terminal_from_a_pipeline(scene: &Scene) -> Result<()> {
    let mut shell = Shell::open(scene, &format!("exec < /dev/tty; {ASK}"))?;
    shell.answers("echo | dblock run -- sh script | cat\n", "name? ")?;
    shell.answers("world\n", "hello world").map(drop)
}

fn a_pager_keeps_the_terminal(scene: &Scene) -> Result<()> {
    let mut shell =
        Shell::open(scene, &format!("read -r line; exec < /dev/tty; {ASK}; touch paged"))?;
    let line = "dblock run -- sh -c 'echo; until [ -e paged ]; do sleep 0.05; done' | sh script\n";
    shell.answers(line, "name? ")?;
    shell.answers("world\n", "hello world").map(drop)
}

fn a_script_gets_the_terminal_back(scene: &Scene) -> Result<()> {
    let mut shell =
        Shell::open(scene, &format!("dblock run -- true; dblock run -- ./none; {ASK}"))?;
    shell.answers("sh script\n", "name? ")?;
    shell.answers("world\n", "hello world").map(drop)
}

fn ctrl_c_stops_command_and_the_script_around_it(scene: &Scene) -> Result<()> {
    let script = "dblock run -- sh -c 'echo working; read -r line'; touch went-on";
    let mut shell = Shell::open(scene, script)?;
    shell.answers("bash script\n", "working")?;
    shell.answers("\x03", "^C")?;
    assert_eq!(shell.status()?, "130");
    assert!(!scene.has("went-on"));
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn ctrl_c_stops_a_waiter_and_the_script_around_it(scene: &Scene) -> Result<()> {
    let _holder = scene.holder("")?;
    let mut shell = Shell::open(scene, "dblock run -- true; touch went-on")?;
    shell.answers("bash script\n", "waiting for")?;
    shell.answers("\x03", "^C")?;
    assert_eq!(shell.status()?, "130");
    assert!(!scene.has("went-on"));
    Ok(())
}

fn ctrl_c_during_the_release_stops_the_script_after_it(scene: &Scene) -> Result<()> {
    // What a failed COMMAND leaves is asked to end in the release, and here it takes its time.
    let leftover = "trap 'echo asked' TERM; touch up; until [ -e go ]; do sleep 0.02; done";
    scene.write("leftover", leftover)?;
    let command = "sh leftover & until [ -e up ]; do sleep 0.02; done; exit 3";
    let mut shell = Shell::open(scene, &format!("dblock run -- sh -c '{command}'; touch went-on"))?;
    shell.answers("bash script\n", "asked")?;
    shell.answers("\x03", "^C")?;
    scene.write("go", "")?;
    assert_eq!(shell.status()?, "130");
    assert!(!scene.has("went-on"));
    assert!(scene.holders()?.is_empty());
    Ok(())
}

fn a_command_that_handles_ctrl_c_keeps_the_lock(scene: &Scene) -> Result<()> {
    let script = "trap 'echo caught' INT; echo working; until [ -e go ]; do sleep 0.05; done";
    let mut shell = Shell::open(scene, script)?;
    shell.answers("dblock run -- sh script\n", "working")?;
    shell.answers("\x03", "caught")?;
    scene.run("--no-wait", "true").exits(75)?;
    scene.write("go", "")?;
    assert_eq!(shell.status()?, "0");
    Ok(())
}

fn a_ctrl_c_that_command_catches_is_no_success(scene: &Scene) -> Result<()> {
    scene.write("work", "trap 'exit 0' INT; echo working; while :; do sleep 0.05; done")?;
    let mut shell = Shell::open(scene, "dblock run --once v1 -- sh work; touch went-on")?;
    shell.answers("bash script\n", "working")?;
    shell.answers("\x03", "exited 0 after SIGINT")?;
    assert_eq!(shell.status()?, "130");
    assert!(!scene.has("went-on"));
    shell.answers("dblock run --once v1 -- printenv DBLOCK_PREVIOUS\n", "failed")?;
    assert_eq!(shell.status()?, "0");
    shell.answers("dblock run --once v1 -- false\n", "skipped").map(drop)
}

fn ctrl_z_suspends_command_and_keeps_the_lock(scene: &Scene) -> Result<()> {
    let mut shell = Shell::open(scene, ASK)?;
    shell.answers("dblock run -- sh script\n", "name? ")?;
    shell.answers("\x1a", "Stopped")?;
    assert_eq!(shell.status()?, "148");
    scene.run("--no-wait", "true").exits(75)?;
    shell.answers("fg\n", "sh script")?;
    shell.answers("world\n", "hello world")?;
    assert_eq!(shell.status()?, "0");
    Ok(())
}

fn ctrl_z_takes_a_waiter_out_of_the_queue(scene: &Scene) -> Result<()> {
    let (holder, mut shell) = (scene.holder("")?, Shell::open(scene, ASK)?);
    shell.answers("dblock run -- sh script\n", "waiting for")?;
    shell.answers("\x1a", "Stopped")?;
    let later = scene.waiter("--wait 1m", "true")?;
    holder.end(0)?;
    later.exits(0)?;
    scene.run("--wait 1m", "true").exits(0)?;
    shell.answers("fg\n", "name? ")?;
    shell.answers("world\n", "hello world").map(drop)
}

fn a_background_run_stops_for_input(scene: &Scene) -> Result<()> {
    let mut shell = Shell::open(scene, ASK)?;
    shell.answers("dblock run -- sh script &\n", "Stopped")?;
    shell.answers("fg\n", "fg\r\n")?;
    shell.answers("world\n", "hello world").map(drop)
}

fn a_killed_prompt_leaves_the_echo_on(scene: &Scene) -> Result<()> {
    let mut shell = Shell::open(scene, "dblock run -- sh -c 'stty -echo; kill -9 $$'; stty -a")?;
    shell.answers("sh script\n", " iexten ")?;
    assert_eq!(shell.shows(" ")?, "echo");
    Ok(())
}

fn the_waiting_line_is_redrawn_and_then_cleared(scene: &Scene) -> Result<()> {
    const ERASE: &str = "\r\x1b[2K";
    let (holder, mut shell) = (scene.holder("--owner deploy@web-3")?, Shell::open(scene, ASK)?);
    shell.answers(
        "dblock run -- sh script\n",
        "waiting for lock \"changelog\": held by deploy@web-3",
    )?;
    let between = shell.shows("waiting for lock")?;
    assert!(between.contains(ERASE) && !between.contains('\n'), "{between:?}");
    holder.end(0)?;
    let last = shell.shows("name? ")?;
    assert!(
        last.contains(ERASE) && !last.rsplit(ERASE).take(1).any(|it| it.contains("waiting")),
        "{last:?}"
    );
    shell.answers("world\n", "hello world").map(drop)
}
