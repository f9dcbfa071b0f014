//! Claiming a lock's rows: read them, have the row rule clear the way, write, and read again.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::changelog;
use super::jar::Canaries;
use super::layout::{self, Expect, Freshness, Row};
use super::obstacle::Blocked;
use super::own::{Author, OwnRow, OwnRows};
use super::rivals::{OnFault, Rivals, Way};
use super::rule::{Beats, RowRule};
use super::sql::at_most;
use super::stamp::{RunId, Stamp, Writer};
use super::store::{self, Store};
use super::unknown_run::UnknownRun;
use crate::adapter::{Answer, Call, Fault, FaultKind, whole_seconds};
use crate::model::holder::Mode;
use crate::model::notes::{Notes, Route, Stage};
use crate::model::plan::Plan;
use crate::model::settings::Settings;
use crate::session::bounded::BoundedSession;

/// Enough to add a column, fall back on ASCII and lose two races. After that the lock counts as busy.
const MOST_TRIES: usize = 5;

pub(crate) struct Claim {
    settings: Arc<Settings>,
    plan: Arc<Plan>,
    pub author: Author,
    pub run: RunId,
    /// When this attempt began, in Unix seconds.
    since: u64,
    notes: Option<Notes>,
    /// The stamps of earlier attempts whose write went unanswered, and may yet commit.
    unanswered: Vec<Stamp>,
    rivals: Rivals,
    unknown_run: UnknownRun,
    canaries: Canaries,
    pub rows: OwnRows,
    /// Reports that wait for the work to make a table.
    pub unwritten: Vec<OwnRow>,
}

impl Claim {
    pub fn new(settings: Arc<Settings>, plan: Arc<Plan>, beats: Beats) -> Result<Self, Fault> {
        let rule = RowRule::new(settings.clone(), beats).for_claimant();
        let (owner, program) = (settings.owner.clone(), plan.program.clone());
        Ok(Self {
            rivals: Rivals::new(rule, &settings, plan.clone()),
            settings,
            plan,
            author: Author { owner, program, is_ascii: false },
            run: RunId::new()?,
            since: unix_seconds(),
            notes: None,
            unanswered: Vec::new(),
            unknown_run: UnknownRun::default(),
            canaries: Canaries::default(),
            rows: OwnRows::default(),
            unwritten: Vec::new(),
        })
    }

    /// Clears the last attempt's rows, and takes a new run id. A statement that clears one of them
    /// may still be on its way to the server, and must not match the rows of this attempt.
    pub async fn start_afresh(&mut self, session: &mut BoundedSession) -> Result<(), Fault> {
        self.rows.vacate(session).await?;
        self.unwritten.clear();
        self.run = RunId::new()?;
        self.since = unix_seconds();
        self.notes = self.first_notes(session).await?;
        Ok(())
    }

    async fn first_notes(&self, session: &mut BoundedSession) -> Result<Option<Notes>, Fault> {
        let Some(origin) = session.origin().await? else { return Ok(None) };
        // MySQL tells its start only to the second, and notes from within that would seem to be from before.
        let early = origin.server_started.unwrap_or(0).saturating_sub(origin.now());
        if (1..=1000).contains(&early) {
            tokio::time::sleep(Duration::from_millis(early + 5)).await;
        }
        let route = if session.server().pooled {
            Route::POOLED
        } else {
            let tag_may_pass = self.plan.sampler.as_ref().is_some_and(|it| it.tag_may_pass);
            Route { tag_may_pass, has_any_address: false }
        };
        Ok(Some(Notes {
            route,
            since: origin.now(),
            account: origin.account,
            address: origin.address,
            server: origin.server,
            timeout_seconds: whole_seconds(self.settings.timing.timeout),
            stage: Stage::Running(None),
        }))
    }

    /// For a key that is busy. True if its holder was a dead jar, and has been ended.
    pub async fn end_deserted(&mut self, session: &mut BoundedSession) -> Result<bool, Fault> {
        let may_be_jar = self.plan.names[0].is_changelog() && self.settings.reports();
        Ok(may_be_jar && self.canaries.end_deserted(session).await?)
    }

