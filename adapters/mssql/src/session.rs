use std::time::Duration;

use async_trait::async_trait;
use dblock_core::Remedy;
use dblock_core::adapter::{
    Advice, Fault, FaultKind, Holders, Key, Kind, Limits, NativeLock, Peer, Rows, Server, Session,
    Statement, Table,
};

use crate::probe::{self, Edition, Probe, READ_ONLY};
use crate::sql::LOGIN_TIME;
use crate::wire::{Wire, one_row};
use crate::{app_lock, grants, holders, peers};

pub(crate) struct MsSqlSession {
    wire: Box<dyn Wire>,
    probe: Probe,
    allows_unsafe: bool,
}

impl MsSqlSession {
    pub async fn open(
        mut wire: Box<dyn Wire>,
        tls: bool,
        allows_unsafe: bool,
        limits: Limits,
    ) -> Result<Self, Fault> {
        // The server's "user options" can change the defaults of the first three. RDS Proxy takes the
        // second for a reason to keep the session to this client, which it does not do for a lock.
        let settings = format!(
            "SET IMPLICIT_TRANSACTIONS OFF; SET XACT_ABORT OFF; SET ANSI_NULL_DFLT_ON ON; \
             SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCK_TIMEOUT {}",
            limits.statement.as_millis().clamp(1, i32::MAX as u128)
        );
        let with_login_time = format!(
            "{settings}; SELECT {LOGIN_TIME} FROM sys.dm_exec_sessions s WHERE s.session_id = @@SPID"
        );
        let rows = match wire.run(&with_login_time, &[]).await.map_err(Fault::from) {
            // A hardened server keeps the view even from a session's own account.
            Err(fault) if fault.kind() == FaultKind::Denied => wire.run(&settings, &[]).await?,
            rows => rows?,
        };
        let mut probe = Probe::run(&mut *wire).await?;
        probe.server.tls = Some(tls);
        probe.server.incarnation = rows.concat().pop().flatten();
        Ok(Self { wire, probe, allows_unsafe })
    }

    fn is_babelfish(&self) -> bool {
        self.probe.edition == Edition::Babelfish
    }

    /// Its APPLOCK_TEST tries the lock, and each refusal brings the crash nearer.
    fn spare_babelfish(&self, kind: FaultKind) -> Result<(), Fault> {
        if !self.is_babelfish() || self.allows_unsafe {
            return Ok(());
        }
        let remedy = Remedy::new("accept the risk with ").setting("allow-unsafe-server");
        Err(Fault::new(kind, "asking Babelfish about a lock can crash it").with_remedy(remedy))
    }

    fn require_primary(&self, is_writable: bool) -> Result<(), Fault> {
        if !is_writable && !self.allows_unsafe && self.probe.server.unsafe_because.is_none() {
            return Err(Fault::unsafe_server(READ_ONLY));
        }
        Ok(())
    }

    /// A reset or a failover takes all of a session's locks, so the oldest stands for the rest.
    async fn is_intact(&mut self, oldest: Option<&NativeLock>) -> Result<bool, Fault> {
        match oldest {
            Some(oldest) => {
                let (is_held, is_writable) = app_lock::standing(&mut *self.wire, oldest).await?;
                self.require_primary(is_writable)?;
                Ok(is_held)
            }
            None => {
                let [id] = one_row(&mut *self.wire, "SELECT CAST(@@SPID AS int)", &[]).await?;
                Ok(id.as_ref() == Some(&self.probe.server.session))
            }
        }
    }
}

#[async_trait]
impl Session for MsSqlSession {
    fn server(&self) -> &Server {
        &self.probe.server
    }

    async fn lock(&mut self, locks: &[NativeLock], wait: Duration) -> Result<usize, Fault> {
        let is_babelfish = self.is_babelfish();
        app_lock::lock(&mut *self.wire, is_babelfish, locks, wait).await
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        let is_writable = app_lock::unlock(&mut *self.wire, locks).await?;
        self.require_primary(is_writable)
    }

    async fn ping(&mut self, oldest: Option<&NativeLock>) -> Result<(), Fault> {
        if self.is_intact(oldest).await? {
            return Ok(());
        }
        Err(Fault::new(FaultKind::Disconnected, "the session has been reset or replaced"))
    }

    async fn ended(&mut self) -> Fault {
        std::future::pending().await
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        self.spare_babelfish(FaultKind::Unsafe)?;
        holders::holders(&mut *self.wire, key).await
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        self.spare_babelfish(FaultKind::Unsupported)?;
        app_lock::in_use(&mut *self.wire, keys).await
    }

    async fn tagged_sessions(&mut self, tags: &[String]) -> Result<Vec<Vec<Peer>>, Fault> {
        peers::tagged(&mut *self.wire, &self.probe, tags).await
    }

    async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault> {
        peers::end(&mut *self.wire, &self.probe, peer).await
    }

    /// The protocol's own counts include a trigger's rows, and are missing under NOCOUNT.
    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        // A `CREATE SCHEMA` must be alone in its batch.
        if statement.kind == Kind::Other {
            return self.query(statement).await.map(|_| 0);
        }
        let sql = format!("{}; SELECT @@ROWCOUNT", statement.sql);
        let [count] = one_row(&mut *self.wire, &sql, &parameters(statement)).await?;
        let number = count.as_deref().and_then(|count| count.parse().ok());
        number.ok_or_else(|| Fault::unexpected("@@ROWCOUNT", count))
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        Ok(self.wire.run(&statement.sql, &parameters(statement)).await?)
    }

    async fn advice(&mut self) -> Result<Advice, Fault> {
        Ok(Advice {
            missing_grants: grants::missing(&mut *self.wire, &self.probe).await?,
            limits_on_silence: vec![probe::keepalive(&mut *self.wire).await?],
        })
    }

    async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        grants::creation_obstacle(&mut *self.wire, &self.probe, table).await
    }

    async fn close(self: Box<Self>, abandoned: Option<&Statement>) {
        // The server stops a statement whose client has gone.
        if abandoned.is_none() {
            self.wire.close().await;
        }
    }
}

fn parameters(statement: &Statement) -> Vec<&str> {
    statement.parameters.iter().map(String::as_str).collect()
}
