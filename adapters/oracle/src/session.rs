use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{
    Fault, FaultKind, Holders, Key, Limits, NativeLock, Peer, Rows, Server, Session, Statement,
    Worker, whole_seconds,
};

use crate::fault::{connect_fault, fault, statement_fault};
use crate::peers::Peers;
use crate::probe::Probe;
use crate::target::Target;
use crate::user_lock::{Mode, UserLocks};
use crate::wire::{Answer, Dial, Wire};

/// Overrides an instance that acknowledges commits before they are on disk.
const DURABLE_COMMITS: &str = "ALTER SESSION SET COMMIT_WAIT = FORCE_WAIT";

/// What lives on the connection's thread.
struct Connection {
    wire: Box<dyn Wire>,
    probe: Probe,
    locks: UserLocks,
    peers: Peers,
}

impl Connection {
    fn open(driver: &dyn Dial, target: &Target, renew_after: Duration) -> Result<Self, Fault> {
        let wire = driver
            .connect(target)
            .map_err(|error| connect_fault(error, target.user.as_deref()).context(&target.place))?;
        wire.limit_calls(target.connect_timeout).map_err(fault)?;
        let mut probe = Probe::run(&*wire)?;
        match wire.execute(DURABLE_COMMITS, &[]).map_err(fault) {
            Err(fault)
                if matches!(fault.kind(), FaultKind::Disconnected | FaultKind::Contended) =>
            {
                return Err(fault);
            }
            Err(fault) => {
                probe.server.volatile_because = Some(format!("cannot set COMMIT_WAIT: {fault}"))
            }
            Ok(_) => {}
        }
        let locks =
            UserLocks::new(Some(probe.identity.clone()), &probe.server.grantee, renew_after);
        Ok(Self { wire, locks, peers: Peers::new(&probe), probe })
    }
}

pub(crate) struct OracleSession {
    worker: Worker<Connection>,
    probe: Probe,
    limits: Limits,
}

impl OracleSession {
    pub async fn open(
        driver: Arc<dyn Dial>,
        target: Arc<Target>,
        limits: Limits,
        renew_after: Duration,
    ) -> Result<Self, Fault> {
        let open = move || Connection::open(&*driver, &target, renew_after);
        let worker = Worker::start("dblock-oracle", open).await?;
        let probe = worker.call(|connection| Ok(connection.probe.clone())).await?;
        Ok(Self { worker, probe, limits })
    }

    /// The limit frees the thread from a silent server. It can also close the connection, so for a
    /// holder's calls it is the whole timeout, by when the work has been stopped.
    async fn call<R: Send + 'static>(
        &self,
        limit: Duration,
        job: impl FnOnce(&mut Connection) -> Result<R, Fault> + Send + 'static,
    ) -> Result<R, Fault> {
        let bounded = move |connection: &mut Connection| {
            connection.wire.limit_calls(limit).map_err(fault)?;
            job(connection)
        };
        self.worker.call(bounded).await
    }

    async fn run<R: Send + 'static>(
        &self,
        statement: &Statement,
        send: fn(&dyn Wire, &str, &[&str]) -> Answer<R>,
    ) -> Result<R, Fault> {
        // The limit counts parsing too, which can take much of a second for a new statement.
        let limit = Duration::from_secs(whole_seconds(self.limits.statement));
        let statement = statement.clone();
        self.call(limit, move |c| {
            let parameters = statement.parameters.iter().map(String::as_str).collect::<Vec<_>>();
            send(&*c.wire, &statement.sql, &parameters)
                .map_err(|error| statement_fault(error, &statement.sql, &c.probe.server.grantee))
        })
        .await
    }
}

#[async_trait]
impl Session for OracleSession {
    fn server(&self) -> &Server {
        &self.probe.server
    }

    fn id(&self) -> String {
        self.probe.id.clone()
    }

    async fn lock(&mut self, lock: &NativeLock, wait: Duration) -> Result<bool, Fault> {
        let lock = lock.clone();
        self.call(wait + self.limits.idle, move |c| c.locks.lock(&*c.wire, &lock, wait)).await
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        let locks = locks.to_vec();
        self.call(self.limits.idle, move |c| {
            locks.iter().rev().try_for_each(|lock| c.locks.unlock(&*c.wire, &lock.key))
        })
        .await
    }

    async fn ping(&mut self) -> Result<(), Fault> {
        self.call(self.limits.idle, |c| c.locks.ping(&*c.wire)).await
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        let key = key.clone();
        self.call(self.limits.idle, move |c| c.peers.holders(&*c.wire, &mut c.locks, &key)).await
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        let keys = keys.to_vec();
        self.call(self.limits.idle, move |c| {
            let is_in_use = |key| match c.locks.holds(key) {
                Some(_) => Ok(false),
                None => Ok(!c.locks.is_open_to(&*c.wire, key, Mode::SubExclusive)?),
            };
            keys.iter().map(is_in_use).collect()
        })
        .await
    }

    async fn take_seat(&mut self, seat: &Key, wait: Duration) -> Result<bool, Fault> {
        self.lock(&NativeLock::exclusive(seat.clone()), wait).await
    }

    async fn leave_seat(&mut self, seat: &Key) -> Result<(), Fault> {
        self.unlock(&[NativeLock::exclusive(seat.clone())]).await
    }

    async fn tagged_sessions(&mut self, tag: &str) -> Result<Vec<Peer>, Fault> {
        let tag = tag.to_owned();
        self.call(self.limits.idle, move |c| c.peers.tagged(&*c.wire, &tag)).await
    }

    async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault> {
        let peer = peer.clone();
        self.call(self.limits.idle, move |c| c.peers.end(&*c.wire, &peer)).await
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        self.run(statement, |wire, sql, parameters| wire.execute(sql, parameters)).await
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        self.run(statement, |wire, sql, parameters| wire.query(sql, parameters)).await
    }

    async fn missing_grants(&mut self) -> Result<Vec<String>, Fault> {
        self.call(self.limits.idle, |c| c.peers.missing_grants(&*c.wire, &mut c.locks)).await
    }

    async fn close(self: Box<Self>) {
        let _ = self.call(self.limits.idle, |c| c.wire.close().map_err(fault)).await;
    }
}
