//! What a chaos run consists of.

use std::time::Duration;

use anyhow::{Context as _, Result, bail};

use crate::harness::{Contender, Context, Way};
use crate::servers::{Family, LeftOut, Server, java};

/// Every worker's heartbeat timeout and lease time.
pub const TIMEOUT: Duration = Duration::from_secs(3);
pub const WORKERS: usize = 4;
/// With more, two cores are so late that a lock seems stuck.
pub const SERVERS_AT_ONCE: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    /// The least number of acquisitions of each team.
    pub turns: usize,
    /// How many faults strike each team, apart from those of the whole server.
    pub faults: usize,
    pub restarts: usize,
    pub longest_stay: Duration,
}

impl Plan {
    pub fn from_environment() -> Result<Self> {
        let seed = match std::env::var("DBLOCK_CHAOS_SEED") {
            Ok(seed) => seed.parse().context("DBLOCK_CHAOS_SEED must be a whole number")?,
            Err(_) => fastrand::u32(..).into(),
        };
        let (turns, faults, restarts, stay) = match std::env::var("DBLOCK_CHAOS").as_deref() {
            Ok("short") | Err(_) => (40, 8, 1, 100),
            Ok("long") => (5000, 50, 6, 2),
            Ok(other) => bail!("DBLOCK_CHAOS must be short or long, and is {other:?}"),
        };
        let longest_stay = Duration::from_millis(stay);
        Ok(Self { seed, turns, faults, restarts, longest_stay })
    }
}

/// The processes that contend for one lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Team {
    Session,
    /// The changelog lock, by `session`. It has no tokens.
    Changelog,
    /// The same, with the jar in half the seats.
    Jar,
    /// The same behind a pooler, where the jar's lock is its row.
    PooledJar,
    /// By `session`, with work that is a statement on a session that has no tag, beside a bystander.
    Untagged,
    Table,
    Heartbeat,
    Lease,
    /// `session`, `table` with a heartbeat and `lease`, on one lock.
    Mixed,
    /// The same, with a journal, and work that is to be done once.
    Once,
    None,
}

impl Team {
    pub fn locking_on(server: &Server) -> Vec<Self> {
        let mut teams = vec![
            Self::Session,
            Self::Changelog,
            Self::Table,
            Self::Heartbeat,
            Self::Lease,
            Self::Mixed,
            Self::Once,
        ];
        // Elsewhere the jar would share its table with the changelog team.
        let suits_jar = server.can_restart() && server.has_separate_databases();
        if suits_jar && LeftOut::check(java::JAR).is_ok() {
            teams.push(if server.is_pooled() { Self::PooledJar } else { Self::Jar });
        }
        if server.has_separate_databases()
            && matches!(server.family(), Family::Postgres | Family::MySql | Family::MariaDb)
        {
            teams.push(Self::Untagged);
        }
        teams
    }

    /// The name of its lock.
    pub fn lock(self) -> String {
        if self.has_jar() { Self::Changelog.name() } else { self.name() }
    }

    pub fn has_jar(self) -> bool {
        matches!(self, Self::Jar | Self::PooledJar)
    }

    pub fn takes_changelog(self) -> bool {
        self == Self::Changelog || self.has_jar()
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn table(self) -> &'static str {
        if self.takes_changelog() { "DATABASECHANGELOGLOCK" } else { "dblock_locks" }
    }

    pub fn has_row_locks(self) -> bool {
        !matches!(self, Self::Session | Self::Changelog | Self::Jar | Self::Untagged)
    }

    pub fn contender(self, cx: &Context, seat: usize) -> Contender {
        let plain = cx.named(&self.lock()).timeout(TIMEOUT).time("wait", 7 * TIMEOUT);
        let fenced = plain.with_token();
        match self {
            Self::Session => fenced,
            Self::Changelog | Self::Jar | Self::PooledJar | Self::Untagged => plain,
            // Its workers look for a stuck row whenever a wait ends.
            Self::Table => fenced.by(Way::Table).time("wait", TIMEOUT / 3),
            Self::Heartbeat => fenced.by(Way::Heartbeat),
            Self::Lease => fenced.by(Way::Lease).set("heartbeat", true),
            Self::Mixed | Self::Once => {
                fenced.by([Way::Session, Way::Heartbeat, Way::Lease][seat % 3])
            }
            Self::None => plain.set("strategy", "none"),
        }
    }
}
