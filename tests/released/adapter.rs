//! An outside adapter, with only the methods that the first release required.

use std::time::Duration;

use async_trait::async_trait;
use dblock::adapter::{
    Adapter, Dialect, Fault, FaultKind, Holders, Key, Limits, Login, NativeLock, Peer, Rows, Scope,
    Server, Session, Statement, Table, Url, Worker, bad_url, digest, tag_markers, whole_seconds,
};
use dblock::{Config, Locker};

/// Passes every call on to the SQLite adapter.
struct Outside(Box<dyn Adapter>);

struct OutsideSession(Box<dyn Session>, Server);

struct OutsideDialect;

impl Dialect for OutsideDialect {
    fn changelog_key(&self, scope: &Scope) -> Key {
        self.named_key(scope, &scope.table.name)
    }

    fn named_key(&self, _: &Scope, text: &str) -> Key {
        Key::new(digest(text)[0].to_string())
    }

    fn placeholder(&self, position: usize) -> String {
        format!("?{position}")
    }

    fn now(&self) -> &'static str {
        "CURRENT_TIMESTAMP"
    }

    fn now_millis(&self) -> &'static str {
        "unixepoch() * 1000"
    }

    fn changelog_columns(&self, _: &Table) -> String {
        "ID INTEGER PRIMARY KEY, LOCKED BOOLEAN, LOCKGRANTED TEXT, LOCKEDBY TEXT".to_owned()
    }

    fn find_table(&self, table: &Table) -> Statement {
        Statement::new("SELECT 1 FROM sqlite_schema WHERE name = ?1", &[&table.name])
    }
}

#[async_trait]
impl Adapter for Outside {
    fn dialect(&self) -> &'static dyn Dialect {
        &OutsideDialect
    }

    async fn connect(&self, limits: Limits) -> Result<Box<dyn Session>, Fault> {
        let mut server = Server::default();
        server.schema = Some("main".to_owned());
        server.capabilities.shared = true;
        let session = self.0.connect(Limits::new(limits.idle, limits.statement)).await?;
        Ok(Box::new(OutsideSession(session, server)))
    }
}

#[async_trait]
impl Session for OutsideSession {
    fn server(&self) -> &Server {
        &self.1
    }

    fn id(&self) -> String {
        self.0.id()
    }

    async fn lock(&mut self, lock: &NativeLock, wait: Duration) -> Result<bool, Fault> {
        self.0.lock(lock, wait).await
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        self.0.unlock(locks).await
    }

    async fn ping(&mut self) -> Result<(), Fault> {
        self.0.ping().await
    }

    /// It names nobody, which must not make a live reader pass for dead.
    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        let peers = self.0.holders(key).await?.sessions.into_iter();
        Ok(Holders::new(peers.map(|peer| Peer::new(None, None, peer.shared)).collect(), None))
    }

    async fn tagged_sessions(&mut self, _: &str) -> Result<Vec<Peer>, Fault> {
        Ok(Vec::new())
    }

    async fn end_session(&mut self, _: &Peer) -> Result<(), Fault> {
        Err(Fault::new(FaultKind::Unsupported, "no")
            .with_help(String::from("stop it"))
            .context("end"))
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        self.0.execute(statement).await
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        self.0.query(statement).await
    }
}

#[tokio::test]
async fn an_outside_adapter_still_locks() -> dblock::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let config = Config::new(format!("sqlite:{}", folder.path().join("shop.db").display()));
    let locker =
        Locker::with_adapter(&config, || Ok(Box::new(Outside(dblock::adapter_for(&config)?))))?;
    let guard = locker.changelog().acquire().await?;
    assert!(locker.changelog().try_acquire().await?.is_none());
    guard.release().await?;

    let reader = locker.named("data").shared();
    let _readers = [reader.acquire().await?, reader.acquire().await?];
    assert_eq!(reader.status().await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn the_adapters_kit_is_where_it_was() -> dblock::Result<()> {
    let url = Url::parse(&Login::new(&Config::new("mydb://app@db:7/shop"))?)?;
    assert_eq!((url.hosts[0].port, url.database.as_deref()), (Some(7), Some("shop")));
    url.parameters.ignore_tuning(&[])?;
    assert_eq!(bad_url("no").setting(), Some("url"));
    assert_eq!(
        (whole_seconds(dblock::adapter::DEFAULT_CONNECT_TIMEOUT), tag_markers("t").count()),
        (10, 8)
    );
    let worker = Worker::start("worker", || Ok(6)).await?;
    assert_eq!(worker.call(|number| Ok(*number + 1)).await?, 7);
    Ok(())
}
