//! The caller's connection as a [`Session`], so that it waits by the same rules as any other.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::adapter::{
    Driver, Fault, FaultKind, Holders, Key, NativeLock, Peer, Rows, Server, Session, Statement,
};

/// A connection that may hold a lock. Unless it is given back, it is discarded.
pub(super) struct Owned<D: Driver>(Option<D::Connection>);

const PRESENT: &str = "the connection is taken only when its owner is consumed";

impl<D: Driver> Owned<D> {
    pub fn new(connection: D::Connection) -> Self {
        Self(Some(connection))
    }

    pub fn get(&mut self) -> &mut D::Connection {
        self.0.as_mut().expect(PRESENT)
    }

    pub fn into_inner(mut self) -> D::Connection {
        self.0.take().expect(PRESENT)
    }

    pub fn give_back(self) -> Option<D::Connection> {
        self.give_back_if(true)
    }

    pub fn give_back_if(self, is_sound: bool) -> Option<D::Connection> {
        is_sound.then(|| self.into_inner())
    }
}

impl<D: Driver> Drop for Owned<D> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(D::discard);
    }
}

pub(super) struct Borrowed<D: Driver> {
    connection: Arc<Mutex<Owned<D>>>,
    server: Server,
}

/// The lender's side of a [`Borrowed`].
pub(super) struct Loan<D: Driver>(Arc<Mutex<Owned<D>>>);

impl<D: Driver> Borrowed<D> {
    pub fn new(connection: Owned<D>, server: Server) -> (Self, Loan<D>) {
        let connection = Arc::new(Mutex::new(connection));
        (Self { connection: connection.clone(), server }, Loan(connection))
    }
}

impl<D: Driver> Loan<D> {
    /// To be called once the session has been dropped.
    pub async fn end(self) -> Owned<D> {
        Owned(self.0.lock().await.0.take())
    }
}

fn locks_only<T>() -> Result<T, Fault> {
    Err(Fault::new(FaultKind::Unsupported, "the caller's connection only locks and unlocks"))
}

#[async_trait]
impl<D: Driver> Session for Borrowed<D> {
    fn server(&self) -> &Server {
        &self.server
    }

    async fn lock(&mut self, locks: &[NativeLock], wait: Duration) -> Result<usize, Fault> {
        let mut connection = self.connection.lock().await;
        D::lock(connection.get(), &self.server, &locks[0], wait).await.map(usize::from)
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        D::unlock(self.connection.lock().await.get(), locks).await
    }

    async fn ping(&mut self, _: Option<&NativeLock>) -> Result<(), Fault> {
        D::in_transaction(self.connection.lock().await.get()).await.map(drop)
    }

    async fn ended(&mut self) -> Fault {
        std::future::pending().await
    }

    async fn close(self: Box<Self>, _: Option<&Statement>) {}

    async fn holders(&mut self, _: &Key) -> Result<Holders, Fault> {
        locks_only()
    }

    async fn keys_in_use(&mut self, _: &[Key]) -> Result<Vec<bool>, Fault> {
        locks_only()
    }

    async fn tagged_sessions(&mut self, _: &[String]) -> Result<Vec<Vec<Peer>>, Fault> {
        locks_only()
    }

    async fn end_session(&mut self, _: &Peer) -> Result<(), Fault> {
        locks_only()
    }

    async fn execute(&mut self, _: &Statement) -> Result<u64, Fault> {
        locks_only()
    }

    async fn query(&mut self, _: &Statement) -> Result<Rows, Fault> {
        locks_only()
    }
}
