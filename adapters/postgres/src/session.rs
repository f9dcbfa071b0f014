use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{
    Dialect, Fault, FaultKind, Holders, Key, Limits, NativeLock, Peer, Rows, Server, Session,
    Statement, Table,
};
use tokio::time::{Instant, timeout_at};
use tokio_postgres::Client;

use crate::dialect::Postgres;
use crate::direct::Direct;
use crate::fault::of_statement;
use crate::key::Advisory;
use crate::limits;
use crate::pooled::{POOL_HELP, Pooled};
use crate::probe::{Locks, Probe, STUBS};
use crate::target::Target;
use crate::wire::{self, Wire};

const STARTED: &str = "extract(epoch FROM backend_start)::text";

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
    Pooled(Pooled),
}

impl PostgresSession {
    /// Settles on the first endpoint that answers and is of the wanted kind.
    pub async fn open(target: &Arc<Target>, limits: Limits) -> Result<Self, Fault> {
        // Just short of the core's limit, so that the error can say which step was slow.
        let each = target.connect_timeout.mul_f64(0.95 / target.endpoints.len() as f64);
        let mut last = Fault::new(FaultKind::Settings, "the URL names no host");
        for (index, endpoint) in target.endpoints.iter().enumerate() {
            last = match Self::open_at(target, index, limits, Instant::now() + each).await {
                Ok(session) => return Ok(session),
                Err(fault) => fault.context(format!("{} port {}", endpoint.host, endpoint.port)),
            };
            if last.kind() != FaultKind::Disconnected {
                break;
            }
        }
        Err(last)
    }

    async fn open_at(
        target: &Arc<Target>,
        endpoint: usize,
        limits: Limits,
        deadline: Instant,
    ) -> Result<Self, Fault> {
        let silent = |message| Fault::new(FaultKind::Disconnected, message);
        let wire = timeout_at(deadline, Wire::open(target, &target.endpoints[endpoint]))
            .await
            .map_err(|_| silent("the server did not answer within the connect timeout"))??;
        let probe = timeout_at(deadline, Probe::run(&wire.client, target.search_path.as_deref()))
            .await
            .map_err(|_| {
                silent("the login worked but a query did not answer, as when a pooler's pool is too small")
                    .with_help(POOL_HELP)
            })??;
        probe.check(target.wanted)?;

        let (client, mut server) = (&wire.client, probe.server.clone());
        if !server.pooled && !probe.is_look_alike {
            let required = limits::of_session(limits, wire.version);
            let optional =
                if wire.version >= limits::IDLE_LIMIT_VERSION { limits::CHECK_CLIENT } else { "" };
            let (required, _) =
                tokio::join!(client.batch_execute(&required), client.batch_execute(optional));
            required.map_err(of_statement)?;
        }
        if server.unsafe_because.is_none() && target.locks.get().is_none() {
            match probe.try_locks(client).await? {
                Locks::Stubs => server.unsafe_because = Some(STUBS.into()),
                locks => drop(target.locks.set(locks)),
            }
        }
        server.tls = Some(wire.tls);
        server.capabilities.idle_limit =
            server.pooled || wire.version >= limits::IDLE_LIMIT_VERSION;
        let way = if server.pooled && !probe.is_look_alike {
            Way::Pooled(Pooled::new(target.clone(), endpoint, limits))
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
        match &self.way {
            Way::Pooled(pooled) => pooled.ping(&self.wire).await,
            // Its locks do not show, and it may not know the functions that would look.
            Way::Direct(_) if self.server.unsafe_because.is_some() => {
                self.wire.client.batch_execute("").await.map_err(of_statement)
            }
            Way::Direct(_) => {
                let is_visible = self.target.locks.get() == Some(&Locks::Real);
                Direct::ping(&self.wire.client, &self.pid, self.held.first().filter(|_| is_visible))
                    .await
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
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity \
             WHERE pid::text = $1 AND coalesce({STARTED}, '') = $2"
        );
        let parameters =
            [&peer.id, &peer.incarnation].map(|text| text.as_deref().unwrap_or_default());
        match self.query(&Statement::new(sql, &parameters)).await {
            Err(fault) if fault.kind() == FaultKind::Denied => {
                Err(fault.with_help(self.signal_grant()))
            }
            outcome => outcome.map(drop),
        }
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        let job = async |client: &Client| wire::execute(client, statement).await;
        match &mut self.way {
            Way::Direct(_) => job(&self.wire.client).await,
            Way::Pooled(pooled) => pooled.in_transaction(&self.wire, job).await,
        }
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        let job = async |client: &Client| wire::query(client, statement).await;
        match &mut self.way {
            Way::Direct(_) => job(&self.wire.client).await,
            Way::Pooled(pooled) => pooled.in_transaction(&self.wire, job).await,
        }
    }

    async fn missing_grants(&mut self) -> Result<Vec<String>, Fault> {
        let sql = "SELECT 1 WHERE NOT pg_has_role('pg_signal_backend', 'USAGE')";
        let rows = self.query(&Statement::new(sql, &[])).await?;
        let grant = format!("to end the sessions of other roles: {}", self.signal_grant());
        Ok(rows.first().map(|_| grant).into_iter().collect())
    }

    async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        let sql = "SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE') \
                   FROM pg_catalog.pg_namespace WHERE nspname = $1::name";
        let answer =
            self.query(&Statement::new(sql, &[&table.schema])).await?.concat().pop().flatten();
        let (schema, grantee) = (Postgres.quote(&table.schema), &self.server.grantee);
        Ok(match answer.as_deref() {
            Some("1") => None,
            Some(_) => Some(format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {grantee}")),
            None => Some(format!("there is no schema {schema}")),
        })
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
