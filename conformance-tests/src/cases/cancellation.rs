//! Promise 4: an acquire that is cancelled, or fails, at any point leaves nothing behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use dblock::adapter::{Fault, FaultKind};
use dblock::{ErrorKind, Locker};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::harness::Point::{self, After, Before};
use crate::harness::{Call, Contender, Context, Hook, SOON, failure, soon, until};

cases![
    an_acquire_can_be_cancelled_at_any_moment,
    an_acquire_can_be_cancelled_at_each_call,
    a_waiter_can_be_cancelled,
    an_error_at_any_call_is_neither_a_grant_nor_busy,
    a_lost_answer_at_any_call_leaves_nothing,
];

/// Acts at one point of an adapter's work: before or after one of its calls.
struct Trap {
    points: Arc<AtomicUsize>,
    at: usize,
}

impl Trap {
    fn set<F>(at: usize, act: impl Fn() -> F + Send + Sync + 'static) -> (Self, Hook)
    where
        F: Future<Output = Result<(), Fault>> + Send + 'static,
    {
        Self::set_among(|_| true, at, act)
    }

    fn set_among<F>(
        counts: impl Fn(Point) -> bool + Send + Sync + 'static,
        at: usize,
        act: impl Fn() -> F + Send + Sync + 'static,
    ) -> (Self, Hook)
    where
        F: Future<Output = Result<(), Fault>> + Send + 'static,
    {
        let trap = Self { points: Arc::default(), at };
        let points = trap.points.clone();
        let hook = Hook::new(move |point| {
            let action = (counts(point) && points.fetch_add(1, Ordering::SeqCst) == at).then(&act);
            async move { if let Some(action) = action { action.await } else { Ok(()) } }
        });
        (trap, hook)
    }

    fn failing(at: usize, kind: FaultKind) -> (Self, Hook) {
        // A waiter does without a line that it may not look at.
        let counts = move |point| {
            kind != FaultKind::Other || !matches!(point, Before(Call::Line) | After(Call::Line))
        };
        Self::set_among(counts, at, move || async move { Err(Fault::new(kind, "a planted fault")) })
    }

    fn has_sprung(&self) -> bool {
        self.points.load(Ordering::SeqCst) > self.at
    }

    /// Gives work in the background the chance to leak something before the case looks.
    async fn settle(&self) {
        let mut seen = 0;
        while std::mem::replace(&mut seen, self.points.load(Ordering::SeqCst)) != seen {
            sleep(Duration::from_millis(20)).await;
        }
    }
}

/// Closing the locker waits for its cancelled acquires to end, but would also free a lock that
/// leaked in an idle session. So this looks both before and after.
async fn is_free_for_good(contender: &Contender, locker: &Locker) -> Result<()> {
    contender.finds_it_free().await?;
    soon("the cancelled acquire to end", locker.close()).await?;
    let left = contender.status().await?;
    ensure!(left.is_empty(), "it left {left:?}");
    Ok(())
}

/// Tries each point in turn, on every strategy, until `attempt` says that none was left.
async fn at_each_point(
    cx: &Context,
    attempt: impl AsyncFn(&Contender, usize) -> Result<bool>,
) -> Result<()> {
    for contender in cx.every_way() {
        // With the tables there, every attempt makes the same calls.
        contender.finds_it_free().await?;
        let mut at = 0;
        while attempt(&contender, at).await.with_context(|| format!("{contender} at point {at}"))? {
            at += 1;
        }
        ensure!(at >= 6, "{contender} made only {at} steps");
    }
    Ok(())
}

async fn an_acquire_can_be_cancelled_at_any_moment(cx: &Context) -> Result<()> {
    let (lock, mut sql) = (cx.changelog().lock()?, cx.sql().await?);
    let other = cx.changelog().lock()?.wait(SOON);
    for step in 0..=32 {
        let mut acquire = Box::pin(lock.acquire());
        // Never polled again, so the grant may be waiting unread when the future is dropped.
        let outcome = futures_util::poll!(&mut acquire);
        std::thread::sleep(Duration::from_micros(50 * step * step));
        drop((outcome, acquire));
        other.acquire().await.context("the lock should be free")?.release().await?;
    }
    // This once it surely is: the lock stays taken although nobody has the guard.
    let unread = loop {
        let mut acquire = Box::pin(lock.acquire());
        if futures_util::poll!(&mut acquire).is_pending() {
            break acquire;
        }
    };
    until("the unread grant", async || {
        Ok(other.try_acquire().await?.is_none() && !sql.rows().await?.is_empty())
    })
    .await?;
    cx.changelog().waits_in_vain(Duration::from_millis(100)).await?;
    drop(unread);
    other.acquire().await.context("the lock should be free")?.release().await?;
    sql.until_no_rows().await
}

async fn an_acquire_can_be_cancelled_at_each_call(cx: &Context) -> Result<()> {
    at_each_point(cx, async |contender, at| {
        let signals = Arc::new((Notify::new(), Notify::new()));
        let ((reached, resume), shared) = (&*signals, signals.clone());
        let (trap, hook) = Trap::set(at, move || {
            let signals = shared.clone();
            async move {
                signals.0.notify_one();
                signals.1.notified().await;
                Ok(())
            }
        });
        let locker = contender.hooked(hook).locker()?;
        let lock = contender.lock_from(&locker);
        let guard = tokio::select! {
            guard = lock.acquire() => Some(guard?),
            () = reached.notified() => None,
        };
        resume.notify_one();
        if let Some(guard) = guard {
            return Ok(guard.release().await.map(|()| false)?);
        }
        trap.settle().await;
        is_free_for_good(contender, &locker).await.map(|()| true)
    })
    .await?;
    cx.sql().await?.until_no_rows().await
}

async fn a_waiter_can_be_cancelled(cx: &Context) -> Result<()> {
    for contender in cx.every_way() {
        let (guard, locker) = (contender.acquire().await?, contender.locker()?);
        let lock = contender.lock_from(&locker);
        ensure!(timeout(Duration::from_millis(300), lock.acquire()).await.is_err());
        // The server may still have the request queued, and grant it now.
        guard.release().await?;
        sleep(Duration::from_millis(50)).await;
        is_free_for_good(&contender, &locker).await?;
    }
    cx.sql().await?.until_no_rows().await
}

async fn an_error_at_any_call_is_neither_a_grant_nor_busy(cx: &Context) -> Result<()> {
    at_each_point(cx, async |contender, at| {
        let (trap, hook) = Trap::failing(at, FaultKind::Other);
        let lock = contender.hooked(hook).lock()?;
        let outcome = lock.acquire().await;
        if outcome.is_ok() {
            ensure!(!trap.has_sprung(), "an error was taken for a grant");
            trap.points.store(at + 1, Ordering::SeqCst);
            return Ok(outcome?.release().await.map(|()| false)?);
        }
        failure(ErrorKind::Database, outcome)?;
        contender.finds_it_free().await.map(|()| true)
    })
    .await
}

async fn a_lost_answer_at_any_call_leaves_nothing(cx: &Context) -> Result<()> {
    at_each_point(cx, async |contender, at| {
        let (trap, hook) = Trap::failing(at, FaultKind::Disconnected);
        let lock = contender.hooked(hook).lock()?.wait(SOON);
        if let Err(error) = async { lock.acquire().await?.release().await }.await {
            ensure!(matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Lost), "{error}");
        }
        contender.finds_it_free().await.map(|()| trap.has_sprung())
    })
    .await
}
