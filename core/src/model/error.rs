use std::fmt;
use std::sync::Arc;

use super::holder::Holder;
use super::remedy::Remedy;

/// The result of a dblock call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Someone else holds the lock, and the caller chose not to wait.
    Busy,
    /// Someone else still held the lock when the wait ran out.
    TimedOut,
    /// The lock was held and no longer is. Loss is final.
    Lost,
    /// The server cannot be reached or stopped answering, or something blocks the lock table.
    Unavailable,
    /// A lock on this server would exclude nobody.
    UnsafeServer,
    /// The server refused the login, or the account lacks a right.
    PermissionDenied,
    /// A bad URL, name, duration or combination of settings.
    Config,
    /// This database cannot do what was asked.
    Unsupported,
    /// The server reported some other error.
    Database,
    /// The operating system refused a thread, a file descriptor or memory.
    System,
    /// The lock has been held for longer than [`Lock::max_hold`](crate::Lock::max_hold) allows.
    Overdue,
}

/// Says what happened, to which lock, and what to do next. It never holds a password.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    holders: Vec<Holder>,
    remedy: Option<Remedy>,
    setting: Option<&'static str>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

const HOLDERS_SHOWN: usize = 5;

impl Error {
    /// An error with a message that is complete by itself.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            kind,
            message,
            holders: Vec::new(),
            remedy: None,
            setting: None,
            source: None,
        }))
    }

    /// An error in the setting of that name, spelled as in `dblock.toml`.
    pub fn bad_setting(setting: &'static str, problem: impl fmt::Display) -> Self {
        let mut error = Self::new(ErrorKind::Config, format!("bad {setting}: {problem}"));
        error.0.setting = Some(setting);
        error
    }

    /// Says what to do next, on a line of its own. It replaces any other advice.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl Into<Remedy>) -> Self {
        self.0.remedy = Some(remedy.into());
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_source(mut self, source: Arc<dyn std::error::Error + Send + Sync>) -> Self {
        self.0.source = Some(source);
        self
    }

    pub(crate) fn with_holders(mut self, holders: Vec<Holder>) -> Self {
        self.0.holders = holders;
        self
    }

    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What happened, without the holders or the remedy that `Display` adds.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it, where there is advice.
    pub fn remedy(&self) -> Option<&Remedy> {
        self.0.remedy.as_ref()
    }

    /// Who was in the way of a busy or timed-out acquire, as far as the server would say.
    pub fn holders(&self) -> &[Holder] {
        &self.0.holders
    }

    /// The setting at fault, where there is one.
    pub fn setting(&self) -> Option<&str> {
        self.0.setting
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        for holder in self.0.holders.iter().take(HOLDERS_SHOWN) {
            write!(f, "\n  {holder}")?;
        }
        if self.0.holders.len() > HOLDERS_SHOWN {
            write!(f, "\n  and {} more", self.0.holders.len() - HOLDERS_SHOWN)?;
        }
        match &self.0.remedy {
            Some(remedy) => write!(f, "\n  help: {remedy}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
