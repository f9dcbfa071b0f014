//! The text of a row: `OWNER#STAMP`, with its notes. This is a stored format, described in `docs/formats.md`.

use std::fmt;
use std::time::Duration;

use crate::adapter::{Fault, FaultKind, Key, digest};
use crate::model::holder::Mode;
use crate::model::notes::Notes;
use crate::model::session_id::{SessionId, escape, unescape};

const MAX_KEY_BYTES: usize = 64;
const MAX_TEXT_BYTES: usize = 255;
/// Leaves Liquibase room for its host name and address.
const MAX_DESCRIPTION_BYTES: usize = 170;
const PROGRAM: &str = "program=";
const CHANGESET: &str = "changeset=";
const KEY_SPACE: &str = "keys=";
const PREFIX: &str = "dblock:1:";

/// Names one acquisition: 16 hex digits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

    /// What stands for the run in a script that Liquibase prints under it. It is no stamp, since the
    /// script may be applied when the run is long over.
    pub fn script_mark(&self) -> String {
        format!("script-of-{}", self.0)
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
    Session {
        mode: Mode,
        session: Box<SessionId>,
        key: KeyRef,
    },
    Table,
    Heartbeat {
        timeout: Duration,
    },
    Lease,
    /// The jar behind a PostgreSQL pooler, under the role with this id.
    Pooled {
        timeout: Duration,
        role: u32,
    },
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
    pub notes: Option<Notes>,
}

impl Stamp {
    /// Whether the row only reports a native lock.
    pub fn is_report(&self) -> bool {
        self.session().is_some()
    }

    pub fn beats(&self) -> bool {
        matches!(self.writer, Writer::Heartbeat { .. })
    }

    /// Whether a crash may undo the writing of its row. Notes are for the next holder, also after one.
    pub fn may_be_lost(&self) -> bool {
        self.is_report() && self.notes.is_none()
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

    /// Whether the work has been seen to connect to the server.
    pub fn has_seen_work(&self) -> bool {
        self.notes.as_ref().is_some_and(|notes| notes.seen().is_some())
    }

    /// Whether its writer, or someone who found that dead, has noted that the work has stopped.
    pub fn has_ended(&self) -> bool {
        self.notes.as_ref().is_some_and(Notes::has_ended)
    }

    /// The rest follows a space, where every version's stamp ends.
    pub fn row_text(&self, owner: &str, program: Option<&str>) -> String {
        let program = program.map(|name| format!("{PROGRAM}{}", escape(name)));
        self.row_text_with(owner, program.as_deref().as_slice())
    }

    pub fn row_text_with(&self, owner: &str, words: &[&str]) -> String {
        fitted(owner, self.notes.clone(), words, |owner, notes, words| {
            self.before_words(owner, words.iter().copied().chain(notes))
        })
    }

    fn before_words<'a>(&self, owner: &str, words: impl Iterator<Item = &'a str>) -> String {
        words.fold(format!("{owner}#{self}"), |text, word| format!("{text} {word}"))
    }

    /// The text of one of this run's rows, with this stamp's notes in place of its own.
    pub fn with_notes(&self, text: &str) -> Option<String> {
        let (owner, found) = Self::parse(text)?;
        let mut words = Vec::from_iter(text.rsplit_once('#')?.1.split(' ').skip(1));
        let has_them_last = words.pop_if(|word| Notes::parse(word).is_some()).is_some();
        Some(fitted(owner, self.notes.clone(), &words, |owner, notes, words| {
            if has_them_last {
                return found.before_words(owner, words.iter().copied().chain(notes));
            }
            // Liquibase wrote it, or the jar, which frees only a row that ends in its stamp.
            let space = found.key_space.as_ref().map(|space| format!("{KEY_SPACE}{space}"));
            let front = Vec::from_iter([owner].into_iter().chain(notes).chain(space.as_deref()));
            found.before_words(&front.join("#"), words.iter().copied())
        }))
    }

    /// What Liquibase writes between its host name and its address. The notes and the key space come
    /// first, where every version expects the owner.
    pub fn host_description(&self) -> String {
        let Some(space) = &self.key_space else { return self.to_string() };
        let plain = format!("{KEY_SPACE}{space}#{self}");
        let noted = self.notes.as_ref().map(|notes| format!("{notes}#{plain}"));
        noted.filter(|longer| longer.len() <= MAX_DESCRIPTION_BYTES).unwrap_or(plain)
    }

    /// The program that a row's text names after its stamp.
    pub fn program_in(text: &str) -> Option<String> {
        let (_, rest) = text.rsplit_once('#')?.1.split_once(' ')?;
        if rest.starts_with('(') {
            return Some("liquibase".to_owned());
        }
        unescape(rest.split(' ').next()?.strip_prefix(PROGRAM)?)
    }

    /// The rest of the word after a row's stamp that starts so.
    pub fn word_in<'a>(text: &'a str, start: &str) -> Option<&'a str> {
        text.rsplit_once('#')?.1.split(' ').find_map(|word| word.strip_prefix(start))
    }

    /// The last changeset that the jar began under this row.
    pub fn changeset_in(text: &str) -> Option<String> {
        unescape(Self::word_in(text, CHANGESET)?)
    }

    /// Splits a row's text into owner and stamp. Anything not fully understood is foreign.
    pub fn parse(text: &str) -> Option<(&str, Self)> {
        let (owner, rest) = text.rsplit_once('#')?;
        let key_space = owner.rsplit_once('#').and_then(|(host, last)| {
            let is_liquibases = rest.contains(" (");
            last.strip_prefix(KEY_SPACE).filter(|_| is_liquibases).map(|space| (host, space))
        });
        let mut owner = key_space.map_or(owner, |(host, _)| host);
        let mut notes = rest.rsplit(' ').next().and_then(Notes::parse);
        if let Some((host, last)) = owner.rsplit_once('#').filter(|_| notes.is_none()) {
            notes = Notes::parse(last);
            owner = if notes.is_some() { host } else { owner };
        }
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
            ["pooled", millis, role] => Writer::Pooled {
                timeout: Duration::from_millis(millis.parse().ok()?),
                role: role.parse().ok()?,
            },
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
                notes,
            },
        ))
    }
}

/// Leaves out the program or changeset, then sessions of the notes, and then the end of the owner, until the text fits.
fn fitted(
    mut owner: &str,
    mut notes: Option<Notes>,
    words: &[&str],
    render: impl Fn(&str, Option<&str>, &[&str]) -> String,
) -> String {
    let mut words = words.to_vec();
    loop {
        let text = render(owner, notes.as_ref().map(Notes::to_string).as_deref(), &words);
        if text.len() <= MAX_TEXT_BYTES || owner.is_empty() {
            return text;
        }
        let is_for_display = |word: &&str| word.starts_with(PROGRAM) || word.starts_with(CHANGESET);
        if let Some(index) = words.iter().position(is_for_display) {
            words.remove(index);
        } else if !notes.as_mut().is_some_and(Notes::shorten) {
            owner = &owner[..owner.floor_char_boundary(owner.len() - 1)];
        }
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
            Writer::Pooled { timeout, role } => write!(f, "pooled:{}:{role}", timeout.as_millis()),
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