    pub fn has_gone_unanswered(&self) -> bool {
        !self.unanswered.is_empty()
    }

    pub fn stamp(&self, writer: Writer) -> Stamp {
        Stamp {
            run: self.run.clone(),
            since: self.since,
            pid: self.plan.pid,
            tagged: self.plan.tags_sessions,
            writer,
            key_space: None,
            notes: self.notes.clone(),
        }
    }

    /// Whether it has removed a row of the run with this tag, and said so.
    pub fn has_taken_over_from(&self, tag: &str) -> bool {
        self.rivals.rule.told_of.as_ref().is_some_and(|run| run.tag() == tag)
    }

    /// The row that this attempt wants for the name at `index`.
    pub fn row(&self, session: &BoundedSession, index: usize, slot: u32, writer: Writer) -> OwnRow {
        let is_reader = self.plan.mode == Mode::Shared;
        OwnRow {
            store: Store::of(session, &self.plan.names[index]),
            slot: if is_reader { layout::readers_slot(&self.run) } else { slot.to_string() },
            stamp: self.stamp(writer),
        }
    }

    /// Claims `wanted`, which has a row for each of the plan's names, or says what is in the way.
    pub async fn take_rows(
        &mut self,
        session: &mut BoundedSession,
        wanted: &[OwnRow],
        fresh: Option<&Freshness>,
        on_fault: OnFault<'_>,
    ) -> Result<Option<Blocked>, Fault> {
        for _ in 0..MOST_TRIES {
            let free = match self.clear_the_way(session, wanted).await {
                Ok(Way::Clear(free)) => free,
                Ok(Way::Changed) => continue,
                Ok(Way::Blocked(blocked)) => return Ok(Some(blocked)),
                Err(fault) => on_fault(session, fault).map(|()| Vec::new())?,
            };
            // A rival that no key keeps out also writes its row and then reads, so at least one of
            // the two sees the other. All of this is one round trip.
            let rival_stores = self.rivals.stores_to_read(session, &free);
            let reads = store::batches(session, &rival_stores, |store| store);
            let writes = store::batches(session, &free, |row| &row.store);
            let mut calls = Vec::new();
            calls.extend(
                writes.iter().map(|it| Call::Execute(self.author.write(session, it, fresh))),
            );
            calls.extend(reads.iter().map(|it| Call::Query(store::select(session, it))));
            if wanted[0].stamp.is_report() {
                calls.extend(session.presence_to_try().into_iter().take(1).map(Call::Lock));
            }
            let mut answers = self.send(session, &free, &calls).await?;
            let found = answers.split_off(writes.len());
            match self.are_written(session, &free, answers).await {
                Ok(true) => {}
                Ok(false) => continue,
                Err(fault) => on_fault(session, fault)?,
            }
            return self
                .rivals
                .judge_late(session, wanted, reads.into_iter().zip(found), on_fault)
                .await;
        }
        Ok(Some(Blocked::by_live_row(0)))
    }

    async fn clear_the_way(
        &mut self,
        session: &mut BoundedSession,
        wanted: &[OwnRow],
    ) -> Result<Way, Fault> {
        let (first, stores) =
            (&wanted[0], Vec::from_iter(wanted.iter().map(|it| it.store.clone())));
        let mut found = store::read_existing(session, &stores).await;
        let lacks_table = found.as_ref().is_err_and(|it| it.kind == FaultKind::MissingTable);
        if first.stamp.is_report() {
            let has_no_row = lacks_table || found.as_ref().is_err_and(Fault::leaves_no_row);
            if let Some(reason) = self.unknown_run.look(session, first, has_no_row).await? {
                return Ok(Way::Blocked(self.rivals.in_doubt(0, reason)));
            }
        }
        if lacks_table {
            let (layout, table) = (first.store.layout(), &first.store.table);
            if !self.plan.table_left_to_liquibase
                && !layout.create(session, table, first.stamp.is_report()).await?
            {
                self.unwritten = wanted.to_vec();
                return Ok(Way::Clear(Vec::new()));
            }
            found = store::read_all(session, &stores).await;
        }
        let mut found = found?;
        for (store, rows) in stores.iter().zip(&mut found) {
            self.remove_own_strays(session, store, rows).await?;
        }
        let way = self.rivals.judge_first(session, wanted, &found).await?;
        match way {
            Way::Clear(mut free) if self.plan.row_left_to_liquibase => {
                if let Some(own) = free.pop() {
                    self.leave_to_liquibase(session, own).await?;
                }
                Ok(Way::Clear(Vec::new()))
            }
            way => Ok(way),
        }
    }

