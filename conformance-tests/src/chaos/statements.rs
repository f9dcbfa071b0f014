//! The statements of the untagged team, which outlive a killed worker, and of its bystander.

use std::time::Duration;

use anyhow::Result;
use dblock::Guard;
use tokio::time::sleep;

use super::history::{Recorder, What, now};
use crate::AdapterFor;
use crate::harness::{Context, Sql};

/// Long enough for a fault to strike in it, and for a successor to come.
pub const LONG: Duration = Duration::from_millis(1500);
const STEP: Duration = Duration::from_millis(100);
const MARK: &str = "chaos_work_";

fn is_postgres(url: &str) -> bool {
    url.starts_with("postgres")
}

fn sleep_sql(url: &str, time: Duration, alias: &str) -> String {
    let function = if is_postgres(url) { "pg_sleep" } else { "SLEEP" };
    format!("SELECT {function}({}) AS {alias}", time.as_secs_f64())
}

/// A worker's two sessions: one for its statements, and one to look at the server.
pub struct Statements {
    adapter: AdapterFor,
    url: String,
    sessions: Option<(Sql, Sql)>,
    count: u64,
}

impl Statements {
    pub fn new(adapter: AdapterFor, url: &str) -> Self {
        Self { adapter, url: url.to_owned(), sessions: None, count: 0 }
    }

    /// Records the statements that are running, and runs one of its own, after which `begun` is recorded.
    /// Sessions that fail are replaced the next time.
    pub async fn run(
        &mut self,
        guard: &Guard,
        time: Duration,
        begun: Option<What>,
        recorder: &Recorder,
    ) -> Result<()> {
        let open = || Sql::open(self.adapter, &self.url);
        let (mut work, mut watch) = match self.sessions.take() {
            Some(sessions) => sessions,
            None => (open().await?, open().await?),
        };
        let others = self.running(&mut watch).await?;
        if !others.is_empty() && still_holds(guard, &mut watch).await? {
            recorder.note(What::Saw(others))?;
        }
        self.count += 1;
        let name = format!("{}_{}", std::process::id(), self.count);
        let statement = sleep_sql(&self.url, time, &format!("{MARK}{name}"));
        let confirm = async {
            sleep(time.min(STEP) / 2).await;
            if self.running(&mut watch).await?.contains(&name)
                && still_holds(guard, &mut watch).await?
            {
                recorder.note(What::Ran(name.clone()))?;
            }
            begun.map_or(Ok(()), |what| recorder.note(what))
        };
        let (ran, confirmed) = tokio::join!(work.query(&statement), confirm);
        ran.and(confirmed)?;
        self.sessions = Some((work, watch));
        Ok(())
    }

    async fn running(&self, watch: &mut Sql) -> Result<Vec<String>> {
        let query = if is_postgres(&self.url) {
            "SELECT query FROM pg_stat_activity WHERE usename = user AND state = 'active'"
        } else {
            "SELECT info FROM information_schema.processlist WHERE db = DATABASE() AND info <> ''"
        };
        let texts = watch.values(query).await?;
        Ok(texts.iter().filter_map(|text| Some(text.split_once(MARK)?.1.to_owned())).collect())
    }

    pub async fn close(self) {
        for sql in self.sessions.into_iter().flat_map(<[_; 2]>::from) {
            sql.session.close(None).await;
        }
    }
}

/// As the server says: the guard may not have heard yet.
async fn still_holds(guard: &Guard, watch: &mut Sql) -> Result<bool> {
    let holders = watch.session.holders(&watch.key("untagged")).await?.sessions;
    Ok(guard.check().is_ok() && holders.iter().any(|peer| peer.id.as_deref() == guard.session()))
}

/// Runs short statements on the team's account, and records each that fails, until `is_over`.
pub async fn stand_by(cx: &Context, recorder: &Recorder, is_over: impl Fn() -> bool) -> Result<()> {
    let url = cx.database.url();
    while !is_over() {
        sleep(STEP).await;
        let Ok(mut sql) = Sql::open(cx.adapter, url).await else { continue };
        // A session that logged in lately looks most like a worker's.
        for _ in 0..10 {
            let since = now()?;
            if let Err(error) = sql.query(&sleep_sql(url, STEP, "bystander")).await {
                recorder.note(What::BystanderFailed { since, why: format!("{error:#}") })?;
                break;
            }
            sleep(STEP).await;
        }
        sql.session.close(None).await;
    }
    Ok(())
}
