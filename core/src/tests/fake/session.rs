//! The adapter. It records any use of a session whose state is in doubt.

use std::future::pending;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::server::State;
use super::sql::DIALECT;
use super::{Act, Line};
use crate::adapter::{
    Adapter, Answer, Call, Dialect, Fault, FaultKind, Holders, Key, Limits, NativeLock, OnAnswer,
    Peer, Rows, Server, Session, Statement,
};

const POLL: Duration = Duration::from_millis(20);

struct FakeSession {
    line: Line,
    id: u32,
    facts: Server,
    in_doubt: bool,
}

async fn perform<T>(act: Act, effect: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let outcome = match act {
        Act::Fail(kind) => return Err(Fault::new(kind, "scripted fault")),
        Act::FailLate(kind, delay) => {
            sleep(delay).await;
            return Err(Fault::new(kind, "scripted fault"));
        }
        Act::PutOff => return Err(Fault::new(FaultKind::Full, "it is full")),
        Act::Hang | Act::Stray => pending().await,
        Act::Panic => panic!("scripted panic"),
        _ => effect.await,
    };
    match act {
        Act::FailAfter => return Err(Fault::new(FaultKind::Disconnected, "connection reset")),
        Act::HangAfter => pending().await,
        Act::AnswerLate(delay) => sleep(delay).await,
        _ => {}
    }
    outcome
}

#[async_trait]
impl Adapter for Line {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn connect(&self, limits: Limits) -> Result<Box<dyn Session>, Fault> {
        perform(self.act("connect"), async {
            let (id, mut facts) =
                (self.server.state().open(limits.idle, None), self.state().facts.clone());
            let peer = self.server.state().sessions[&id].peer.clone();
            (facts.session, facts.incarnation) = (peer.id.unwrap(), peer.incarnation);
            Ok(Box::new(FakeSession { line: self.clone(), id, facts, in_doubt: false }) as _)
        })
        .await
    }
}

impl FakeSession {
    fn begin(&mut self, what: &str) -> Act {
        if std::mem::replace(&mut self.in_doubt, true) {
            self.line.server.state().misuses.push(format!("{what} on a session in doubt"));
        }
        self.line.act(what)
    }

    fn on_server<T>(&self, effect: impl FnOnce(&mut State) -> T) -> Result<T, Fault> {
        let mut state = self.line.server.state();
        let backend = state.sessions.get_mut(&self.id);
        backend.ok_or_else(|| Fault::new(FaultKind::Disconnected, "session ended"))?.heard =
            Instant::now();
        Ok(effect(&mut state))
    }

    /// As in a real server, a key that comes free goes to the session that has waited longest for it.
    async fn wait_for(
        &mut self,
        what: &str,
        key: &Key,
        wait: Duration,
        take: impl Fn(&mut State, u32) -> bool,
    ) -> Result<bool, Fault> {
        let (act, until, id) = (self.begin(what), Instant::now() + wait, self.id);
        let outcome = perform(act, async {
            self.on_server(|state| state.waits.push((id, key.clone())))?;
            let mut is_granted;
            loop {
                is_granted = self.on_server(|state| {
                    act != Act::Refuse && state.is_next_for(key, id) && take(state, id)
                })?;
                if is_granted || Instant::now() >= until {
                    break;
                }
                sleep(POLL.min(until - Instant::now())).await;
            }
            self.on_server(|state| state.waits.retain(|(waiter, _)| *waiter != id))?;
            Ok(is_granted)
        })
        .await;
        self.in_doubt = outcome.is_err();
        outcome
    }

    async fn call<T>(
        &mut self,
        what: &str,
        effect: impl FnOnce(&mut State) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let outcome = perform(self.begin(what), async { self.on_server(effect)? }).await;
        self.in_doubt = outcome.as_ref().is_err_and(|fault| {
            fault.is_disconnection() || matches!(what, "ping" | "unlock" | "leave_seat")
        });
        outcome
    }
}

#[async_trait]
impl Session for FakeSession {
    fn server(&self) -> &Server {
        &self.facts
    }

    async fn lock(&mut self, locks: &[NativeLock], wait: Duration) -> Result<usize, Fault> {
        let (lock, key) = (&locks[0], &locks[0].key);
        let is_granted = match lock.is_seat {
            true => {
                self.wait_for("take_seat", key, wait, |state, id| state.try_seat(id, key)).await
            }
            false => self.wait_for("lock", key, wait, |state, id| state.try_lock(id, lock)).await,
        };
        is_granted.map(usize::from)
    }

