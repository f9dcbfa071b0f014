//! Looks after a run's rows while the work runs: notes the work's sessions in them, and writes a row
//! that had to wait for the work's first table, or has gone missing.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::contract::Acquisition;
use crate::adapter::{Fault, log};
use crate::model::plan::Plan;
use crate::rows::creation::must_wait;
use crate::rows::own::{Author, OwnRow};
use crate::rows::ports::Ports;
use crate::rows::stamp::Stamp;
use crate::rows::store;
use crate::session::bounded::BoundedSession;
use crate::session::pool::Pool;
use crate::session::visit::{self, visit};

/// Liquibase may come and go, and leaves the row empty.
const LONGEST_PAUSE_FOR_LIQUIBASE: Duration = Duration::from_secs(2);

pub(crate) struct Reporter {
    pool: Arc<Pool>,
    plan: Arc<Plan>,
    author: Author,
    stamp: Stamp,
    ports: Ports,
    /// The first `written` of them have been in their table. The holder knows of the first `known`.
    rows: Vec<OwnRow>,
    written: usize,
    known: usize,
    /// The rows are looked after even while the work has no new session.
    is_on_watch: bool,
    /// It has got as far as a statement that may write.
    is_writing: bool,
}

impl Reporter {
    pub fn new(acquisition: &mut Acquisition, stamp: &Stamp) -> Self {
        let Acquisition { plan, loan, claim, .. } = acquisition;
        let is_file = loan.current().is_ok_and(|session| session.is_file());
        let has_nothing_to_add = plan.row_left_to_liquibase && stamp.notes.is_none();
        let written = if is_file || has_nothing_to_add { &[][..] } else { &claim.rows.0 };
        Self {
            pool: loan.pool.clone(),
            plan: plan.clone(),
            author: claim.author.clone(),
            stamp: stamp.clone(),
            ports: Ports::new(plan.sampler.as_ref(), stamp.notes.as_ref()),
            rows: [written, &claim.unwritten].concat(),
            written: written.len(),
            known: written.len(),
            is_on_watch: stamp.is_report(),
            is_writing: false,
        }
    }

    pub async fn run_until<F: Future>(&mut self, end_of_hold: impl Fn() -> F) {
        let (started, pool) = (Instant::now(), self.pool.clone());
        loop {
            let pause = self.pause(started.elapsed());
            let is_due = async {
                match pause {
                    Some(pause) => sleep(pause).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = end_of_hold() => return,
                () = is_due => {}
                () = self.ports.until_news() => {}
            }
            let look = visit(&pool, end_of_hold(), self, |it, session| it.look(session).boxed());
            let Some(outcome) = look.await else { return };
            self.ports.count_try();
            if let Some(fault) = outcome.err().filter(|fault| !fault.is_retryable()) {
                log::info(format!("cannot report {}: {fault}", self.plan.label()));
                self.is_on_watch = false;
            }
        }
    }

    /// Gives the holder the run's notes, and the rows that were written meanwhile, or may have been.
    pub fn hand_in(mut self, acquisition: &mut Acquisition, stamp: &mut Stamp) {
        let end = if self.is_writing { self.rows.len() } else { self.written };
        acquisition.claim.rows.0.extend(self.rows.drain(self.known..end));
        stamp.notes = self.stamp.notes;
    }

    /// `None` if only a new session calls for another look.
    fn pause(&self, held_for: Duration) -> Option<Duration> {
        let pause = visit::pause_after(held_for);
        if !self.is_on_watch || self.rows.is_empty() {
            None
        } else if self.plan.row_left_to_liquibase {
            Some(pause.min(LONGEST_PAUSE_FOR_LIQUIBASE))
        } else if self.written < self.rows.len() {
            Some(pause)
        } else {
            Some(pause.max(self.pool.settings.timing.rate))
        }
    }

    async fn look(&mut self, session: &mut BoundedSession) -> Result<(), Fault> {
        self.ports.note(session, &mut self.stamp).await?;
        self.rows.iter_mut().for_each(|row| row.stamp.notes.clone_from(&self.stamp.notes));
        self.look_at_written(session).await?;
        let Some(waiting) = self.rows.get(self.written) else { return Ok(()) };
        if must_wait(session, &waiting.store.table).await? {
            return Ok(());
        }
        self.is_writing = true;
        while let Some(row) = self.rows.get(self.written)
            && row.write_late(session, &self.author).await?
        {
            self.written += 1;
        }
        Ok(())
    }

    async fn look_at_written(&self, session: &mut BoundedSession) -> Result<(), Fault> {
        let written = &self.rows[..self.written];
        let stores = Vec::from_iter(written.iter().map(|row| row.store.clone()));
        for (row, found) in written.iter().zip(store::peek_all(session, &stores).await?) {
            let is_missing = found.iter().all(|other| other.slot != row.slot);
            // A table that the work has dropped is not made again.
            if is_missing && !(row.stamp.is_report() && session.has_table(&row.store.table).await?)
            {
                continue;
            }
            if self.plan.row_left_to_liquibase {
                row.note_for_liquibase(session, &found, &self.author.owner).await?;
            } else if is_missing {
                row.write_again(session, &self.author).await?;
            } else {
                row.note(session, &found).await?;
            }
        }
        Ok(())
    }
}
