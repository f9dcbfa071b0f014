//! What a new connection finds out about its server.

use dblock_core::adapter::{Capabilities, Fault, Server};

use crate::fault::fault;
use crate::wire::Wire;

/// Differs between any two sessions, even across a restart. A `SID` is soon used again.
pub(crate) const IDENTITY: &str =
    "sys.dbms_session.unique_session_id || '.' || SYS_CONTEXT('USERENV', 'SESSIONID')";

const CONTEXT: [&str; 7] = [
    "SID",
    "INSTANCE",
    "CON_NAME",
    "CURRENT_SCHEMA",
    "SESSION_USER",
    "DATABASE_ROLE",
    "NETWORK_PROTOCOL",
];

const WITHOUT_IDLE_LIMIT: &str = "a frozen one keeps it until its session is ended, and an unplugged \
    one until the server's SQLNET.EXPIRE_TIME or TCP keepalive notices, by default in about two hours";

#[derive(Clone)]
pub(crate) struct Probe {
    pub server: Server,
    pub identity: String,
    /// The account's name, which is that of its own schema.
    pub user: String,
}

impl Probe {
    pub fn run(wire: &dyn Wire) -> Result<Self, Fault> {
        let context = CONTEXT.map(|name| format!("SYS_CONTEXT('USERENV', '{name}')")).join(", ");
        let sql = format!("SELECT {IDENTITY}, {context} FROM sys.dual");
        let row = wire.query(&sql, &[]).map_err(fault)?.concat();
        let [
            Some(identity),
            Some(sid),
            Some(instance),
            database,
            schema,
            Some(user),
            Some(role),
            protocol,
        ] = row.as_slice()
        else {
            return Err(Fault::unexpected("the query for the session's facts", row));
        };
        let mut capabilities = Capabilities::default();
        capabilities.shared = true;
        capabilities.end_sessions = true;
        capabilities.whole_second_waits = true;
        // With `SQLNET.EXPIRE_TIME` at its least, an unplugged holder's locks go after a minute or two.
        capabilities.longest_silence = Some(std::time::Duration::from_secs(60));
        let server = Server {
            session: format!("{sid}.{instance}"),
            // `AUDSID`, which the server counts up at each login.
            incarnation: identity.rsplit_once('.').map(|(_, audsid)| audsid.to_owned()),
            product: format!("Oracle Database {}", wire.version().map_err(fault)?),
            database: database.clone(),
            schema: schema.clone(),
            lacks_schema: false,
            creates_schema: false,
            search_path: Vec::new(),
            path_of_role: None,
            key_space: None,
            grantee: grantee(user),
            // Oracle Net may encrypt plain TCP by its own means, which only a privileged view shows.
            tls: protocol
                .as_ref()
                .is_some_and(|name| name.eq_ignore_ascii_case("tcps"))
                .then_some(true),
            pooled: false,
            proxy_limits: Vec::new(),
            unsafe_because: (role != "PRIMARY").then(|| {
                format!("it is a {}, whose locks the primary does not see", role.to_lowercase())
            }),
            volatile_because: None,
            without_idle_limit: WITHOUT_IDLE_LIMIT,
            capabilities,
        };
        Ok(Self { server, identity: identity.clone(), user: user.clone() })
    }
}

fn grantee(user: &str) -> String {
    let is_plain = user.starts_with(|c: char| c.is_ascii_uppercase())
        && user.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || "_$#".contains(c));
    if is_plain { user.to_owned() } else { format!("\"{user}\"") }
}
