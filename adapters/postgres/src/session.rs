use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::Remedy;
use dblock_core::adapter::{
    Answer, Call, Dialect, Fault, FaultKind, Holders, Key, Limits, NativeLock, OnAnswer, Peer,
    Rows, Server, Session, Statement, Table,
};
use tokio::time::timeout_at;
use tokio_postgres::Client;

use crate::backends::STARTED;
use crate::dialect::{Postgres, literal};
use crate::direct::{Direct, ping_question};
use crate::in_use;
use crate::key::Advisory;
use crate::limits;
use crate::pooled::{POOL_HELP, Pooled};
use crate::probe::{Locks, Probe, STUBS};
use crate::target::Target;
use crate::wire::{self, Wire};

pub(crate) struct PostgresSession {
    wire: Wire,
    way: Way,
    server: Server,
    pid: String,
    target: Arc<Target>,
    /// Oldest first.
    held: Vec<NativeLock>,
}

enum Way {
    Direct(Direct),
    Pooled(Box<Pooled>),
}

impl PostgresSession {
    /// Settles on the first endpoint that answers and is of the wanted kind.
    pub async fn open(target: &Arc<Target>, limits: Limits) -> Result<Self, Fault> {
        // Just short of the core's limit, so that the error can say which step was slow.
        let each = target.connect_timeout.mul_f64(0.95 / target.endpoints.len() as f64);
        let mut last = Fault::new(FaultKind::Settings, "the URL names no host");
        for (index, endpoint) in target.endpoints.iter().enumerate() {
            last = match Self::open_at(target, index, limits, each).await {
                Ok(session) => return Ok(session),
                Err(fault) => fault
                    .context(format!("{} port {}{}", endpoint.host, endpoint.port, target.origins)),
            };
            if !last.is_disconnection() {
                break;
            }
        }
        Err(last)
    }

    async fn open_at(
        target: &Arc<Target>,
        endpoint: usize,
        limits: Limits,
        limit: Duration,
    ) -> Result<Self, Fault> {
        let (wire, deadline) = Wire::open(target, &target.endpoints[endpoint], limit).await?;
        let probe = timeout_at(deadline, Probe::run(&wire.client, target.search_path.as_deref()));
        let probe = probe.await.map_err(|_| {
            let silent =
                "the login worked but a query did not answer, as when a pooler's pool is too small";
            Fault::new(FaultKind::Disconnected, silent).with_remedy(POOL_HELP)
        })??;
        probe.check(target.wanted)?;

        let (client, mut server) = (&wire.client, probe.server.clone());
        let set_limits = async {
            if server.pooled || probe.is_look_alike {
                return Ok(());
            }
            let required = limits::of_session(limits, wire.version);
            let optional =
                if wire.version >= limits::IDLE_LIMIT_VERSION { limits::CHECK_CLIENT } else { "" };
            tokio::join!(biased; wire::run(client, &required), wire::run(client, optional)).0
        };
        let try_locks = async {
            if server.unsafe_because.is_some() || target.locks.get().is_some() {
                return Ok(None);
            }
            probe.try_locks(client).await.map(Some)
        };
        let (limited, locks) = tokio::join!(biased; set_limits, try_locks);
        match limited.and(locks)? {
            Some(Locks::Stubs) => server.unsafe_because = Some(STUBS.into()),
            Some(locks) => drop(target.locks.set(locks)),
            None => {}
        }
        server.tls = Some(wire.tls);
        server.capabilities.idle_limit =
            server.pooled || wire.version >= limits::IDLE_LIMIT_VERSION;
        let way = if server.pooled && !probe.is_look_alike {
            Way::Pooled(Box::new(Pooled::new(target.clone(), endpoint, limits)))
        } else {
            Way::Direct(Direct::default())
        };
        Ok(Self { wire, way, server, pid: probe.pid, target: target.clone(), held: Vec::new() })
    }

    async fn peers(&mut self, sql: String, parameters: &[&str]) -> Result<Vec<Peer>, Fault> {
        let to_peer = |row: Vec<Option<String>>| match <[_; 4]>::try_from(row) {
            Ok([id, started, shared, database]) => {
                Ok(Peer::new(id, started, shared.as_deref() == Some("1")).in_database(database))
            }
            Err(row) => Err(Fault::unexpected("a query of sessions", row)),
        };
        self.query(&Statement::new(sql, parameters)).await?.into_iter().map(to_peer).collect()
    }

    async fn run<T>(
        &mut self,
        job: impl AsyncFnOnce(&Client) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let outcome = match &mut self.way {
            Way::Direct(_) => job(&self.wire.client).await,
            Way::Pooled(pooled) => pooled.in_transaction(&self.wire, job).await,
        };
        outcome.map_err(|fault| self.suggest_tools_schema(fault))
    }

