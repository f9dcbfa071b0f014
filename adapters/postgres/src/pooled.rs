//! Transaction-level locks, behind a pooler. Only an open transaction is sure to keep its server
//! session, so one holds all the locks, with a savepoint after each.
//!
//! That transaction must hold no snapshot, or it would hold up vacuum and `CREATE INDEX
//! CONCURRENTLY`. So it is READ COMMITTED, uses the simple protocol, and runs nothing but the lock
//! calls. All else goes to a second connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dblock_core::Remedy;
use dblock_core::adapter::{Fault, FaultKind, Limits, NativeLock};
use tokio::time::timeout;
use tokio_postgres::Client;

use crate::fault::of_statement;
use crate::key::{call, wait_slice};
use crate::limits;
use crate::probe::{Locks, STANDBY};
use crate::target::Target;
use crate::wire::{Wire, ask_until_answered, last_row, run, verdict};

pub(crate) const POOL_HELP: &str = "a lock takes two server connections from the pool, and its \
                                    work needs more: raise pool_size, or connect to the server directly";

/// An index build that meets a transaction in mid-statement, as during a wait, then waits for all
/// of it. Such a transaction must end, and not go on to hold the lock or to wait for the builder.
const IS_AWAITED: &str = "(SELECT coalesce(bool_or(both_sides), false) FROM (\
    SELECT bool_or(pid = pg_backend_pid()) AND NOT bool_and(granted) AS both_sides \
    FROM pg_catalog.pg_locks WHERE locktype = 'virtualxid' GROUP BY virtualxid) AS transactions)";

pub(crate) struct Pooled {
    target: Arc<Target>,
    endpoint: usize,
    limits: Limits,
    held: usize,
    second: Option<Wire>,
    /// Held only during a wait in the server, so that it keeps no second server connection.
    pub seat: Option<NativeLock>,
}

impl Pooled {
    pub fn new(target: Arc<Target>, endpoint: usize, limits: Limits) -> Self {
        Self { target, endpoint, limits, held: 0, second: None, seat: None }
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
        self.roll_back_to(wire, self.held.saturating_sub(count)).await
    }

    /// Only the transaction that has the locks knows this savepoint. Unlike a query, going back to
    /// it takes no snapshot.
    pub async fn ping(&self, wire: &Wire) -> Result<(), Fault> {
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

    /// Runs `job` in a bounded transaction, apart from the one that holds the locks.
    pub async fn in_transaction<T>(
        &mut self,
        wire: &Wire,
        job: impl AsyncFnOnce(&Client) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.held == 0 {
            return transact(wire, self.limits, &AtomicBool::new(false), job).await;
        }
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
            Err(Fault::new(FaultKind::Settings, message).with_help(POOL_HELP))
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
