//! A contender in another process, which can be killed or frozen. It is the test binary, run again.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, Stdio};

use anyhow::{Context as _, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;

use super::contender::Wish;
use super::turns::Shift;
use super::wait::SLOW;
use super::{Contender, Doomed, until, within};
use crate::AdapterFor;
use crate::chaos::Job;

const RELEASE: &str = "release";
const IS_CHILD: &str = "DBLOCK_CONFORMANCE_CHILD";

#[derive(Deserialize, Serialize)]
pub enum Role {
    Hold,
    /// Holds the lock as a run in the journal, until it is killed.
    HoldRecorded,
    Doomed(Doomed),
    TakeTurns(Shift),
    Chaos(Job),
}

#[derive(Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum News {
    Ready,
    Waiting,
    Holding { tag: Option<String>, token: Option<u64> },
    Checked { is_held: bool },
    Finished,
    Failed(String),
}

/// Dropping it kills the process.
pub struct Process {
    child: Child,
    orders: ChildStdin,
    news: Lines<BufReader<ChildStdout>>,
    pub pid: u32,
    pub tag: Option<String>,
    pub token: Option<u64>,
}

impl Process {
    /// Returns once the process holds the lock.
    pub async fn holding(contender: &Contender) -> Result<Self> {
        let mut process = Self::start(contender, Role::Hold).await?;
        loop {
            match process.hear().await? {
                News::Holding { tag, token } => return Ok(Self { tag, token, ..process }),
                news => ensure!(news == News::Waiting),
            }
        }
    }

    /// Returns once the process has found the lock busy.
    pub async fn waiting(contender: &Contender) -> Result<Self> {
        let mut process = Self::start(contender, Role::Hold).await?;
        ensure!(process.hear().await? == News::Waiting);
        Ok(process)
    }

    pub async fn start(contender: &Contender, role: Role) -> Result<Self> {
        Self::logging_to(Stdio::inherit(), contender, role).await
    }

    pub async fn logging_to(errors: Stdio, contender: &Contender, role: Role) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut process = Self::spawn(command.env(IS_CHILD, "1").stderr(errors))?;
        process.tell(&serde_json::to_string(&(&contender.wish, role))?).await?;
        Ok(process)
    }

    /// Any program that takes orders and gives news as the test binary does.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().context("cannot start the other process")?;
        let (Some(pid), Some(orders), Some(news)) =
            (child.id(), child.stdin.take(), child.stdout.take())
        else {
            bail!("the process has no id or no pipes");
        };
        let news = BufReader::new(news).lines();
        Ok(Self { child, orders, news, pid, tag: None, token: None })
    }

    pub async fn tell(&mut self, line: &str) -> Result<()> {
        let told = self.orders.write_all(format!("{line}\n").as_bytes()).await;
        told.with_context(|| format!("process {} has ended: {:?}", self.pid, self.child.try_wait()))
    }

    pub async fn hear(&mut self) -> Result<News> {
        let line = within(SLOW, "the other process", self.news.next_line()).await??;
        match serde_json::from_str(&line.context("the other process has died")?)? {
            News::Failed(error) => bail!("in the other process: {error}"),
            news => Ok(news),
        }
    }

    /// Waits for its end. False if that was by SIGKILL.
    pub async fn finishes(&mut self) -> Result<bool> {
        let status = within(SLOW, "the other process", self.child.wait()).await??;
        if !status.success() && status.signal() != Some(Signal::SIGKILL as i32) {
            self.hear().await?;
        }
        Ok(status.success())
    }

    /// SIGKILL.
    pub async fn kill(&mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }

    /// SIGSTOP.
    pub async fn freeze(&self) -> Result<()> {
        let pid = Pid::from_raw(self.pid.try_into()?);
        kill(pid, Signal::SIGSTOP)?;
        let flags = WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG;
        let has_stopped =
            async || Ok(matches!(waitpid(pid, Some(flags))?, WaitStatus::Stopped(..)));
        until("the process to stop", has_stopped).await
    }

    /// SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid.try_into()?), Signal::SIGCONT)?)
    }

    /// Lets a process that has finished exit, and waits for that.
    pub async fn dismiss(&mut self) -> Result<()> {
        self.tell("exit").await?;
        let status = self.child.wait().await?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    }

    /// Returns once a holder has let go, and has cleared whatever it can.
    pub async fn release(&mut self) -> Result<()> {
        self.tell(RELEASE).await?;
        ensure!(self.hear().await? == News::Finished);
        Ok(())
    }

    /// Lets a frozen holder go on. Its first act is to check whether it still holds the lock.
    pub async fn thaw_and_check(&mut self) -> Result<bool> {
        self.tell("check").await?;
        self.thaw()?;
        match self.hear().await? {
            News::Checked { is_held } => Ok(is_held),
            news => bail!("the other process said {news:?}"),
        }
    }
}

/// In a process started by [`Process`], plays its role. Elsewhere, `None`.
pub fn serve_if_child(adapter: AdapterFor) -> Option<ExitCode> {
    std::env::var_os(IS_CHILD)?;
    let (sender, orders) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).for_each(|line| drop(sender.send(line)));
        // The suite has gone.
        std::process::exit(1);
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(play(adapter, orders))) {
        Ok(()) => Some(ExitCode::SUCCESS),
        Err(error) => {
            say(&News::Failed(format!("{error:#}")));
            Some(ExitCode::FAILURE)
        }
    }
}

async fn play(adapter: AdapterFor, mut orders: mpsc::UnboundedReceiver<String>) -> Result<()> {
    let (wish, role): (Wish, Role) =
        serde_json::from_str(&orders.recv().await.context("no role")?)?;
    let contender = Contender { adapter, hook: None, wish };
    match role {
        Role::Hold => hold(&contender, orders).await,
        Role::HoldRecorded => {
            let _guard = contender.lock()?.recorded().acquire().await?;
            say(&News::Ready);
            std::future::pending().await
        }
        Role::Doomed(doomed) => doomed.run(&contender).await,
        Role::TakeTurns(shift) => {
            say(&News::Ready);
            orders.recv().await;
            shift.work(&contender).await
        }
        Role::Chaos(job) => job.work(&contender, orders).await,
    }
}

async fn hold(contender: &Contender, mut orders: mpsc::UnboundedReceiver<String>) -> Result<()> {
    let locker = contender.locker()?;
    let guard = contender.lock_from(&locker).on_wait(|_| say(&News::Waiting)).acquire().await?;
    say(&News::Holding { tag: guard.tag(), token: guard.token() });
    while orders.recv().await.is_some_and(|order| order != RELEASE) {
        say(&News::Checked { is_held: guard.check().is_ok() });
    }
    drop(guard);
    locker.close().await;
    say(&News::Finished);
    Ok(())
}

pub fn say(news: &News) {
    if let Ok(line) = serde_json::to_string(news) {
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}
