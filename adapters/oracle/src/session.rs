use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{
    Advice, Fault, Holders, Key, Limits, NativeLock, Peer, Rows, Server, Session, Statement, Table,
    Worker, whole_seconds,
};

use crate::fault::{connect_fault, fault, statement_fault};
use crate::peers::Peers;
use crate::probe::Probe;
use crate::target::Target;
use crate::user_lock::{Mode, UserLocks};
use crate::wire::{Answer, Dial, Wire};
use crate::{account, write};

/// A logon trigger may have chosen another, under which a read could give a row as it once was.
const READ_COMMITTED: &str = "ALTER SESSION SET ISOLATION_LEVEL = READ COMMITTED";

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
        let probe = Probe::run(&*wire)?;
        wire.execute(READ_COMMITTED, &[]).map_err(fault)?;
        let locks =
            UserLocks::new(Some(probe.identity.clone()), &probe.server.grantee, renew_after);
        Ok(Self { wire, locks, peers: Peers::new(&probe), probe })
    }
}

/// Oracle Client unblocks SIGINT in the thread that logs in or out. A program that has blocked it, to
/// handle it in one place, would then die of it here.
#[cfg(unix)]
fn keeping_signal_mask<R>(job: impl FnOnce() -> R) -> R {
    let mask = nix::sys::signal::SigSet::thread_get_mask();
    let outcome = job();
    // Neither call can fail with valid arguments.
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    outcome
}

#[cfg(not(unix))]
fn keeping_signal_mask<R>(job: impl FnOnce() -> R) -> R {
    job()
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
        let open = move || keeping_signal_mask(|| Connection::open(&*driver, &target, renew_after));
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
            keeping_signal_mask(|| job(connection))
        };
        self.worker.call(bounded).await
    }

    fn statement_seconds(&self) -> u64 {
        whole_seconds(self.limits.statement)
    }

    async fn run<R: Send + 'static>(
        &self,
        statement: &Statement,
        send: impl FnOnce(&dyn Wire, &str, &[&str]) -> Answer<R> + Send + 'static,
    ) -> Result<R, Fault> {
        // A write can wait that long for its table and again for its rows, and then gives up by itself.
        let limit = Duration::from_secs(2 * self.statement_seconds() + 1);
        let statement = statement.clone();
        self.call(limit, move |c| {
            let parameters = statement.parameters.iter().map(String::as_str).collect::<Vec<_>>();
            send(&*c.wire, &statement.sql, &parameters)
                .map_err(|error| statement_fault(error, &statement.kind, &c.probe.server.grantee))
        })
        .await
    }
}

#[async_trait]
impl Session for OracleSession {
    fn server(&self) -> &Server {
        &self.probe.server
    }

    async fn lock(&mut self, locks: &[NativeLock], wait: Duration) -> Result<usize, Fault> {
        let lock = locks[0].clone();
        let granted =
            self.call(wait + self.limits.idle, move |c| c.locks.lock(&*c.wire, &lock, wait));
        granted.await.map(usize::from)
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        let locks = locks.to_vec();
        self.call(self.limits.idle, move |c| {
            locks.iter().rev().try_for_each(|lock| c.locks.unlock(&*c.wire, &lock.key))
        })
        .await
    }

    async fn ended(&mut self) -> Fault {
        std::future::pending().await
    }

    /// It checks the lock whose name is most in need of renewal.
    async fn ping(&mut self, _: Option<&NativeLock>) -> Result<(), Fault> {
        self.call(self.limits.idle, |c| c.locks.ping(&*c.wire)).await
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        let key = key.clone();
        self.call(self.limits.idle, move |c| c.peers.holders(&*c.wire, &mut c.locks, &key)).await
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        let keys = keys.to_vec();
        self.call(self.limits.idle, move |c| c.locks.refuse(&*c.wire, &keys, Mode::SubExclusive))
            .await
    }

    async fn tagged_sessions(&mut self, tags: &[String]) -> Result<Vec<Vec<Peer>>, Fault> {
        let tags = tags.to_vec();
        self.call(self.limits.idle, move |c| c.peers.tagged(&*c.wire, &tags)).await
    }

    async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault> {
        let peer = peer.clone();
        self.call(self.limits.idle, move |c| c.peers.end(&*c.wire, &peer)).await
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        let Some(block) = write::bounded(statement, self.statement_seconds()) else {
            return self
                .run(statement, |wire, sql, parameters| wire.execute(sql, parameters))
                .await;
        };
        let count = self.run(statement, move |wire, _, parameters| wire.call(&block, parameters));
        let count = count.await?;
        let number = count.as_deref().and_then(|count| count.parse().ok());
        number.ok_or_else(|| Fault::unexpected("SQL%ROWCOUNT", count))
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        self.run(statement, |wire, sql, parameters| wire.query(sql, parameters)).await
    }

    async fn advice(&mut self) -> Result<Advice, Fault> {
        let ask = |c: &mut Connection| {
            Ok(Advice {
                missing_grants: c.peers.missing_grants(&*c.wire, &mut c.locks)?,
                limits_on_silence: account::limits_on_silence(&*c.wire, &c.probe)?,
            })
        };
        self.call(self.limits.idle, ask).await
    }

    async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        let table = table.clone();
        self.call(self.limits.idle, move |c| account::creation_obstacle(&*c.wire, &c.probe, &table))
            .await
    }

    /// A write gives up by itself, and the thread that waits for it then drops the connection.
    async fn close(self: Box<Self>, abandoned: Option<&Statement>) {
        if abandoned.is_none() {
            let _ = self.call(self.limits.idle, |c| c.wire.close().map_err(fault)).await;
        }
    }
}
