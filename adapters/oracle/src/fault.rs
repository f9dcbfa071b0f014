use dblock_core::adapter::{Fault, FaultKind, Kind};

use crate::wire::WireError;

const INSTALL_CLIENT: &str = "install Oracle Instant Client 19 or later (the Basic package; 19 for a \
    database before 19) and libaio, and put the client's folder in LD_LIBRARY_PATH";

/// Oracle Client is missing, too old or broken.
const NO_CLIENT: &[u32] = &[1047, 1049, 1050, 1072, 1079];

/// The instance is starting or stopping. 12514 is not here, since a misspelt service gives it too.
const NOT_READY: &[u32] = &[1033, 1034, 1089, 1109, 12528];
/// The instance or the account has no session to spare.
const FULL: &[u32] = &[18, 20, 2391, 12516, 12519, 12520];

const DEAD_SESSION: &[u32] = &[1010, 1080];

pub(crate) fn fault(error: WireError) -> Fault {
    classify(&error, FaultKind::Other)
}

/// A server that is starting or stopping refuses in many ways, and any of them may pass.
pub(crate) fn connect_fault(error: WireError, user: Option<&str>) -> Fault {
    let mut fault = classify(&error, FaultKind::Disconnected);
    if error.has("ORA", FULL) {
        fault = fault.with_kind(FaultKind::Full);
    } else if error.has("ORA", NOT_READY) {
        fault = fault.with_kind(FaultKind::NotReady);
    }
    match user {
        Some(user) if error.has("ORA", &[1045]) => {
            fault.with_remedy(format!("GRANT CREATE SESSION TO {user}"))
        }
        _ if error.has("ORA", &[12154]) => {
            fault.with_remedy("set TNS_ADMIN to the folder of the tnsnames.ora that has this alias")
        }
        _ => fault,
    }
}

/// For a call that names only objects of SYS. Oracle reports one that the account may not use as
/// if it did not exist.
pub(crate) fn fault_or_grant(error: WireError, grant: String) -> Fault {
    let is_refusal = error.has("ORA", &[942, 1031, 41900]) || error.has("PLS", &[201, 904]);
    if is_refusal && !error.has("DPI", DEAD_SESSION) {
        Fault::new(FaultKind::Denied, error.to_string()).with_remedy(grant)
    } else {
        fault(error)
    }
}

/// For one of the core's statements.
pub(crate) fn statement_fault(error: WireError, kind: &Kind, grantee: &str) -> Fault {
    let help = if error.has("ORA", &[1536, 1950]) {
        format!(
            "ALTER USER {grantee} QUOTA 10M ON that tablespace, or the same for the table's owner"
        )
    } else if error.has("ORA", &[1031]) && matches!(kind, Kind::Create(_)) {
        format!("GRANT CREATE TABLE TO {grantee}; in another's schema, its owner must create it")
    } else {
        return fault(error);
    };
    fault(error).with_remedy(help)
}

fn classify(error: &WireError, otherwise: FaultKind) -> Fault {
    if error.has("DPI", NO_CLIENT) {
        return Fault::new(FaultKind::Incompatible, error.to_string()).with_remedy(INSTALL_CLIENT);
    }
    // The driver wraps whatever ended the session in DPI-1080, so its own code comes first.
    let kind = if error.has("DPI", DEAD_SESSION) {
        FaultKind::Disconnected
    } else if error.has("DPI", &[1067]) {
        FaultKind::Contended
    } else {
        error.codes("ORA").find_map(kind_of).unwrap_or(otherwise)
    };
    match kind {
        FaultKind::Unsafe => Fault::new(kind, format!("the database is read-only: {error}"))
            .with_remedy("connect to the primary, with an account that may write"),
        _ => Fault::new(kind, error.to_string()),
    }
}

fn kind_of(code: u32) -> Option<FaultKind> {
    Some(match code {
        // Logins, privileges and quotas.
        1005 | 1017 | 1031 | 1045 | 1536 | 1950 | 28000 | 28001 | 28009 | 41900 => {
            FaultKind::Denied
        }
        942 => FaultKind::MissingTable,
        904 => FaultKind::MissingColumn,
        1 | 955 | 1430 => FaultKind::Exists,
        // Busy resources, deadlocks, interruptions and time limits.
        51 | 54 | 60 | 1013 | 2049 | 3156 | 4020 | 4021 | 8177 | 14411 | 30006 => {
            FaultKind::Contended
        }
        // Not even a lock's name can be allocated in a read-only database or session.
        16000 | 28193 | 28194 => FaultKind::Unsafe,
        // An unknown schema or alias, or a name that cannot be one.
        972 | 1435 | 1918 | 12154 => FaultKind::Settings,
        // Too many sessions, a killed one, a profile's limits, a server that starts or stops.
        18 | 20 | 22 | 28 | 31 | 45 | 603 | 1012 | 1033 | 1034 | 1089 | 1090 | 1092 | 1109 => {
            FaultKind::Disconnected
        }
        2391 | 2396 | 2399 | 3113 | 3114 | 3135 | 12150..=12285 | 12500..=12699 => {
            FaultKind::Disconnected
        }
        // Transparent failover has put another session in this one's place.
        25400..=25425 => FaultKind::Disconnected,
        _ => return None,
    })
}
