//! Wraps an adapter, to watch or interrupt its calls, or to break it on purpose.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use dblock::adapter::{
    Adapter, Advice, Dialect, Fault, Holders, Key, Limits, NativeLock, Peer, Rows, Server, Session,
    Statement,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

const SEATS: usize = 54;

/// A mistake that the suite must catch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Flaw {
    AlwaysGrants,
    NeverUnlocks,
    ReconnectsSilently,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Connect,
    Lock,
    Unlock,
    Ping,
    Sessions,
    /// Taking or leaving a place in line.
    Seat,
    /// A look at all the seats of a line, which is only advice.
    Line,
    Execute,
    Query,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    Before(Call),
    /// The server has done the work, and the core has not heard yet.
    After(Call),
}

/// Runs at each point. A fault takes the place of the call, or of its answer.
#[derive(Clone)]
pub struct Hook(Arc<dyn Fn(Point) -> BoxFuture<'static, Result<(), Fault>> + Send + Sync>);

impl Hook {
    pub fn new<F>(hook: impl Fn(Point) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Fault>> + Send + 'static,
    {
        Self(Arc::new(move |point| hook(point).boxed()))
    }

    async fn around<T>(
        &self,
        call: Call,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        self.0(Point::Before(call)).await?;
        let answer = work.await;
        self.0(Point::After(call)).await.and(answer)
    }
}

/// Counts an adapter's calls.
#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<Vec<Point>>>);

impl Tally {
    pub fn hook(&self) -> Hook {
        let tally = self.clone();
        Hook::new(move |point| {
            tally.note(point);
            async { Ok(()) }
        })
    }

    pub fn note(&self, point: Point) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(point);
    }

    /// How many calls have been made and not answered.
    pub fn unanswered(&self) -> usize {
        let points = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let made = points.iter().filter(|point| matches!(point, Point::Before(_))).count();
        made - (points.len() - made)
    }

    pub fn count(&self, call: Call) -> usize {
        let points = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        points.iter().filter(|&&point| point == Point::Before(call)).count()
    }
}

#[derive(Clone)]
pub(super) struct Meddled {
    adapter: Arc<dyn Adapter>,
    hook: Hook,
    flaw: Option<Flaw>,
}

impl Meddled {
    pub fn wrap(
        adapter: Box<dyn Adapter>,
        hook: Option<Hook>,
        flaw: Option<Flaw>,
    ) -> Box<dyn Adapter> {
        if hook.is_none() && flaw.is_none() {
            return adapter;
        }
        let hook = hook.unwrap_or_else(|| Hook::new(|_| async { Ok(()) }));
        Box::new(Self { adapter: adapter.into(), hook, flaw })
    }
}

#[async_trait]
impl Adapter for Meddled {
    fn dialect(&self) -> &'static Dialect {
        self.adapter.dialect()
    }

    fn connect_timeout(&self) -> Duration {
        self.adapter.connect_timeout()
    }

    async fn connect(&self, limits: Limits) -> Result<Box<dyn Session>, Fault> {
        let session = self.hook.around(Call::Connect, self.adapter.connect(limits)).await?;
        Ok(Box::new(MeddledSession { session, limits, by: self.clone() }))
    }
}

/// It sends no calls together, so that the hook can come between any two.
struct MeddledSession {
    session: Box<dyn Session>,
    limits: Limits,
    by: Meddled,
}

#[async_trait]
impl Session for MeddledSession {
    fn server(&self) -> &Server {
        self.session.server()
    }

    async fn lock(&mut self, locks: &[NativeLock], wait: Duration) -> Result<usize, Fault> {
        let call = if locks[0].is_seat { Call::Seat } else { Call::Lock };
        let granted = self.by.hook.around(call, self.session.lock(&locks[..1], wait)).await?;
        Ok(if self.by.flaw == Some(Flaw::AlwaysGrants) { 1 } else { granted })
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        if locks[0].is_seat {
            return self.by.hook.around(Call::Seat, self.session.unlock(locks)).await;
        }
        if self.by.flaw == Some(Flaw::NeverUnlocks) {
            return Ok(());
        }
        self.by.hook.around(Call::Unlock, self.session.unlock(locks)).await
    }

    async fn ping(&mut self, oldest: Option<&NativeLock>) -> Result<(), Fault> {
        let oldest = oldest.filter(|_| self.by.flaw != Some(Flaw::AlwaysGrants));
        let answer = self.by.hook.around(Call::Ping, self.session.ping(oldest)).await;
        if answer.is_err() && self.by.flaw == Some(Flaw::ReconnectsSilently) {
            self.session = self.by.adapter.connect(self.limits).await?;
            return Ok(());
        }
        answer
    }

    fn begin_release(&mut self) -> bool {
        self.session.begin_release()
    }

    async fn ended(&mut self) -> Fault {
        if self.by.flaw == Some(Flaw::ReconnectsSilently) {
            return std::future::pending().await;
        }
        self.session.ended().await
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        self.by.hook.around(Call::Sessions, self.session.holders(key)).await
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        let call = if keys.len() == SEATS { Call::Line } else { Call::Sessions };
        self.by.hook.around(call, self.session.keys_in_use(keys)).await
    }

    async fn tagged_sessions(&mut self, tags: &[String]) -> Result<Vec<Vec<Peer>>, Fault> {
        self.by.hook.around(Call::Sessions, self.session.tagged_sessions(tags)).await
    }

    async fn end_session(&mut self, peer: &Peer) -> Result<(), Fault> {
        self.by.hook.around(Call::Sessions, self.session.end_session(peer)).await
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        self.by.hook.around(Call::Execute, self.session.execute(statement)).await
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        self.by.hook.around(Call::Query, self.session.query(statement)).await
    }

    async fn advice(&mut self) -> Result<Advice, Fault> {
        self.session.advice().await
    }

    async fn close(self: Box<Self>, abandoned: Option<&Statement>) {
        self.session.close(abandoned).await;
    }
}
