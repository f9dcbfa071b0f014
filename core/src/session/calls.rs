//! Bounds each call to a server, and remembers the fault that put the session in doubt.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use humantime::format_duration;
use tokio::time::{Instant, sleep_until, timeout};

use crate::adapter::{Fault, FaultKind};

#[derive(Default)]
pub(super) struct Calls {
    /// Why nobody knows what the session holds. Every later call fails with it.
    doubt: Option<Fault>,
    pub last_answer: LastAnswer,
}

impl Calls {
    pub fn in_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    pub fn put_in_doubt(&mut self, fault: Fault) -> Fault {
        self.doubt.get_or_insert(fault).clone()
    }

    /// A lock, an unlock or a ping. Any fault in one puts the session in doubt.
    pub async fn on_locks<T>(
        &mut self,
        limit: Duration,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        self.statement(limit, call).await.map_err(|fault| self.put_in_doubt(fault))
    }

    /// The session is in doubt until [`end`](Self::end).
    pub fn begin(&mut self) -> Result<(), Fault> {
        self.require_sound()?;
        self.doubt = Some(Fault::new(FaultKind::NoAnswer, "the server did not answer in time"));
        Ok(())
    }

    pub fn require_sound(&self) -> Result<(), Fault> {
        self.doubt.clone().map_or(Ok(()), Err)
    }

    pub fn end(&mut self, doubt: Option<Fault>) {
        self.doubt = doubt;
    }

    /// Any other call. An error that the server answers with leaves the session sound.
    pub async fn statement<T>(
        &mut self,
        limit: Duration,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        // First, so that the doubt stays if this future is dropped.
        self.begin()?;
        let outcome = bounded(limit, call).await;
        match &outcome {
            Err(fault) if fault.is_disconnection() => self.doubt = Some(fault.clone()),
            _ => {
                self.doubt = None;
                self.last_answer.set_to_now();
            }
        }
        outcome
    }
}

/// When the server last answered, for a watcher that is not the one making the calls.
#[derive(Clone)]
pub(crate) struct LastAnswer(Arc<Mutex<Instant>>);

impl Default for LastAnswer {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }
}

impl LastAnswer {
    pub(super) fn set_to_now(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    /// Resolves once no answer has come for `limit`, counting from this call at the earliest.
    pub async fn silent_for(&self, limit: Duration) {
        let mut end = Instant::now() + limit;
        while Instant::now() < end {
            sleep_until(end).await;
            end = *self.0.lock().unwrap_or_else(PoisonError::into_inner) + limit;
        }
    }
}

pub(crate) async fn bounded<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    timeout(limit, call).await.unwrap_or_else(|_| Err(no_answer(limit)))
}

pub(crate) fn no_answer(limit: Duration) -> Fault {
    let limit = Duration::from_millis(limit.as_millis().try_into().unwrap_or(u64::MAX));
    Fault::new(
        FaultKind::NoAnswer,
        format!("the server did not answer within {}", format_duration(limit)),
    )
}
