//! A session as the core uses it: every call is bounded, its locks are counted, and once its
//! state is in doubt it refuses all further calls.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::calls::{Calls, LastAnswer};
use super::found::Home;
use super::origin::Origin;
use super::scope::{self, SearchPath};
use crate::adapter::{
    Advice, Dialect, Fault, FaultKind, Holders, Key, NativeLock, Peer, Rows, Scope, Server,
    Session, Statement, Table,
};
use crate::model::clock::Moment;
use crate::model::name::{Name, hash};
use crate::model::session_id::SessionId;
use crate::model::settings::{Settings, Timing};

const LONGEST_WAIT: Duration = Duration::from_secs(1);
const SUBSECOND_POLL: Duration = Duration::from_millis(10);
const TIME_TO_CLOSE: Duration = Duration::from_secs(1);

pub(crate) struct BoundedSession {
    pub(super) session: Box<dyn Session>,
    pub dialect: &'static Dialect,
    pub scope: Scope,
    pub search_path: SearchPath,
    /// Those of Liquibase's own session lock, which holders of the changelog lock share.
    pub liquibases_keys: Vec<Key>,
    pub home: Home,
    /// Its queries are [glances](Statement::is_glance).
    pub only_glances: bool,
    /// The server has refused to say who holds a key.
    pub hides_keys: bool,
    /// The last answer, and when it came.
    pub(super) origin: Option<(Option<Origin>, Moment)>,
    pub(super) timing: Timing,
    pub(super) held: Vec<NativeLock>,
    /// A waiter's place in line.
    pub(super) seat: Option<NativeLock>,
    pub(super) calls: Calls,
    /// When the last answered lock call or ping was sent.
    pub(super) confirmed: Moment,
    /// No statement has been sent since.
    pub(super) is_confirmed: bool,
    /// A write that may still be running in the server.
    pub(super) unanswered: Option<Statement>,
}

impl BoundedSession {
    pub fn new(
        session: Box<dyn Session>,
        dialect: &'static Dialect,
        settings: &Settings,
    ) -> Result<Self, Fault> {
        let scope = scope::resolve(dialect, session.server(), &settings.config)?;
        Ok(Self {
            home: Home::new(&scope.table.schema, &settings.config),
            only_glances: false,
            hides_keys: false,
            origin: None,
            liquibases_keys: scope::liquibases_keys(dialect, &scope, &settings.config),
            scope,
            search_path: SearchPath::of(session.server(), &settings.config),
            session,
            dialect,
            timing: settings.timing,
            held: Vec::new(),
            seat: None,
            calls: Calls::default(),
            confirmed: Moment::now(),
            is_confirmed: false,
            unanswered: None,
        })
    }

    pub fn server(&self) -> &Server {
        self.session.server()
    }

    pub fn id(&self) -> SessionId {
        let Server { session, incarnation, .. } = self.server();
        SessionId { id: session.clone(), incarnation: incarnation.clone() }
    }

    pub fn key(&self, name: &Name, slot: u32) -> Key {
        if name.is_changelog() {
            self.changelog_key_in(&self.scope.schema)
        } else {
            self.named_key(&name.slot_text(slot))
        }
    }

    pub fn named_key(&self, text: &str) -> Key {
        (self.dialect.named_key)(&self.scope, text)
    }

    /// Every key that a holder of the first slot takes for itself. The changelog lock can have
    /// more. liquibase-sessionlock does not cut a long name. And the account's key stays the same
    /// when the work changes the search path.
    pub fn keys_of(&self, name: &Name) -> Vec<Key> {
        let mut keys = vec![self.key(name, 1)];
        if name.is_changelog() {
            keys.push((self.dialect.changelog_key)(&self.scope));
            let of_role = self.search_path.role.as_ref().map(|role| self.changelog_key_in(role));
            keys.extend(of_role.filter(|key| *key != keys[0]));
            keys.extend_from_slice(&self.liquibases_keys);
        }
        keys.dedup();
        keys
    }

    /// Stands for the space that this session's keys are in.
    pub fn key_space(&self) -> String {
        hash(self.server().key_space.as_ref().unwrap_or(&self.scope.database))[..8].to_owned()
    }

    /// Made of the names as the server reads them, so that all their spellings are one lock.
    pub fn changelog_key_in(&self, schema: &str) -> Key {
        let (dialect, scope) = (&self.dialect, &self.scope);
        let table = Table::new(&scope.table.schema, dialect.cut_short(&scope.table.name));
        (dialect.changelog_key)(&Scope::new(&scope.database, dialect.cut_short(schema), table))
    }

    /// Whether every call goes to one and the same session of the server.
    pub fn is_direct(&self) -> bool {
        !self.server().pooled && self.server().proxy_limits.is_empty()
    }

    /// Whether the work may copy or replace the database, so that a holder is to leave it alone.
    pub fn is_file(&self) -> bool {
        self.dialect.schema_beside.is_some()
    }

    pub fn held(&self) -> &[NativeLock] {
        &self.held
    }

    pub fn in_doubt(&self) -> bool {
        self.calls.in_doubt()
    }

    /// Fails with the fault that put the session in doubt.
    pub fn require_sound(&self) -> Result<(), Fault> {
        self.calls.require_sound()
    }

    pub fn confirmed(&self) -> Moment {
        self.confirmed
    }

    pub(super) fn report_answers_to(&mut self, last_answer: LastAnswer) {
        self.calls.last_answer = last_answer;
    }

    /// How much of `wait` is to be spent in the server. Where it cannot be, a little is spent here.
    pub(super) async fn slice_of(&mut self, wait: Duration) -> Duration {
        let capabilities = self.server().capabilities;
        let wait = wait.min(capabilities.longest_wait.unwrap_or(LONGEST_WAIT));
        if capabilities.whole_second_waits && !wait.is_zero() && wait < LONGEST_WAIT {
            sleep(wait.min(SUBSECOND_POLL)).await;
            return Duration::ZERO;
        }
        wait
    }

