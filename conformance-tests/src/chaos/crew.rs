//! A team's running processes, each behind a relay of its own, and their history.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use tokio::process::Command;
use tokio::time::sleep;

use super::drain::Drain;
use super::history::{Event, History, Recorder, Seconds};
use super::ledger::Ledger;
use super::plan::{Plan, TIMEOUT, Team, WORKERS};
use super::worker::Job;
use crate::Relay;
use crate::harness::{Context, Process, Role};
use crate::servers::java;

const POLL: Duration = Duration::from_millis(20);
/// A lock that nobody gets for this long ends the run.
pub const STUCK: Duration = Duration::from_secs(60);

pub struct Crew {
    pub cx: Context,
    pub team: Team,
    pub plan: Plan,
    pub rng: Rng,
    pub processes: Vec<Process>,
    /// Empty where there is no network.
    pub relays: Vec<Relay>,
    /// Each seat's standard error.
    pub drains: Vec<Drain>,
    pub recorder: Recorder,
    pub history: History,
    pub path: PathBuf,
}

impl Crew {
    pub async fn start(
        cx: Context,
        team: Team,
        plan: Plan,
        rng: Rng,
        folder: &Path,
    ) -> Result<Self> {
        let path = folder.join(format!("{}.jsonl", team.name()));
        let (recorder, history) = (Recorder::open(&path)?, History::open(&path)?);
        let addresses = std::iter::repeat_n(cx.database.address(), WORKERS).flatten();
        let relays = addresses.map(Relay::start).collect::<Result<_, _>>()?;
        let drains = (0..WORKERS).map(|_| Drain::start()).collect::<Result<_, _>>()?;
        let processes = Vec::new();
        let mut crew =
            Self { cx, team, plan, rng, processes, relays, drains, recorder, history, path };
        let mut ledger = crew.ledger();
        ledger.create().await?;
        ledger.close().await;
        for seat in 0..WORKERS {
            let process = crew.hire(seat).await?;
            crew.processes.push(process);
        }
        // One team at a time, since so many first logins and new tables at once swamp a small machine.
        crew.until_turns(WORKERS).await?;
        Ok(crew)
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::new(self.cx.adapter, self.cx.database.direct_url(), &self.team.name())
    }

    pub async fn hire(&mut self, seat: usize) -> Result<Process> {
        if self.team.has_jar() && seat < WORKERS / 2 {
            return self.hire_jar(seat);
        }
        let mut contender = self.team.contender(&self.cx, seat);
        if let Some(relay) = self.relays.get(seat) {
            contender = contender.url(self.cx.database.url_through(relay.port()));
        }
        let job = Job {
            history: self.path.clone(),
            name: self.team.name(),
            ledger_url: self.cx.database.direct_url().to_owned(),
            writes: !self.team.takes_changelog() && self.team != Team::Untagged,
            is_once: self.team == Team::Once,
            statements_url: (self.team == Team::Untagged)
                .then(|| self.cx.database.url().to_owned()),
            seed: self.rng.u64(..),
            longest_stay: self.plan.longest_stay,
        };
        Process::logging_to(self.drains[seat].pipe()?.into(), &contender, Role::Chaos(job)).await
    }

    fn hire_jar(&mut self, seat: usize) -> Result<Process> {
        let database = &self.cx.database;
        let mut url = database.on_port(self.relays[seat].port()).vendors_jdbc_url(self.cx.family());
        let liquibase = [java::OLDEST, java::NEWEST][seat % 2];
        let mut command = Command::new("java");
        if self.team == Team::PooledJar {
            // This PgBouncer cannot follow the driver's prepared statements, with or without the jar.
            url += "?prepareThreshold=0";
            command.arg("-Drig.pooled=true");
        }
        command.arg(format!("-Dliquibase.lockservice.heartbeat.timeout={}", TIMEOUT.as_secs()));
        // A wait that begins just as the server turns read-only is stock's, which sleeps for 10 s.
        command.arg("-Dliquibase.changelogLockPollRate=1");
        command.args(java::program("ChaosWorker", &[liquibase, java::DBLOCK])?);
        command.args([&url, database.user(), database.password()]).arg(&self.path);
        command.arg(self.rng.u64(..).to_string());
        command.arg(self.plan.longest_stay.as_nanos().to_string());
        Process::spawn(&mut command)
    }

    pub async fn tell_all(&mut self, order: &str) -> Result<()> {
        for process in &mut self.processes {
            process.tell(order).await?;
        }
        Ok(())
    }

    /// Waits for at most `limit` for such an event after `since`, and gives its process.
    pub async fn watch_for(
        &mut self,
        since: Seconds,
        limit: Duration,
        is_it: impl Fn(&Event) -> bool,
    ) -> Result<Option<u32>> {
        let started = Instant::now();
        loop {
            self.history.catch_up()?;
            // Lines are only roughly in the order of their times.
            let mut recent = self.history.events.iter().rev().take(1000);
            let found = recent.find(|event| event.at >= since && is_it(event));
            if found.is_some() || started.elapsed() >= limit {
                return Ok(found.map(|event| event.pid));
            }
            sleep(POLL).await;
        }
    }

    pub async fn until_turns(&mut self, turns: usize) -> Result<()> {
        let (mut seen, mut since) = (self.history.grants, Instant::now());
        while self.history.grants < turns {
            sleep(POLL).await;
            self.history.catch_up()?;
            if self.history.grants > seen {
                (seen, since) = (self.history.grants, Instant::now());
            }
            ensure!(since.elapsed() < STUCK, "nobody has had the lock for {STUCK:?}");
        }
        Ok(())
    }
}
