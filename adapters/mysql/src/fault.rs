use dblock_core::adapter::{Fault, FaultKind};
use mysql_async::{Error, IoError};

pub(crate) const NO_SUCH_SESSION: u16 = 1094;

pub(crate) fn fault(error: Error) -> Fault {
    let (kind, message) = match &error {
        Error::Server(server) => (kind_of(server.code, &server.state), server.message.clone()),
        Error::Io(IoError::Io(cause)) => (FaultKind::Disconnected, cause.to_string()),
        Error::Io(IoError::Tls(cause)) => (FaultKind::Disconnected, cause.to_string()),
        Error::Driver(cause) => (FaultKind::Disconnected, cause.to_string()),
        other => (FaultKind::Other, other.to_string()),
    };
    Fault::new(kind, message).with_source(error)
}

fn kind_of(code: u16, state: &str) -> FaultKind {
    match code {
        1044 | 1045 | 1095 | 1130 | 1142 | 1143 | 1227 | 1698 | 3118 | 3159 | 4151 => {
            FaultKind::Denied
        }
        // A read-only server or transaction.
        1290 | 1792 | 1836 => FaultKind::ReadOnly,
        1146 => FaultKind::MissingTable,
        1054 => FaultKind::MissingColumn,
        1050 | 1060 | 1062 => FaultKind::Exists,
        // Lock waits, deadlocks, interruptions and time limits.
        1205 | 1213 | 1317 | 1412 | 1969 | 3024 | 3058 => FaultKind::Contended,
        // An unknown database, or a name that cannot be one.
        1049 | 1059 | 1102 | 1103 => FaultKind::Settings,
        // Too many connections, for the server or the account; a killed session; the idle limit.
        1040 | 1203 | 1226 | 1927 | 3169 | 4031 => FaultKind::Disconnected,
        _ if state.starts_with("08") => FaultKind::Disconnected,
        _ => FaultKind::Other,
    }
}
