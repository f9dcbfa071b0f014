//! Runs every case on every server.

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use dblock::Config;
use dblock::adapter::Adapter;
use futures_util::FutureExt;
use libtest_mimic::{Arguments, Completion, Trial};
use tokio::runtime::Runtime;
use tokio::sync::{Mutex, RwLock};

use crate::cases::{self, Case};
use crate::harness::{Context, Unsupported, serve_if_child, within};
use crate::scoreboard::{Score, Scoreboard};
use crate::servers::{Choice, Server};

/// Makes the adapter under test for the URL in a config, as [`dblock::adapter_for`] does.
pub type AdapterFor = fn(&Config) -> dblock::Result<Box<dyn Adapter>>;

/// Cases mostly wait for timers, so many more run at once than there are cores.
const CASES_AT_ONCE: usize = 16;
/// Only for a case that hangs. Beside all the others, one that takes 15 s alone can take ten times that.
const CASE_LIMIT: Duration = Duration::from_secs(480);
/// Some cases log in hundreds of times, or restart the server, and others' servers can be slow at both.
const OUTSIDE_CASE_LIMIT: Duration = Duration::from_secs(1200);

/// Runs the suite, as the whole of `main` in a test with `harness = false`. It takes the usual test
/// options; a trial is named `server::behaviour::case`.
///
/// The suite runs the test binary again for holders that it can kill, so `main` must do nothing
/// before this call. It fails if there is no server, or if one cannot be started.
pub fn run(adapter: AdapterFor, servers: impl FnOnce() -> Vec<Choice>) -> ExitCode {
    as_main(adapter, servers, |servers| run_trials(adapter, servers))
}

/// Runs `test`, unless this process is one that a test has started.
pub(crate) fn as_main(
    adapter: AdapterFor,
    servers: impl FnOnce() -> Vec<Choice>,
    test: impl FnOnce(Vec<Choice>) -> Result<ExitCode>,
) -> ExitCode {
    let run = || {
        let servers = servers();
        ensure!(!servers.is_empty(), "no server is selected, so the test would prove nothing");
        test(servers.into_iter().map(|choice| choice.with_adapter(adapter)).collect())
    };
    serve_if_child(adapter).unwrap_or_else(|| {
        run().unwrap_or_else(|error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        })
    })
}

fn run_trials(adapter: AdapterFor, servers: Vec<Choice>) -> Result<ExitCode> {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(CASES_AT_ONCE);
    let (runtime, cases) = (Arc::new(Runtime::new()?), cases::all());
    let scoreboard = Arc::new(Scoreboard::new(
        cases.iter().map(|case| case.name.clone()).collect(),
        servers.iter().map(|server| server.name().to_owned()).collect(),
    ));
    let mut trials = Vec::new();
    for (column, choice) in servers.into_iter().enumerate() {
        let common = Arc::new(Host::new(choice.clone(), adapter));
        // A second server has no other case's sessions in its log, and few databases to recover.
        let quiet =
            if choice.is_outside() { common.clone() } else { Arc::new(Host::new(choice, adapter)) };
        for (row, case) in cases.iter().cloned().enumerate() {
            let host = if case.runs_alone { &quiet } else { &common };
            let name = format!("{}::{}", host.choice.name(), case.name);
            let (shared, runtime, scoreboard) = (host.clone(), runtime.clone(), scoreboard.clone());
            let trial = Trial::ignorable_test(name, move || {
                let (score, completion) = match runtime.block_on(shared.run(&case)) {
                    Ok(()) => (Score::Passed, Ok(Completion::Completed)),
                    Err(error) => match error.downcast_ref() {
                        Some(Unsupported(why)) => {
                            (Score::Unsupported(why), Ok(Completion::ignored_with(why)))
                        }
                        None => (Score::Failed, Err(format!("{error:#}").into())),
                    },
                };
                scoreboard.record(row, column, score);
                completion
            });
            if !arguments.is_filtered_out(&trial) {
                host.cases_left.fetch_add(1, Ordering::Relaxed);
            }
            // A throwaway server runs many cases at once, and stops after its last. The others run one
            // at a time, and so go through the list side by side.
            let place = if host.choice.is_outside() { (1, row, column) } else { (0, column, row) };
            trials.push((place, trial));
        }
    }
    trials.sort_by_key(|(place, _)| *place);
    let conclusion =
        libtest_mimic::run(&arguments, trials.into_iter().map(|(_, trial)| trial).collect());
    if !arguments.list {
        println!("{scoreboard}");
    }
    Ok(conclusion.exit_code())
}

/// A server that runs from its first case to its last.
struct Host {
    choice: Choice,
    adapter: AdapterFor,
    server: Mutex<Option<Result<Arc<Server>, String>>>,
    cases_left: AtomicUsize,
    gate: RwLock<()>,
}

impl Host {
    fn new(choice: Choice, adapter: AdapterFor) -> Self {
        let (server, cases_left, gate) = Default::default();
        Self { choice, adapter, server, cases_left, gate }
    }

    async fn run(&self, case: &Case) -> Result<()> {
        let outcome = AssertUnwindSafe(self.try_run(case)).catch_unwind().await;
        if self.cases_left.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.server.lock().await.take();
        }
        outcome.unwrap_or_else(|_| Err(anyhow!("the case panicked")))
    }

    async fn try_run(&self, case: &Case) -> Result<()> {
        let server = self.server().await?;
        let _turn = if case.runs_alone || !server.has_separate_databases() {
            (Some(self.gate.write().await), None)
        } else {
            (None, Some(self.gate.read().await))
        };
        let database = server.empty_database().await.context("cannot make a database")?;
        database.put_in_use().await?;
        let context = Context { server, database, adapter: self.adapter, flaw: None };
        let limit = if self.choice.is_outside() { OUTSIDE_CASE_LIMIT } else { CASE_LIMIT };
        within(limit, "the case to end", (case.body)(&context)).await?
    }

    async fn server(&self) -> Result<Arc<Server>> {
        let mut slot = self.server.lock().await;
        let started = match slot.take() {
            Some(started) => started,
            None => self.choice.start().await.map(Arc::new).map_err(|error| format!("{error:#}")),
        };
        slot.insert(started).clone().map_err(|error| anyhow!("the server is missing: {error}"))
    }
}
