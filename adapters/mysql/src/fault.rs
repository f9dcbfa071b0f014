use std::io;

use dblock_core::adapter::{Fault, FaultKind};
use mysql_async::{Error, IoError};

pub(crate) const NO_SUCH_SESSION: u16 = 1094;
pub(crate) const UNKNOWN_DATABASE: u16 = 1049;
const HOST_IS_BLOCKED: u16 = 1129;

pub(crate) fn fault(error: Error) -> Fault {
    classify(error, FaultKind::MissingTable)
}

pub(crate) fn of_login(error: Error) -> Fault {
    classify(error, FaultKind::Settings)
}

pub(crate) fn of_io(error: io::Error) -> Fault {
    let message = match error.kind() {
        io::ErrorKind::UnexpectedEof => "the server closed the connection".to_owned(),
        _ => error.to_string(),
    };
    dblock_connection::tls::explain(Fault::new(FaultKind::Disconnected, message), &error, "ssl-ca")
        .with_source(error)
}

fn classify(error: Error, for_unknown_database: FaultKind) -> Fault {
    let lost = |cause: String| Fault::new(FaultKind::Disconnected, cause);
    let fault = match &error {
        Error::Server(server) => match server.code {
            UNKNOWN_DATABASE => Fault::new(for_unknown_database, &server.message),
            HOST_IS_BLOCKED => Fault::new(FaultKind::Incompatible, &server.message),
            code => Fault::new(kind_of(code, &server.state), &server.message),
        },
        Error::Io(IoError::Io(cause)) => lost(cause.to_string()),
        Error::Io(IoError::Tls(cause)) => lost(cause.to_string()),
        Error::Driver(cause) => lost(cause.to_string()),
        other => Fault::new(FaultKind::Other, other.to_string()),
    };
    fault.with_source(error)
}

fn kind_of(code: u16, state: &str) -> FaultKind {
    match code {
        1044 | 1045 | 1095 | 1130 | 1142 | 1143 | 1227 | 1698 | 1820 | 1862 | 3118 | 3159
        | 4151 => FaultKind::Denied,
        // A read-only server, transaction or database.
        1290 | 1792 | 1836 | 3989 => FaultKind::ReadOnly,
        1146 => FaultKind::MissingTable,
        1054 => FaultKind::MissingColumn,
        1007 | 1050 | 1060 | 1062 => FaultKind::Exists,
        // Lock waits, deadlocks, interruptions and time limits.
        1205 | 1213 | 1317 | 1412 | 1969 | 3024 | 3058 => FaultKind::Contended,
        // A name that cannot be one.
        1059 | 1102 | 1103 => FaultKind::Settings,
        1040 | 1203 | 1226 => FaultKind::Full,
        // The server is stopping or offline, a Galera node has not joined, or ProxySQL finds no server.
        1047 | 1053 | 3032 | 9001 => FaultKind::NotReady,
        // A killed session, and the idle limit.
        1927 | 3169 | 4031 => FaultKind::Disconnected,
        _ if state.starts_with("08") => FaultKind::Disconnected,
        _ => FaultKind::Other,
    }
}
