//! Each tool is stopped in mid-statement, in each way, with no option and no tag from the user. Its
//! work must be applied once, and a bystander on the same account and host must lose nothing.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use dblock_conformance::servers::Family;
use nix::sys::signal::Signal::SIGTERM;

use super::ledger::{FirstCall, Ledger};
use super::project::Project;
use super::statement::until_known;
use super::tools::{TOOLS, Tool, write_client};
use crate::harness::{Case, Run, Scene, send, until};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    Term,
    MaxHold,
    Loss,
}

const FAULTS: [(&str, Fault); 4] = [
    ("kill", Fault::Kill),
    ("term", Fault::Term),
    ("max_hold", Fault::MaxHold),
    ("loss", Fault::Loss),
];

/// A cell is `recipes::matrix::TOOL::FAULT::SERVER`.
pub fn cases() -> Vec<Case> {
    let cell = |tool: &'static Tool, (name, fault): (&str, Fault)| Case {
        name: format!("recipes::matrix::{}::{name}", tool.name),
        servers: tool.servers,
        body: Arc::new(move |scene| check(scene, tool, fault)),
    };
    TOOLS.iter().flat_map(|tool| FAULTS.map(|fault| cell(tool, fault))).collect()
}

fn check(first: &Scene, tool: &Tool, fault: Fault) -> Result<()> {
    if fault != Fault::MaxHold {
        return stop_and_run_again(first, tool, fault, "")?
            .context("it ended before its statement");
    }
    // On a slow machine the limit can pass before the tool has got to its statement.
    for seconds in [4, 12, 36] {
        let scene = Scene::new(first.runtime, first.server)?;
        if stop_and_run_again(&scene, tool, fault, &format!("--max-hold {seconds}s"))?.is_some() {
            return Ok(());
        }
    }
    anyhow::bail!("the tool never got to its statement")
}

/// `None` if the run was stopped too soon.
fn stop_and_run_again(
    scene: &Scene,
    tool: &Tool,
    fault: Fault,
    options: &str,
) -> Result<Option<()>> {
    let ledger = Ledger::create(scene)?;
    let project = (tool.set_up)(scene, &ledger.call())?.env("DBLOCK_URL", scene.database.url());
    let mut holder = project.shell(&format!("dblock run {options} -- {}", tool.command)).start()?;
    let has_begun =
        ledger.until_called_by(&mut holder).and_then(|()| until_known(scene, &mut holder));
    if has_begun.is_err() && holder.errors().contains("held for its limit") {
        return Ok(None);
    }
    has_begun?;
    let bystander = start_bystander(scene, &project, &ledger)?;
    let again = format!("dblock run -- sh -ec '{}; {}'", tool.repair, tool.command);
    let mut successor = project.shell(&again).start()?;
    if fault != Fault::MaxHold {
        successor.has_said("waiting for")?;
    }
    stop(scene, holder, fault)?;

    let first_call = ledger.judge(successor)?;
    ensure!(scene.server.is_pooled() || first_call == FirstCall::Undone, "it was only waited for");
    finish_bystander(scene, bystander, &ledger).map(Some)
}

fn stop(scene: &Scene, mut holder: Run, fault: Fault) -> Result<()> {
    match fault {
        Fault::Kill => holder.kill_everything(),
        Fault::Term => {
            send(holder.pid(), SIGTERM)?;
            // golang-migrate goes on to the end of its statement, and so meets the KILL that follows.
            until("the run to end", || {
                let has_ended = holder.child.try_wait()?.is_some();
                Ok(has_ended || holder.errors().contains("Stopping after this running migration"))
            })
        }
        Fault::MaxHold => holder.exits(124).map(drop),
        Fault::Loss => {
            let session = scene.holders()?[0]["session"].as_str().context("no session")?.to_owned();
            scene.sql(&match scene.family {
                Family::Postgres => format!("SELECT pg_terminate_backend({session})"),
                _ => format!("KILL {session}"),
            })?;
            holder.exits(74).map(drop)
        }
    }
}

/// It logs in during the run, and has a transaction open.
pub fn start_bystander(scene: &Scene, project: &Project, ledger: &Ledger) -> Result<Run> {
    write_client(scene, "bystander", "")?;
    let mut bystander = project.shell("exec bystander").start()?;
    let table = ledger.table("neighbours");
    bystander.tell(&format!("BEGIN; INSERT INTO {table} VALUES (1); SELECT 'open';"))?;
    bystander.has_said("open")?;
    Ok(bystander)
}

pub fn finish_bystander(scene: &Scene, mut bystander: Run, ledger: &Ledger) -> Result<()> {
    bystander.tell("COMMIT;")?;
    bystander.end(0)?;
    let rows = scene.sql(&format!("SELECT COUNT(*) FROM {}", ledger.table("neighbours")))?;
    ensure!(rows == "1", "the bystander has lost its row");
    Ok(())
}
