use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{
    Advice, Call, Fault, FaultKind, Holders, Key, Limits, NativeLock, OnAnswer, Peer, Rows, Server,
    Session, Statement, Table, tag_markers, whole_seconds,
};
use mysql_async::Error;
use mysql_async::prelude::Queryable;

use crate::dialect::DIALECT;
use crate::fault::{NO_SUCH_SESSION, fault};
use crate::pipeline::Sender;
use crate::probe::{PROXIED_KILL, Probe};
use crate::sql::{inline, literal};
use crate::target::Target;
use crate::user_lock::{UserLocks, get_lock_call, name, rows};
use crate::wire::Wire;

const TAGS_PER_QUERY: usize = 125;
const START_OF_STATEMENT: usize = 4096;

pub(crate) struct MySqlSession {
    wire: Wire,
    probe: Probe,
    target: Arc<Target>,
    locks: UserLocks,
}

impl MySqlSession {
    pub async fn open(target: &Arc<Target>, limits: Limits) -> Result<Self, Fault> {
        let mut wire = Wire::open(target).await?;
        let conn = &mut wire.conn;
        let mut probe = Probe::run(conn).await?;
        let server = &mut probe.server;
        server.tls = Some(wire.is_encrypted);
        server.creates_schema = target.creates_database;
        if let Some(missing) = target.database.as_ref().filter(|_| server.database.is_none()) {
            // The keys are made of the name as the server will spell it.
            let name = literal(missing);
            let sql = format!("SELECT IF(@@lower_case_table_names, LOWER({name}), {name})");
            server.database = rows(conn, &sql).await?.concat().pop().flatten();
            server.schema = server.database.clone();
            server.lacks_schema = true;
        }
        let (idle, statement) = (whole_seconds(limits.idle), whole_seconds(limits.statement));
        // MySQL's limit on running time covers only SELECT, so there the two on waiting do the job.
        let running = match probe.is_mariadb {
            true => format!("max_statement_time = {:.3}", limits.statement.as_secs_f64()),
            false => "max_execution_time = 0".to_owned(),
        };
        // Without strict mode, an owner that the table's character set lacks is no error. Without a
        // variable that it does not know, ProxySQL answers by itself, and drops `wait_timeout`.
        let settings = format!(
            "SET NAMES utf8mb4, autocommit = 1, sql_mode = 'NO_ENGINE_SUBSTITUTION', wait_timeout = {idle}, \
             lock_wait_timeout = {statement}, innodb_lock_wait_timeout = {statement}, \
             sql_select_limit = DEFAULT, sql_safe_updates = 0, {running}, @dblock_limits = 1"
        );
        let has_locks = probe.server.unsafe_because.is_none();
        let needs_writable = has_locks && !target.allows_unsafe;
        let locks = UserLocks { is_mariadb: probe.is_mariadb, has_locks, needs_writable };
        match conn.query_drop(settings).await.map_err(fault) {
            Err(fault) if has_locks => return Err(fault),
            _ => {}
        }
        let mut session = Self { wire, probe, target: target.clone(), locks };
        if session.probe.is_proxied && has_locks {
            session.learn_proxys_limits(idle).await?;
        }
        Ok(session)
    }

    async fn learn_proxys_limits(&mut self, idle: u64) -> Result<(), Fault> {
        let in_force = self.on_primary("SELECT @@session.wait_timeout").await?.concat();
        let server = &mut self.probe.server;
        server
            .proxy_limits
            .push(format!("dblock cannot end a session, and waits for it: {PROXIED_KILL}"));
        if in_force != [Some(idle.to_string())] {
            server.capabilities.idle_limit = false;
            server.without_idle_limit = "a frozen or unplugged one only when the proxy gives up on it, \
                                         since the proxy drops wait_timeout";
        }
        Ok(())
    }

    /// A proxy may send a lone query to a replica, whose rows are out of date, but not a transaction.
    async fn on_primary(&mut self, sql: &str) -> Result<Rows, Fault> {
        let conn = &mut self.wire.conn;
        if !self.probe.is_proxied {
            return rows(conn, sql).await;
        }
        conn.query_drop("START TRANSACTION").await.map_err(fault)?;
        let outcome = rows(conn, sql).await;
        // If it stayed open, the writes that follow would never commit.
        let lost = |error| Fault::new(FaultKind::Disconnected, fault(error).to_string());
        conn.query_drop("COMMIT").await.map_err(lost)?;
        outcome
    }

