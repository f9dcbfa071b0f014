//! Looks after a run's rows while the work runs: notes the work's sessions in them, writes the row and
//! the journal's entry that had to wait for the work's first table, and a report that has gone missing.
//!
//! It has a session of its own for each look, so that a blocked table cannot hold up a ping.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::ports::Ports;
use super::tenure::Tenure;
use crate::adapter::{Fault, log};
use crate::model::notes::Notes;
use crate::model::plan::Plan;
use crate::rows::creation::must_wait;
use crate::rows::entry::OwnEntry;
use crate::rows::own::OwnRow;
use crate::rows::stamp::Stamp;
use crate::rows::store;
use crate::session::bounded::BoundedSession;
use crate::session::loan::Loan;
use crate::session::pool::Pool;
use crate::strategy::contract::Acquisition;

const PAUSE_WHILE_WAITING: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// The same while Liquibase may come and go, since it leaves the row empty.
const LONGEST_PAUSE_FOR_LIQUIBASE: Duration = Duration::from_secs(2);
/// How long a release waits for a look that is under way. A row that came after it would be stale.
const TIME_TO_FINISH: Duration = Duration::from_secs(1);

pub(super) struct Reporter {
    pool: Arc<Pool>,
    plan: Arc<Plan>,
    stamp: Stamp,
    ports: Ports,
    /// The first `written` of them have been in their table.
    rows: Vec<OwnRow>,
    written: usize,
    /// The rows are looked after even while the work has no new session.
    is_on_watch: bool,
    entry: Option<OwnEntry>,
    /// It has got as far as a statement that may write.
    is_writing: bool,
}

impl Reporter {
    pub fn new(acquisition: &mut Acquisition, stamp: &Stamp) -> Self {
        let Acquisition { plan, loan, claim, entry, .. } = acquisition;
        let is_file = loan.current().is_ok_and(|session| session.server().is_file);
        let has_nothing_to_add = plan.row_left_to_liquibase && stamp.notes.is_none();
        let written = if is_file || has_nothing_to_add { &[][..] } else { &claim.rows.0 };
        Self {
            pool: loan.pool.clone(),
            plan: plan.clone(),
            stamp: stamp.clone(),
            ports: Ports::new(plan.sampler.as_ref(), stamp.notes.as_ref()),
            rows: [written, &claim.unwritten].concat(),
            written: written.len(),
            is_on_watch: stamp.is_report(),
            entry: entry.clone().filter(|entry| entry.waits_with.is_some()),
            is_writing: false,
        }
    }

    /// Gives the rows that it has written for the first time, or may have, and the run's notes.
    pub async fn run(mut self, tenure: &Tenure) -> (Vec<OwnRow>, Option<Notes>) {
        let (started, known) = (Instant::now(), self.written);
        while let Some(outcome) = self.look_after(self.pause(started), tenure).await {
            self.ports.count_try();
            if let Some(fault) = outcome.err().filter(|fault| !fault.is_retryable()) {
                log::info(format!("cannot report {}: {fault}", self.plan.label()));
                self.is_on_watch = false;
            }
        }
        let end = if self.is_writing { self.rows.len() } else { self.written };
        (self.rows.drain(known..end).collect(), self.stamp.notes)
    }

    /// `None` if only a new session calls for another look.
    fn pause(&self, started: Instant) -> Option<Duration> {
        let pause = started.elapsed() / 16;
        if !self.is_on_watch || (self.rows.is_empty() && self.entry.is_none()) {
            None
        } else if self.plan.row_left_to_liquibase {
            Some(pause.clamp(PAUSE_WHILE_WAITING, LONGEST_PAUSE_FOR_LIQUIBASE))
        } else if self.written < self.rows.len() || self.entry.is_some() {
            Some(pause.clamp(PAUSE_WHILE_WAITING, LONGEST_PAUSE))
        } else {
            Some(pause.min(LONGEST_PAUSE).max(self.pool.settings.timing.rate))
        }
    }

    /// `None` once the hold is over.
    async fn look_after(
        &mut self,
        pause: Option<Duration>,
        tenure: &Tenure,
    ) -> Option<Result<(), Fault>> {
        let (pool, mut loan) = (self.pool.clone(), Loan::new(self.pool.clone()));
        loan.keeps_no_session = true;
        let is_due = async {
            match pause {
                Some(pause) => sleep(pause).await,
                None => pending().await,
            }
        };
        let connect = async {
            tokio::select! {
                () = is_due => {}
                () = self.ports.until_news() => {}
            }
            (pool.turn_to_report.lock().await, loan.connected().await)
        };
        let (_turn, session) = tokio::select! {
            biased;
            _ = tenure.over() => return None,
            connected = connect => connected,
        };
        let mut look = std::pin::pin!(async { self.look(session?).await });
        tokio::select! {
            biased;
            outcome = &mut look => Some(outcome),
            _ = tenure.over() => timeout(TIME_TO_FINISH, look).await.ok().and(None),
        }
    }

    async fn look(&mut self, session: &mut BoundedSession) -> Result<(), Fault> {
        self.ports.note(session, &mut self.stamp).await?;
        self.rows.iter_mut().for_each(|row| row.stamp.notes.clone_from(&self.stamp.notes));
        self.look_at_written(session).await?;
        let tables = self.rows[self.written..].iter().map(|row| &row.store.table);
        let Some(table) = tables.chain(self.entry.iter().map(|entry| &entry.page.table)).next()
        else {
            return Ok(());
        };
        if must_wait(session, table).await? {
            return Ok(());
        }
        self.is_writing = true;
        if let Some(entry) = &self.entry {
            entry.start_late(session, &self.plan, &self.pool.settings.owner).await?;
            self.entry = None;
        }
        while let Some(row) = self.rows.get(self.written)
            && row.write_late(session, &self.text_of(row)).await?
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
                row.note_for_liquibase(session, &found, &self.pool.settings.owner).await?;
            } else if is_missing {
                row.write_again(session, &self.text_of(row)).await?;
            } else {
                row.note(session, &found).await?;
            }
        }
        Ok(())
    }

    fn text_of(&self, row: &OwnRow) -> String {
        row.stamp.row_text(&self.pool.settings.owner, self.plan.program.as_deref())
    }
}