    /// Those of an earlier attempt, whose write has committed late.
    async fn remove_own_strays(
        &self,
        session: &mut BoundedSession,
        store: &Store,
        rows: &mut Vec<Row>,
    ) -> Result<(), Fault> {
        for stamp in &self.unanswered {
            for row in Vec::from_iter(rows.extract_if(.., |row| row.is_of(&stamp.run))) {
                store::vacate(session, &[(store, &row.slot, Expect::Stamp(stamp))]).await?;
            }
        }
        Ok(())
    }

    /// The work may have other steps before Liquibase takes the row.
    async fn leave_to_liquibase(
        &mut self,
        session: &mut BoundedSession,
        own: OwnRow,
    ) -> Result<(), Fault> {
        let own = self.rows.0.push_mut(own);
        if own.stamp.notes.is_none() || self.plan.table_left_to_liquibase {
            return Ok(());
        }
        match own.note_for_liquibase(session, &[], &self.author.owner).await {
            Err(fault) if !fault.is_refusal_to_write() => Err(fault),
            _ => Ok(()),
        }
    }

    /// Makes the calls that write `rows`, which count as written from before they are sent.
    async fn send(
        &mut self,
        session: &mut BoundedSession,
        rows: &[OwnRow],
        calls: &[Call],
    ) -> Result<Vec<Result<Answer, Fault>>, Fault> {
        let known = self.unanswered.len();
        self.unanswered.extend(rows.first().map(|row| row.stamp.clone()));
        self.rows.0.extend_from_slice(rows);
        let answers = session.pipeline(calls).await;
        session.require_sound()?;
        self.unanswered.truncate(known);
        Ok(answers)
    }

    /// False if they have been taken back, and another try may work.
    async fn are_written(
        &mut self,
        session: &mut BoundedSession,
        rows: &[OwnRow],
        answers: Vec<Result<Answer, Fault>>,
    ) -> Result<bool, Fault> {
        let is_any_written = answers.iter().any(|it| it.as_ref().is_ok_and(|it| it.count() > 0));
        let count =
            answers.into_iter().map(|answer| Ok(answer?.count())).sum::<Result<u64, Fault>>();
        let fault = match count {
            Ok(count) if at_most(rows.len(), count)? == rows.len() => return Ok(true),
            Ok(_) => None,
            Err(fault) => Some(fault),
        };
        // Whatever has stopped these writes would stop the one that takes them back.
        let may_be_written = match &fault {
            _ if is_any_written => true,
            None => false,
            Some(fault) if fault.is_refusal_to_write() => false,
            Some(fault) if fault.kind == FaultKind::Contended => {
                !matches!(self.rows.count_found(session).await, Ok(0))
            }
            Some(_) => true,
        };
        if !may_be_written {
            self.rows.0.clear();
        }
        if let Some(fault) = fault {
            match fault.kind {
                FaultKind::Exists | FaultKind::MissingTable => {}
                FaultKind::Untranslatable if !self.author.is_ascii => self.author.is_ascii = true,
                FaultKind::MissingColumn
                    if rows[0].store.is_liquibases() && rows[0].stamp.beats() =>
                {
                    changelog::add_heartbeat_column(session, &rows[0].store.table).await?;
                }
                _ => return Err(fault),
            }
        }
        self.rows.vacate(session).await.map(|()| false)
    }
}

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
