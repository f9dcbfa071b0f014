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

/// The start of a query that counts the database's statements, up to a condition on their text.
pub fn running(scene: &Scene) -> &'static str {
    match scene.family {
        Family::Postgres => {
            "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND query"
        }
        _ => "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND info",
    }
}

pub fn is_running(scene: &Scene) -> Result<bool> {
    Ok(scene.sql(&format!("{} LIKE '{}%'", running(scene), slow(scene)))? != "0")
}

/// Returns once the run has its row and, unless a pooler hides that, knows the session of its statement.
pub fn until_known(scene: &Scene, run: &mut Run) -> Result<()> {
    let busy = match scene.family {
        Family::Postgres => {
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() \
             AND pid <> pg_backend_pid() AND (xact_start < now() - interval '20 ms' OR wait_event = 'PgSleep') \
             ORDER BY state <> 'active', xact_start"
        }
        _ => {
            "SELECT id FROM information_schema.processlist WHERE db = DATABASE() \
             AND (info LIKE '%SLEEP(%' OR info LIKE 'ALTER%') AND id <> CONNECTION_ID()"
        }
    };
    run.until("its row and sessions", |_| {
        let (busy, holders) = (scene.sql(busy)?, scene.holders()?);
        let Some(holder) = holders.iter().find(|holder| holder["owner"].is_string()) else {
            return Ok(false);
        };
        let mut known = holder["tagged_sessions"].as_array().into_iter().flatten();
        let is_listed = known.any(|it| busy.is_empty() || it["session"] == *busy);
        Ok(scene.server.is_pooled() || (is_listed && !lacks_note(scene, &busy)))
    })
}

/// `status` lists a tagged session at once. But where a tag may pass, only a note gets it ended.
fn lacks_note(scene: &Scene, session: &str) -> bool {
    let rows = format!(
        "SELECT count(*) FROM dblock.dblock_locks WHERE lockedby ~ ' w=c' AND lockedby !~ ':s:.*[:,]{session}'"
    );
    scene.family == Family::Postgres && scene.sql(&rows).is_ok_and(|count| count != "0")
}

/// Returns once the server is running the slow statement of `call`, and the run knows of it.
pub fn start(scene: &Scene, call: Call) -> Result<Run> {
    let mut run = call.start()?;
    run.until("the statement", |_| is_running(scene))?;
    until_known(scene, &mut run)?;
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
