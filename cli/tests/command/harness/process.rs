//! Starting programs, and watching what they and their children do.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal::{self, SIGKILL, SIGSTOP};
use nix::sys::signal::{kill, killpg};
use nix::unistd::Pid;
use procfs::process::{Process, Stat, all_processes};
use tempfile::NamedTempFile;

use super::{DBLOCK, until};

pub struct Call(pub Command);

impl Call {
    /// It gets a session of its own, away from the terminal that the tests run on.
    pub fn new(folder: &Path, program: impl AsRef<OsStr>) -> Self {
        let mut path = OsString::from(Path::new(DBLOCK).with_file_name(""));
        path.extend([":".into(), std::env::var_os("PATH").unwrap_or_default()]);
        let mut command = Command::new("setsid");
        command.arg(program).current_dir(folder).env_clear().env("PATH", path).env("HOME", folder);
        command.env("TMPDIR", folder);
        // That is where Oracle Client is found.
        command.envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        Self(command)
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn start(mut self) -> Result<Run> {
        let (output, errors) = (NamedTempFile::new()?, NamedTempFile::new()?);
        self.0.stdin(Stdio::piped()).stdout(output.reopen()?).stderr(errors.reopen()?);
        Ok(Run { child: self.0.spawn()?, output, errors })
    }

    /// Returns once it has printed a line.
    pub fn holding(self) -> Result<Run> {
        let mut run = self.start()?;
        run.until("a line of output", |run| Ok(run.output().contains('\n')))?;
        Ok(run)
    }

    pub fn exits(self, code: i32) -> Result<Ended> {
        let call = format!("{:?}", self.0.get_args().collect::<Vec<_>>());
        self.start()?.end(code).context(call)
    }
}

/// A process that is killed when this is dropped.
pub struct Run {
    pub child: Child,
    output: NamedTempFile,
    errors: NamedTempFile,
}

impl Run {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// The process id that the first line of output gives.
    pub fn command(&self) -> Result<Pid> {
        Ok(Pid::from_raw(self.output().lines().next().context("no output")?.trim().parse()?))
    }

    /// The child that leads a session.
    pub fn keeper(&self) -> Result<Pid> {
        let leads = |&pid: &Pid| stat(pid).is_some_and(|stat| stat.session == pid.as_raw());
        children(self.pid()).into_iter().find(leads).context("there is no keeper")
    }

    /// COMMAND's parent.
    pub fn reaper(&self) -> Result<Pid> {
        let is_it = |&pid: &Pid| stat(pid).is_some_and(|stat| stat.comm == "lock-reaper");
        children(self.pid()).into_iter().find(is_it).context("there is no reaper")
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    pub fn errors(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.errors).unwrap_or_default()).into_owned()
    }

    /// Fails at once if the process ends first.
    pub fn until(
        &mut self,
        what: &str,
        mut is_so: impl FnMut(&Self) -> Result<bool>,
    ) -> Result<()> {
        let outcome = until(what, || {
            let status = self.child.try_wait()?;
            let is_so = is_so(self)?;
            ensure!(is_so || status.is_none(), "it ended with {status:?} before {what}");
            Ok(is_so)
        });
        outcome.with_context(|| self.output() + &self.errors())
    }

    /// Writes a line to its standard input.
    pub fn tell(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_mut().context("its input is closed")?, "{line}")?)
    }

    pub fn has_said(&mut self, text: &str) -> Result<()> {
        self.until(text, |run| Ok((run.output() + &run.errors()).contains(text)))
    }

    /// Waits for it to exit with `code`, or to die of the signal `-code`.
    pub fn exits(mut self, code: i32) -> Result<Ended> {
        until("the process to end", || Ok(self.child.try_wait()?.is_some()))
            .with_context(|| self.output() + &self.errors())?;
        let (status, output, errors) = (self.child.wait()?, self.output(), self.errors());
        let found = status.code().or(status.signal().map(|signal| -signal));
        ensure!(found == Some(code), "{status}, not {code}\n{output}{errors}");
        Ok(Ended { output, errors })
    }

    /// The same, after closing its standard input.
    pub fn end(mut self, code: i32) -> Result<Ended> {
        self.child.stdin.take();
        self.exits(code)
    }

    /// As a power cut would: no process gets to clean up after another.
    pub fn kill_everything(self) -> Result<()> {
        let keeper = self.keeper()?;
        for pid in [keeper, self.pid()] {
            send(pid, SIGSTOP)?;
            until("the process to stop", || Ok(is_stopped(pid)))?;
        }
        for pid in descendants(self.pid()).into_iter().filter(|&pid| pid != keeper) {
            let _ = (killpg(pid, SIGKILL), kill(pid, SIGKILL));
        }
        send(keeper, SIGKILL)?;
        until("the keeper to die", || Ok(!is_alive(keeper)))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Ended {
    pub output: String,
    pub errors: String,
}

impl Ended {
    pub fn says(self, text: &str) -> Result<Self> {
        ensure!(self.errors.contains(text), "{text:?} is not in {:?}", self.errors);
        Ok(self)
    }

    pub fn does_not_say(self, text: &str) -> Result<Self> {
        ensure!(!self.errors.contains(text), "{text:?} is in {:?}", self.errors);
        Ok(self)
    }

    pub fn prints(self, text: &str) -> Result<Self> {
        ensure!(self.output.contains(text), "{text:?} is not in {:?}", self.output);
        Ok(self)
    }
}

pub fn send(pid: Pid, signal: Signal) -> Result<()> {
    Ok(kill(pid, signal)?)
}

fn stat(pid: Pid) -> Option<Stat> {
    Process::new(pid.as_raw()).and_then(|process| process.stat()).ok()
}

pub fn is_alive(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| !matches!(stat.state, 'Z' | 'X'))
}

pub fn is_stopped(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| stat.state == 'T')
}

pub fn children(parent: Pid) -> Vec<Pid> {
    let all = all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
    all.filter(|stat| stat.ppid == parent.as_raw()).map(|stat| Pid::from_raw(stat.pid)).collect()
}

/// Children come before their parents.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let with_own = |child| descendants(child).into_iter().chain([child]);
    children(root).into_iter().flat_map(with_own).collect()
}
