//! The text of a row: `OWNER#STAMP`. This is a stored format, described in `docs/formats.md`.

use std::fmt;
use std::time::Duration;

use crate::adapter::{Fault, FaultKind, Key, digest};
use crate::model::holder::Mode;
use crate::model::session_id::{SessionId, escape, unescape};

const MAX_KEY_BYTES: usize = 64;
const MAX_TEXT_BYTES: usize = 255;
const PROGRAM: &str = "program=";
const KEY_SPACE: &str = "keys=";
const PREFIX: &str = "dblock:1:";

/// Names one acquisition: 16 hex digits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RunId(String);

impl RunId {
    pub fn new() -> Result<Self, Fault> {
        let random = getrandom::u64()
            .map_err(|e| Fault::new(FaultKind::Other, format!("no randomness: {e}")))?;
        Ok(Self(format!("{random:016x}")))
    }

    fn parse(text: &str) -> Option<Self> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        (text.len() == 16 && text.bytes().all(is_digit)).then(|| Self(text.to_owned()))
    }

    /// What the run's own database sessions are tagged with.
    pub fn tag(&self) -> String {
        format!("dblock-{}", self.0)
    }

    /// Matches the run's row whatever surrounds the stamp: a wrapped Liquibase writes that part,
    /// and a table in a narrow character set may have changed the owner.
    pub fn like_pattern(&self) -> String {
        format!("%#{PREFIX}{}:%", self.0)
    }

    pub fn beat(&self, count: u64) -> String {
        format!("{}:{count}", self.0)
    }

    pub fn wrote_beat(&self, beat: &str) -> bool {
        beat.split_once(':').is_some_and(|(run, _)| run == self.0)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A native key as a row names it. A long one is named by its digest, so it can be recognised
/// by someone who holds it, but not looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyRef(String);

impl KeyRef {
    pub fn of(key: &Key) -> Self {
        let escaped = escape(key.as_str());
        if escaped.len() <= MAX_KEY_BYTES {
            Self(escaped)
        } else {
            Self(format!("={}", hex::encode(&digest(key.as_str())[..20])))
        }
    }

    /// The key that this stands for. One that was too long to write down is known only if it is `own`.
    pub fn resolve(&self, own: Key) -> Option<Key> {
        if Self::of(&own) == *self { Some(own) } else { self.key() }
    }

    pub fn key(&self) -> Option<Key> {
        if self.0.starts_with('=') { None } else { unescape(&self.0).map(Key::new) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Writer {
    Session { mode: Mode, session: Box<SessionId>, key: KeyRef },
    Table,
    Heartbeat { timeout: Duration },
    Lease,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub run: RunId,
    /// Seconds since the Unix epoch, on the holder's clock.
    pub since: u64,
    pub pid: u32,
    /// Whether the run has database sessions of its own that carry its tag.
    pub tagged: bool,
    pub writer: Writer,
    /// Where its key is, if another program writes the row, and might do so in another database.
    pub key_space: Option<String>,
}

impl Stamp {
    /// Whether the row only reports a native lock.
    pub fn is_report(&self) -> bool {
        self.session().is_some()
    }

    /// Whether its key is known to be in another space than this one.
    pub fn is_from_elsewhere(&self, key_space: &str) -> bool {
        self.key_space.as_ref().is_some_and(|own| own != key_space)
    }

    pub fn session(&self) -> Option<&SessionId> {
        match &self.writer {
            Writer::Session { session, .. } => Some(session),
            _ => None,
        }
    }

    /// The program follows a space, where every version's stamp ends. It is left out if there is no room.
    pub fn row_text(&self, owner: &str, program: Option<&str>) -> String {
        let text = format!("{owner}#{self}");
        let with = |program| format!("{text} {PROGRAM}{}", escape(program));
        program.map(with).filter(|longer| longer.len() <= MAX_TEXT_BYTES).unwrap_or(text)
    }

    /// What Liquibase writes between its host name and its address. The key space comes first, where
    /// every version expects the owner.
    pub fn host_description(&self) -> String {
        match &self.key_space {
            Some(space) => format!("{KEY_SPACE}{space}#{self}"),
            None => self.to_string(),
        }
    }

    /// The program that a row's text names after its stamp.
    pub fn program_in(text: &str) -> Option<String> {
        let (_, rest) = text.rsplit_once('#')?.1.split_once(' ')?;
        if rest.starts_with('(') {
            return Some("liquibase".to_owned());
        }
        unescape(rest.split(' ').next()?.strip_prefix(PROGRAM)?)
    }

    /// Splits a row's text into owner and stamp. Anything not fully understood is foreign.
    pub fn parse(text: &str) -> Option<(&str, Self)> {
        let (owner, rest) = text.rsplit_once('#')?;
        let key_space = owner.rsplit_once('#').and_then(|(host, last)| {
            let is_liquibases = rest.contains(" (");
            last.strip_prefix(KEY_SPACE).filter(|_| is_liquibases).map(|space| (host, space))
        });
        let owner = key_space.map_or(owner, |(host, _)| host);
        // Liquibase appends " (address)".
        let fields = rest.split(' ').next()?.strip_prefix(PREFIX)?.split(':').collect::<Vec<_>>();
        let [run, since, pid, tagged, writer @ ..] = fields.as_slice() else { return None };
        let writer = match *writer {
            ["session", mode, session, key] => {
                let mode = [Mode::Exclusive, Mode::Shared, Mode::Slot]
                    .into_iter()
                    .find(|m| mode_letter(*m) == mode)?;
                let session = Box::new(SessionId::parse(session)?);
                Writer::Session { mode, session, key: KeyRef(key.to_owned()) }
            }
            ["table"] => Writer::Table,
            ["table", millis] => {
                Writer::Heartbeat { timeout: Duration::from_millis(millis.parse().ok()?) }
            }
            ["lease"] => Writer::Lease,
            _ => return None,
        };
        let tagged = match *tagged {
            "t" => true,
            "-" => false,
            _ => return None,
        };
        Some((
            owner,
            Self {
                run: RunId::parse(run)?,
                since: since.parse().ok()?,
                pid: pid.parse().ok()?,
                tagged,
                writer,
                key_space: key_space.map(|(_, space)| space.to_owned()),
            },
        ))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{PREFIX}{}:{}:{}:{}:",
            self.run,
            self.since,
            self.pid,
            if self.tagged { "t" } else { "-" }
        )?;
        match &self.writer {
            Writer::Session { mode, session, key } => {
                write!(f, "session:{}:{session}:{}", mode_letter(*mode), key.0)
            }
            Writer::Table => f.write_str("table"),
            Writer::Heartbeat { timeout } => {
                write!(f, "table:{}", timeout.as_micros().div_ceil(1000))
            }
            Writer::Lease => f.write_str("lease"),
        }
    }
}

fn mode_letter(mode: Mode) -> &'static str {
    match mode {
        Mode::Exclusive => "x",
        Mode::Shared => "r",
        Mode::Slot => "n",
    }
}
