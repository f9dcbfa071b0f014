//! The chaos on one server: every team at once, while the server restarts under them.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use dblock::adapter::Capabilities;
use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::check::{Promises, Property, Verdict, check};
use super::crew::Crew;
use super::history::{Fault, Recorder, Target, What, now};
use super::plan::{Plan, TIMEOUT, Team};
use super::statements::stand_by;
use crate::AdapterFor;
use crate::harness::Context;
use crate::servers::{Choice, Stop};

const TURNS_WITHOUT_A_LOCK: usize = 100;

/// Leaves each team's history in `folder`.
pub async fn play(
    adapter: AdapterFor,
    choice: &Choice,
    plan: Plan,
    folder: &Path,
) -> Result<Vec<(Team, Verdict)>> {
    let server = Arc::new(choice.start().await?);
    let mut rng = Rng::with_seed(
        choice
            .name()
            .bytes()
            .fold(plan.seed, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into())),
    );
    let context = async || {
        let database = server.empty_database().await?;
        database.put_in_use().await?;
        anyhow::Ok(Context { server: server.clone(), database, adapter, flaw: None })
    };
    let cx = context().await?;
    let operator = cx.clone();
    let can = cx.capabilities().await?;
    catch_none(Crew::start(cx, Team::None, plan, rng.fork(), folder).await?, can).await?;

    // On an outside server each of these empties the one database, so they all come first.
    let (mut contexts, mut crews, mut recorders) = (Vec::new(), Vec::new(), Vec::new());
    let locking = Team::locking_on(&server);
    for _ in &locking {
        contexts.push(context().await?);
    }
    for (cx, team) in contexts.into_iter().zip(locking) {
        if team.takes_changelog() {
            cx.create_liquibases_table().await?;
        }
        let crew = Crew::start(cx, team, plan, rng.fork(), folder).await?;
        recorders.push(Recorder::open(&crew.path)?);
        crews.push(crew);
    }
    let (struck, is_calm) = (Cell::new(0), Cell::new(false));
    let restarts = async {
        strike_server_now_and_then(&operator, plan, rng.bool(), &struck, &recorders).await?;
        is_calm.set(true);
        Ok(())
    };
    let teams = crews.iter_mut().map(async |crew| {
        let team = crew.team;
        let story = async {
            let (cx, recorder) = (crew.cx.clone(), Recorder::open(&crew.path)?);
            let is_over = Cell::new(team != Team::Untagged);
            let endure = async {
                crew.endure(can, &struck).await?;
                wait_until(|| is_calm.get()).await;
                is_over.set(true);
                Ok(())
            };
            tokio::try_join!(endure, stand_by(&cx, &recorder, || is_over.get()))?;
            judge(crew, can).await
        };
        Ok((team, story.await.with_context(|| format!("team {}", team.name()))?))
    });
    tokio::try_join!(restarts, try_join_all(teams)).map(|((), verdicts)| verdicts)
}

async fn judge(crew: &mut Crew, can: Capabilities) -> Result<Verdict> {
    crew.finish().await?;
    crew.history.catch_up()?;
    let has_run = crew.history.events.iter().any(|event| matches!(event.what, What::Ran(_)));
    ensure!(has_run || crew.team != Team::Untagged, "no statement was seen to run");
    Ok(check(&crew.history.events, Promises::of(crew, can)))
}

/// The same workload without a lock must fail, or a pass would mean nothing.
async fn catch_none(mut crew: Crew, can: Capabilities) -> Result<()> {
    crew.until_turns(TURNS_WITHOUT_A_LOCK).await?;
    let verdict = judge(&mut crew, can).await?;
    for property in [Property::OneHolder, Property::NoLostWrite] {
        let is_caught = verdict.violations.iter().any(|violation| violation.property == property);
        ensure!(is_caught, "strategy none passed the check of {property:?}");
    }
    Ok(())
}

async fn strike_server_now_and_then(
    cx: &Context,
    plan: Plan,
    mut crashes: bool,
    struck: &Cell<usize>,
    recorders: &[Recorder],
) -> Result<()> {
    for number in (1..=plan.restarts).filter(|_| cx.server.can_restart()) {
        let due = plan.faults * recorders.len() * number / (plan.restarts + 1);
        wait_until(|| struck.get() >= due).await;
        let (fault, stop) =
            if crashes { (Fault::Crash, Stop::Crash) } else { (Fault::Restart, Stop::Clean) };
        let since = now()?;
        cx.server.restart(stop).await?;
        tell_all(recorders, What::Struck { fault, target: Target::Everyone, since })?;
        crashes = !crashes;
        // A running PostgreSQL cannot be made a standby.
        if cx.is_mysql_or_mariadb() && cx.database.admin_url().is_some() {
            wait_until(|| struck.get() >= due + recorders.len()).await;
            make_read_only(cx, recorders).await?;
        }
    }
    Ok(())
}

async fn make_read_only(cx: &Context, recorders: &[Recorder]) -> Result<()> {
    let since = now()?;
    cx.database.admin_sql("SET GLOBAL read_only = ON").await?;
    let in_force = now()?;
    sleep(TIMEOUT).await;
    tell_all(recorders, What::WasReadOnly { since: in_force })?;
    cx.database.admin_sql("SET GLOBAL read_only = OFF").await?;
    tell_all(recorders, What::Struck { fault: Fault::ReadOnly, target: Target::Everyone, since })
}

fn tell_all(recorders: &[Recorder], what: What) -> Result<()> {
    recorders.iter().try_for_each(|recorder| recorder.note(what.clone()))
}

async fn wait_until(is_so: impl Fn() -> bool) {
    while !is_so() {
        sleep(Duration::from_millis(20)).await;
    }
}
