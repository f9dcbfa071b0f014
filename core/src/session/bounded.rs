//! A session as the core uses it: every call is bounded, its locks are counted, and once its
//! state is in doubt it refuses all further calls.

use std::time::Duration;

use humantime::format_duration;
use secrecy::ExposeSecret;
use tokio::time::{sleep, timeout};

use crate::adapter::{
    Adapter, Dialect, Fault, FaultKind, Holders, Key, NativeLock, Peer, Rows, Scope, Server,
    Session, Statement, Table,
};
use crate::model::clock::Moment;
use crate::model::config::{Config, Strategy};
use crate::model::name::Name;
use crate::model::settings::{Settings, Timing};
use crate::session::scope;

pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(1);
const SUBSECOND_POLL: Duration = Duration::from_millis(10);

pub(crate) struct BoundedSession {
    session: Box<dyn Session>,
    pub dialect: &'static dyn Dialect,
    pub scope: Scope,
    /// Whether the rows that this session writes only report a lock.
    pub writes_reports: bool,
    /// How many more acquires may queue at once, because one found its lock busy.
    pub tries_to_skip: u8,
    timing: Timing,
    held: Vec<NativeLock>,
    calls: Calls,
    /// When the last answered lock call or ping was sent.
    confirmed: Moment,
}

impl BoundedSession {
    pub async fn open(adapter: &dyn Adapter, settings: &Settings) -> Result<Self, Fault> {
        let (timing, confirmed) = (settings.timing, Moment::now());
        let limit = timing.connect.unwrap_or_else(|| adapter.connect_timeout());
        let session = timeout(limit, adapter.connect(timing.limits()))
            .await
            .unwrap_or_else(|_| Err(no_answer(limit)))
            .map_err(|fault| explain_failed_login(fault, &settings.config))?;
        tracing::debug!(session = session.id(), server = session.server().product, "connected");
        Ok(Self { confirmed, ..Self::new(session, adapter.dialect(), settings)? })
    }

    pub fn new(
        session: Box<dyn Session>,
        dialect: &'static dyn Dialect,
        settings: &Settings,
    ) -> Result<Self, Fault> {
        let scope = scope::resolve(dialect, session.server(), &settings.config)?;
        let (timing, confirmed) = (settings.timing, Moment::now());
        let writes_reports = settings.config.strategy == Strategy::Session;
        let (held, calls) = (Vec::new(), Calls { in_doubt: false, patience: timing.patience() });
        Ok(Self {
            session,
            dialect,
            scope,
            writes_reports,
            tries_to_skip: 0,
            timing,
            held,
            calls,
            confirmed,
        })
    }

    pub fn server(&self) -> &Server {
        self.session.server()
    }

    pub fn session_id(&self) -> String {
        self.session.id()
    }

    pub fn key(&self, name: &Name, slot: u32) -> Key {
        if name.is_changelog() {
            self.dialect.changelog_key(&self.scope)
        } else {
            self.dialect.named_key(&self.scope, &name.slot_text(slot))
        }
    }

    pub fn held(&self) -> &[NativeLock] {
        &self.held
    }

    pub fn in_doubt(&self) -> bool {
        self.calls.in_doubt
    }

    pub fn confirmed(&self) -> Moment {
        self.confirmed
    }

    /// Waits for at most one slice of `wait`, and may come back sooner.
    pub async fn lock(&mut self, lock: NativeLock, wait: Duration) -> Result<bool, Fault> {
        let capabilities = self.server().capabilities;
        let mut wait = wait.min(capabilities.longest_wait.unwrap_or(LONGEST_WAIT));
        if capabilities.whole_second_waits && !wait.is_zero() && wait < LONGEST_WAIT {
            sleep(wait.min(SUBSECOND_POLL)).await;
            wait = Duration::ZERO;
        }
        let sent = Moment::now();
        let call = self.session.lock(&lock, wait);
        let granted = self.calls.on_locks(wait, call).await?;
        self.confirmed = sent;
        if granted {
            self.held.push(lock);
        }
        Ok(granted)
    }

