//! A forked child neither frees nor prolongs its parent's lock, and can take its own.

use std::io::{PipeWriter, Read, Write, pipe};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use anyhow::{Result, ensure};
use dblock::adapter::fork::Private;
use dblock::{Config, ErrorKind, Guard, Locker};
use dblock_conformance::servers::selected;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, dup2, fork, write};
use tokio::runtime::{Builder, Runtime};

const PATIENCE: Duration = Duration::from_secs(30);

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// The child runs `job`, says how that went, and stays until it is killed.
#[expect(unsafe_code, reason = "forking is what is tested")]
fn in_child(mut report: PipeWriter, job: impl FnOnce() -> Result<()>) -> Result<Pid> {
    // SAFETY: the child uses only dblock and the allocator, and never returns.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(child);
    }
    nix::unistd::alarm::set(3 * PATIENCE.as_secs() as u32);
    let _ = write!(report, "{} {:?}", std::process::id(), job().map_err(|it| it.to_string()));
    drop(report);
    loop {
        std::thread::park();
    }
}

async fn use_inherited(locker: Locker, guard: Guard) -> Result<()> {
    ensure!(guard.check().is_err_and(|error| error.kind() == ErrorKind::Lost));
    ensure!(guard.safe_for() == Some(Duration::ZERO));
    ensure!(guard.release().await.is_err());
    ensure!(locker.named("parent's").try_acquire().await?.is_none());
    locker.named("child's").run(async {}).await?;
    locker.close().await;
    Ok(())
}

fn check(url: &str) -> Result<()> {
    let mut config = Config::new(url);
    // Only a closed connection frees the lock in time.
    config.heartbeat_timeout = Some(Duration::from_secs(3600));
    let (locker, ours) = (dblock::locker(&config)?, runtime()?);
    ours.block_on(locker.status())?;

    let ((mut reports, report), (mut answers, answer)) = (pipe()?, pipe()?);
    let parent = in_child(report, || {
        let guard = runtime()?.block_on(locker.named("parent's").acquire())?;
        let mut guard = Some(guard);
        in_child(answer, || {
            let guard = guard.take().ok_or(anyhow::anyhow!("no guard"))?;
            runtime()?.block_on(use_inherited(locker.clone(), guard))
        })?;
        std::mem::forget(guard);
        Ok(())
    })?;
    let mut heard = [String::new(), String::new()];
    // The child has a copy of the first pipe, so only the second comes to an end.
    answers.read_to_string(&mut heard[0])?;
    let was_kept = ours.block_on(locker.named("parent's").try_acquire())?.is_none();
    kill(parent, Signal::SIGKILL)?;
    waitpid(parent, None)?;
    let taken = ours.block_on(locker.named("parent's").wait(PATIENCE).run(async {}));
    if let Some((child, _)) = heard[0].split_once(' ') {
        kill(Pid::from_raw(child.parse()?), Signal::SIGKILL)?;
    }
    reports.read_to_string(&mut heard[1])?;
    ensure!(heard[0].ends_with("Ok(())") && was_kept, "{heard:?}");
    Ok(taken?)
}

/// A connect that fails closes its socket before dblock can take it off its list.
fn check_that_a_reused_number_stays_open() -> Result<()> {
    let ((mut reports, report), (_reader, other)) = (pipe()?, pipe()?);
    let mut number = OwnedFd::from(UnixDatagram::unbound()?);
    let _listed = Private::new(&number);
    dup2(&other, &mut number)?;
    let child = in_child(report, || Ok(write(&number, b"x").map(drop)?))?;
    let mut heard = String::new();
    reports.read_to_string(&mut heard)?;
    kill(child, Signal::SIGKILL)?;
    waitpid(child, None)?;
    ensure!(heard.ends_with("Ok(())"), heard);
    Ok(())
}

// One test, since the children of one would keep another's pipes open.
#[test]
fn a_child_frees_nothing_prolongs_nothing_and_takes_its_own() -> Result<()> {
    check_that_a_reused_number_stays_open()?;
    let servers = runtime()?;
    for choice in selected().iter().filter(|choice| !choice.is_outside()) {
        let server = servers.block_on(choice.start())?;
        let database = servers.block_on(server.empty_database())?;
        check(database.url()).map_err(|error| error.context(choice.name().to_owned()))?;
    }
    Ok(())
}
