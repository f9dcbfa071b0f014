use dblock_core::adapter::{Fault, FaultKind};
use tiberius::error::{Error, IoErrorKind};

/// The one that the login names, and its default one.
pub(crate) const CANNOT_OPEN_DATABASE: [Option<u32>; 2] = [Some(4060), Some(4064)];

/// Babelfish gives this number to every PostgreSQL error that it has not mapped.
const UNMAPPED: u32 = 33_557_097;

/// From this severity up, the server closes the connection.
const FATAL: u8 = 20;

/// How a call failed. The driver's own type for a server's error cannot be built in a test.
#[derive(Clone, Debug)]
pub(crate) enum Failure {
    Server { number: u32, severity: u8, message: String },
    Driver(Error),
    ColumnType,
    Shape,
}

impl Failure {
    pub fn number(&self) -> Option<u32> {
        match self {
            Self::Server { number, .. } => Some(*number),
            _ => None,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(error) => Self::Server {
                number: error.code(),
                severity: error.class(),
                message: error.message().to_owned(),
            },
            error => Self::Driver(error),
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Driver(error.into())
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Server { number, severity, message } => {
                let kind = match kind_of(number) {
                    put_off @ (FaultKind::NotReady | FaultKind::Full) => put_off,
                    _ if severity >= FATAL => FaultKind::Disconnected,
                    _ if number == UNMAPPED => kind_on_babelfish(&message),
                    kind => kind,
                };
                Self::new(kind, format!("{} (error {number})", message.trim_end_matches('.')))
            }
            Failure::Driver(error) => of_driver(error),
            Failure::ColumnType => {
                Self::new(FaultKind::Other, "a column is neither text nor a whole number")
            }
            Failure::Shape => {
                Self::new(FaultKind::Other, "the server's answer has the wrong number of values")
            }
        }
    }
}

/// After any of these the stream may stand in the middle of an answer, so the session is lost.
fn of_driver(error: Error) -> Fault {
    let lost = |message: &str| Fault::new(FaultKind::Disconnected, message);
    match &error {
        // The driver goes on to advise calls of its own API.
        Error::Tls(text) => match text.split_once(" To connect anyway") {
            Some((cause, _)) => lost(cause.trim_end_matches('.'))
                .with_remedy(
                    "name its authority's PEM file in trustServerCertificateCA and its name in \
                 hostNameInCertificate, or accept any with trustServerCertificate=true",
                )
                .with_kind(FaultKind::Incompatible),
            None => lost(&format!("TLS failed: {text}")).with_source(error),
        },
        Error::Io { kind: IoErrorKind::UnexpectedEof, .. } => {
            lost("the server closed the connection").with_source(error)
        }
        Error::Io { message, .. } => lost(message).with_source(error),
        Error::Protocol(text) | Error::Conversion(text) => lost(text).with_source(error),
        _ => lost(&error.to_string()).with_source(error),
    }
}

fn kind_of(number: u32) -> FaultKind {
    match number {
        // Rights on an object, a database, a view of the server's state, or KILL.
        229 | 230 | 262 | 297 | 300 | 371 | 916 | 6102 | 15247 => FaultKind::Denied,
        // "Does not exist or you do not have permission".
        1088 | 2760 => FaultKind::Denied,
        3906 => FaultKind::ReadOnly,
        // A wrong, disabled, locked or expired login, and Azure's firewall.
        18452 | 18456 | 18470 | 18486..=18488 | 40615 => FaultKind::Denied,
        208 | 4902 => FaultKind::MissingTable,
        207 => FaultKind::MissingColumn,
        2601 | 2627 | 2705 | 2714 => FaultKind::Exists,
        // A deadlock, no memory for locks, LOCK_TIMEOUT, and a table that changed under a statement.
        539 | 1204 | 1205 | 1222 => FaultKind::Contended,
        // A name that is too long, and a database that is not there or not open to this login.
        103 | 911 | 4060 | 4063 | 4064 => FaultKind::Settings,
        // The server or database is starting, stopping or failing over.
        596 | 921 | 922 | 927 | 942 | 952 | 976 | 978 | 983 | 4221 | 6005 | 18401 => {
            FaultKind::NotReady
        }
        17809 => FaultKind::Full,
        // It is starting or stopping, paused, or open to administrators alone.
        904 | 6006 | 17142 | 18451 => FaultKind::NotReady,
        // Azure's transient errors.
        10928
        | 10929
        | 40020
        | 40143
        | 40166
        | 40197
        | 40501
        | 40540
        | 40613
        | 42108
        | 42109
        | 49918..=49920 => FaultKind::NotReady,
        _ => FaultKind::Other,
    }
}

/// The table strategy is the way to lock on Babelfish, and it has to tell these apart.
fn kind_on_babelfish(message: &str) -> FaultKind {
    let is = |start, end| message.starts_with(start) && message.ends_with(end);
    if is("relation ", " does not exist") || is("schema ", " does not exist") {
        FaultKind::MissingTable
    } else if is("column ", " does not exist") {
        FaultKind::MissingColumn
    } else if is("", " already exists") {
        FaultKind::Exists
    } else if is("permission denied", "") || is("User does not have permission", "") {
        FaultKind::Denied
    } else if is("canceling statement", "") {
        FaultKind::Contended
    } else if is("terminating connection", "") || is("the database system is", "") {
        FaultKind::Disconnected
    } else {
        FaultKind::Other
    }
}
