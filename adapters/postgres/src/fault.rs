use std::error::Error as _;

use dblock_core::adapter::{Fault, FaultKind};
use tokio_postgres::Error;
use tokio_postgres::error::Severity;

/// Classifies an error on an open connection.
pub(crate) fn of_statement(error: Error) -> Fault {
    let Some(server) = error.as_db_error() else {
        return Fault::new(FaultKind::Disconnected, describe(&error)).with_source(error);
    };
    if server.message().contains("statement pooling mode") {
        return Fault::new(
            FaultKind::Unsafe,
            "the pooler is in statement mode, in which no lock outlasts one statement",
        )
        .with_help("use transaction or session mode, or connect to the server directly");
    }
    let is_fatal = matches!(server.parsed_severity(), Some(Severity::Fatal | Severity::Panic));
    let kind = if is_fatal { FaultKind::Disconnected } else { kind_of(server.code().code()) };
    Fault::new(kind, server.message()).with_source(error)
}

fn kind_of(code: &str) -> FaultKind {
    match code {
        "42501" => FaultKind::Denied,
        "25006" => FaultKind::ReadOnly,
        "42P01" => FaultKind::MissingTable,
        "42703" => FaultKind::MissingColumn,
        "23505" | "42P07" | "42710" | "42701" => FaultKind::Exists,
        "55P03" | "57014" | "40P01" | "40001" => FaultKind::Contended,
        "3F000" => FaultKind::Settings,
        _ if code.starts_with("08") || code.starts_with("57P") => FaultKind::Disconnected,
        _ => FaultKind::Other,
    }
}

/// Classifies an error in logging in.
pub(crate) fn of_login(error: Error) -> Fault {
    let message = describe(&error);
    // PgBouncer gives all its refusals one code.
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let kind = match error.code().map(|code| code.code()) {
        Some("28000" | "28P01" | "42501") => FaultKind::Denied,
        Some("3D000" | "42704" | "22023") => FaultKind::Settings,
        _ if says(&["authentication failed", "password missing", "no such user"]) => {
            FaultKind::Denied
        }
        _ if says(&["no such database", "unsupported startup parameter"]) => FaultKind::Settings,
        _ => FaultKind::Disconnected,
    };
    Fault::new(kind, message).with_source(error)
}

fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(server), _) => server.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
