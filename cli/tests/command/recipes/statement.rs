//! A statement that outlives its client.

use anyhow::{Result, ensure};
use dblock_conformance::servers::Family;

use crate::harness::{Call, Run, Scene};

/// It takes minutes. MySQL's one long `SLEEP` would notice that its client has gone.
pub fn slow(scene: &Scene) -> &'static str {
    match scene.family {
        Family::Postgres => "SELECT pg_sleep(600)",
        _ => "SELECT SUM(SLEEP(1)) FROM information_schema.collations",
    }
}

pub fn is_running(scene: &Scene) -> Result<bool> {
    let sessions = match scene.family {
        Family::Postgres => "pg_stat_activity WHERE datname = current_database() AND query",
        _ => "information_schema.processlist WHERE db = DATABASE() AND info",
    };
    Ok(scene.sql(&format!("SELECT COUNT(*) FROM {sessions} LIKE '{}%'", slow(scene)))? != "0")
}

/// Returns once the server is running the slow statement of `call`, and the run has its row.
pub fn start(scene: &Scene, call: Call) -> Result<Run> {
    let mut run = call.start()?;
    run.until("the statement", |_| is_running(scene))?;
    let has_row = || Ok(scene.holders()?.iter().any(|holder| holder["owner"].is_string()));
    run.until("its row", |_| has_row())?;
    Ok(run)
}

/// Kills `call` outright in its slow statement, which runs on.
pub fn abandon(scene: &Scene, call: Call) -> Result<()> {
    kill(scene, start(scene, call)?)
}

/// The same, for a run that has been started.
pub fn kill(scene: &Scene, run: Run) -> Result<()> {
    run.kill_everything()?;
    ensure!(is_running(scene)?, "the server should not have noticed");
    Ok(())
}
