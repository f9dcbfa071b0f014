//! Standard error. One that is closed or full must not stop the work of keeping a lock.

use std::io::{self, Write};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use super::text::printable;

/// Past this many unwritten messages, further ones are dropped.
const MAX_BACKLOG: usize = 1024;
const TIME_TO_FLUSH: Duration = Duration::from_secs(1);

static WRITER: OnceLock<mpsc::SyncSender<Job>> = OnceLock::new();

enum Job {
    Write(String),
    Flush(mpsc::Sender<()>),
}

pub fn say(message: &str) {
    let lines = message.lines().map(|line| printable(line) + "\n").collect::<String>();
    match WRITER.get() {
        Some(writer) => {
            let _ = writer.try_send(Job::Write(lines));
        }
        None => write(&lines),
    }
}

fn write(lines: &str) {
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// From now on a thread does the writing. The process must not fork afterwards.
pub fn stop_blocking() -> io::Result<()> {
    let (writer, jobs) = mpsc::sync_channel(MAX_BACKLOG);
    let serve = move || {
        for job in jobs {
            match job {
                Job::Write(lines) => write(&lines),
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
