//! Transaction-level locks, behind a pooler. Only an open transaction is sure to keep its server
//! session, so one holds all the locks, with a savepoint after each.
//!
//! That transaction must hold no snapshot, or it would hold up vacuum and `CREATE INDEX
//! CONCURRENTLY`. So it is READ COMMITTED, uses the simple protocol, and runs nothing but the lock
//! calls. All else goes to a second connection, until the release. The pool may be full by then, so
//! the last writes are made in that transaction, and its commit frees the locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dblock_core::Remedy;
use dblock_core::adapter::{Fault, FaultKind, Limits, NativeLock, Statement};
use tokio::time::{Instant, timeout};
use tokio_postgres::Client;

use crate::fault::of_statement;
use crate::key::{call, wait_slice};
use crate::limits;
use crate::probe::STANDBY;
use crate::target::{Locks, Target};
use crate::wire::{Wire, ask_until_answered, last_row, run, verdict};

pub(crate) const POOL_HELP: &str = "a lock takes two server connections from the pool, and its \
                                    work needs more: raise pool_size, or connect to the server directly";

/// An index build that meets a transaction in mid-statement, as during a wait, then waits for all
/// of it. Such a transaction must end, and not go on to hold the lock or to wait for the builder.
const IS_AWAITED: &str = "(SELECT coalesce(bool_or(both_sides), false) FROM (\
    SELECT bool_or(pid = pg_backend_pid()) AND NOT bool_and(granted) AS both_sides \
    FROM pg_catalog.pg_locks WHERE locktype = 'virtualxid' GROUP BY virtualxid) AS transactions)";

/// The second connection is not pinged, so a network may drop it unnoticed if it is kept for long.
const SECOND_IDLE_FOR: Duration = Duration::from_millis(500);

pub(crate) struct Pooled {
    target: Arc<Target>,
    endpoint: usize,
    limits: Limits,
    held: usize,
    second: Option<Wire>,
    second_used: Instant,
    release: Option<Release>,
    /// Held only during a wait in the server, so that it keeps no second server connection.
    pub seat: Option<NativeLock>,
}

/// What has been done in the locks' own transaction.
#[derive(Default)]
struct Release {
    has_written: bool,
    must_be_flushed: bool,
}

impl Pooled {
    pub fn new(target: Arc<Target>, endpoint: usize, limits: Limits) -> Self {
        let second_used = Instant::now();
        Self {
            target,
            endpoint,
            limits,
            held: 0,
            second: None,
            second_used,
            release: None,
            seat: None,
        }
    }

    /// False if it holds no lock.
    pub fn begin_release(&mut self) -> bool {
        self.release = (self.held > 0).then(Release::default);
        self.release.is_some()
    }

    pub fn note_write(&mut self, statement: &Statement) {
        if let Some(release) = &mut self.release {
            release.has_written = true;
            release.must_be_flushed |= !statement.is_report;
        }
    }

    /// On a grant, gives the id of the server session that has the lock.
    pub async fn lock(
        &mut self,
        wire: &Wire,
        lock: &NativeLock,
        wait: Duration,
    ) -> Result<Option<String>, Fault> {
        // The pooler may give each transaction another server, so each says whether it is a standby.
        let try_lock = format!(
            "SELECT {}, pg_backend_pid(), pg_is_in_recovery()",
            call("try_advisory_xact_lock", lock)?
        );
        let seat = self.seat.as_ref();
        let slice = if wait.is_zero() { String::new() } else { wait_slice(lock, wait, seat)? };
        let can_look = !wait.is_zero() && self.target.locks.get() == Some(&Locks::Real);
        let is_awaited = if can_look { IS_AWAITED } else { "false" };
        let sql = if self.held == 0 {
            let limits = limits::of_transaction(self.limits, wire.version);
            format!("{limits}{slice}{try_lock}, {is_awaited}")
        } else {
            // This transaction cannot start again, so the wait is in a short one of its own.
            if !wait.is_zero() {
                if verdict(last_row(&wire.client, &format!("SELECT {is_awaited}")).await?.first())?
                {
                    return Err(Fault::new(FaultKind::Contended, "an index build waits for it"));
                }
                let sql = format!("{slice}{try_lock}");
                let wait = async |client: &Client| last_row(client, &sql).await;
                if !verdict(self.in_transaction(wire, wait).await?.first())? {
                    return Ok(None);
                }
            }
            format!("{try_lock}, false")
        };
        // Pgpool-II sends these two to its standby as well only if they come alone, as the rollbacks do.
        let begin =
            async { if self.held == 0 { run(&wire.client, limits::BEGIN).await } else { Ok(()) } };
        let save = format!("SAVEPOINT lock_{}", self.held + 1);
        let (begun, row, saved) =
            tokio::join!(biased; begin, last_row(&wire.client, &sql), run(&wire.client, &save));
        let row = begun.and(row)?;
        saved?;
        if verdict(row.get(2))? && !self.target.allows_unsafe {
            return Err(Fault::unsafe_server(STANDBY));
        }
        if verdict(row.first())? && !verdict(row.get(3))? {
            self.held += 1;
            return Ok(Some(row.get(1).cloned().flatten().unwrap_or_default()));
        }
        self.roll_back_to(wire, self.held).await.map(|()| None)
    }

