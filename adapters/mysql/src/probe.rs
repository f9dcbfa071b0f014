//! What a new connection finds out about its server.

use std::collections::HashMap;

use dblock_core::adapter::{Capabilities, Fault, FaultKind, Rows, Server};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::fault::fault;
use crate::user_lock::{READ_ONLY, rows, to_text};

/// Servers that speak the protocol, and whose lock functions are stubs or stop at one node.
const LOOK_ALIKES: &[&str] = &["Vitess", "SingleStore", "MemSQL", "Doris", "StarRocks", "Dolt"];

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version_comment', 'read_only', \
    'innodb_read_only', 'wsrep_on', 'wsrep_provider', 'group_replication_group_name', \
    'group_replication_single_primary_mode', 'innodb_flush_log_at_trx_commit', \
    'ndb_connectstring', 'hostname', 'port')";

/// A real lock shows this session as its holder; a stub shows nothing.
///
/// A proxy sends other queries to any server, and answers some itself. A lock function takes this one to
/// the session that will hold the locks, so the id and the state are asked for again here.
const SCRATCH_LOCK: &str = "SELECT GET_LOCK(CONCAT('dblock.probe.', CONNECTION_ID()), 0), \
    IS_USED_LOCK(CONCAT('dblock.probe.', CONNECTION_ID())) = CONNECTION_ID(), \
    RELEASE_LOCK(CONCAT('dblock.probe.', CONNECTION_ID())), CONNECTION_ID(), \
    @@global.read_only, @@global.innodb_read_only, @@global.innodb_flush_log_at_trx_commit";
const ASKED_AGAIN: [&str; 3] = ["read_only", "innodb_read_only", "innodb_flush_log_at_trx_commit"];

const TIDB: &str = "it is TiDB, which drops a lock after an hour, and does not say who holds one";
pub(crate) const PROXIED_KILL: &str =
    "a proxy stands between, and takes the id in a KILL for one of its own sessions";
const STUBS: &str = "its lock functions take no lock";

pub(crate) struct Probe {
    pub server: Server,
    pub is_mariadb: bool,
    /// The handshake gave another id than the server does, so a proxy reads the statements.
    pub is_proxied: bool,
    /// Why a `KILL` would end the wrong session.
    pub no_kill_because: Option<&'static str>,
}

impl Probe {
    pub async fn run(conn: &mut Conn) -> Result<Self, Fault> {
        let row =
            rows(conn, "SELECT VERSION(), DATABASE(), CURRENT_USER(), CONNECTION_ID()").await?;
        let Ok([Some(version), database, Some(account), Some(mut id)]) =
            <[_; 4]>::try_from(row.concat())
        else {
            return Err(Fault::new(FaultKind::Other, "the server did not describe the session"));
        };
        let pair =
            |row: Vec<Option<String>>| <[_; 2]>::try_from(row).ok().and_then(|[k, v]| k.zip(v));
        let is_direct = id.parse().is_ok_and(|id: u64| id as u32 == conn.id());
        let (variables, scratch) =
            if is_direct && topology_problem(&version, &HashMap::new()).is_none() {
                variables_and_scratch_lock(conn).await?
            } else {
                (rows(conn, VARIABLES).await?, None)
            };
        let mut variables = variables.into_iter().filter_map(pair).collect();
        let is_mariadb = version.contains("MariaDB");

        let mut unsafe_because = topology_problem(&version, &variables);
        if unsafe_because.is_none() {
            let scratch = match scratch {
                Some(rows) => Ok(rows),
                None => rows(conn, SCRATCH_LOCK).await,
            };
            unsafe_because = judge_scratch_lock(scratch, &mut id, &mut variables)?;
        }
        if is_on(&variables, "read_only") || is_on(&variables, "innodb_read_only") {
            unsafe_because.get_or_insert_with(|| READ_ONLY.to_owned());
        }
        // The handshake has room for only 32 bits of the id.
        let is_proxied = id.parse().is_ok_and(|id: u64| id as u32 != conn.id());
        let volatile_because = variables
            .get("innodb_flush_log_at_trx_commit")
            .filter(|value| matches!(value.as_str(), "0" | "2"))
            .map(|value| format!("innodb_flush_log_at_trx_commit is {value}"));
        let get = |name| variables.get(name).map_or("", String::as_str);
        let number = version.split('-').next().unwrap_or_default();
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let mut capabilities = Capabilities::default();
        capabilities.idle_limit = true;
        capabilities.end_sessions = true;
        capabilities.reports_end = true;
        capabilities.whole_second_waits = !is_mariadb;
        let no_kill_because = if unsafe_because.as_deref() == Some(TIDB) {
            Some(TIDB)
        } else {
            is_proxied.then_some(PROXIED_KILL)
        };
        let server = Server {
            session: id,
            incarnation: None,
            product: format!("{} {number}", if is_mariadb { "MariaDB" } else { "MySQL" }),
            schema: database.clone(),
            database,
            lacks_schema: false,
            creates_schema: false,
            search_path: Vec::new(),
            path_of_role: None,
            key_space: Some(format!("{} {}", get("hostname"), get("port"))),
            grantee: format!("'{}'@'{host}'", user.replace('\'', "''")),
            tls: None,
            pooled: false,
            proxy_limits: Vec::new(),
            unsafe_because,
            volatile_because,
            without_idle_limit: "",
            capabilities,
        };
        Ok(Self { server, is_mariadb, is_proxied, no_kill_because })
    }
}

