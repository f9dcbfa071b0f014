//! Finds a limit on descriptors or threads before the lock is taken. A driver that met it later
//! would blame the server, or panic.

use std::os::fd::AsFd;

use crate::output::failure::{Failure, SYSTEM};

/// Enough for two runtimes, two connections and their files. One to MySQL takes three.
const DESCRIPTORS: usize = 24;

pub fn require_descriptors() -> Result<(), Failure> {
    let copies = (0..DESCRIPTORS).map(|_| std::io::stderr().as_fd().try_clone_to_owned());
    copies.collect::<Result<Vec<_>, _>>().map(drop).map_err(|error| {
        let why =
            format!("cannot open {DESCRIPTORS} more files: {error}\n  help: raise `ulimit -n`");
        Failure::new(SYSTEM, why)
    })
}

/// For looking up a host name, or for a driver that blocks.
pub fn require_spare_thread() -> Result<(), Failure> {
    match std::thread::Builder::new().spawn(|| {}) {
        Ok(thread) => {
            let _ = thread.join();
            Ok(())
        }
        Err(error) => Err(Failure::new(SYSTEM, format!("cannot start a thread: {error}"))),
    }
}
