//! What the account may do, and the statement that gives what it may not.

use dblock_core::adapter::{Fault, FaultKind, Table};

use crate::dialect::DIALECT;
use crate::probe::{Edition, Probe};
use crate::wire::{Wire, is_yes};

/// The optional rights.
#[derive(Clone, Copy)]
pub(crate) enum Right {
    SeeLocks,
    SeeSessions,
    End,
}

impl Right {
    /// Any one of these will do. Servers before 2022 know only the first.
    fn permissions(self, edition: Edition) -> &'static [&'static str] {
        match (self, edition) {
            (Self::End, Edition::AzureDatabase) => &["KILL DATABASE CONNECTION"],
            (Self::End, _) => &["ALTER ANY CONNECTION"],
            (_, Edition::AzureDatabase) => {
                &["VIEW DATABASE STATE", "VIEW DATABASE PERFORMANCE STATE"]
            }
            _ => &["VIEW SERVER STATE", "VIEW SERVER PERFORMANCE STATE"],
        }
    }

    /// On Azure's small tiers it takes a server role to see locks, and a permission is not enough.
    /// Whoever sees locks sees sessions too.
    pub async fn is_held(self, wire: &mut dyn Wire, probe: &Probe) -> Result<bool, Fault> {
        match (self, probe.edition) {
            (_, Edition::Babelfish) => is_yes(wire, "IS_SRVROLEMEMBER('sysadmin') = 1", &[]).await,
            (Self::SeeLocks, _) => sees_locks(wire).await,
            (Self::SeeSessions, Edition::AzureDatabase) => {
                Ok(self.is_permitted(wire, probe).await? || sees_locks(wire).await?)
            }
            _ => self.is_permitted(wire, probe).await,
        }
    }

    async fn is_permitted(self, wire: &mut dyn Wire, probe: &Probe) -> Result<bool, Fault> {
        let test = |permission: &&str| match probe.edition {
            Edition::AzureDatabase => on_database(permission),
            _ => format!("HAS_PERMS_BY_NAME(NULL, NULL, '{permission}') = 1"),
        };
        let tests: Vec<_> = self.permissions(probe.edition).iter().map(test).collect();
        is_yes(wire, &tests.join(" OR "), &[]).await
    }

    pub fn grant(self, probe: &Probe) -> String {
        let (permission, login) = (self.permissions(probe.edition)[0], &probe.login);
        let user = &probe.server.grantee;
        match (probe.edition, self) {
            (Edition::SqlServer, _) => format!("USE master; GRANT {permission} TO {login}"),
            (Edition::AzureDatabase, Self::SeeLocks) => format!(
                "GRANT {permission} TO {user}; or on Basic, S0, S1 and in an elastic pool, in master: \
                 ALTER SERVER ROLE ##MS_ServerStateReader## ADD MEMBER {login}"
            ),
            (Edition::AzureDatabase, _) => format!("GRANT {permission} TO {user}"),
            (Edition::Babelfish, _) => format!("ALTER SERVER ROLE sysadmin ADD MEMBER {login}"),
        }
    }

    pub async fn require(self, wire: &mut dyn Wire, probe: &Probe) -> Result<(), Fault> {
        if self.is_held(wire, probe).await? {
            return Ok(());
        }
        let fault = Fault::new(FaultKind::Denied, "this account may not see other sessions");
        Err(fault.with_remedy(self.grant(probe)))
    }
}

fn on_database(permission: &str) -> String {
    format!("HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', '{permission}') = 1")
}

async fn sees_locks(wire: &mut dyn Wire) -> Result<bool, Fault> {
    let sql = "SELECT COUNT(*) FROM sys.dm_tran_locks WHERE request_session_id = @@SPID";
    match wire.run(sql, &[]).await.map_err(Fault::from) {
        Err(fault) if fault.kind() == FaultKind::Denied => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

pub(crate) async fn missing(wire: &mut dyn Wire, probe: &Probe) -> Result<Vec<String>, Fault> {
    let mut missing = Vec::new();
    for (right, purpose) in [
        (Right::SeeLocks, "to see who holds a lock, and to recover from a killed Liquibase"),
        (Right::End, "to end other sessions"),
    ] {
        if !right.is_held(wire, probe).await? {
            missing.push(format!("{purpose}: {}", right.grant(probe)));
        }
    }
    Ok(missing)
}

/// A new table belongs to its schema's owner, so its creator needs the rights on rows too.
pub(crate) async fn creation_obstacle(
    wire: &mut dyn Wire,
    probe: &Probe,
    table: &Table,
) -> Result<Option<String>, Fault> {
    const ON_SCHEMA: [&str; 5] = ["ALTER", "SELECT", "INSERT", "UPDATE", "DELETE"];
    let (user, schema) = (&probe.server.grantee, [table.schema.as_str()]);
    let mut grants = Vec::new();
    if !is_yes(wire, &on_database("CREATE TABLE"), &[]).await? {
        grants.push(format!("GRANT CREATE TABLE TO {user}"));
    }
    if is_yes(wire, "SCHEMA_ID(@P1) IS NULL", &schema).await? {
        if !is_yes(wire, &on_database("CREATE SCHEMA"), &[]).await? {
            grants.push(format!("GRANT CREATE SCHEMA TO {user}"));
        }
    } else {
        let test = |right| format!("HAS_PERMS_BY_NAME(QUOTENAME(@P1), 'SCHEMA', '{right}') = 1");
        if !is_yes(wire, &ON_SCHEMA.map(test).join(" AND "), &schema).await? {
            let (rights, schema) = (ON_SCHEMA.join(", "), DIALECT.quote(&table.schema));
            grants.push(format!("GRANT {rights} ON SCHEMA::{schema} TO {user}"));
        }
    }
    // OBJECT_ID does not show a table on which the account has no right.
    let obstacle = "the account may not create it, or may not see the one that is there. Rights on a \
                    schema reach all its tables, so dblock's are best in one of their own";
    Ok((!grants.is_empty()).then(|| format!("{obstacle}; {}", grants.join("; "))))
}
