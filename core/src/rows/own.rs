//! The rows that one run has written: keeping them fresh, and giving them up.

use super::changelog;
use super::layout::{Expect, Freshness, NewRow, Row};
use super::sql::or_if;
use super::stamp::Stamp;
use super::store::{self, Store};
use crate::adapter::{Fault, FaultKind, Statement};
use crate::session::bounded::BoundedSession;

#[derive(Clone)]
pub(crate) struct OwnRow {
    pub store: Store,
    pub slot: String,
    pub stamp: Stamp,
}

impl OwnRow {
    pub async fn is_there(&self, session: &mut BoundedSession) -> Result<bool, Fault> {
        let rows = self.store.read(session).await?;
        Ok(rows.iter().any(|row| row.is_of(&self.stamp.run) && !row.has_expired))
    }

    /// `found` is the lock's rows. Makes sure that this one has its stamp's notes, if it is there.
    /// False if it is not, or has changed.
    pub async fn note(&self, session: &mut BoundedSession, found: &[Row]) -> Result<bool, Fault> {
        match found.iter().find(|row| row.is_of(&self.stamp.run)) {
            Some(row) => self.store.note(session, row, &self.stamp).await,
            None => Ok(false),
        }
    }

    /// The same for a run that has stopped, and leaves its row to the next holder.
    pub async fn leave(&self, session: &mut BoundedSession, found: &[Row]) -> Result<bool, Fault> {
        match found.iter().find(|row| row.is_of(&self.stamp.run)) {
            Some(row) if self.store.is_liquibases() => {
                changelog::leave(session, &self.store.table, row, &self.stamp).await
            }
            _ => self.note(session, found).await,
        }
    }

    /// The same for a row that is left to Liquibase, which comes and goes.
    pub async fn note_for_liquibase(
        &self,
        session: &mut BoundedSession,
        found: &[Row],
        owner: &str,
    ) -> Result<bool, Fault> {
        let (Self { store, stamp, .. }, mark) = (self, self.stamp.run.script_mark());
        // In any character set, it then reads back as it was written.
        let owner = owner.replace(|c: char| !c.is_ascii(), "?");
        match found {
            [] => changelog::keep_for_liquibase(session, &store.table, stamp, &owner).await,
            // The work is applying a script that its Liquibase has printed.
            [row] if row.text.as_ref().is_some_and(|text| text.contains(&mark)) => {
                store.rewrite(session, row, &stamp.row_text(&owner, None)).await
            }
            _ => self.note(session, found).await,
        }
    }

    /// Writes a report that is missing, and its table too. False if that has to wait.
    pub async fn write_late(
        &self,
        session: &mut BoundedSession,
        text: &str,
    ) -> Result<bool, Fault> {
        if self.store.layout().prepare(session, &self.store, true).await?.is_none() {
            return Ok(false);
        }
        self.write_again(session, text).await.map(|()| true)
    }

    /// Writes a report that has gone from its table.
    pub async fn write_again(&self, session: &mut BoundedSession, text: &str) -> Result<(), Fault> {
        let is_report = self.stamp.may_be_lost();
        let row = NewRow { slot: &self.slot, text, fresh: None, is_report, is_ascii: false };
        self.store.occupy(session, row).await.map(drop)
    }
}

/// A row is listed before its statement is sent, since one that goes unanswered may still commit.
#[derive(Default)]
pub(crate) struct OwnRows(pub Vec<OwnRow>);

impl OwnRows {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads them. False if one is no longer ours.
    pub async fn are_there(&self, session: &mut BoundedSession) -> Result<bool, Fault> {
        for row in &self.0 {
            if !row.is_there(session).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// False if one is no longer ours.
    pub async fn refresh(
        &self,
        session: &mut BoundedSession,
        fresh: &Freshness,
    ) -> Result<bool, Fault> {
        for OwnRow { store, slot, stamp } in &self.0 {
            let expect = match fresh {
                Freshness::Heartbeat(_) => Expect::Stamp(stamp),
                Freshness::Lease(_) => Expect::Unexpired(&stamp.run),
            };
            if !store.refresh(session, slot, expect, fresh).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Clears those that are still ours. After a fault, another call goes on with the rest.
    pub async fn vacate(&mut self, session: &mut BoundedSession) -> Result<(), Fault> {
        for statement in self.vacate_statements(session) {
            let outcome = session.execute(&statement).await;
            self.note_vacated(session, outcome.map(drop))?;
        }
        Ok(())
    }

    /// Each is to be followed by [`note_vacated`](Self::note_vacated).
    pub fn vacate_statements(&self, session: &BoundedSession) -> Vec<Statement> {
        let statement = |rows: &[OwnRow]| {
            let rows = rows.iter().map(|row| (&row.store, &*row.slot, Expect::Stamp(&row.stamp)));
            store::vacate_statement(session, &rows.collect::<Vec<_>>())
        };
        self.0.rchunks(session.dialect.rows_per_statement()).map(statement).collect()
    }

    /// Forgets the rows of the next of those statements, unless it has failed.
    pub fn note_vacated(
        &mut self,
        session: &BoundedSession,
        outcome: Result<(), Fault>,
    ) -> Result<(), Fault> {
        or_if(FaultKind::MissingTable, outcome, ())?;
        self.0.truncate(self.0.len().saturating_sub(session.dialect.rows_per_statement()));
        Ok(())
    }
}