    fn suggest_tools_schema(&self, fault: Fault) -> Fault {
        let is_elsewhere = |schema: &&String| self.server.schema.as_ref() != Some(*schema);
        match self.target.tools_schema.as_ref().filter(is_elsewhere) {
            Some(schema) if fault.kind() == FaultKind::Denied => {
                let remedy = Remedy::new(
                    "only the URL's own tool reads the schema in it; to lock there, set ",
                );
                let first = schema.split(',').next().unwrap_or_default();
                fault.with_remedy(remedy.setting("schema").text(format!(" {first}")))
            }
            _ => fault,
        }
    }

    fn shows_locks(&self) -> bool {
        self.server.unsafe_because.is_none() && self.target.locks.get() == Some(&Locks::Real)
    }

    /// Whether it is a session of its own on a real PostgreSQL, which takes several calls at once.
    fn is_plain(&self) -> bool {
        matches!(self.way, Way::Direct(_)) && self.server.unsafe_because.is_none()
    }

    fn ping_question(&self) -> Result<String, Fault> {
        ping_question(&self.pid, self.held.first().filter(|_| self.shows_locks()))
    }

    fn signal_grant(&self) -> String {
        format!("GRANT pg_signal_backend TO {}", self.server.grantee)
    }
}

#[async_trait]
impl Session for PostgresSession {
    fn server(&self) -> &Server {
        &self.server
    }

    fn id(&self) -> String {
        self.pid.clone()
    }

    async fn lock(&mut self, lock: &NativeLock, wait: Duration) -> Result<bool, Fault> {
        let is_granted = match &mut self.way {
            Way::Direct(direct) => direct.lock(&self.wire.client, lock, wait).await?,
            Way::Pooled(pooled) => {
                let pid = pooled.lock(&self.wire, lock, wait).await?;
                pid.map(|pid| self.pid = pid).is_some()
            }
        };
        self.held.extend(is_granted.then(|| lock.clone()));
        Ok(is_granted)
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        self.held.truncate(self.held.len().saturating_sub(locks.len()));
        match &mut self.way {
            Way::Direct(direct) => direct.unlock(&self.wire.client, locks).await,
            Way::Pooled(pooled) => pooled.unlock(&self.wire, locks.len()).await,
        }
    }

    /// A backend never turns from a primary into a standby, so that needs no asking again.
    async fn ping(&mut self) -> Result<(), Fault> {
        match &mut self.way {
            Way::Pooled(pooled) => pooled.ping(&self.wire).await,
            // Its locks do not show, and it may not know the functions that would look.
            Way::Direct(_) if self.server.unsafe_because.is_some() => {
                wire::run(&self.wire.client, "").await
            }
            Way::Direct(_) => Direct::ping(&self.wire.client, &self.ping_question()?).await,
        }
    }

    fn commit_with_release(&mut self) -> bool {
        match &mut self.way {
            Way::Direct(_) => false,
            Way::Pooled(pooled) => pooled.begin_release(),
        }
    }

    async fn try_locks(&mut self, locks: &[NativeLock]) -> Result<usize, Fault> {
        if !self.is_plain() {
            return Ok(0);
        }
        let taken = Direct::try_locks(&self.wire.client, locks).await?;
        self.held.extend(locks.iter().take(taken).cloned());
        Ok(taken)
    }

    async fn send_together(&mut self, calls: &[Call], on_answer: OnAnswer<'_>) {
        let Some(ping) = self.ping_question().ok().filter(|_| self.is_plain()) else { return };
        let (mut answered, mut freed) = (calls.iter(), 0);
        let mut pass_on = |answer: Result<Answer, Fault>| {
            if let Some(Call::Unlock(locks)) = answered.next() {
                freed += locks.len();
            }
            on_answer(answer);
        };
        Direct::send_together(&self.wire.client, calls, &ping, &mut pass_on).await;
        self.held.truncate(self.held.len().saturating_sub(freed));
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        if !self.shows_locks() {
            return Err(Fault::new(FaultKind::Unsupported, "pg_locks shows no locks here"));
        }
        self.run(async |client: &Client| in_use::keys(client, keys).await).await
    }

    async fn tags_in_use(&mut self, tags: &[String]) -> Result<Vec<bool>, Fault> {
        self.run(async |client: &Client| in_use::tags(client, tags).await).await
    }

    async fn take_seat(&mut self, seat: &Key, wait: Duration) -> Result<bool, Fault> {
        let seat = NativeLock::exclusive(seat.clone());
        match &mut self.way {
            Way::Direct(direct) => direct.lock(&self.wire.client, &seat, wait).await,
            Way::Pooled(pooled) => {
                pooled.seat = Some(seat);
                Ok(true)
            }
        }
    }