    async fn peers(&mut self, ids: &[Option<String>]) -> Result<Vec<Peer>, Fault> {
        let mut peers = Vec::new();
        for id in ids.iter().flatten() {
            // The list leaves out other accounts' sessions, unless this one has PROCESS.
            let sql = format!(
                "SELECT db FROM information_schema.processlist WHERE id = {}",
                session_number(id)?
            );
            let database = self.on_primary(&sql).await?.concat().pop().flatten();
            peers.push(Peer::new(Some(id.clone()), None, false).in_database(database));
        }
        Ok(peers)
    }

    /// A proxy may route a query of several statements by its first.
    fn is_plain(&self) -> bool {
        self.locks.has_locks && !self.probe.is_proxied
    }

    fn kill_grant(&self) -> String {
        let right = if self.probe.is_mariadb { "CONNECTION ADMIN" } else { "CONNECTION_ADMIN" };
        format!("GRANT {right} ON *.* TO {}", self.probe.server.grantee)
    }
}

fn session_number(id: &str) -> Result<u64, Fault> {
    id.parse().map_err(|_| Fault::unexpected("the list of sessions", id))
}

#[async_trait]
impl Session for MySqlSession {
    fn server(&self) -> &Server {
        &self.probe.server
    }

    async fn lock(&mut self, locks: &[NativeLock], wait: Duration) -> Result<usize, Fault> {
        let locks = if self.is_plain() { locks } else { &locks[..1] };
        self.locks.lock(&mut self.wire.conn, locks, wait).await
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        self.locks.unlock(&mut self.wire.conn, locks).await
    }

    async fn ping(&mut self, oldest: Option<&NativeLock>) -> Result<(), Fault> {
        let question = self.locks.ping_question(oldest)?;
        self.locks.ping(&mut self.wire.conn, &self.probe.server.session, &question).await
    }

    async fn pipeline(&mut self, calls: &[Call], on_answer: OnAnswer<'_>) {
        if self.is_plain() {
            let sender = Sender { locks: self.locks, id: &self.probe.server.session };
            sender.send(&mut self.wire.conn, calls, on_answer).await;
        }
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        if !self.locks.has_locks {
            return Err(Fault::new(FaultKind::Unsupported, "its lock functions show no locks"));
        }
        self.locks.in_use(&mut self.wire.conn, &self.probe.server.session, keys).await
    }

    async fn ended(&mut self) -> Fault {
        self.wire.ended().await
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        let sql = format!(
            "SELECT IS_USED_LOCK({}), COUNT(*) FROM information_schema.processlist \
             WHERE state = 'User lock' AND LOCATE({}, CONVERT(info USING utf8mb4)) > 0",
            name(key)?,
            literal(&get_lock_call(key)?)
        );
        let mut answers = rows(&mut self.wire.conn, &sql).await?.into_iter().flatten();
        let (holder, waiters) = (answers.next().flatten(), answers.next().flatten());
        let sessions = holder.into_iter().map(|id| Peer::new(Some(id), None, false)).collect();
        Ok(Holders::new(sessions, waiters.and_then(|count| count.parse().ok())))
    }

    async fn tagged_sessions(&mut self, tags: &[String]) -> Result<Vec<Vec<Peer>>, Fault> {
        let mut all = Vec::new();
        for tags in tags.chunks(TAGS_PER_QUERY) {
            let markers = tags.iter().flat_map(|tag| tag_markers(tag));
            let calls =
                Vec::from_iter(markers.map(|marker| format!("IS_USED_LOCK({})", literal(&marker))));
            let ids =
                rows(&mut self.wire.conn, &format!("SELECT {}", calls.join(", "))).await?.concat();
            for ids in ids.chunks(calls.len() / tags.len()) {
                all.push(self.peers(ids).await?);
            }
        }
        Ok(all)
    }

