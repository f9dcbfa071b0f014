//! What happened to one lock: a file of JSON lines that every process appends to.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context as _, Result};
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A time on the machine's monotonic clock, which all its processes share, or a span of it.
pub type Seconds = f64;

pub fn now() -> Result<Seconds> {
    Ok(std::time::Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_secs_f64())
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Event {
    pub at: Seconds,
    pub pid: u32,
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum What {
    /// From the first grant until this, some healthy worker always wants the lock.
    Ended,
    Granted {
        asked: Seconds,
        token: Option<u64>,
        session: Option<String>,
    },
    /// The guard of this process's last grant passed a check that began after this time.
    Holds,
    /// The holder stays until it is told to go on, so that a fault can be aimed at it.
    Lingers,
    Lost,
    Cancelled,
    /// The wait ran out, or the server could not be reached.
    NotGranted(String),
    /// An acquire failed as only a read-only server should make it.
    SentAway {
        asked: Seconds,
        why: String,
    },
    /// An acquire failed in a way that no fault here should cause.
    Refused(String),
    /// Recorded when the release has returned.
    Released(Release),
    /// The server has refused writes from this time until now.
    WasReadOnly {
        since: Seconds,
    },
    /// The ledger took this as its new total.
    Wrote(u64),
    /// The ledger refused a write, since it had seen a later token.
    Fenced,
    /// This statement was running while the server said that its worker held the lock.
    Ran(String),
    /// A new holder found these statements of others running.
    Saw(Vec<String>),
    BystanderFailed {
        since: Seconds,
        why: String,
    },
    /// A stuck `table` row of this process was removed by hand.
    Swept(u32),
    /// Recorded when the fault is over.
    Struck {
        fault: Fault,
        target: Target,
        since: Seconds,
    },
    Once {
        id: u64,
        step: Once,
    },
    FinalTotal(u64),
    LeftBehind(String),
}

/// What happened to one id of the team that keeps a journal.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum Once {
    Began {
        asked: Seconds,
    },
    Worked {
        tag: String,
    },
    /// The release of its work said "held".
    Confirmed,
    /// The release of its work said "lost".
    Lost {
        tag: String,
    },
    Skipped,
    /// Each entry at the end of the run, oldest first.
    InJournal {
        tag: String,
        has_succeeded: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Release {
    /// Just before the call.
    pub called: Seconds,
    /// Whether the guard passed a check before that.
    pub passed_check: bool,
    pub said: Said,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Said {
    Held,
    Lost,
    Unconfirmed,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Fault {
    Kill,
    Freeze,
    Silence,
    Cut,
    Terminate,
    /// The worker's standard error is a full pipe.
    BlockedLog,
    BlockedTable,
    ReadOnly,
    Restart,
    Crash,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Target {
    Process(u32),
    Session(String),
    Everyone,
}

pub struct Recorder(File);

impl Recorder {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(OpenOptions::new().create(true).append(true).open(path)?))
    }

    pub fn note(&self, what: What) -> Result<()> {
        self.note_at(now()?, what)
    }

    /// One write for each line, which the kernel appends whole.
    pub fn note_at(&self, at: Seconds, what: What) -> Result<()> {
        let line = serde_json::to_string(&Event { at, pid: std::process::id(), what })? + "\n";
        Ok((&self.0).write_all(line.as_bytes())?)
    }
}

/// Follows the file as it grows.
pub struct History {
    file: BufReader<File>,
    line: String,
    pub events: Vec<Event>,
    pub grants: usize,
}

impl History {
    pub fn open(path: &Path) -> Result<Self> {
        let file = BufReader::new(File::open(path)?);
        Ok(Self { file, line: String::new(), events: Vec::new(), grants: 0 })
    }

    pub fn catch_up(&mut self) -> Result<()> {
        while self.file.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let event: Event = serde_json::from_str(&self.line)
                .with_context(|| format!("the history is garbled: {}", self.line))?;
            self.grants += usize::from(matches!(event.what, What::Granted { .. }));
            self.events.push(event);
            self.line.clear();
        }
        Ok(())
    }
}