    async fn leave_seat(&mut self, seat: &Key) -> Result<(), Fault> {
        let seat = NativeLock::exclusive(seat.clone());
        match &mut self.way {
            Way::Direct(direct) => direct.unlock(&self.wire.client, &[seat]).await,
            Way::Pooled(pooled) => {
                pooled.seat.take_if(|own| *own == seat);
                Ok(())
            }
        }
    }

    async fn ended(&mut self) -> Fault {
        self.wire.ended().await
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        // One look at pg_locks serves for both; a waiter is a row without an id.
        let sql = format!(
            "SELECT CASE WHEN granted THEN coalesce(l.pid, 0) END, {STARTED}, mode = 'ShareLock', NULL::text \
             FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid WHERE {}",
            Advisory::parse(key)?.filter()
        );
        let (sessions, waiters): (Vec<_>, Vec<_>) =
            self.peers(sql, &[]).await?.into_iter().partition(|peer| peer.id.is_some());
        Ok(Holders::new(sessions, waiters.len().try_into().ok()).complete())
    }

    async fn tagged_sessions(&mut self, tag: &str) -> Result<Vec<Peer>, Fault> {
        let sql = format!(
            "SELECT pid, {STARTED}, false, datname::text FROM pg_catalog.pg_stat_activity \
             WHERE strpos(application_name, $1) > 0 AND pid <> pg_backend_pid()"
        );
        self.peers(sql, &[tag]).await
    }

    async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault> {
        let Some(pid) = peer.id.as_deref().and_then(|id| id.parse::<i32>().ok()) else {
            return Ok(());
        };
        // Pgpool-II takes the end of a backend for a failure of its server, unless it has read this
        // call, with a plain number, in the simple protocol.
        let sql = format!(
            "SELECT pg_terminate_backend({pid}) FROM pg_catalog.pg_stat_activity \
             WHERE pid = {pid} AND coalesce({STARTED}, '') = {}",
            literal(peer.incarnation.as_deref().unwrap_or_default())
        );
        match self.run(async |client: &Client| wire::run(client, &sql).await).await {
            Err(fault) if fault.kind() == FaultKind::Denied => {
                Err(fault.with_remedy(self.signal_grant()))
            }
            outcome => outcome,
        }
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        if let Way::Pooled(pooled) = &mut self.way {
            pooled.note_write(statement);
        }
        self.run(async |client: &Client| wire::execute(client, statement).await).await
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        self.run(async |client: &Client| wire::query(client, statement).await).await
    }

    async fn missing_grants(&mut self) -> Result<Vec<String>, Fault> {
        let sql = "SELECT 1 WHERE NOT pg_has_role('pg_signal_backend', 'USAGE')";
        let rows = self.query(&Statement::new(sql, &[])).await?;
        let grant = format!("to end the sessions of other roles: {}", self.signal_grant());
        Ok(rows.first().map(|_| grant).into_iter().collect())
    }

    /// It does it all, and takes it back. Only so does it meet event triggers and default privileges.
    async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        let (name, schema) = (Postgres.qualify(table), Postgres.quote(&table.schema));
        let block = format!(
            "BEGIN IF pg_catalog.to_regnamespace({}) IS NULL THEN CREATE SCHEMA {schema}; END IF; \
             CREATE TABLE {name} (n int); INSERT INTO {name} SELECT n FROM {name}; \
             UPDATE {name} SET n = n; DELETE FROM {name}; RAISE SQLSTATE 'DBL00'; \
             EXCEPTION WHEN SQLSTATE 'DBL00' OR duplicate_table OR unique_violation THEN NULL; END",
            literal(&schema)
        );
        let sql = format!("DO {}", literal(&block));
        match self.run(async |client: &Client| wire::run(client, &sql).await).await {
            Ok(()) => Ok(None),
            Err(fault) if fault.kind() == FaultKind::Denied => {
                let (database, grantee) = (self.server.database.as_deref(), &self.server.grantee);
                let right = if fault.to_string().contains("for database") {
                    format!("CREATE ON DATABASE {}", Postgres.quote(database.unwrap_or_default()))
                } else {
                    format!("USAGE, CREATE ON SCHEMA {schema}")
                };
                Ok(Some(format!("{fault}; GRANT {right} TO {grantee}")))
            }
            Err(fault) => Err(fault),
        }
    }

    /// A backend that waits for a synchronous standby hears nothing else, and keeps its locks.
    async fn cancel(self: Box<Self>, _: &Statement) {
        // The driver hangs up right after its request, which can crash PgBouncer 1.18. Behind a pooler
        // the locks have a connection of their own, which is idle and so is seen to close.
        if !self.server.pooled {
            self.wire.cancel(&self.target).await;
        }
    }

    async fn close(self: Box<Self>) {
        if let Way::Pooled(pooled) = self.way {
            pooled.close().await;
        }
        self.wire.close().await;
    }
}
