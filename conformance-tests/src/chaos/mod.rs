//! The chaos test: processes contend for locks while faults strike at random, and a checker reads
//! what they recorded.

mod check;
mod crew;
mod drain;
mod ending;
mod faults;
mod history;
mod ledger;
mod plan;
mod round;
mod statements;
mod summary;
mod sweeper;
mod worker;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use libtest_mimic::{Arguments, Trial};

use self::plan::Plan;
use self::summary::Summary;
pub(crate) use self::worker::Job;
use crate::AdapterFor;
use crate::servers::Choice;
use crate::suite::as_main;

const VIOLATIONS_SHOWN: usize = 10;

/// Runs the chaos test, as the whole of `main` in the way of [`run`](crate::run). A trial is named
/// after its server.
///
/// `DBLOCK_CHAOS=long` makes a long run. `DBLOCK_CHAOS_SEED` repeats a run's choice of faults.
pub fn chaos(adapter: AdapterFor, servers: impl FnOnce() -> Vec<Choice>) -> ExitCode {
    as_main(adapter, servers, |servers| {
        let (plan, summary) = (Plan::from_environment()?, Arc::new(Summary::default()));
        let mut arguments = Arguments::from_args();
        arguments.test_threads.get_or_insert(plan::SERVERS_AT_ONCE);
        let trial = |choice: Choice| {
            let summary = summary.clone();
            Trial::test(format!("{}::chaos", choice.name()), move || {
                let outcome = try_server(adapter, &choice, plan, &summary);
                outcome
                    .map_err(|error| format!("DBLOCK_CHAOS_SEED={}\n{error:#}", plan.seed).into())
            })
        };
        let conclusion = libtest_mimic::run(&arguments, servers.into_iter().map(trial).collect());
        if conclusion.num_passed + conclusion.num_failed > 0 {
            println!("{summary}seed: {}", plan.seed);
        }
        Ok(conclusion.exit_code())
    })
}

fn try_server(adapter: AdapterFor, choice: &Choice, plan: Plan, summary: &Summary) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("dblock-chaos-").tempdir()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(round::play(adapter, choice, plan, folder.path()));
    let outcome = outcome.and_then(|verdicts| {
        let mut lines = Vec::new();
        for (team, verdict) in verdicts {
            let shown = verdict.violations.iter().take(VIOLATIONS_SHOWN);
            lines.extend(shown.map(|violation| format!("team {}: {violation}", team.name())));
            summary.add(choice.name(), team, verdict.figures);
        }
        ensure!(lines.is_empty(), "{}", lines.join("\n"));
        Ok(())
    });
    outcome.map_err(|error| error.context(format!("histories in {}", folder.keep().display())))
}
