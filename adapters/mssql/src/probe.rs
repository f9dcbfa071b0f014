//! What a new connection finds out about its server.

use std::time::Duration;

use dblock_core::adapter::{Capabilities, Fault, Server};

use crate::app_lock::WRITABLE;
use crate::dialect::DIALECT;
use crate::wire::{Wire, one_row};

/// A property is a sql_variant until it is cast.
const DESCRIBE: &str = "SELECT CAST(@@SPID AS int), DB_NAME(), SCHEMA_NAME(), USER_NAME(), SUSER_SNAME(), \
    CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128)), \
    CAST(SERVERPROPERTY('EngineEdition') AS int), \
    CAST(SERVERPROPERTY('BabelfishVersion') AS nvarchar(128)), \
    CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)), \
    (SELECT CAST(delayed_durability AS int) FROM sys.databases WHERE name = DB_NAME())";

pub(crate) const READ_ONLY: &str =
    "its database is read-only, and a primary does not see a replica's locks";
const FORCED_DELAY: &str = "2";
pub(crate) const BABELFISH: &str = "Babelfish";

/// Who may see and end sessions differs among these.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Edition {
    /// Azure SQL Managed Instance too.
    SqlServer,
    AzureDatabase,
    Babelfish,
}

pub(crate) struct Probe {
    pub server: Server,
    pub edition: Edition,
    /// The quoted login, which is given the server's rights as the user is given the database's.
    pub login: String,
}

impl Probe {
    pub async fn run(wire: &mut dyn Wire) -> Result<Self, Fault> {
        let [id, database, schema, user, login, version, engine, babelfish, updates, durability] =
            one_row(wire, DESCRIBE, &[]).await?;
        let id = id.ok_or_else(|| Fault::unexpected("@@SPID", "NULL"))?;
        let version = version.unwrap_or_default();
        let (edition, product) = match (babelfish, engine.as_deref()) {
            (Some(version), _) => (Edition::Babelfish, format!("{BABELFISH} {version}")),
            // 12 is the same engine in Microsoft Fabric.
            (_, Some("5" | "12")) => (Edition::AzureDatabase, "Azure SQL Database".to_owned()),
            (_, Some("8")) => (Edition::SqlServer, "Azure SQL Managed Instance".to_owned()),
            _ => (Edition::SqlServer, format!("SQL Server {version}")),
        };

        let unsafe_because = match (edition, updates.as_deref()) {
            (Edition::Babelfish, _) => Some(
                "it is Babelfish, where sp_getapplock can leak locks and crash the server".into(),
            ),
            (_, Some(WRITABLE)) => None,
            (_, Some(_)) => Some(READ_ONLY.into()),
            (_, None) => Some("it does not say whether its database is a read-only replica".into()),
        };
        let volatile_because = match (database.as_deref(), durability.as_deref()) {
            (Some("tempdb"), _) => Some("tempdb is emptied at each start".into()),
            (_, Some(FORCED_DELAY)) => Some("the database's DELAYED_DURABILITY is FORCED".into()),
            _ => None,
        };
        let mut capabilities = Capabilities::default();
        // Windows gives up on an answer that is not acknowledged after five retransmissions, or about
        // 19 s, and no session can lengthen that.
        capabilities.longest_silence = Some(Duration::from_secs(15));
        capabilities.shared = true;
        capabilities.end_sessions = true;
        let server = Server {
            session: id,
            incarnation: None,
            product,
            database,
            schema,
            lacks_schema: false,
            creates_schema: false,
            search_path: Vec::new(),
            path_of_role: None,
            key_space: None,
            grantee: DIALECT.quote(&user.unwrap_or_default()),
            tls: None,
            pooled: false,
            proxy_limits: Vec::new(),
            unsafe_because,
            volatile_because,
            without_idle_limit: "a frozen one keeps it until it resumes or is killed, and an \
                unplugged one until the server's TCP gives up (about 19s to 35s by default on Windows)",
            capabilities,
        };
        Ok(Self { server, edition, login: DIALECT.quote(&login.unwrap_or_default()) })
    }
}

/// The server has no setting that ends a frozen session, and this one for an unplugged one.
pub(crate) async fn keepalive(wire: &mut dyn Wire) -> Result<String, Fault> {
    let sql = "SELECT CAST(value_data AS nvarchar(32)) FROM sys.dm_server_registry \
               WHERE registry_key LIKE N'%SuperSocketNetLib_Tcp' AND value_name = N'KeepAlive'";
    let millis = match wire.run(sql, &[]).await.map_err(Fault::from) {
        Err(fault) if fault.is_disconnection() => return Err(fault),
        // It takes the right to see sessions, and Azure SQL Database has no such view.
        rows => rows.unwrap_or_default().concat().pop().flatten(),
    };
    Ok(match millis {
        Some(millis) => format!(
            "TCP KeepAlive is {millis} ms; if that is under 15000, keep the heartbeat timeout below it"
        ),
        None => "TCP KeepAlive is not known: this account cannot read it here".to_owned(),
    })
}