    /// Frees all but the first `keep` locks.
    pub async fn unlock_to(&mut self, keep: usize) -> Result<(), Fault> {
        if let Some(newest) = self.held.get(keep..).filter(|newest| !newest.is_empty()) {
            self.calls.on_locks(Duration::ZERO, self.session.unlock(newest)).await?;
            self.held.truncate(keep);
        }
        Ok(())
    }

    pub async fn ping(&mut self) -> Result<(), Fault> {
        let sent = Moment::now();
        self.calls.on_locks(Duration::ZERO, self.session.ping()).await?;
        self.confirmed = sent;
        Ok(())
    }

    /// Other statements may travel apart from the locks, as behind a pooler, so they do not count
    /// as pings.
    pub async fn ping_if_due(&mut self) -> Result<(), Fault> {
        if !self.held.is_empty() && self.confirmed.elapsed() >= self.timing.ping_interval() {
            self.ping().await?;
        }
        Ok(())
    }

    pub async fn ended(&mut self) -> Fault {
        let fault = self.session.ended().await;
        self.calls.in_doubt = true;
        fault
    }

    pub async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        self.ping_if_due().await?;
        self.calls.statement(self.session.holders(key)).await
    }

    pub async fn tagged_sessions(&mut self, tag: &str) -> Result<Vec<Peer>, Fault> {
        self.ping_if_due().await?;
        self.calls.statement(self.session.tagged_sessions(tag)).await
    }

    pub async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault> {
        self.calls.statement(self.session.end_session(peer)).await
    }

    pub async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        self.ping_if_due().await?;
        self.calls.statement(self.session.execute(statement)).await
    }

    pub async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        self.ping_if_due().await?;
        self.calls.statement(self.session.query(statement)).await
    }

    pub async fn missing_grants(&mut self) -> Result<Vec<String>, Fault> {
        self.calls.statement(self.session.missing_grants()).await
    }

    pub async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        self.calls.statement(self.session.creation_obstacle(table)).await
    }

    pub async fn close(self) {
        if !self.calls.in_doubt {
            let _ = timeout(Duration::from_secs(1), self.session.close()).await;
        }
    }
}

struct Calls {
    in_doubt: bool,
    patience: Duration,
}

impl Calls {
    /// After any fault in one of these, nobody knows what the session holds.
    async fn on_locks<T>(
        &mut self,
        wait: Duration,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        // Set first, so that it stays set if this future is dropped.
        if std::mem::replace(&mut self.in_doubt, true) {
            return Err(Fault::new(FaultKind::Disconnected, "the session is closed"));
        }
        let limit = wait + self.patience;
        let outcome = timeout(limit, call).await.unwrap_or_else(|_| Err(no_answer(limit)));
        self.in_doubt = outcome.is_err();
        outcome
    }

    /// An error that the server answers with leaves the session sound.
    async fn statement<T>(
        &mut self,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let outcome = self.on_locks(Duration::ZERO, call).await;
        self.in_doubt = outcome.as_ref().is_err_and(|fault| fault.kind == FaultKind::Disconnected);
        outcome
    }
}

pub(crate) fn no_answer(limit: Duration) -> Fault {
    let limit = Duration::from_millis(limit.as_millis().try_into().unwrap_or(u64::MAX));
    Fault::new(
        FaultKind::Disconnected,
        format!("the server did not answer within {}", format_duration(limit)),
    )
}

fn explain_failed_login(fault: Fault, config: &Config) -> Fault {
    let fault = fault.context("cannot connect");
    let password = config.password.as_ref().map_or("", ExposeSecret::expose_secret);
    if fault.kind == FaultKind::Denied && password.trim() != password {
        return fault
            .with_help("the password starts or ends with a space, which counts as part of it");
    }
    fault
}