    pub async fn unlock(&mut self, wire: &Wire, count: usize) -> Result<(), Fault> {
        let keep = self.held.saturating_sub(count);
        let Some(release) = self.release.as_ref().filter(|release| release.has_written) else {
            self.release.take_if(|_| keep == 0);
            return self.roll_back_to(wire, keep).await;
        };
        // Going back any further would undo the writes, so all the locks stay until the last goes.
        let flush = if release.must_be_flushed { limits::flush_after_all() } else { String::new() };
        let end = if keep == 0 { "COMMIT".to_owned() } else { format!("SAVEPOINT lock_{keep}") };
        let (client, back) = (&wire.client, format!("ROLLBACK TO lock_{}", self.held));
        let (went_back, flushed, ended) =
            tokio::join!(biased; run(client, &back), run(client, &flush), run(client, &end));
        went_back.and(flushed).and(ended)?;
        self.held = keep;
        self.release.take_if(|_| keep == 0);
        Ok(())
    }

    /// Only the transaction that has the locks knows this savepoint. Unlike a query, going back to
    /// it takes no snapshot.
    pub async fn ping(&mut self, wire: &Wire) -> Result<(), Fault> {
        self.second.take_if(|_| self.second_used.elapsed() > SECOND_IDLE_FOR);
        let sql = match self.held {
            0 => String::new(),
            held => format!("ROLLBACK TO lock_{held}"),
        };
        ask_until_answered(&wire.client, &sql).await.map(drop)
    }

    async fn roll_back_to(&mut self, wire: &Wire, keep: usize) -> Result<(), Fault> {
        let client = &wire.client;
        // Going back to a savepoint proves that it is still the same transaction.
        let back = format!("ROLLBACK TO lock_{}", keep.max(1));
        let end = async { if keep == 0 { run(client, "ROLLBACK").await } else { Ok(()) } };
        let (went_back, ended) = tokio::join!(biased; run(client, &back), end);
        went_back.and(ended)?;
        self.held = keep;
        Ok(())
    }

    /// Runs `job` in the locks' transaction. The savepoint that pings go back to moves past it.
    async fn with_locks<T>(
        &self,
        wire: &Wire,
        job: impl AsyncFnOnce(&Client) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        // A transaction sees the server's sessions as they were at its first look.
        let limits = limits::of_transaction(self.limits, wire.version);
        let prepare = format!("{limits}SELECT pg_catalog.pg_stat_clear_snapshot()");
        let (prepared, outcome) =
            tokio::join!(biased; run(&wire.client, &prepare), job(&wire.client));
        let outcome = prepared.and(outcome);
        let verb = if outcome.is_ok() { "SAVEPOINT" } else { "ROLLBACK TO" };
        let lost = |fault: Fault| Fault::new(FaultKind::Disconnected, fault.to_string());
        run(&wire.client, &format!("{verb} lock_{}", self.held)).await.map_err(lost)?;
        outcome
    }

    /// Runs `job` in a bounded transaction.
    pub async fn in_transaction<T>(
        &mut self,
        wire: &Wire,
        job: impl AsyncFnOnce(&Client) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.held == 0 {
            return transact(wire, self.limits, &AtomicBool::new(false), job).await;
        }
        if self.release.is_some() {
            return self.with_locks(wire, job).await;
        }
        let outcome = self.on_second(wire, job).await;
        self.second_used = Instant::now();
        outcome
    }

    async fn on_second<T>(
        &mut self,
        wire: &Wire,
        job: impl AsyncFnOnce(&Client) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (kept, has_begun) = (
            self.second.take().filter(|second| !second.client.is_closed()),
            AtomicBool::new(false),
        );
        let patience = self.limits.idle / 2;
        let outcome = {
            let mut on_second = std::pin::pin!(async {
                let second = match kept {
                    Some(second) => second,
                    None => {
                        let endpoint = &self.target.endpoints[self.endpoint];
                        Wire::open(&self.target, endpoint, self.limits.idle).await?.0
                    }
                };
                transact(self.second.insert(second), self.limits, &has_begun, job).await
            });
            if let Ok(outcome) = timeout(patience, &mut on_second).await {
                return outcome;
            }
            // If the first connection answers and the second still does not, the network is not the cause.
            run(&wire.client, "").await?;
            match timeout(patience / 6, &mut on_second).await {
                Ok(outcome) => Some(outcome),
                // It has its server connection, so the pool is not the cause either.
                Err(_) if has_begun.load(Ordering::Relaxed) => Some(on_second.await),
                Err(_) => None,
            }
        };
        outcome.unwrap_or_else(|| {
            // A pooler does the login itself, however full its pool is.
            if self.second.take().is_none() && self.target.password.can_change() {
                let remedy = Remedy::new("if the password is slow to come, raise ")
                    .setting("heartbeat-timeout");
                let message = "a second login took too long while the lock was held";
                return Err(Fault::new(FaultKind::Settings, message).with_remedy(remedy));
            }
            let message = "the pooler's pool is too small: no second server connection came free";
            Err(Fault::new(FaultKind::Settings, message).with_remedy(POOL_HELP))
        })
    }

    pub async fn close(self) {
        if let Some(second) = self.second {
            second.close().await;
        }
    }
}

/// All its parts are sent together, so the transaction never waits for this process.
async fn transact<T>(
    wire: &Wire,
    limits: Limits,
    has_begun: &AtomicBool,
    job: impl AsyncFnOnce(&Client) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let (client, limits) = (&wire.client, limits::of_durable_transaction(limits, wire.version));
    let limit = async {
        let limited = run(client, &limits).await;
        has_begun.store(true, Ordering::Relaxed);
        limited
    };
    // Pgpool-II loses track of a transaction if a simple query follows an unanswered extended one.
    let commit = client.execute_typed("COMMIT", &[]);
    let (begun, limited, outcome, committed) =
        tokio::join!(biased; run(client, limits::BEGIN), limit, job(client), commit);
    begun.and(limited)?;
    let value = outcome?;
    committed.map(|_| value).map_err(of_statement)
}
