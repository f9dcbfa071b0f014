//! Looks after a session lock's report while the work runs: writes the row and the journal's entry
//! that had to wait for the work's first table, and a row that has gone missing.
//!
//! It has a session of its own for each look, so that a blocked table cannot hold up a ping.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::tenure::Tenure;
use crate::adapter::{Fault, log};
use crate::model::plan::Plan;
use crate::rows::creation::must_wait;
use crate::rows::entry::OwnEntry;
use crate::rows::own::OwnRow;
use crate::rows::store;
use crate::session::bounded::BoundedSession;
use crate::session::loan::Loan;
use crate::session::pool::Pool;
use crate::strategy::contract::Acquisition;

const PAUSE_WHILE_WAITING: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// How long a release waits for a look that is under way. A row that came after it would be stale.
const TIME_TO_FINISH: Duration = Duration::from_secs(1);

pub(super) struct Reporter {
    pool: Arc<Pool>,
    plan: Arc<Plan>,
    /// Each with its text. The first `written` of them have been in their table.
    rows: Vec<(OwnRow, String)>,
    written: usize,
    entry: Option<OwnEntry>,
    /// It has got as far as a statement that may write.
    is_writing: bool,
}

impl Reporter {
    pub fn new(acquisition: &mut Acquisition) -> Self {
        let Acquisition { plan, loan, claim, entry, .. } = acquisition;
        let is_file = loan.current().is_ok_and(|session| session.server().is_file);
        let is_idle = is_file || plan.row_left_to_liquibase;
        let reports = claim.rows.0.iter().filter(|row| row.stamp.is_report() && !is_idle);
        let written = reports.clone().count();
        let with_text = |row: &OwnRow| (row.clone(), claim.text_of(&row.stamp));
        Self {
            pool: loan.pool.clone(),
            plan: plan.clone(),
            rows: reports.chain(&claim.unwritten).map(with_text).collect(),
            written,
            entry: entry.clone().filter(|entry| entry.waits_with.is_some()),
            is_writing: false,
        }
    }

    /// Gives the rows that it has written for the first time, or may have.
    pub async fn run(mut self, tenure: &Tenure) -> Vec<OwnRow> {
        let (started, known) = (Instant::now(), self.written);
        while !self.rows.is_empty() || self.entry.is_some() {
            let is_waiting = self.written < self.rows.len() || self.entry.is_some();
            let least =
                if is_waiting { PAUSE_WHILE_WAITING } else { self.pool.settings.timing.rate };
            let pause = (started.elapsed() / 16).min(LONGEST_PAUSE).max(least);
            match self.look_after(pause, tenure).await {
                None => break,
                Some(Err(fault)) if !fault.is_passing() => {
                    log::info(format!("cannot report {}: {fault}", self.plan.label()));
                    break;
                }
                Some(_) => {}
            }
        }
        let end = if self.is_writing { self.rows.len() } else { self.written };
        self.rows.drain(known..end).map(|(row, _)| row).collect()
    }

    /// `None` once the hold is over.
    async fn look_after(&mut self, pause: Duration, tenure: &Tenure) -> Option<Result<(), Fault>> {
        let (pool, mut loan) = (self.pool.clone(), Loan::new(self.pool.clone()));
        loan.keeps_no_session = true;
        let connect = async {
            sleep(pause).await;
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
        let (written, waiting) = self.rows.split_at(self.written);
        let stores = Vec::from_iter(written.iter().map(|(row, _)| row.store.clone()));
        for ((row, text), found) in written.iter().zip(store::peek_all(session, &stores).await?) {
            // A table that the work has dropped is not made again.
            let is_missing = found.iter().all(|other| other.slot != row.slot);
            if is_missing && session.has_table(&row.store.table).await? {
                row.write_again(session, text).await?;
            }
        }
        let tables = waiting.iter().map(|(row, _)| &row.store.table);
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
        while let Some((row, text)) = self.rows.get(self.written)
            && row.write_late(session, text).await?
        {
            self.written += 1;
        }
        Ok(())
    }
}
