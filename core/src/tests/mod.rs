//! The lock rules, on a scripted adapter and tokio's paused clock.

mod fake;
mod log;

mod any_mix;
mod config;
mod crowd;
mod edges;
mod formats;
mod journal;
mod loss;
mod notes;
mod parsers;
mod release;
mod reused_ids;
mod row_locks;
mod row_rule;
mod sessions;
mod waiting;

use std::cell::Cell;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::{Config, Error, ErrorKind, Guard, Lock, Result, Strategy};

const MILLI: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// The default heartbeat timeout, and two thirds of it.
const TIMEOUT: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(20);

thread_local! {
    static SUSPENDED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static DRAWS: Cell<u32> = const { Cell::new(0) };
}

/// Stands in for the system's random numbers, so that a test's pauses are the same in every run.
pub(crate) fn seeded_random() -> u32 {
    DRAWS.set(DRAWS.get() + 1);
    let [a, b, c, d, ..] = crate::adapter::digest(&DRAWS.get().to_string());
    u32::from_be_bytes([a, b, c, d])
}

/// Stands in for the clock that counts suspend, so that no real time enters a test.
pub(crate) fn time_suspended() -> Duration {
    SUSPENDED.get()
}

/// Time passes that tokio's clock and timers do not see.
fn suspend(duration: Duration) {
    SUSPENDED.set(SUSPENDED.get() + duration);
}

fn session() -> Config {
    Config { owner: Some("tester".into()), ..Config::default() }
}

/// The changelog lock is reported in Liquibase's table, which it creates.
fn as_liquibase() -> Config {
    Config { table: Some("DATABASECHANGELOGLOCK".into()), ..session() }
}

fn table() -> Config {
    Config { strategy: Strategy::Table, ..session() }
}

fn heartbeat() -> Config {
    Config { heartbeat: true, ..table() }
}

fn lease() -> Config {
    Config { strategy: Strategy::Lease, ttl: Some(60 * SECOND), ..session() }
}

fn every_strategy() -> [Config; 4] {
    [session(), table(), heartbeat(), lease()]
}

fn acquire_in_background(lock: Lock) -> JoinHandle<Result<Guard>> {
    tokio::spawn(async move { lock.acquire().await })
}

async fn is_busy(lock: Lock) -> bool {
    lock.try_acquire().await.unwrap().is_none()
}

/// The paused clock moves only when no task can run, so this lets all ready work finish.
async fn settle() {
    sleep(MILLI).await;
}

#[track_caller]
fn failure<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind) -> Error {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error
}

#[track_caller]
fn assert_elapsed(since: Instant, least: Duration, slack: Duration) {
    let elapsed = since.elapsed();
    assert!((least..=least + slack).contains(&elapsed), "{elapsed:?} is not {least:?} + {slack:?}");
}
