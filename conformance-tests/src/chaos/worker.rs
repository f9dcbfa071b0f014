//! A process that takes the lock again and again, and records what it believes.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use dblock::{Error, ErrorKind, Guard, Lock, Strategy, Wait};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::history::{Once, Recorder, Release, Said, Seconds, What, now};
use super::ledger::Ledger;
use super::statements::{LONG, Statements};
use super::sweeper::Sweeper;
use crate::harness::{Contender, News, say};

/// How often a holder checks its guard.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
/// The workers of a team all want the same id for two stays, but at least this long.
const SHORTEST_ID_PERIOD: Duration = Duration::from_millis(40);

pub const LINGER: &str = "linger";
pub const GO_ON: &str = "go on";
pub const FINISH: &str = "finish";

#[derive(Deserialize, Serialize)]
pub struct Job {
    pub history: PathBuf,
    pub name: String,
    pub ledger_url: String,
    /// Whether it uses the ledger.
    pub writes: bool,
    pub is_once: bool,
    /// Where it sends statements, if those are its work.
    pub statements_url: Option<String>,
    pub seed: u64,
    pub longest_stay: Duration,
}

struct Worker<'a> {
    job: &'a Job,
    lock: Lock,
    wait: Wait,
    sweeper: Option<Sweeper>,
    recorder: &'a Recorder,
    ledger: Ledger,
    statements: Option<Statements>,
    rng: Rng,
    orders: UnboundedReceiver<String>,
    order: String,
}

impl Job {
    pub async fn work(
        &self,
        contender: &Contender,
        orders: UnboundedReceiver<String>,
    ) -> Result<()> {
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        tracing::subscriber::set_global_default(log.with_writer(std::io::stderr).finish())?;
        let (config, locker) = (contender.config()?, contender.locker()?);
        let mut worker = Worker {
            job: self,
            lock: contender.lock_from(&locker),
            wait: config.wait,
            sweeper: (config.strategy == Strategy::Table && !config.heartbeat)
                .then(Sweeper::default),
            recorder: &Recorder::open(&self.history)?,
            ledger: Ledger::new(contender.adapter, &self.ledger_url, &self.name),
            statements: self
                .statements_url
                .as_ref()
                .map(|url| Statements::new(contender.adapter, url)),
            rng: Rng::with_seed(self.seed),
            orders,
            order: GO_ON.to_owned(),
        };
        while !worker.is_told(FINISH) {
            worker.take_turn(false).await?;
            sleep(worker.up_to(self.longest_stay)).await;
        }
        while !worker.take_turn(true).await? {}
        locker.close().await;
        worker.ledger.close().await;
        if let Some(statements) = worker.statements {
            statements.close().await;
        }
        say(&News::Finished);
        // An exit would close whatever has leaked, so it waits until the conductor has looked.
        worker.orders.recv().await;
        Ok(())
    }
}

