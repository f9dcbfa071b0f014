//! Standard error. One that is closed or full must not stop the work of keeping a lock.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

/// Past this many unwritten messages, further ones are dropped.
const MAX_BACKLOG: usize = 1024;
const TIME_TO_FLUSH: Duration = Duration::from_secs(1);

static WRITER: OnceLock<mpsc::SyncSender<Job>> = OnceLock::new();
static HAS_LIVE_LINE: AtomicBool = AtomicBool::new(false);

enum Job {
    Write(String),
    Flush(mpsc::Sender<()>),
}

/// While the supervisor shows a live line, whatever is written takes its place, and it moves down.
pub fn note_live_line(is_shown: bool) {
    HAS_LIVE_LINE.store(is_shown, Ordering::Relaxed);
}

pub(super) fn write(mut lines: String) {
    if HAS_LIVE_LINE.load(Ordering::Relaxed) {
        lines.insert_str(0, "\r\x1b[2K");
    }
    match WRITER.get() {
        Some(writer) => {
            let _ = writer.try_send(Job::Write(lines));
        }
        None => write_now(&lines),
    }
}

fn write_now(lines: &str) {
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// From now on a thread does the writing. The process must not fork afterwards.
pub fn stop_blocking() -> io::Result<()> {
    let (writer, jobs) = mpsc::sync_channel(MAX_BACKLOG);
    let serve = move || {
        for job in jobs {
            match job {
                Job::Write(lines) => write_now(&lines),
                Job::Flush(done) => drop(done),
            }
        }
    };
    let started = std::thread::Builder::new().name("stderr".into()).spawn(serve);
    started.map_err(|error| io::Error::other(format!("cannot start a thread: {error}")))?;
    let _ = WRITER.set(writer);
    Ok(())
}

/// Gives what has been said a moment to be written.
pub fn flush() {
    if let Some(writer) = WRITER.get() {
        let (done, is_done) = mpsc::channel();
        let _ = writer.try_send(Job::Flush(done));
        let _ = is_done.recv_timeout(TIME_TO_FLUSH);
    }
}
