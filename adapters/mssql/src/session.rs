use std::time::Duration;

use async_trait::async_trait;
use dblock_core::Remedy;
use dblock_core::adapter::{
    Fault, FaultKind, Holders, Key, Limits, NativeLock, Peer, Rows, Server, Session, Statement,
};

use crate::probe::{Edition, Probe, READ_ONLY};
use crate::wire::{Wire, one_row};
use crate::{app_lock, grants, holders, peers};

pub(crate) struct MsSqlSession {
    wire: Box<dyn Wire>,
    probe: Probe,
    allows_unsafe: bool,
    /// Oldest first.
    held: Vec<NativeLock>,
}

impl MsSqlSession {
    pub async fn open(
        mut wire: Box<dyn Wire>,
        tls: bool,
        allows_unsafe: bool,
        limits: Limits,
    ) -> Result<Self, Fault> {
        // The server's "user options" can change the defaults of the first three.
        let settings = format!(
            "SET IMPLICIT_TRANSACTIONS OFF; SET XACT_ABORT OFF; SET ANSI_NULL_DFLT_ON ON; \
             SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCK_TIMEOUT {}",
            limits.statement.as_millis().clamp(1, i32::MAX as u128)
        );
        wire.run(&settings, &[]).await?;
        let mut probe = Probe::run(&mut *wire).await?;
        probe.server.tls = Some(tls);
        Ok(Self { wire, probe, allows_unsafe, held: Vec::new() })
    }

    /// A reset or a failover takes all of a session's locks, so the oldest stands for the rest.
    async fn is_intact(&mut self) -> Result<bool, Fault> {
        match self.held.first() {
            Some(oldest) => {
                let (is_held, is_writable) = app_lock::standing(&mut *self.wire, oldest).await?;
                if !is_writable && !self.allows_unsafe && self.probe.server.unsafe_because.is_none()
                {
                    return Err(Fault::unsafe_server(READ_ONLY));
                }
                Ok(is_held)
            }
            None => {
                let [id] = one_row(&mut *self.wire, "SELECT CAST(@@SPID AS int)", &[]).await?;
                Ok(id.as_ref() == Some(&self.probe.id))
            }
        }
    }
}

#[async_trait]
impl Session for MsSqlSession {
    fn server(&self) -> &Server {
        &self.probe.server
    }

    fn id(&self) -> String {
        self.probe.id.clone()
    }

    async fn lock(&mut self, lock: &NativeLock, wait: Duration) -> Result<bool, Fault> {
        let is_babelfish = self.probe.edition == Edition::Babelfish;
        let is_granted = app_lock::lock(&mut *self.wire, is_babelfish, lock, wait).await?;
        self.held.extend(is_granted.then(|| lock.clone()));
        Ok(is_granted)
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        app_lock::unlock(&mut *self.wire, locks).await?;
        self.held.truncate(self.held.len().saturating_sub(locks.len()));
        Ok(())
    }

    async fn ping(&mut self) -> Result<(), Fault> {
        if self.is_intact().await? {
            return Ok(());
        }
        Err(Fault::new(FaultKind::Disconnected, "the session has been reset or replaced"))
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        // Its APPLOCK_TEST tries the lock, and each refusal brings the crash nearer.
        if self.probe.edition == Edition::Babelfish && !self.allows_unsafe {
            let fault = Fault::new(FaultKind::Unsafe, "asking Babelfish about a lock can crash it");
            return Err(fault
                .with_remedy(Remedy::new("accept the risk with ").setting("allow-unsafe-server")));
        }
        let mut holders = holders::holders(&mut *self.wire, key).await?;
        // APPLOCK_TEST overlooks the session's own locks.
        if holders.sessions.is_empty() {
            let own = self.held.iter().find(|lock| lock.key == *key);
            holders.sessions.extend(own.map(|lock| Peer::new(Some(self.id()), None, lock.shared)));
        }
        Ok(holders)
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        if self.probe.edition == Edition::Babelfish {
            return Err(Fault::new(FaultKind::Unsupported, "asking Babelfish can crash it"));
        }
        app_lock::in_use(&mut *self.wire, keys).await
    }

    async fn take_seat(&mut self, seat: &Key, wait: Duration) -> Result<bool, Fault> {
        app_lock::lock(&mut *self.wire, false, &NativeLock::exclusive(seat.clone()), wait).await
    }

    async fn leave_seat(&mut self, seat: &Key) -> Result<(), Fault> {
        app_lock::unlock(&mut *self.wire, &[NativeLock::exclusive(seat.clone())]).await
    }

    async fn tagged_sessions(&mut self, tag: &str) -> Result<Vec<Peer>, Fault> {
        peers::tagged(&mut *self.wire, &self.probe, tag).await
    }

    async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault> {
        peers::end(&mut *self.wire, &self.probe, peer).await
    }

    /// The protocol's own counts include a trigger's rows, and are missing under NOCOUNT.
    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        let sql = format!("{}; SELECT @@ROWCOUNT", statement.sql);
        let [count] = one_row(&mut *self.wire, &sql, &parameters(statement)).await?;
        let number = count.as_deref().and_then(|count| count.parse().ok());
        number.ok_or_else(|| Fault::unexpected("@@ROWCOUNT", count))
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        Ok(self.wire.run(&statement.sql, &parameters(statement)).await?)
    }

    async fn missing_grants(&mut self) -> Result<Vec<String>, Fault> {
        grants::missing(&mut *self.wire, &self.probe).await
    }

    async fn close(self: Box<Self>) {
        self.wire.close().await;
    }
}

fn parameters(statement: &Statement) -> Vec<&str> {
    statement.parameters.iter().map(String::as_str).collect()
}