impl Worker<'_> {
    fn is_told(&mut self, order: &str) -> bool {
        while let Ok(next) = self.orders.try_recv() {
            self.order = next;
        }
        self.order == order
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.rng.f64())
    }

    /// True if the lock was taken and released without a hitch.
    async fn take_turn(&mut self, is_last: bool) -> Result<bool> {
        let mut one_in = |odds| !is_last && self.rng.u32(..odds) == 0;
        let (cancels, drops, writes) = (one_in(10), one_in(10), one_in(2));
        let patience = if cancels { self.up_to(2 * CHECK_INTERVAL) } else { Duration::MAX };
        let asked = now()?;
        let id_period = SHORTEST_ID_PERIOD.max(2 * self.job.longest_stay);
        let id = (asked / id_period.as_secs_f64()) as u64;
        let guard =
            match timeout(patience, acquire(&self.lock, self.job.is_once.then_some(id))).await {
                Ok(Ok(Some(guard))) => guard,
                Ok(Ok(None)) => {
                    self.note_step(id, Once::Skipped)?;
                    sleep(self.up_to(id_period)).await;
                    return Ok(false);
                }
                Ok(Err(error)) => return self.recover(&error, asked).await.map(|()| false),
                Err(_) => return self.recorder.note(What::Cancelled).map(|()| false),
            };
        let (token, session) = (guard.token(), guard.session().map(Into::into));
        self.recorder.note(What::Granted { asked, token, session })?;
        self.note_step(id, Once::Began { asked })?;
        let recorder = self.recorder;
        let keep_checking = async {
            while check(&guard, recorder)? {
                sleep(CHECK_INTERVAL).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            failed = keep_checking => return failed,
            worked = self.hold(&guard, writes) => worked?,
        }
        let passed_check = check(&guard, recorder)?;
        if drops {
            return Ok(true);
        }
        let tag = guard.tag().unwrap_or_default();
        self.note_step(id, Once::Worked { tag: tag.clone() })?;
        let called = now()?;
        let error = guard.release().await.err();
        let said = match error.as_ref().map(Error::kind) {
            None => Said::Held,
            Some(ErrorKind::Lost) => Said::Lost,
            Some(ErrorKind::Unavailable) => Said::Unconfirmed,
            Some(_) => Said::Other,
        };
        recorder.note(What::Released(Release {
            called,
            passed_check,
            said,
            error: error.as_ref().map(describe),
        }))?;
        match said {
            Said::Held => self.note_step(id, Once::Confirmed)?,
            Said::Lost => self.note_step(id, Once::Lost { tag })?,
            Said::Unconfirmed | Said::Other => {}
        }
        Ok(said == Said::Held)
    }

    fn note_step(&self, id: u64, step: Once) -> Result<()> {
        if self.job.is_once { self.recorder.note(What::Once { id, step }) } else { Ok(()) }
    }

    /// The write goes ahead even after a loss, as a careless program's would.
    async fn hold(&mut self, guard: &Guard, writes: bool) -> Result<()> {
        let token = guard.token().unwrap_or_default();
        let writes = self.job.writes && (writes || self.is_told(LINGER));
        let total = if writes { self.ledger.read(token).await.ok() } else { None };
        let (stay, lingers) = (self.up_to(self.job.longest_stay), self.is_told(LINGER));
        if let Some(statements) = &mut self.statements {
            let (time, begun) = if lingers { (LONG, Some(What::Lingers)) } else { (stay, None) };
            // It fails when the server restarts.
            let _ = statements.run(guard, time, begun, self.recorder).await;
        } else {
            sleep(stay).await;
        }
        if self.is_told(LINGER) && (lingers || self.statements.is_none()) {
            self.recorder.note(What::Lingers)?;
            while self.is_told(LINGER) && guard.check().is_ok() {
                sleep(CHECK_INTERVAL).await;
            }
            if guard.check().is_err() {
                self.recorder.note(What::Lost)?;
            }
            if self.order == LINGER {
                self.order = GO_ON.to_owned();
            }
        }
        let Some(total) = total else { return Ok(()) };
        match self.ledger.write(token, total + 1).await {
            Ok(true) => self.recorder.note(What::Wrote(total + 1)),
            Ok(false) => self.recorder.note(What::Fenced),
            Err(_) => Ok(()),
        }
    }

    async fn recover(&mut self, error: &Error, asked: Seconds) -> Result<()> {
        let (why, waited) = (describe(error), now()? - asked);
        let has_run_out = matches!(self.wait, Wait::For(limit) if waited >= limit.as_secs_f64());
        self.recorder.note(match error.kind() {
            ErrorKind::TimedOut | ErrorKind::Unavailable => What::NotGranted(why),
            ErrorKind::Lost if has_run_out => What::NotGranted(why),
            ErrorKind::UnsafeServer | ErrorKind::Database => What::SentAway { asked, why },
            _ => What::Refused(why),
        })?;
        for holder in error.holders() {
            if let (Some(sweeper), Some(pid), Some(tag)) =
                (&mut self.sweeper, holder.pid, &holder.tag)
                && sweeper.is_stuck(pid, tag)?
                && self.ledger.remove_row(tag).await.unwrap_or(false)
            {
                self.recorder.note(What::Swept(pid))?;
            }
        }
        sleep(PAUSE_AFTER_ERROR).await;
        Ok(())
    }
}

async fn acquire(lock: &Lock, id: Option<u64>) -> Result<Option<Guard>, Error> {
    match id {
        Some(id) => lock.clone().once(id.to_string()).acquire().await,
        None => lock.acquire().await.map(Some),
    }
}

/// The clock is read first, so the record is true however long the process stalls in between.
fn check(guard: &Guard, recorder: &Recorder) -> Result<bool> {
    let at = now()?;
    let is_held = guard.check().is_ok();
    if is_held {
        recorder.note_at(at, What::Holds)?;
    }
    Ok(is_held)
}

fn describe(error: &Error) -> String {
    format!("{:?}: {error}", error.kind())
}
