//! Pending signals, for a system that has no descriptor for them.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

/// Signals that stay blocked, and are taken one by one.
pub struct PendingSignals(SigSet);

impl PendingSignals {
    /// No descriptor tells of a signal, or of a child's end.
    pub const LOOK_EVERY: Option<Duration> = Some(Duration::from_millis(10));

    pub fn among(blocked: SigSet) -> nix::Result<Self> {
        Ok(Self(blocked))
    }

    /// `sigwait` has no time limit, and a CONT can withdraw a pending TSTP. So it waits for any of
    /// the set, in which that CONT is.
    pub fn take(&self) -> Option<Signal> {
        let pending = pending();
        self.0.iter().find(|&signal| pending.contains(signal))?;
        self.0.wait().ok()
    }

    /// The sender is not known.
    pub fn take_with_sender(&self) -> Option<(Signal, Option<Pid>)> {
        Some((self.take()?, None))
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

#[expect(unsafe_code, reason = "there is no safe call that lists the pending signals")]
fn pending() -> SigSet {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: the call writes only to `set`, which is a valid set before it and after it.
    unsafe {
        libc::sigpending(&mut set);
        SigSet::from_sigset_t_unchecked(set)
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::signal::Signal::{SIGUSR1, SIGUSR2};
    use nix::sys::signal::raise;

    use super::*;

    #[test]
    fn only_a_watched_signal_is_taken_and_only_once() {
        (SIGUSR1 | SIGUSR2).thread_block().unwrap();
        let signals = PendingSignals::among(SIGUSR1.into()).unwrap();
        raise(SIGUSR2).unwrap();
        assert_eq!(signals.take(), None);
        raise(SIGUSR1).unwrap();
        assert_eq!([signals.take(), signals.take()], [Some(SIGUSR1), None]);
        assert_eq!(SigSet::from(SIGUSR2).wait(), Ok(SIGUSR2));
    }
}