    async fn unlock(&mut self, locks: &[NativeLock]) -> Result<(), Fault> {
        let id = self.id;
        self.call(if locks[0].is_seat { "leave_seat" } else { "unlock" }, |state| {
            state.unlock(id, locks);
            Ok(())
        })
        .await
    }

    async fn ping(&mut self, _: Option<&NativeLock>) -> Result<(), Fault> {
        self.call("ping", |_| Ok(())).await
    }

    async fn ended(&mut self) -> Fault {
        if !self.facts.capabilities.reports_end {
            return pending().await;
        }
        while self.line.server.is_open(self.id) {
            sleep(POLL).await;
        }
        Fault::new(FaultKind::Disconnected, "session ended")
    }

    async fn holders(&mut self, key: &Key) -> Result<Holders, Fault> {
        self.call("holders", |state| {
            let holders = state.sessions.values().filter_map(|backend| {
                backend
                    .locks
                    .iter()
                    .find(|lock| lock.key == *key)
                    .map(|lock| Peer { shared: lock.shared, ..backend.peer.clone() })
            });
            let waiters =
                state.waits.iter().filter(|(id, it)| it == key && state.sessions.contains_key(id));
            let holders = Holders::new(holders.collect(), Some(waiters.count() as u32));
            Ok(Holders { is_complete: state.reuses_ids, ..holders })
        })
        .await
    }

    async fn keys_in_use(&mut self, keys: &[Key]) -> Result<Vec<bool>, Fault> {
        let id = self.id;
        self.call("keys_in_use", |state| {
            Ok(keys.iter().map(|key| state.is_in_use(key, id)).collect())
        })
        .await
    }

    async fn pipeline(&mut self, calls: &[Call], on_answer: OnAnswer<'_>) {
        if !self.line.state().sends_together {
            return;
        }
        for call in calls {
            let outcome = match call {
                Call::Lock(lock) => {
                    let count = self.lock(std::slice::from_ref(lock), Duration::ZERO).await;
                    count.map(|count| Answer::Count(count as u64))
                }
                Call::Ping(_) => self.ping(None).await.map(|()| Answer::Done),
                Call::Execute(statement) => self.execute(statement).await.map(Answer::Count),
                Call::Query(statement) => self.query(statement).await.map(Answer::Rows),
                Call::Unlock(locks) => self.unlock(locks).await.map(|()| Answer::Done),
            };
            if let (Call::Ping(_), Err(fault)) = (call, &outcome) {
                self.in_doubt = fault.kind != FaultKind::Contended;
            }
            on_answer(outcome);
            if self.in_doubt {
                return;
            }
        }
    }

    async fn tagged_sessions(&mut self, tags: &[String]) -> Result<Vec<Vec<Peer>>, Fault> {
        self.call("tagged_sessions", |state| {
            let labelled =
                state.sessions.values().filter_map(|it| Some((it.tag.clone()?, it.peer.clone())));
            Ok(Peer::by_tag(tags, &Vec::from_iter(labelled)))
        })
        .await
    }

    async fn end_session(&mut self, other: &Peer) -> Result<(), Fault> {
        self.call("end_session", |state| {
            state.sessions.retain(|_, backend| backend.peer.session_id() != other.session_id());
            Ok(())
        })
        .await
    }

    async fn execute(&mut self, statement: &Statement) -> Result<u64, Fault> {
        let act = self.begin(&statement.sql);
        if act == Act::Stray {
            self.line.server.state().strays.push(statement.clone());
        }
        let outcome = perform(act, async { self.on_server(|state| state.run(statement))? }).await;
        self.in_doubt = outcome.as_ref().is_err_and(|fault| fault.is_disconnection());
        Ok(outcome?.1)
    }

    async fn query(&mut self, statement: &Statement) -> Result<Rows, Fault> {
        Ok(self.call(&statement.sql, |state| state.run(statement)).await?.0)
    }

    async fn close(mut self: Box<Self>, abandoned: Option<&Statement>) {
        match abandoned {
            Some(_) => _ = self.line.act("cancel"),
            None => _ = self.call("close", |_| Ok(())).await,
        }
    }
}

impl Drop for FakeSession {
    fn drop(&mut self) {
        if !self.line.state().is_unplugged {
            self.line.server.state().sessions.remove(&self.id);
        }
    }
}
