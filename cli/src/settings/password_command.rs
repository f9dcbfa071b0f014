//! `--password-command`. What it prints may be a secret, so none of that is ever shown.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use dblock::PasswordCallback;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::SIGKILL;
use tokio::task::spawn_blocking;

use crate::process::group::Group;

const MAX_BYTES: u64 = 64 * 1024;

pub fn callback(script: String) -> PasswordCallback {
    PasswordCallback::new(move || run(script.clone())).named("the password command")
}

/// Kills the command, with all that it started, if it is given up on.
struct Running(Option<Group>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.iter().for_each(|group| group.signal(SIGKILL));
    }
}

async fn run(script: String) -> io::Result<String> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "--", &script]).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let prepare = || {
        SigSet::empty().thread_set_mask()?;
        Ok(set_pdeathsig(SIGKILL)?)
    };
    // SAFETY: between fork and exec, `prepare` makes two system calls and allocates nothing.
    #[expect(unsafe_code, reason = "the keeper's blocked signals must not be inherited")]
    unsafe {
        command.pre_exec(prepare)
    };
    let child = command.spawn()?;
    let mut running = Running(child.id().try_into().ok().map(Group::led_by));
    let password = spawn_blocking(move || first_line(child)).await??;
    // What it left in the background, such as an agent, stays.
    running.0 = None;
    Ok(password)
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
