//! A worker's standard error, which can be made to fill up.

use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Several times what a pipe holds.
const FILLING: usize = 256 * 1024;

pub struct Drain {
    pipe: PipeWriter,
    is_blocked: Arc<AtomicBool>,
}

impl Drain {
    /// Reads the pipe until it is dropped, and passes on only a panic.
    pub fn start() -> io::Result<Self> {
        let ((lines, pipe), is_blocked) = (io::pipe()?, Arc::<AtomicBool>::default());
        let flag = Arc::downgrade(&is_blocked);
        std::thread::spawn(move || {
            for line in BufReader::new(lines).split(b'\n').map_while(Result::ok) {
                while flag.upgrade().is_some_and(|flag| flag.load(Ordering::SeqCst)) {
                    std::thread::sleep(Duration::from_millis(10));
                }
                let line = String::from_utf8_lossy(&line);
                if line.contains("panicked") {
                    eprintln!("{line}");
                }
            }
        });
        Ok(Self { pipe, is_blocked })
    }

    pub fn pipe(&self) -> io::Result<PipeWriter> {
        self.pipe.try_clone()
    }

    /// Stops reading, and fills the pipe.
    pub fn block(&self) -> io::Result<()> {
        self.is_blocked.store(true, Ordering::SeqCst);
        let (mut pipe, line) = (self.pipe()?, [[b'.'; 1023].as_slice(), b"\n"].concat());
        std::thread::spawn(move || pipe.write_all(&line.repeat(FILLING / line.len())));
        Ok(())
    }

    pub fn unblock(&self) {
        self.is_blocked.store(false, Ordering::SeqCst);
    }
}