/// Saves a round trip. Where that fails, each is asked for alone.
async fn variables_and_scratch_lock(conn: &mut Conn) -> Result<(Rows, Option<Rows>), Fault> {
    let both = async {
        let mut results = conn.query_iter(format!("{VARIABLES}; {SCRATCH_LOCK}")).await?;
        Ok((results.map(to_text).await?, Some(results.map_and_drop(to_text).await?)))
    };
    match both.await.map_err(fault) {
        Err(fault) if !fault.is_disconnection() => Ok((rows(conn, VARIABLES).await?, None)),
        outcome => outcome,
    }
}

/// Gives what is wrong with the lock functions, if anything is.
fn judge_scratch_lock(
    scratch: Result<Rows, Fault>,
    id: &mut String,
    variables: &mut HashMap<String, String>,
) -> Result<Option<String>, Fault> {
    let answers = match scratch {
        Ok(rows) => rows.concat().into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>(),
        Err(fault) if matches!(fault.kind(), FaultKind::Other | FaultKind::Denied) => {
            return Ok(Some(format!("its lock functions cannot be used: {fault}")));
        }
        Err(fault) => return Err(fault),
    };
    let Some((lock_answers, [own_id, state @ ..])) = answers.split_at_checked(3) else {
        return Ok(Some(STUBS.to_owned()));
    };
    id.clone_from(own_id);
    variables.extend(ASKED_AGAIN.map(str::to_owned).into_iter().zip(state.iter().cloned()));
    Ok((lock_answers != ["1"; 3]).then(|| STUBS.to_owned()))
}

fn is_on(variables: &HashMap<String, String>, name: &str) -> bool {
    variables.get(name).is_some_and(|value| !matches!(value.as_str(), "" | "OFF" | "0"))
}

fn topology_problem(version: &str, variables: &HashMap<String, String>) -> Option<String> {
    let get = |name: &str| variables.get(name).map_or("", String::as_str);
    let banner = format!("{version} {}", get("version_comment"));
    if let Some(name) = LOOK_ALIKES.iter().find(|name| banner.contains(*name)) {
        return Some(format!("it is {name}, whose GET_LOCK cannot be relied on"));
    }
    let is_galera = !matches!(get("wsrep_provider"), "" | "none") && get("wsrep_on") != "OFF";
    let problem =
        if version.starts_with("5.") && !version.starts_with("5.7") && !version.contains("MariaDB")
        {
            "before MySQL 5.7, taking one lock frees the one before"
        } else if is_galera {
            "it is a Galera node, and other nodes do not see its locks"
        } else if !get("group_replication_group_name").is_empty()
            && get("group_replication_single_primary_mode") == "OFF"
        {
            "it is in multi-primary Group Replication, and other members do not see its locks"
        } else if is_ndb_node(version, get("ndb_connectstring")) {
            "it is an SQL node of NDB Cluster, and other nodes do not see its locks"
        } else if banner.contains("TiDB") {
            TIDB
        } else {
            return None;
        };
    Some(problem.to_owned())
}

/// Oracle's ordinary builds have the engine too, and leave it without a cluster to connect to.
fn is_ndb_node(version: &str, connect_string: &str) -> bool {
    !connect_string.is_empty() || version.contains("-ndb-") || version.contains("-cluster")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(version: &str, variables: &[(&str, &str)]) -> String {
        let variables = variables.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        topology_problem(version, &variables).unwrap_or_default()
    }

    #[test]
    fn only_multi_primary_groups_are_unsafe() {
        let group = |single| {
            [
                ("group_replication_group_name", "g"),
                ("group_replication_single_primary_mode", single),
            ]
        };
        assert!(problem("8.0.40", &group("OFF")).contains("multi-primary"));
        assert_eq!(problem("8.0.40", &group("ON")), "");
    }

    #[test]
    fn a_node_of_ndb_cluster_is_unsafe() {
        for version in ["5.7.44-ndb-7.6.30-cluster-gpl", "8.4.3-cluster"] {
            assert!(problem(version, &[]).contains("NDB Cluster"), "{version}");
        }
        assert!(problem("8.4.3", &[("ndb_connectstring", "mgm-1")]).contains("NDB Cluster"));
        assert_eq!(problem("8.4.3", &[("ndb_connectstring", "")]), "");
    }

    #[test]
    fn look_alikes_and_old_versions_are_named() {
        assert!(problem("8.0.30-Vitess", &[]).contains("Vitess"));
        assert!(problem("5.7.32", &[("version_comment", "SingleStoreDB")]).contains("SingleStore"));
        assert!(problem("5.6.51", &[]).contains("5.7"));
        assert_eq!(problem("10.11.19-MariaDB", &[("wsrep_on", "OFF"), ("read_only", "OFF")]), "");
    }
}
