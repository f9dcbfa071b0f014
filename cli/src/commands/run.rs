//! `dblock run`: two processes that watch each other, so that COMMAND never outlives the lock.
//!
//! The supervisor is the process that the user started. It runs COMMAND and stands in for it
//! towards the shell. The keeper, in a session of its own, holds the lock. Either kills COMMAND and its
//! descendants when the other dies or the lock is lost, and COMMAND's reaper does if both die.

use std::os::unix::net::UnixStream;

use dblock::Strategy;
use nix::sys::signal::Signal::SIGCONT;
use nix::unistd::{ForkResult, dup2_stdin, dup2_stdout, fork, setsid};

use crate::keeper::driver;
use crate::output::failure::{Failure, Outcome, SYSTEM};
use crate::output::log;
use crate::process::system::{adopt_orphans, on_parents_death};
use crate::settings::Settings;
use crate::supervise::events::{Events, Keeper};
use crate::supervise::signals::Signals;
use crate::supervise::supervisor::Supervisor;
use crate::supervise::watchdog::Watchdog;
use crate::wrap::maven::refuse_hidden_url;
use crate::wrap::plugin::refuse_plugin;

pub fn run(settings: &Settings) -> Outcome {
    log::about(settings.first_lock());
    if let Some(liquibase) =
        settings.liquibase.as_ref().filter(|_| settings.config.strategy != Strategy::None)
    {
        refuse_plugin(liquibase, &settings.command)?;
        refuse_hidden_url(liquibase, settings)?;
        if settings.layers.is_from_flag("owner") {
            tracing::warn!("--owner has no effect: Liquibase writes the row, and names its host");
        }
    }
    // The keeper leaves these blocked: it has to outlast a signal that is sent to every process.
    let signals = Signals::block()?;
    let (channel, keepers_channel) = UnixStream::pair()?;
    // What the keeper sends here keeps the lock's connection open until the work is gone.
    let (anchor, keepers_anchor) = UnixStream::pair()?;
    // An empty pipe does for `/dev/null`, which a bare root lacks.
    let (null, _) = std::io::pipe()?;
    let supervisor = std::process::id();
    // SAFETY: no second thread has been started yet, so the child may go on to run any code.
    #[expect(unsafe_code, reason = "the keeper is a second process with the same settings")]
    let forked = unsafe { fork() };
    match forked
        .map_err(|errno| Failure::new(SYSTEM, format!("cannot start a process: {errno}")))?
    {
        ForkResult::Parent { child } => {
            drop((keepers_channel, keepers_anchor, null));
            // It then has the descendants of a reaper that is killed.
            adopt_orphans();
            let watchdog = Watchdog::new(settings.heartbeat_timeout());
            let events = Events::new(signals, Keeper::new(child, channel), watchdog);
            Supervisor::new(settings, events).run()
        }
        ForkResult::Child => {
            drop((channel, anchor, signals));
            setsid()?;
            // A keeper that is stopped must wake to do the work of a supervisor that has died.
            on_parents_death(SIGCONT)?;
            dup2_stdin(&null).and(dup2_stdout(&null))?;
            driver::keep(settings, supervisor, keepers_channel, keepers_anchor);
            Ok(0)
        }
    }
}
