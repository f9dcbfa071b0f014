//! What is left of a dead run on the server, which must be over before its rows go.

use std::collections::HashMap;

use tokio::time::Instant;

use super::layout::Row;
use super::orphans::{self, Orphans, Reach};
use super::stamp::{RunId, Stamp};
use super::store::{self, Store};
use super::suspects::{self, Among};
use crate::adapter::{Fault, FaultKind};
use crate::session::bounded::BoundedSession;

#[derive(Clone)]
pub(super) enum Remains {
    None,
    /// A row of the run has changed, so it may not be dead after all.
    Changed,
    /// Sessions that are certainly its own, and have not been ended.
    Orphans(Fault),
    /// Something that may be its own, and can only be waited for.
    Doubt(Fault),
}

type DeadRow<'a> = ((&'a Store, &'a Row), &'a Stamp);

/// The dead runs that have needed a closer look.
#[derive(Default)]
pub(super) struct DeadRuns(HashMap<RunId, DeadRun>);

struct DeadRun {
    /// With how far the wait for it has got. Its row may not be this account's to change.
    stamp: Stamp,
    ended: Vec<String>,
    /// Why this account may not end its sessions.
    refusal: Option<Fault>,
}

impl DeadRuns {
    /// Ends or waits for what the writers of a batch of rows have left. Gives what remains for each row.
    pub async fn see_to(
        &mut self,
        session: &mut BoundedSession,
        rows: &[DeadRow<'_>],
    ) -> Result<Vec<Remains>, Fault> {
        let mut runs = Vec::<&Stamp>::new();
        for (_, stamp) in rows {
            if orphans::may_exist(session, stamp) && runs.iter().all(|it| it.run != stamp.run) {
                runs.push(stamp);
            }
        }
        // Every run's sessions are ended first, since one's could pass for another's suspects.
        let mut looked_at = Vec::new();
        for (stamp, is_quiet) in runs.iter().zip(are_quiet(session, &runs).await?) {
            if is_quiet && !self.0.contains_key(&stamp.run) {
                continue;
            }
            let own = rows.iter().filter(|(_, it)| it.run == stamp.run).map(|(found, _)| *found);
            let own = Vec::from_iter(own);
            looked_at.push((stamp, own[0], self.entry(stamp).end_sessions(session, &own).await?));
        }
        let (started, mut remains) = (Instant::now(), HashMap::new());
        for (stamp, first_row, so_far) in looked_at {
            let left =
                self.entry(stamp).await_suspects(session, first_row, so_far, started).await?;
            if let Remains::Changed = left {
                // Its notes may now name more sessions.
                self.0.remove(&stamp.run);
            }
            remains.insert(&stamp.run, left);
        }
        let of_row = |(_, stamp): &DeadRow<'_>| remains.get(&stamp.run).cloned();
        Ok(rows.iter().map(|row| of_row(row).unwrap_or(Remains::None)).collect())
    }

    fn entry(&mut self, stamp: &Stamp) -> &mut DeadRun {
        let new = || DeadRun { stamp: stamp.clone(), ended: Vec::new(), refusal: None };
        self.0.entry(stamp.run.clone()).or_insert_with(new)
    }

    /// The ids of the run's sessions that had to be ended.
    pub fn ended(&self, run: &RunId) -> &[String] {
        self.0.get(run).map_or(&[], |run| &run.ended)
    }
}

impl DeadRun {
    async fn end_sessions(
        &mut self,
        session: &mut BoundedSession,
        rows: &[(&Store, &Row)],
    ) -> Result<Remains, Fault> {
        let reach = Reach::of_dead_row(session, &self.stamp);
        // Asked again at each attempt, the server would log a refusal each time.
        if let Some(refusal) = &self.refusal
            && orphans::tagged(session, &self.stamp, reach).await.is_ok_and(|it| !it.is_empty())
        {
            return Ok(Remains::Orphans(refusal.clone()));
        }
        // Since the rows were read, their writer may have renewed them, or finished and cleared them.
        // Its work must then be left alone.
        let stores = Vec::from_iter(rows.iter().map(|(store, _)| (*store).clone()));
        let now = store::read_all(session, &stores).await?;
        if rows.iter().zip(now).any(|((_, row), now)| !now.contains(row)) {
            return Ok(Remains::Changed);
        }
        if let Some(reason) = suspects::outlast_holder(session, &mut self.stamp).await? {
            return Ok(Remains::Doubt(reason));
        }
        Ok(match orphans::end(session, &self.stamp, reach).await? {
            Orphans::Gone(ids) => {
                self.ended.extend(ids);
                Remains::None
            }
            Orphans::Left(reason) => {
                self.refusal = Some(reason.clone()).filter(|it| it.kind == FaultKind::Denied);
                Remains::Orphans(reason)
            }
        })
    }

    /// Notes in the row how far a wait has got.
    async fn await_suspects(
        &mut self,
        session: &mut BoundedSession,
        (store, row): (&Store, &Row),
        so_far: Remains,
        started: Instant,
    ) -> Result<Remains, Fault> {
        let reach = Reach::of_dead_row(session, &self.stamp);
        let doubt = match so_far {
            Remains::None => {
                suspects::look(session, &mut self.stamp, reach, Among::All, started).await?
            }
            Remains::Doubt(reason) => Some(reason),
            Remains::Changed | Remains::Orphans(_) => return Ok(so_far),
        };
        let Some(reason) = doubt else { return Ok(Remains::None) };
        match store.note(session, row, &self.stamp).await {
            Err(fault) if !fault.is_refusal_to_write() => Err(fault),
            _ => Ok(Remains::Doubt(reason)),
        }
    }
}

/// For each run, whether one look at the server's sessions shows that it has left nothing.
async fn are_quiet(session: &mut BoundedSession, runs: &[&Stamp]) -> Result<Vec<bool>, Fault> {
    if runs.is_empty() {
        return Ok(Vec::new());
    }
    let tags = Vec::from_iter(runs.iter().map(|stamp| stamp.run.tag()));
    let Ok(tagged) = session.tagged_sessions(&tags).await else {
        return session.require_sound().map(|()| vec![false; runs.len()]);
    };
    let (origin, census) = (session.origin().await?, session.census().await?);
    let is_quiet = |(stamp, tagged): (&&Stamp, Vec<_>)| {
        tagged.is_empty() && suspects::are_ruled_out(stamp, origin.as_ref(), &census)
    };
    Ok(runs.iter().zip(tagged).map(is_quiet).collect())
}
