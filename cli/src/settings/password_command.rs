//! `--password-command`. What it prints may be a secret, so none of that is ever shown.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use dblock::PasswordCallback;
use nix::sys::signal::SigSet;
use tokio::task::spawn_blocking;

const MAX_BYTES: u64 = 64 * 1024;

pub fn callback(script: String) -> PasswordCallback {
    PasswordCallback::new(move || run(script.clone())).named("the password command")
}

/// Leads the command's process group, and kills it if dblock gives up on it or dies.
const GUARD: &str = "read -r done || kill -9 0";

async fn run(script: String) -> io::Result<String> {
    let mut guard = shell(GUARD).process_group(0).stdin(Stdio::piped()).spawn()?;
    let mut lifeline = guard.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let group = guard.id().try_into().map_err(io::Error::other)?;
    let child = shell(&script).process_group(group).stdout(Stdio::piped()).spawn();
    std::thread::Builder::new().spawn(move || guard.wait())?;
    let password = spawn_blocking(move || first_line(child?)).await??;
    // What it left in the background, such as an agent, stays.
    let _ = lifeline.write_all(b"\n");
    Ok(password)
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", "--", script])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // SAFETY: between fork and exec, this makes one system call and allocates nothing.
    #[expect(unsafe_code, reason = "the keeper's blocked signals must not be inherited")]
    unsafe {
        command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?))
    };
    command
}

fn first_line(mut child: Child) -> io::Result<String> {
    let mut output = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
    let mut line = Vec::new();
    if (&mut output).take(MAX_BYTES + 1).read_until(b'\n', &mut line)? as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("its first line is longer than {MAX_BYTES} bytes")));
    }
    // It must not block on the rest, and what it leaves behind may keep the pipe open for long.
    std::thread::Builder::new().spawn(move || io::copy(&mut output, &mut io::sink()))?;
    let status = child.wait()?;
    if !status.success() {
        return Err(io::Error::other(format!(
            "{status}. Its output is not shown, so run it by hand"
        )));
    }
    let line = String::from_utf8(line).map_err(|_| io::Error::other("its output is not UTF-8"))?;
    match line.trim_end_matches(['\r', '\n']) {
        "" => Err(io::Error::other("its first line of output is empty")),
        password => Ok(password.to_owned()),
    }
}
