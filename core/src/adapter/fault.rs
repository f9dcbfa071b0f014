use std::fmt;
use std::sync::Arc;

use crate::model::error::{Error, ErrorKind};
use crate::model::remedy::{Remedy, RemedyPart};

/// The classes of failure that the core tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// The session is gone or could not be opened. A later connection may work.
    Disconnected,
    /// The login or the statement was refused for lack of a right.
    Denied,
    /// The statement's table does not exist.
    MissingTable,
    /// A column of the statement does not exist.
    MissingColumn,
    /// The table, column or primary key is already there.
    Exists,
    /// A timeout, cancellation or deadlock. The same call may work later.
    Contended,
    /// Locks on this server cannot be trusted.
    Unsafe,
    /// The settings name something that is not there, such as a database or a file.
    Settings,
    /// This database cannot do that.
    Unsupported,
    /// Anything else.
    Other,
    /// A write was refused because the server, the session or the transaction is read-only.
    ReadOnly,
    /// The operating system refused a thread, a file descriptor or memory.
    System,
    /// A table cannot be created, since its schema does not exist.
    MissingSchema,
    /// The database's encoding lacks a character of a statement's parameter.
    Untranslatable,
}

/// Whether trying again can mend a login that failed as [`FaultKind::Disconnected`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outlook {
    Unknown,
    NotYet,
    Lasting,
}

/// A failure in an adapter. Its text must hold no password.
#[derive(Clone, Debug)]
pub struct Fault {
    pub(crate) kind: FaultKind,
    pub(crate) message: String,
    pub(crate) remedy: Option<Remedy>,
    /// The core gave up waiting, so nothing is known of the session.
    pub(crate) is_silence: bool,
    pub(crate) outlook: Outlook,
    pub(crate) source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Fault {
    /// A fault with a message that is complete by itself.
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        let (message, outlook) = (message.into(), Outlook::Unknown);
        Self { kind, message, remedy: None, is_silence: false, outlook, source: None }
    }

    pub(crate) fn silence(message: impl Into<String>) -> Self {
        Self { is_silence: true, ..Self::new(FaultKind::Disconnected, message) }
    }

    /// The fault for a server on which a session lock would exclude nobody.
    pub fn unsafe_server(reason: &str) -> Self {
        let remedy = Remedy::new("connect to the primary, use ")
            .part(RemedyPart::SettingWith("strategy", "table"))
            .text(" ")
            .setting("heartbeat")
            .text(", or accept the risk with ")
            .setting("allow-unsafe-server");
        let message = format!("a session lock is not safe on this server: {reason}");
        Self::new(FaultKind::Unsafe, message).with_remedy(remedy)
    }

    /// The fault for an answer that is neither a yes nor a no.
    pub fn unexpected(call: &str, answer: impl fmt::Debug) -> Self {
        Self::new(FaultKind::Other, format!("{call} gave the unexpected answer {answer:?}"))
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub fn with_help(self, help: impl Into<String>) -> Self {
        self.with_remedy(Remedy::new(help))
    }

    /// As [`with_help`](Self::with_help), for advice that names a setting.
    #[must_use]
    pub fn with_remedy(mut self, remedy: Remedy) -> Self {
        self.remedy = Some(remedy);
        self
    }

    /// Marks a login that the server itself has put off, as when it is starting or full. It is tried
    /// again for as long as the lock would be waited for.
    #[must_use]
    pub fn not_yet(self) -> Self {
        Self { outlook: Outlook::NotYet, ..self }
    }

    /// Marks a failure to connect that waiting for the server will not mend, such as a bad certificate.
    #[must_use]
    pub fn lasting(self) -> Self {
        Self { outlook: Outlook::Lasting, ..self }
    }

    /// Adds the driver's error.
    #[must_use]
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    /// Puts what was being done before the message.
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Its class.
    pub fn kind(&self) -> FaultKind {
        self.kind
    }

    /// Whether it is marked as [`lasting`](Self::lasting).
    pub fn is_lasting(&self) -> bool {
        self.outlook == Outlook::Lasting
    }

    pub(crate) fn is_refusal_to_write(&self) -> bool {
        matches!(self.kind, FaultKind::Denied | FaultKind::ReadOnly)
    }

    /// Whether a row is out of reach, which a lock that only reports in it can bear.
    pub(crate) fn leaves_no_row(&self) -> bool {
        self.is_refusal_to_write() || self.kind == FaultKind::MissingSchema
    }

    /// Whether a promotion of the server could mend it.
    pub(crate) fn is_of_a_replica(&self) -> bool {
        matches!(self.kind, FaultKind::Unsafe | FaultKind::ReadOnly)
    }

    pub(crate) fn is_passing(&self) -> bool {
        matches!(self.kind, FaultKind::Disconnected | FaultKind::Contended)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, " ({remedy})"))
    }
}

impl std::error::Error for Fault {}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let kind = match fault.kind {
            FaultKind::Disconnected => ErrorKind::Unavailable,
            FaultKind::Denied => ErrorKind::PermissionDenied,
            FaultKind::Unsafe => ErrorKind::UnsafeServer,
            FaultKind::Settings | FaultKind::MissingSchema => ErrorKind::Config,
            FaultKind::Unsupported => ErrorKind::Unsupported,
            FaultKind::System => ErrorKind::System,
            FaultKind::MissingTable
            | FaultKind::MissingColumn
            | FaultKind::Exists
            | FaultKind::Contended
            | FaultKind::ReadOnly
            | FaultKind::Untranslatable
            | FaultKind::Other => ErrorKind::Database,
        };
        let mut error = Self::new(kind, fault.message);
        if let Some(remedy) = fault.remedy {
            error = error.with_remedy(remedy);
        }
        if let Some(source) = fault.source {
            error = error.with_source(source);
        }
        error
    }
}
