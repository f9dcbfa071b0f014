//! Winds a team down, and records whatever it leaves behind.

use anyhow::{Result, ensure};
use dblock::Outcome;
use dblock::adapter::Peer;

use super::crew::{Crew, STUCK};
use super::history::{Event, Once, What};
use super::plan::Team;
use super::worker::FINISH;
use crate::harness::{News, Sql, soon, until};
use crate::servers::Family;

impl Crew {
    /// Whether every session in the database is this team's.
    pub fn owns_its_database(&self) -> bool {
        self.cx.server.has_separate_databases() && self.cx.family() != Family::Sqlite
    }

    /// The other sessions of the team's account. Behind a pooler, the idle ones are the pooler's.
    pub async fn sessions(&self, sql: &mut Sql, with_pooled: bool) -> Result<Vec<Peer>> {
        let query = if self.cx.family() == Family::Postgres {
            format!(
                "SELECT pid, extract(epoch FROM backend_start)::text FROM pg_stat_activity \
                 WHERE usename = user AND pid <> pg_backend_pid() AND (state <> 'idle' OR {})",
                with_pooled || !self.cx.server.is_pooled()
            )
        } else {
            "SELECT id, NULL FROM information_schema.processlist \
             WHERE db = DATABASE() AND id <> CONNECTION_ID()"
                .to_owned()
        };
        let to_peer = |row: Vec<Option<String>>| Peer::new(row[0].clone(), row[1].clone(), false);
        Ok(sql.query(&query).await?.into_iter().map(to_peer).collect())
    }

    /// Every worker must get one more turn.
    pub async fn finish(&mut self) -> Result<()> {
        if self.team.has_jar() {
            self.until_each_has_started().await?;
        }
        self.tell_all(FINISH).await?;
        let mut left = Vec::new();
        for process in &mut self.processes {
            match process.hear().await {
                Ok(News::Finished) => {}
                news => {
                    left.push(format!("process {}, without its last turn: {news:?}", process.pid))
                }
            }
        }
        self.recorder.note(What::Ended)?;
        let mut ledger = self.ledger();
        self.recorder.note(What::FinalTotal(ledger.total().await?))?;
        ledger.close().await;
        if self.team == Team::Once {
            self.note_journal().await?;
        }
        if self.team != Team::None {
            left.extend(self.locks_left().await?);
        }
        if self.owns_its_database() {
            left.extend(self.sessions_left().await?);
        }
        for process in &mut self.processes {
            if let Err(error) = soon("its exit", process.dismiss()).await.flatten() {
                left.push(format!("process {}: {error}", process.pid));
            }
        }
        left.into_iter().try_for_each(|what| self.recorder.note(What::LeftBehind(what)))
    }

    /// A new JVM takes seconds to load Liquibase. Left alone meanwhile, the lock would look stuck.
    async fn until_each_has_started(&mut self) -> Result<()> {
        for pid in self.processes.iter().map(|process| process.pid).collect::<Vec<_>>() {
            let is_its_turn =
                |event: &Event| event.pid == pid && matches!(event.what, What::Granted { .. });
            self.watch_for(0.0, STUCK, is_its_turn).await?;
        }
        Ok(())
    }

    async fn note_journal(&self) -> Result<()> {
        let locker = self.cx.changelog().locker()?;
        let runs = locker.named(self.team.lock()).history(usize::MAX).await?;
        locker.close().await;
        ensure!(!runs.is_empty(), "the journal is empty");
        for run in runs.into_iter().rev() {
            let (tag, has_succeeded) = (run.tag, run.outcome == Outcome::Succeeded);
            let id = run.once.unwrap_or_default().parse()?;
            self.recorder.note(What::Once { id, step: Once::InJournal { tag, has_succeeded } })?;
        }
        Ok(())
    }

    async fn locks_left(&self) -> Result<Vec<String>> {
        let locker = self.cx.changelog().locker()?;
        let holders = locker.named(self.team.lock()).status().await?;
        locker.close().await;
        Ok(holders.iter().map(|holder| format!("a lock: {holder:?}")).collect())
    }

    /// The server takes a moment to notice that a connection has closed.
    async fn sessions_left(&self) -> Result<Vec<String>> {
        let mut sql = self.cx.direct().await?;
        let are_gone = async || Ok(self.sessions(&mut sql, false).await?.is_empty());
        let _ = until("the sessions to go", are_gone).await;
        let left = self.sessions(&mut sql, false).await?;
        Ok(left.iter().map(|peer| format!("a session: {peer:?}")).collect())
    }
}
