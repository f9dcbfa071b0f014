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
    /// The core gave up waiting for an answer, so nothing is known of the session.
    NoAnswer,
    /// The server has put the login off, since it is starting or stopping.
    NotReady,
    /// The server or the account has no connection to spare.
    Full,
    /// The two sides cannot agree on a connection, as for a bad certificate. Waiting will not mend it.
    Incompatible,
    /// A timeout, cancellation or deadlock. The same call may work later.
    Contended,
    /// The login or the statement was refused for lack of a right.
    Denied,
    /// A write was refused because the server, the session or the transaction is read-only.
    ReadOnly,
    /// A table cannot be created, since its schema does not exist.
    MissingSchema,
    /// The statement's table does not exist.
    MissingTable,
    /// A column of the statement does not exist.
    MissingColumn,
    /// The table, column or primary key is already there.
    Exists,
    /// The database's encoding lacks a character of a statement's parameter.
    Untranslatable,
    /// Locks on this server cannot be trusted.
    Unsafe,
    /// The settings name something that is not there, such as a database or a file.
    Settings,
    /// This database cannot do that.
    Unsupported,
    /// The operating system refused a thread, a file descriptor or memory.
    System,
    /// Anything else.
    Other,
}

/// A failure in an adapter. Its text must hold no password.
#[derive(Clone, Debug)]
pub struct Fault {
    pub(crate) kind: FaultKind,
    pub(crate) message: String,
    pub(crate) remedy: Option<Remedy>,
    pub(crate) source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Fault {
    /// A fault with a message that is complete by itself.
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), remedy: None, source: None }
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
    pub fn with_remedy(self, remedy: impl Into<Remedy>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// Puts it in another class.
    #[must_use]
    pub fn with_kind(self, kind: FaultKind) -> Self {
        Self { kind, ..self }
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

    /// What happened, without the remedy.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it, where there is advice.
    pub fn remedy(&self) -> Option<&Remedy> {
        self.remedy.as_ref()
    }

    /// Whether it leaves no session to go on with.
    pub fn is_disconnection(&self) -> bool {
        use FaultKind::{Disconnected, Incompatible, NoAnswer};
        self.is_put_off() || matches!(self.kind, Disconnected | NoAnswer | Incompatible)
    }

    /// Whether the server itself has said to come back later.
    pub(crate) fn is_put_off(&self) -> bool {
        matches!(self.kind, FaultKind::NotReady | FaultKind::Full)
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

    pub(crate) fn is_retryable(&self) -> bool {
        self.is_disconnection() || self.kind == FaultKind::Contended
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
            FaultKind::Disconnected
            | FaultKind::NoAnswer
            | FaultKind::NotReady
            | FaultKind::Full
            | FaultKind::Incompatible => ErrorKind::Unavailable,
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
