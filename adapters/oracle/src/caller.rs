use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use dblock_core::adapter::{Dialect, Driver, Fault, NativeLock, Server, Worker};

use crate::dialect::DIALECT;
use crate::fault::fault;
use crate::probe::Probe;
use crate::user_lock::{RENEW_AFTER, UserLocks};
use crate::wire::Wire;

const TRANSACTION_ID: &str = "BEGIN :1 := sys.dbms_transaction.local_transaction_id; END;";

/// A lock on the caller's own [`oracle::Connection`]. See [`dblock_core::CallerLock`] for what it
/// promises.
///
/// The connection blocks, so it is shared with the threads that use it: dblock's for locking, and
/// the caller's for the work. Nothing renews the lock's name, which Oracle may forget after ten
/// days: hold it for less.
///
/// ```no_run
/// # use std::sync::{Arc, Mutex};
/// # use dblock_core::Config;
/// # use dblock_oracle::CallerLock;
/// # async fn example(connection: oracle::Connection) -> Result<(), Box<dyn std::error::Error>> {
/// let connection = Arc::new(Mutex::new(connection));
/// let mut lock = CallerLock::acquire(connection, "reindex", &Config::default()).await?;
/// let lent = lock.connection().clone();
/// let work = move || lent.lock().unwrap().execute("ALTER INDEX by_day REBUILD", &[]).map(drop);
/// tokio::task::spawn_blocking(work).await??;
/// let connection = lock.release().await?;
/// # Ok(()) }
/// ```
pub type CallerLock = dblock_core::CallerLock<Blocking<oracle::Connection>>;

/// The driver of a [`CallerLock`].
pub struct Blocking<C>(PhantomData<C>);

#[async_trait]
impl<C: Wire + Send + 'static> Driver for Blocking<C> {
    type Connection = Arc<Mutex<C>>;

    fn dialect() -> &'static Dialect {
        &DIALECT
    }

    async fn describe(connection: &mut Self::Connection) -> Result<Server, Fault> {
        on_thread(connection, |wire| Ok(Probe::run(wire)?.server)).await
    }

    async fn in_transaction(connection: &mut Self::Connection) -> Result<bool, Fault> {
        on_thread(connection, |wire| Ok(wire.call(TRANSACTION_ID, &[]).map_err(fault)?.is_some()))
            .await
    }

    async fn lock(
        connection: &mut Self::Connection,
        server: &Server,
        lock: &NativeLock,
        wait: Duration,
    ) -> Result<bool, Fault> {
        let (mut locks, lock) = (UserLocks::new(None, &server.grantee, RENEW_AFTER), lock.clone());
        on_thread(connection, move |wire| locks.lock(wire, &lock, wait)).await
    }

    async fn unlock(connection: &mut Self::Connection, locks: &[NativeLock]) -> Result<(), Fault> {
        let (mut all, locks) = (UserLocks::new(None, "the account", RENEW_AFTER), locks.to_vec());
        on_thread(connection, move |wire| {
            locks.iter().rev().try_for_each(|lock| all.unlock(wire, &lock.key))
        })
        .await
    }

    /// The caller may have kept a clone, so a drop would not be enough.
    fn discard(connection: Self::Connection) {
        let close = move || drop(connection.lock().unwrap_or_else(PoisonError::into_inner).close());
        let _ = std::thread::Builder::new().name("dblock-oracle".into()).spawn(close);
    }
}

/// Not `spawn_blocking`, since a runtime waits for those threads when it shuts down.
async fn on_thread<C: Wire + Send + 'static, R: Send + 'static>(
    connection: &Arc<Mutex<C>>,
    job: impl FnOnce(&dyn Wire) -> Result<R, Fault> + Send + 'static,
) -> Result<R, Fault> {
    let connection = connection.clone();
    let worker = Worker::start("dblock-oracle", || Ok(())).await?;
    worker.call(move |()| job(&*connection.lock().unwrap_or_else(PoisonError::into_inner))).await
}