    async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault> {
        let id = session_number(peer.id.as_deref().unwrap_or_default())?;
        if let Some(reason) = self.probe.no_kill_because {
            let problem = format!("session {id} cannot be ended: {reason}");
            return Err(Fault::new(FaultKind::Denied, problem)
                .with_remedy("end it by hand, or connect to the primary directly"));
        }
        match self.wire.conn.query_drop(format!("KILL CONNECTION {id}")).await {
            Err(Error::Server(error)) if error.code == NO_SUCH_SESSION => Ok(()),
            outcome => outcome.map_err(fault).map_err(|fault| match fault.kind() {
                FaultKind::Denied => fault.with_remedy(self.kill_grant()),
                _ => fault,
            }),
        }
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        self.wire.conn.query_drop(inline(statement)).await.map_err(fault)?;
        Ok(self.wire.conn.affected_rows())
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        self.on_primary(&inline(statement)).await
    }

    async fn advice(&mut self) -> Result<Advice, Fault> {
        let grants = rows(&mut self.wire.conn, "SHOW GRANTS").await?.concat();
        let has = |rights: &[&str]| {
            let global = grants.iter().flatten().filter_map(|grant| grant.split_once(" ON *.* "));
            global.into_iter().any(|(given, _)| {
                given.contains("ALL PRIVILEGES") || rights.iter().any(|right| given.contains(right))
            })
        };
        let mut missing = Vec::new();
        if !has(&["SUPER", "CONNECTION_ADMIN", "CONNECTION ADMIN"]) {
            missing.push(format!("to end the sessions of other accounts: {}", self.kill_grant()));
        }
        if !has(&["PROCESS"]) {
            let grantee = &self.probe.server.grantee;
            missing.push(format!(
                "to count other accounts' waiters: GRANT PROCESS ON *.* TO {grantee}"
            ));
        }
        Ok(Advice { missing_grants: missing, ..Advice::default() })
    }

    /// The server checks the rights for each of these before it finds that it cannot be done.
    async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        let (schema, name) = (DIALECT.quote(&table.schema), DIALECT.qualify(table));
        for sql in [
            format!("CREATE TABLE {name} (n INT, n INT)"),
            format!("INSERT INTO {name} SELECT 1 FROM {name} WHERE 1 = 0"),
            format!("UPDATE {name} SET n = 1 WHERE 1 = 0"),
            format!("DELETE FROM {name} WHERE 1 = 0"),
        ] {
            let Err(fault) = self.wire.conn.query_drop(sql).await.map_err(fault) else { continue };
            match fault.kind() {
                FaultKind::Exists | FaultKind::MissingTable => {}
                FaultKind::Denied => {
                    let (rights, grantee) =
                        ("CREATE, SELECT, INSERT, UPDATE, DELETE", &self.probe.server.grantee);
                    return Ok(Some(format!("{fault}; GRANT {rights} ON {schema}.* TO {grantee}")));
                }
                _ => return Err(fault),
            }
        }
        Ok(None)
    }

    /// A session that waits for a semi-synchronous replica hears nothing but a `KILL`, and keeps its locks.
    async fn close(self: Box<Self>, abandoned: Option<&Statement>) {
        let Some(statement) = abandoned else { return self.wire.close().await };
        let Self { wire, probe, target, .. } = *self;
        drop(wire);
        let Some(id) =
            session_number(&probe.server.session).ok().filter(|_| probe.no_kill_because.is_none())
        else {
            return;
        };
        let Ok(mut other) = Wire::open(&target).await else { return };
        // After a restart the id is another session's, so it must be running this very statement. The
        // list cuts a long one short, and its start has the run's id.
        let sql = inline(statement);
        let find = format!(
            "SELECT 1 FROM information_schema.processlist \
             WHERE id = {id} AND LOCATE({}, CONVERT(info USING utf8mb4)) > 0",
            literal(&sql[..sql.floor_char_boundary(START_OF_STATEMENT)])
        );
        if rows(&mut other.conn, &find).await.is_ok_and(|found| !found.is_empty()) {
            let _ = other.conn.query_drop(format!("KILL CONNECTION {id}")).await;
        }
        other.close().await;
    }
}
