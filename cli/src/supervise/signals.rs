//! The signals that the supervisor passes on. They stay blocked and are taken one by one, so
//! there is no handler to race with.

use nix::sys::signal::Signal::*;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, killpg, raise, signal};
use nix::unistd::getpgrp;

use crate::process::system::PendingSignals;

/// Those that end a process by default.
pub const FATAL: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// Those that ask a program to stop. The others mean what the program makes of them, such as
/// "show your progress".
pub const STOPS: [Signal; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

pub struct Signals {
    pub pending: PendingSignals,
    /// The mask that COMMAND is to start with.
    pub inherited: SigSet,
}

impl Signals {
    pub fn block() -> nix::Result<Self> {
        let mut watched =
            FATAL.into_iter().chain([SIGTSTP, SIGCONT, SIGWINCH, SIGCHLD]).collect::<SigSet>();
        // Unless they are blocked, taking the terminal back from the background raises SIGTTOU, and
        // writing to a log that is at its size limit SIGXFSZ.
        let inherited = (watched | SIGTTOU | SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // Ignored, it would have the kernel throw COMMAND's status away.
        set(SIGCHLD, SigHandler::SigDfl)?;
        for fatal in FATAL {
            // As under nohup, what was ignored stays ignored.
            if is_ignored(fatal)? {
                watched.remove(fatal);
            }
        }
        Ok(Self { pending: PendingSignals::among(watched)?, inherited })
    }
}

/// The only way to ask is to change it, and change it back.
pub fn is_ignored(which: Signal) -> nix::Result<bool> {
    let was_ignored = matches!(set(which, SigHandler::SigDfl)?, SigHandler::SigIgn);
    if was_ignored {
        set(which, SigHandler::SigIgn)?;
    }
    Ok(was_ignored)
}

/// Stops this process's group as the terminal would have, and returns once it runs again.
pub fn stop_own_job(stop: Signal) {
    let _ = killpg(getpgrp(), stop);
    deliver(stop);
}

/// A shell abandons its script only if it heard the Ctrl-C itself, and its child died of it.
pub fn die_of_ctrl_c(ctrl_c: CtrlC) {
    let _ = match ctrl_c {
        CtrlC::HeardByCommandAlone => killpg(getpgrp(), SIGINT),
        CtrlC::HeardByAll => raise(SIGINT),
    };
    deliver(SIGINT);
}

#[derive(Clone, Copy)]
pub enum CtrlC {
    HeardByCommandAlone,
    HeardByAll,
}

impl CtrlC {
    pub fn of_job(had_terminal: bool) -> Self {
        if had_terminal { Self::HeardByCommandAlone } else { Self::HeardByAll }
    }
}

fn deliver(pending: Signal) {
    if let Ok(mask) = SigSet::from(pending).thread_swap_mask(SigmaskHow::SIG_UNBLOCK) {
        let _ = mask.thread_set_mask();
    }
}

#[expect(unsafe_code, reason = "there is no safe call that sets a signal's disposition")]
fn set(which: Signal, disposition: SigHandler) -> nix::Result<SigHandler> {
    // SAFETY: only "default" and "ignore" are ever set, and the old handler is never called.
    unsafe { signal(which, disposition) }
}
