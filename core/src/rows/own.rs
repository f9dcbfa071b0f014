//! The rows that one run has written: keeping them fresh, and giving them up.

use std::slice;

use super::changelog;
use super::layout::{Expect, Freshness, NewRow, Row};
use super::sql::{Sql, changed_one, or_if};
use super::stamp::Stamp;
use super::store::{self, Store, Target};
use crate::adapter::{Fault, FaultKind, Statement};
use crate::session::bounded::BoundedSession;

#[derive(Clone)]
pub(crate) struct OwnRow {
    pub store: Store,
    pub slot: String,
    pub stamp: Stamp,
}

impl OwnRow {
    pub fn is_among(&self, found: &[Row]) -> bool {
        found.iter().any(|row| row.is_of(&self.stamp.run) && !row.has_expired)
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
        author: &Author,
    ) -> Result<bool, Fault> {
        let (store, table) = (&self.store, &self.store.table);
        if !session.has_table(table).await? && !store.layout().create(session, table, true).await? {
            return Ok(false);
        }
        self.write_again(session, author).await.map(|()| true)
    }

    /// Writes a report that has gone from its table, unless its slot is taken.
    pub async fn write_again(
        &self,
        session: &mut BoundedSession,
        author: &Author,
    ) -> Result<(), Fault> {
        let [plain, in_ascii] = [author, &Author { is_ascii: true, ..author.clone() }]
            .map(|author| author.write(session, slice::from_ref(self), None));
        let written = match changed_one(session, plain).await {
            Err(fault) if fault.kind == FaultKind::Untranslatable => {
                changed_one(session, in_ascii).await
            }
            written => written,
        };
        or_if(FaultKind::Exists, written, false).map(drop)
    }

    fn target(&self) -> Target<'_> {
        (&self.store, &self.slot, Expect::Stamp(&self.stamp))
    }
}

/// What a run's rows say beside their stamp.
#[derive(Clone)]
pub(crate) struct Author {
    pub owner: String,
    pub program: Option<String>,
    /// The database's encoding has refused one of these, or a lock's name.
    pub is_ascii: bool,
}

impl Author {
    /// The statement that writes a batch of rows, where their slots are free.
    pub(super) fn write(
        &self,
        session: &BoundedSession,
        batch: &[OwnRow],
        fresh: Option<&Freshness>,
    ) -> Statement {
        let mut rows = Vec::new();
        for OwnRow { store, slot, stamp } in batch {
            let mut text = stamp.row_text(&self.owner, self.program.as_deref());
            if self.is_ascii {
                text = text.replace(|c: char| !c.is_ascii(), "?");
            }
            rows.push(NewRow { store, slot, text, fresh, is_ascii: self.is_ascii });
        }
        // In the order of the primary key, as a statement that frees rows goes, or the two could deadlock.
        rows.sort_by_key(|row| &row.store.id);
        let OwnRow { store, stamp, .. } = &batch[0];
        let statement = store.layout().occupy(Sql::on(session, &store.table), &rows);
        Statement { is_report: stamp.may_be_lost(), ..statement }
    }
}

/// They are all in one table. A row is listed before its statement is sent, since one that goes
/// unanswered may still commit.
#[derive(Default)]
pub(crate) struct OwnRows(pub Vec<OwnRow>);

impl OwnRows {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn stores(&self) -> Vec<Store> {
        self.0.iter().map(|row| row.store.clone()).collect()
    }

    /// Reads them, and counts those that are still ours.
    pub async fn count_found(&self, session: &mut BoundedSession) -> Result<usize, Fault> {
        let found = store::read_all(session, &self.stores()).await?;
        Ok(self.0.iter().zip(found).filter(|(row, found)| row.is_among(found)).count())
    }

    /// False if one is no longer ours.
    pub async fn refresh(
        &self,
        session: &mut BoundedSession,
        fresh: &Freshness,
    ) -> Result<bool, Fault> {
        let targets = self.0.iter().map(|row| match fresh {
            Freshness::Heartbeat(_) => row.target(),
            Freshness::Lease(_) => (&row.store, &*row.slot, Expect::Unexpired(&row.stamp.run)),
        });
        for batch in Vec::from_iter(targets).chunks(session.dialect.rows_per_statement) {
            if !store::refresh(session, batch, fresh).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Clears those that are still ours. After a fault it can be called again.
    pub async fn vacate(&mut self, session: &mut BoundedSession) -> Result<(), Fault> {
        for statement in self.vacate_statements(session) {
            or_if(FaultKind::MissingTable, session.execute(&statement).await, 0)?;
        }
        self.0.clear();
        Ok(())
    }

    pub fn vacate_statements(&self, session: &BoundedSession) -> Vec<Statement> {
        let targets = Vec::from_iter(self.0.iter().map(OwnRow::target));
        let batches = targets.chunks(session.dialect.rows_per_statement);
        batches.map(|batch| store::vacate_statement(session, batch)).collect()
    }
}
