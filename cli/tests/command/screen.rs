//! What people see, on terminals of 80 and 200 columns.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;

use anyhow::Result;
use console::{measure_text_width, strip_ansi_codes};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{Winsize, openpty};

use crate::harness::{DBLOCK, POSTGRES, SQLITE, Scene, until};

cases! {
    POSTGRES => tables_fit_and_lose_nothing;
    SQLITE => a_long_name_is_wrapped, the_live_line_keeps_the_age, colour_follows_the_terminal_and_no_color;
}

const POD: &str = "deploy@shop-migrations-7d9f8b6c5d-x2k4p";

/// What `dblock WORDS` writes to a terminal of this width. Variables may come first.
fn shown(scene: &Scene, columns: u16, variables: &str, words: &str) -> Result<String> {
    let pty = openpty(&Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    // The copies are closed on exec.
    let (mut screen, device) = (File::from(pty.master.try_clone()?), pty.slave.try_clone()?);
    drop(pty);
    // The program that starts every call is setsid, and this is its option.
    let script = format!("{variables} {DBLOCK} {words}; echo the end; read -r line");
    let call = scene.call("--ctty").args(["sh", "-c", &script]);
    let mut call = call.env("DBLOCK_URL", scene.database.url()).env("TERM", "xterm");
    let mut shell =
        call.0.stdin(device.try_clone()?).stdout(device.try_clone()?).stderr(device).spawn()?;
    let mut bytes = Vec::new();
    until("the end of the output", || {
        let mut buffer = [0; 4096];
        while poll(&mut [PollFd::new(screen.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? > 0 {
            let length = screen.read(&mut buffer)?;
            bytes.extend(&buffer[..length]);
        }
        Ok(bytes.ends_with(b"the end\r\n"))
    })?;
    shell.kill().and_then(|()| shell.wait())?;
    Ok(String::from_utf8(bytes)?)
}

fn assert_fits(screen: &str, columns: u16) {
    let widest = screen.split(['\r', '\n']).map(measure_text_width).max();
    assert!(widest <= Some(columns.into()), "{widest:?} columns:\n{screen}");
}

fn tables_fit_and_lose_nothing(scene: &Scene) -> Result<()> {
    let _holder = scene.holder(&format!("--once 1.42.0-rc.1 --owner {POD}"))?;
    for columns in [80, 200] {
        for (words, facts) in [
            ("status", [POD, "exclusive", "127.0.0.1"]),
            ("history", [POD, "running", "1.42.0-rc.1"]),
            ("doctor -v", ["DBLOCK_URL", "pg_signal_backend", "Verdict"]),
        ] {
            let screen = shown(scene, columns, "", words)?;
            assert_fits(&screen, columns);
            assert!(facts.iter().all(|fact| screen.contains(fact)), "{screen}");
            assert!(!screen.contains("EXPIRES") && !screen.contains("TOOK"), "{screen}");
        }
    }
    assert_eq!(shown(scene, 200, "", "status")?.lines().count(), 3);
    Ok(())
}

fn a_long_name_is_wrapped(scene: &Scene) -> Result<()> {
    let name = format!("start-{}-end", "锁".repeat(150));
    let _holder = scene.holder(&format!("--history --lock {name}"))?;
    for words in ["status", "history"] {
        let screen = shown(scene, 80, "", words)?;
        assert_fits(&screen, 80);
        assert!(screen.contains("start-") && screen.contains("-end"), "{screen}");
        scene.dblock(words).exits(0)?.prints(&name)?;
    }
    Ok(())
}

fn the_live_line_keeps_the_age(scene: &Scene) -> Result<()> {
    let _holder = scene.holder(&format!("--owner {POD}"))?;
    for (columns, end_of_owner) in [(80, "x2k4p"), (200, ")")] {
        let screen = shown(scene, columns, "", "run --wait 3s -- true")?;
        let live = screen.split('\r').find(|line| line.contains("waiting for")).unwrap_or_default();
        assert_fits(live, columns);
        let (_, age) = live.split_once(&format!("{end_of_owner} for ")).unwrap_or_default();
        assert!(humantime::parse_duration(age.trim()).is_ok(), "{screen:?}");
    }
    Ok(())
}

fn colour_follows_the_terminal_and_no_color(scene: &Scene) -> Result<()> {
    let _holder = scene.holder("--history")?;
    for (words, code) in
        [("status", 0), ("history", 0), ("doctor", 0), ("run --no-wait -- true", 75)]
    {
        let has_colour = |text: &str| strip_ansi_codes(text) != text;
        assert!(has_colour(&shown(scene, 80, "", words)?), "{words}");
        for variables in ["NO_COLOR=1", "TERM=dumb"] {
            assert!(!has_colour(&shown(scene, 80, variables, words)?), "{variables} {words}");
        }
        let piped = scene.dblock(words).env("TERM", "xterm").exits(code)?;
        assert!(!has_colour(&(piped.output + &piped.errors)), "{words}");
    }
    Ok(())
}
