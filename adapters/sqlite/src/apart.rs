//! Keeps dblock's SQLite apart from another copy of SQLite in the same process.
//!
//! SQLite's file locks are POSIX locks. They belong to a table of descriptors, which a process's threads
//! normally share: the two copies would not exclude each other, and one's `close` would drop the
//! other's locks. A thread with a table of its own is to those locks another process.
//!
//! <https://sqlite.org/howtocorrupt.html#multiple_copies_of_sqlite_linked_into_the_same_application>

use std::io;
use std::sync::{Mutex, PoisonError};
use std::thread::{Builder, scope};

use dblock_core::adapter::{Fault, FaultKind};
use nix::errno::Errno;
use nix::libc::{CLONE_FILES, CLOSE_RANGE_UNSHARE, SYS_close_range, c_uint, syscall, unshare};
use nix::sys::signal::SigSet;

const FIRST_AFTER_STDERR: c_uint = 3;

/// `job` must close what it opens, and use no descriptor from before.
pub(crate) fn run<T: Send>(job: impl FnOnce() -> Result<T, Fault> + Send) -> Result<T, Fault> {
    // A copy of SQLite shares locks and descriptors among its connections, so only one may be open.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let refused = |error: io::Error| {
        let message = format!("cannot keep apart from the program's own SQLite: {error}");
        Fault::new(FaultKind::Settings, message)
            .with_remedy("allow the system call close_range, of Linux 5.9, or unshare")
    };
    scope(|scope| {
        let job = || leave_table().map_err(|errno| refused(errno.into())).and_then(|()| job());
        let thread = Builder::new().name("dblock-sqlite".into()).spawn_scoped(scope, job);
        let no_thread =
            |error| Fault::new(FaultKind::System, format!("cannot start a thread: {error}"));
        thread.map_err(no_thread)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[expect(unsafe_code, reason = "only a system call gives a thread its own descriptors")]
fn leave_table() -> Result<(), Errno> {
    // A signal's handler writes to a descriptor by its number, which here may be the database's.
    SigSet::all().thread_block()?;
    // SAFETY: both calls change only this thread's table, and the thread uses nothing that was in it.
    // Containers refuse the second, and older kernels lack the first.
    Errno::result(unsafe {
        match syscall(SYS_close_range, FIRST_AFTER_STDERR, c_uint::MAX, CLOSE_RANGE_UNSHARE) {
            0 => 0,
            _ => unshare(CLONE_FILES),
        }
    })
    .map(drop)
}
