//! A run's own entry in the journal.

use super::runs::{self, COLUMNS};
use super::series::Series;
use crate::adapter::{Fault, FaultKind, Rows, Statement};
use crate::model::clock::Moment;
use crate::model::name::{escaped, hash};
use crate::model::plan::Plan;
use crate::model::run::Outcome;
use crate::rows::creation::lock_home;
use crate::rows::sql::{Sql, changed_one, create, or_if};
use crate::rows::stamp::Stamp;
use crate::session::bounded::BoundedSession;

/// More failures than this are not those of a first deploy.
const MOST_SET_ASIDE: usize = 1000;

/// An entry that this run has written, or may have, or will.
#[derive(Clone)]
pub(crate) struct OwnEntry {
    pub series: Series,
    pub number: i64,
    pub stamp: Stamp,
    pub once: Option<String>,
    pub began: Moment,
    /// While it waits for the work to make a table: the entries that are to be put back with it.
    pub waits_with: Option<Rows>,
}

impl OwnEntry {
    /// Drops a journal that has nothing but this lock's failures, and gives them. It is the only table
    /// of its schema, and would fail the work's next try too. The caller has [`lock_home`].
    pub async fn set_journal_aside(
        &self,
        session: &mut BoundedSession,
    ) -> Result<Option<Rows>, Fault> {
        let first = (session.dialect.first_rows)(MOST_SET_ASIDE);
        let order = format!("ORDER BY lock_id, run_number {first}");
        let rows = session.query(&self.sql(session).select(COLUMNS, &order)).await?;
        let is_own_failure = |row: &Vec<Option<String>>| match &row[..] {
            [Some(id), _, _, _, Some(outcome), ..] => {
                *id == self.series.lock_id && outcome.parse() != Ok(Outcome::Succeeded)
            }
            _ => false,
        };
        if rows.len() >= MOST_SET_ASIDE || !rows.iter().all(is_own_failure) {
            return Ok(None);
        }
        let dropped = session.execute(&self.sql(session).drop_table()).await;
        or_if(FaultKind::Denied, dropped.map(|_| Some(rows)), None)
    }

    /// Writes the start of an entry that has waited, unless that is done.
    pub async fn start_late(
        &self,
        session: &mut BoundedSession,
        plan: &Plan,
        owner: &str,
    ) -> Result<(), Fault> {
        let held_before = lock_home(session).await?;
        let written = async {
            if !session.has_table(&self.series.table).await? {
                runs::create(session, &self.series.table).await?;
            } else if self.outcome(session).await?.is_some() {
                return Ok(());
            }
            for row in self.waits_with.iter().flatten() {
                create(session, self.put_back(session, row)).await?;
            }
            self.start(session, plan, owner).await.map(drop)
        };
        let written = written.await;
        written.and(session.unlock_to(held_before).await)
    }

    fn put_back(&self, session: &BoundedSession, row: &[Option<String>]) -> Statement {
        let mut sql = self.sql(session);
        let mut values = Vec::new();
        for (column, value) in COLUMNS.split(", ").zip(row) {
            let is_number = ["run_number", "started_ms", "ended_ms", "exit_code"].contains(&column);
            values.push(match value {
                Some(text) if !is_number => sql.bind(text),
                Some(number) if number.parse::<i64>().is_ok() => number.clone(),
                _ => "NULL".to_owned(),
            });
        }
        sql.insert(COLUMNS, &format!("VALUES ({})", values.join(", ")))
    }

    fn sql(&self, session: &BoundedSession) -> Sql {
        Sql::on(session, &self.series.table)
    }

    /// False if another run has the number.
    pub async fn start(
        &self,
        session: &mut BoundedSession,
        plan: &Plan,
        owner: &str,
    ) -> Result<bool, Fault> {
        match self.insert(session, plan, owner, str::to_owned).await {
            Err(fault) if fault.kind == FaultKind::Untranslatable => {
                self.insert(session, plan, owner, escaped).await
            }
            outcome => outcome,
        }
    }

    async fn insert(
        &self,
        session: &mut BoundedSession,
        plan: &Plan,
        owner: &str,
        spell: fn(&str) -> String,
    ) -> Result<bool, Fault> {
        let once = self.once.as_deref();
        let mut sql = self.sql(session);
        let mut bind = |text: Option<String>| text.map_or("NULL".into(), |it| sql.bind(&it));
        let values = [
            bind(Some(self.series.lock_id.clone())),
            self.number.to_string(),
            bind(Some(self.stamp.run.to_string())),
            bind(Some(spell(plan.names[0].as_str()))),
            "'running'".to_owned(),
            bind(Some(spell(owner))),
            bind(plan.program.as_deref().map(spell)),
            bind(once.map(spell)),
            bind(once.map(hash)),
            bind(self.stamp.session().map(ToString::to_string)),
            format!("{} - {}", session.dialect.now_millis, self.began.elapsed().as_millis()),
            "NULL, NULL".to_owned(),
            bind(runs::path_ids(session).into_iter().next()),
        ];
        create(session, sql.insert(COLUMNS, &format!("VALUES ({})", values.join(", ")))).await
    }

    /// False if it has ended already, or is gone.
    pub async fn end(
        &self,
        session: &mut BoundedSession,
        outcome: Outcome,
        exit_code: Option<i32>,
    ) -> Result<bool, Fault> {
        let assignments = format!(
            "outcome = '{outcome}', ended_ms = {}, exit_code = {}",
            session.dialect.now_millis,
            exit_code.map_or("NULL".to_owned(), |code| code.to_string()),
        );
        let (sql, filter) =
            self.series.if_running(session, self.number, &self.stamp.run.to_string());
        changed_one(session, sql.update(&assignments, &filter)).await
    }

    /// Takes back the start of a run that did no work.
    pub async fn withdraw(&self, session: &mut BoundedSession) -> Result<(), Fault> {
        let (sql, filter) =
            self.series.if_running(session, self.number, &self.stamp.run.to_string());
        changed_one(session, sql.delete(&filter)).await.map(drop)
    }

    /// `None` if it is gone.
    pub async fn outcome(&self, session: &mut BoundedSession) -> Result<Option<Outcome>, Fault> {
        let entry = self.series.entry(session, self.number).await?;
        Ok(entry.filter(|entry| entry.run.tag == self.stamp.run.tag()).map(|it| it.run.outcome))
    }
}