    /// Waits for at most one slice of `wait`, and may come back sooner.
    pub async fn lock(&mut self, lock: NativeLock, wait: Duration) -> Result<bool, Fault> {
        Ok(self.lock_some(&[lock], wait).await? > 0)
    }

    /// The same for the first of these. It may go on to take others, and says how many it has taken in all.
    pub async fn lock_some(
        &mut self,
        locks: &[NativeLock],
        wait: Duration,
    ) -> Result<usize, Fault> {
        let wait = self.slice_of(wait).await;
        let sent = Moment::now();
        let call = async {
            let count = self.session.lock(locks, wait).await?;
            locks.get(..count).ok_or_else(|| Fault::unexpected("a call for locks", count))
        };
        let taken = self.calls.on_locks(wait + self.timing.patience(), call).await?;
        self.note_confirmed(sent);
        self.held.extend_from_slice(taken);
        Ok(taken.len())
    }

    pub(super) fn note_confirmed(&mut self, sent: Moment) {
        self.confirmed = sent;
        self.is_confirmed = true;
    }

    /// Frees all but the first `keep` locks.
    pub async fn unlock_to(&mut self, keep: usize) -> Result<(), Fault> {
        if self.held.len() > keep {
            let call = self.session.unlock(&self.held[keep..]);
            self.calls.on_locks(self.timing.patience(), call).await?;
            self.held.truncate(keep);
        }
        Ok(())
    }

    pub async fn ping(&mut self) -> Result<(), Fault> {
        self.ping_within(self.timing.patience()).await
    }

    pub async fn ping_within(&mut self, limit: Duration) -> Result<(), Fault> {
        let sent = Moment::now();
        self.calls.on_locks(limit, self.session.ping(self.held.first())).await?;
        self.note_confirmed(sent);
        Ok(())
    }

    /// Proves that the locks have outlasted every statement so far. On a direct session, a lock call
    /// that came after them has done so.
    pub async fn confirm(&mut self) -> Result<(), Fault> {
        if self.is_confirmed && self.is_direct() {
            self.ping_if_due().await
        } else {
            self.ping().await
        }
    }

    /// Other statements may travel apart from the locks, as behind a pooler, so they do not count
    /// as pings.
    pub async fn ping_if_due(&mut self) -> Result<(), Fault> {
        if !self.held.is_empty() && self.confirmed.elapsed() >= self.timing.ping_interval() {
            self.ping().await?;
        }
        Ok(())
    }

    pub fn begin_release(&mut self) -> bool {
        self.session.begin_release()
    }

    pub async fn ended(&mut self) -> Fault {
        let fault = self.session.ended().await;
        self.calls.put_in_doubt(fault)
    }

    pub async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        self.ping_if_due().await?;
        let call = self.session.holders(key);
        let mut holders = self.calls.statement(self.timing.patience(), call).await?;
        if let Some(own) = self.held.iter().find(|lock| lock.key == *key) {
            let SessionId { id, incarnation } = self.id();
            if holders.sessions.iter().all(|peer| peer.id.as_ref() != Some(&id)) {
                holders.sessions.push(Peer::new(Some(id), incarnation, own.shared));
            }
        }
        Ok(holders)
    }

    pub async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        let call = self.session.keys_in_use(keys);
        one_for_each(keys, self.calls.statement(self.timing.patience(), call).await?)
    }

    pub async fn tagged_sessions(&mut self, tags: &[String]) -> Result<Vec<Vec<Peer>>, Fault> {
        self.ping_if_due().await?;
        let call = self.session.tagged_sessions(tags);
        one_for_each(tags, self.calls.statement(self.timing.patience(), call).await?)
    }

    pub async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault> {
        self.calls.statement(self.timing.patience(), self.session.end_session(peer)).await
    }

    pub async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        self.ping_if_due().await?;
        if !self.in_doubt() {
            self.unanswered = Some(statement.clone());
        }
        self.is_confirmed = false;
        let call = self.session.execute(statement);
        let outcome = self.calls.statement(self.timing.patience(), call).await;
        if !outcome.as_ref().is_err_and(|fault| fault.kind == FaultKind::NoAnswer) {
            self.unanswered = None;
        }
        outcome
    }

    pub async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        self.ping_if_due().await?;
        self.is_confirmed = false;
        let statement = Statement { is_glance: self.only_glances, ..statement.clone() };
        self.calls.statement(self.timing.patience(), self.session.query(&statement)).await
    }

    pub async fn advice(&mut self) -> Result<Advice, Fault> {
        self.calls.statement(self.timing.patience(), self.session.advice()).await
    }

    pub async fn creation_obstacle(&mut self, table: &Table) -> Result<Option<String>, Fault> {
        self.calls.statement(self.timing.patience(), self.session.creation_obstacle(table)).await
    }

    /// Whether [`close`](Self::close) would do more than a drop.
    pub(super) fn needs_closing(&self) -> bool {
        self.unanswered.is_some() || (!self.in_doubt() && self.held.is_empty())
    }

    /// A server that is busy with a statement does not see its client leave, and keeps its locks.
    pub async fn close(self) {
        if self.unanswered.is_some() || !self.in_doubt() {
            let _ = timeout(TIME_TO_CLOSE, self.session.close(self.unanswered.as_ref())).await;
        }
    }
}

fn one_for_each<T, U>(asked: &[T], answers: Vec<U>) -> Result<Vec<U>, Fault> {
    if answers.len() != asked.len() {
        return Err(Fault::unexpected("a look at what is in use", answers.len()));
    }
    Ok(answers)
}
