//! A [`Config`] that has been checked, with its defaults filled in.

use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;

use super::config::Config;
use super::error::{Error, Result};
use super::name::check_text;
use super::strategy::Strategy;

pub(crate) const MAX_OWNER_BYTES: usize = 100;
const MAX_IDENTIFIER_CHARS: usize = 128;
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct Settings {
    pub config: Config,
    pub owner: String,
    pub timing: Timing,
}

impl Settings {
    pub fn new(config: &Config) -> Result<Self> {
        let identifiers = [
            ("schema", &config.schema),
            ("table-schema", &config.table_schema),
            ("table", &config.table),
        ];
        for (setting, identifier) in identifiers {
            if let Some(identifier) = identifier {
                check_text(setting, identifier, MAX_IDENTIFIER_CHARS)?;
            }
        }
        if matches!(config.strategy, Strategy::Table | Strategy::Lease) {
            for (setting, on) in
                [("no-report", config.no_report), ("ignore-table-lock", config.ignore_table_lock)]
            {
                if on {
                    let problem = format!("with strategy {} the row is the lock", config.strategy);
                    return Err(Error::bad_setting(setting, problem));
                }
            }
        }
        if config.ttl.is_some() && config.strategy != Strategy::Lease {
            tracing::warn!("ttl has no effect without strategy lease");
        }
        if config.strategy == Strategy::Table
            && config.heartbeat_rate.is_some()
            && !config.heartbeat
        {
            tracing::warn!(
                "heartbeat-rate is set but heartbeat is off, so a killed holder's row will stay"
            );
        }
        let owner = config.owner.clone().unwrap_or_else(default_owner);
        check_text("owner", &owner, MAX_OWNER_BYTES)?;
        if owner.len() > MAX_OWNER_BYTES {
            return Err(Error::bad_setting(
                "owner",
                format!("longer than {MAX_OWNER_BYTES} bytes"),
            ));
        }
        Ok(Self { config: config.clone(), owner, timing: Timing::new(config)? })
    }

    /// Whether locks of this strategy are written to a table.
    pub fn reports(&self) -> bool {
        !self.config.no_report
    }
}

/// The name of the account that this process runs as.
pub fn system_user() -> Option<String> {
    whoami::username().ok()
}

fn default_owner() -> String {
    let user = std::env::var("USER").ok().or_else(system_user);
    // A container's account often has only a number.
    #[cfg(unix)]
    let user = user.or_else(|| Some(nix::unistd::geteuid().to_string()));
    let (user, host) = (user.unwrap_or_default(), whoami::hostname().unwrap_or_default());
    let mut owner = format!("{user}@{host}").replace(char::is_control, "");
    owner.truncate(owner.floor_char_boundary(MAX_OWNER_BYTES));
    owner
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub timeout: Duration,
    pub rate: Duration,
    pub ttl: Duration,
    pub connect: Option<Duration>,
}

impl Timing {
    fn new(config: &Config) -> Result<Self> {
        let timeout = within("heartbeat-timeout", config.heartbeat_timeout, SECOND..=DAY)?
            .unwrap_or(30 * SECOND);
        let rate = within("heartbeat-rate", config.heartbeat_rate, SECOND / 100..=DAY)?;
        if rate.is_some_and(|rate| rate * 3 > timeout) {
            let problem = format!(
                "it must be at most a third of heartbeat-timeout ({})",
                format_duration(timeout)
            );
            return Err(Error::bad_setting("heartbeat-rate", problem));
        }
        Ok(Self {
            timeout,
            rate: rate.unwrap_or((10 * SECOND).min(timeout / 3)),
            ttl: within("ttl", config.ttl, SECOND..=365 * DAY)?.unwrap_or(600 * SECOND),
            connect: within("connect-timeout", config.connect_timeout, SECOND / 1000..=DAY)?,
        })
    }

    pub fn ping_interval(&self) -> Duration {
        SECOND.min(self.timeout / 6)
    }

    /// How long an answer may take before the session counts as cut off.
    pub fn patience(&self) -> Duration {
        self.timeout * 2 / 3
    }

    /// How long the server lets a row statement be held up.
    pub fn statement_limit(&self) -> Duration {
        (self.timeout / 6).min(5 * SECOND)
    }
}

fn within(
    setting: &'static str,
    value: Option<Duration>,
    range: RangeInclusive<Duration>,
) -> Result<Option<Duration>> {
    if value.is_some_and(|value| !range.contains(&value)) {
        let (least, most) = (format_duration(*range.start()), range.end().as_secs() / 3600);
        return Err(Error::bad_setting(setting, format!("it must be between {least} and {most}h")));
    }
    Ok(value)
}
