//! The usual claim of a `session` lock, in one round trip: write its rows without reading them first,
//! look for anything in the way, and ping. Whatever is unusual is left to the claim of one row at a time.

use super::claim::Claim;
use super::layout::{self, NewRow, Row};
use super::named;
use super::own::OwnRow;
use super::stamp::Stamp;
use super::store::Store;
use crate::adapter::{Answer, Call, Fault, FaultKind};
use crate::session::bounded::BoundedSession;

pub(crate) enum Shortcut {
    /// The rows are written, nothing is in the way, and the lock has outlasted that.
    Confirmed,
    /// The rows are written. The names at these indexes have others beside them, which are yet to be
    /// judged. So are the other schemas, and the lock is yet to be confirmed.
    Written(Vec<usize>),
    /// No row is written.
    Missed,
}

type Outcome = Result<Answer, Fault>;

impl Claim {
    /// Takes a slot and a stamp for each name.
    pub async fn take_free_rows(
        &mut self,
        session: &mut BoundedSession,
        slots: &[u32],
        stamps: Vec<Stamp>,
    ) -> Result<Shortcut, Fault> {
        if self.must_read_first || self.plan.row_left_to_liquibase {
            return Ok(Shortcut::Missed);
        }
        self.must_read_first = true;
        self.unanswered.push(stamps[0].clone());
        for ((name, &slot), stamp) in self.plan.names.iter().zip(slots).zip(stamps) {
            let (store, slot) = (Store::of(session, name), self.slot_text(slot));
            self.rows.0.push(OwnRow { store, slot, stamp });
        }
        let (writes, reads) = (self.writes(session), self.reads(session));
        let others = Store::others(session, &self.plan.names[0]);
        let looks = others.iter().filter(|store| !store.has_slots());
        let looks = Vec::from_iter(looks.map(|store| Call::Query(store.find_first_slot(session))));
        let calls = [&writes[..], &reads, &looks, &[Call::Ping]].concat();
        let outcomes = session.send_together(&calls, &mut |_, _| {}).await;
        let is_complete = outcomes.len() == calls.len() && outcomes.iter().all(Result::is_ok);
        let (written, rest) = outcomes.split_at(writes.len().min(outcomes.len()));
        let (read, elsewhere) = rest.split_at(reads.len().min(rest.len()));
        session.require_sound()?;
        self.unanswered.pop();
        if let Some(fault) = faults(&outcomes).find(|fault| !is_foreseen(fault)) {
            return Err(fault.clone());
        }
        if matched(written) != self.rows.0.len() as u64 {
            return self.take_back(session, written, read).await.map(|()| Shortcut::Missed);
        }
        let crowded = self.with_neighbours(read, is_complete)?;
        let has_row = |outcome: &Outcome| matches!(outcome, Ok(Answer::Rows(r)) if !r.is_empty());
        let is_clear_elsewhere = looks.len() == others.len() && !elsewhere.iter().any(has_row);
        if is_complete && crowded.is_empty() && is_clear_elsewhere {
            return Ok(Shortcut::Confirmed);
        }
        Ok(Shortcut::Written(crowded))
    }

    fn writes(&self, session: &BoundedSession) -> Vec<Call> {
        let mut rows = Vec::from_iter(&self.rows.0);
        // In the order of the primary key, as a statement that frees rows goes, or the two could deadlock.
        rows.sort_by_key(|row| &row.store.id);
        let write = |rows: &[&OwnRow]| {
            let texts = rows.iter().map(|row| self.text_of(&row.stamp));
            let texts = texts.collect::<Vec<_>>();
            let new_rows = rows.iter().zip(&texts).map(|(OwnRow { store, slot, stamp }, text)| {
                let is_report = stamp.may_be_lost();
                (store, NewRow { slot, text, fresh: None, is_report, is_ascii: false })
            });
            let layout = rows[0].store.layout();
            Call::Execute(layout.claim_statement(session, &new_rows.collect::<Vec<_>>()))
        };
        rows.chunks(session.dialect.rows_per_statement()).map(write).collect()
    }

    /// Only a named lock can have rows beside the one that was written.
    fn reads(&self, session: &BoundedSession) -> Vec<Call> {
        let stores = self.rows.0.iter().map(|row| &row.store).filter(|store| store.has_slots());
        let read = |stores| Call::Query(named::select(session, stores));
        Vec::from_iter(stores).chunks(session.dialect.rows_per_statement()).map(read).collect()
    }

    /// The indexes of the names that may have a row which the row rule has to judge.
    fn with_neighbours(&self, read: &[Outcome], is_complete: bool) -> Result<Vec<usize>, Fault> {
        let mut found = Vec::new();
        for outcome in read {
            if let Ok(Answer::Rows(rows)) = outcome {
                found.extend_from_slice(rows);
            }
        }
        let found = named::by_lock(found)?;
        let has_neighbour = |own: &OwnRow| {
            let matters =
                |row: &Row| row.conflicts_with(&own.slot) || layout::is_readers(&row.slot);
            let mut rows = found.get(&own.store.id).into_iter().flatten();
            own.store.has_slots()
                && (!is_complete
                    || rows.any(|row| !row.is_own(&own.slot, &self.run) && matters(row)))
        };
        Ok((0..self.rows.0.len()).filter(|&index| has_neighbour(&self.rows.0[index])).collect())
    }

    /// After writes that did not all match. Fails if the table is blocked.
    async fn take_back(
        &mut self,
        session: &mut BoundedSession,
        written: &[Outcome],
        read: &[Outcome],
    ) -> Result<(), Fault> {
        if let Some(blocked) = faults(written).find(|fault| fault.kind == FaultKind::Contended) {
            // Whatever held up this write would hold up the one that takes it back.
            if written.len() == 1 && !self.shows_after_all(session, read).await {
                self.rows.0.clear();
            }
            return Err(blocked.clone());
        }
        // A table without transactions keeps the rows that came before a duplicate.
        let is_set = self.rows.0.len() > 1;
        let has_kept_some = is_set && faults(written).any(|fault| fault.kind == FaultKind::Exists);
        if matched(written) == 0 && !has_kept_some {
            self.rows.0.clear();
            return Ok(());
        }
        self.start_afresh(session).await
    }

    /// Whether a write that was interrupted has committed. A table that cannot even be read has let
    /// no write through.
    async fn shows_after_all(&self, session: &mut BoundedSession, read: &[Outcome]) -> bool {
        if read.iter().any(Result::is_err) {
            return false;
        }
        let is_there = self.rows.0[0].is_there(session).await;
        is_there.unwrap_or(session.in_doubt())
    }
}

fn matched(written: &[Outcome]) -> u64 {
    let count = |outcome: &Outcome| match outcome {
        Ok(Answer::Matched(count)) => *count,
        _ => 0,
    };
    written.iter().map(count).sum()
}

fn faults(outcomes: &[Outcome]) -> impl Iterator<Item = &Fault> {
    outcomes.iter().filter_map(|outcome| outcome.as_ref().err())
}

/// Whether the claim of one row at a time mends it, bears it or explains it.
fn is_foreseen(fault: &Fault) -> bool {
    use FaultKind::{Contended, Exists, MissingColumn, MissingTable, Untranslatable};
    matches!(fault.kind, Contended | Exists | MissingColumn | MissingTable | Untranslatable)
        || fault.leaves_no_row()
}
