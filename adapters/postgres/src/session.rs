use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::Remedy;
use dblock_core::adapter::{
    Advice, Call, Fault, FaultKind, Holders, Key, Limits, NativeLock, OnAnswer, Peer, Rows, Server,
    Session, Statement, Table,
};
use tokio::time::timeout_at;
use tokio_postgres::Client;

use crate::backends::STARTED;
use crate::dialect::DIALECT;
use crate::key::Advisory;
use crate::pooled::{POOL_HELP, Pooled};
use crate::probe::{Probe, STUBS};
use crate::sql::literal;
use crate::target::{Locks, Target};
use crate::wire::{self, Wire};
use crate::{direct, in_use, limits};

pub(crate) struct PostgresSession {
    wire: Wire,
    /// `None` if the connection is the server's own.
    pooled: Option<Box<Pooled>>,
    server: Server,
    target: Arc<Target>,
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
        let has_options = target.login.get_options().is_some();
        let probe = Probe::run(&wire.client, target.search_path.as_deref(), has_options);
        let probe = timeout_at(deadline, probe);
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
        let pooled = (server.pooled && !probe.is_look_alike)
            .then(|| Box::new(Pooled::new(target.clone(), endpoint, limits)));
        Ok(Self { wire, pooled, server, target: target.clone() })
    }

    async fn run<T>(
        &mut self,
        job: impl AsyncFnOnce(&Client) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let outcome = match &mut self.pooled {
            None => job(&self.wire.client).await,
            Some(pooled) => pooled.in_transaction(&self.wire, job).await,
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

    fn signal_grant(&self) -> String {
        format!("GRANT pg_signal_backend TO {}", self.server.grantee)
    }
}

#[async_trait]
impl Session for PostgresSession {
    fn server(&self) -> &Server {
        &self.server
    }

    async fn lock(&mut self, locks: &[NativeLock], wait: Duration) -> Result<usize, Fault> {
        let Some(pooled) = &mut self.pooled else {
            return direct::lock(&self.wire.client, locks, wait).await;
        };
        if locks[0].is_seat {
            pooled.seat = Some(locks[0].clone());
        } else if let Some(pid) = pooled.lock(&self.wire, &locks[0], wait).await? {
            self.server.session = pid;
        } else {
            return Ok(0);
        }
        Ok(1)
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        match &mut self.pooled {
            None => direct::unlock(&self.wire.client, locks).await,
            Some(pooled) if locks[0].is_seat => {
                pooled.seat.take_if(|own| *own == locks[0]);
                Ok(())
            }
            Some(pooled) => pooled.unlock(&self.wire, locks.len()).await,
        }
    }

    /// A backend never turns from a primary into a standby, so that needs no asking again.
    async fn ping(&mut self, oldest: Option<&NativeLock>) -> Result<(), Fault> {
        let visible = oldest.filter(|_| self.shows_locks());
        match &mut self.pooled {
            Some(pooled) => pooled.ping(&self.wire).await,
            // Its locks do not show, and it may not know the functions that would look.
            None if self.server.unsafe_because.is_some() => wire::run(&self.wire.client, "").await,
            None => direct::ping(&self.wire.client, &self.server.session, visible).await,
        }
    }

    fn begin_release(&mut self) -> bool {
        self.pooled.as_mut().is_some_and(|pooled| pooled.begin_release())
    }

    /// Only a session of its own on a real PostgreSQL is known to take several calls at once.
    async fn pipeline(&mut self, calls: &[Call], on_answer: OnAnswer<'_>) {
        if self.pooled.is_some() || self.server.unsafe_because.is_some() {
            return;
        }
        let mut pass_on =
            |answer: Result<_, _>| on_answer(answer.map_err(|it| self.suggest_tools_schema(it)));
        direct::pipeline(
            &self.wire.client,
            &self.server.session,
            self.shows_locks(),
            calls,
            &mut pass_on,
        )
        .await;
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        if !self.shows_locks() {
            return Err(Fault::new(FaultKind::Unsupported, "pg_locks shows no locks here"));
        }
        self.run(async |client: &Client| in_use::keys(client, keys).await).await
    }

    async fn ended(&mut self) -> Fault {
        self.wire.ended().await
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        // One look at pg_locks serves for both; a waiter is a row without an id.
        let sql = format!(
            "SELECT CASE WHEN granted THEN coalesce(l.pid, 0) END, {STARTED}, mode = 'ShareLock' \
             FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid WHERE {}",
            Advisory::parse(key)?.filter()
        );
        let (mut sessions, mut waiters) = (Vec::new(), 0);
        for row in self.query(&Statement::inquiry(sql, &[])).await? {
            match columns::<3>(row)? {
                [None, ..] => waiters += 1,
                [id, started, shared] => {
                    sessions.push(Peer::new(id, started, shared.as_deref() == Some("1")))
                }
            }
        }
        Ok(Holders::new(sessions, Some(waiters)).complete())
    }

    async fn tagged_sessions(&mut self, tags: &[String]) -> Result<Vec<Vec<Peer>>, Fault> {
        let sql = format!(
            "SELECT application_name, pid, {STARTED}, datname::text FROM pg_catalog.pg_stat_activity \
             WHERE strpos(application_name, 'dblock-') > 0 AND pid <> pg_backend_pid()"
        );
        let mut labelled = Vec::new();
        for row in self.query(&Statement::inquiry(sql, &[])).await? {
            let [label, id, started, database] = columns(row)?;
            labelled.push((
                label.unwrap_or_default(),
                Peer::new(id, started, false).in_database(database),
            ));
        }
        Ok(Peer::by_tag(tags, &labelled))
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
        if let Some(pooled) = &mut self.pooled {
            pooled.note_write(statement);
        }
        self.run(async |client: &Client| wire::execute(client, statement).await).await
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        self.run(async |client: &Client| wire::query(client, statement).await).await
    }

    async fn advice(&mut self) -> Result<Advice, Fault> {
        let sql = "SELECT 1 WHERE NOT pg_has_role('pg_signal_backend', 'USAGE')";
        let rows = self.query(&Statement::inquiry(sql, &[])).await?;
        let grant = format!("to end the sessions of other roles: {}", self.signal_grant());
        Ok(Advice {
            missing_grants: Vec::from_iter(rows.first().map(|_| grant)),
            ..Advice::default()
        })
    }

    /// It does it all, and takes it back. Only so does it meet event triggers and default privileges.
    async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        let (name, schema) = (DIALECT.qualify(table), DIALECT.quote(&table.schema));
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
                    format!("CREATE ON DATABASE {}", DIALECT.quote(database.unwrap_or_default()))
                } else {
                    format!("USAGE, CREATE ON SCHEMA {schema}")
                };
                Ok(Some(format!("{fault}; GRANT {right} TO {grantee}")))
            }
            Err(fault) => Err(fault),
        }
    }

    /// A backend that waits for a synchronous standby hears nothing but a cancel, and keeps its locks.
    async fn close(self: Box<Self>, abandoned: Option<&Statement>) {
        if abandoned.is_none() {
            if let Some(pooled) = self.pooled {
                pooled.close().await;
            }
            return self.wire.close().await;
        }
        // The driver hangs up right after its request, which can crash PgBouncer 1.18. Behind a pooler
        // the locks have a connection of their own, which is idle and so is seen to close.
        if !self.server.pooled {
            self.wire.cancel(&self.target).await;
        }
    }
}

fn columns<const N: usize>(row: Vec<Option<String>>) -> Result<[Option<String>; N], Fault> {
    row.try_into().map_err(|row| Fault::unexpected("a query of sessions", row))
}
