//! What one acquire asks for, checked before anything is locked.

use std::time::Duration;

use super::error::{Error, Result};
use super::holder::Mode;
use super::name::Name;
use super::settings::Settings;
use super::sockets::Sampler;
use super::strategy::Strategy;

const MAX_NAMES: usize = 1000;
pub(crate) const MAX_SLOTS: u32 = 1000;
const MAX_PROGRAM_CHARS: usize = 64;

/// What a [`Lock`](crate::Lock) has been told, unchecked.
#[derive(Clone, Debug, Default)]
pub(crate) struct LockOptions {
    pub names: Vec<String>,
    pub shared: bool,
    pub slots: Option<u32>,
    pub token: bool,
    pub tags_sessions: bool,
    pub sampler: Option<Sampler>,
    pub row_left_to_liquibase: bool,
    pub table_left_to_liquibase: bool,
    pub pid: Option<u32>,
    pub program: Option<String>,
    pub max_hold: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct Plan {
    /// In the order that every claimant takes them, so that overlapping sets cannot deadlock.
    pub names: Vec<Name>,
    pub mode: Mode,
    pub slots: u32,
    pub token: bool,
    pub has_rows: bool,
    pub tags_sessions: bool,
    /// For work in processes that start after the grant.
    pub sampler: Option<Sampler>,
    pub row_left_to_liquibase: bool,
    pub table_left_to_liquibase: bool,
    pub pid: u32,
    pub program: Option<String>,
    pub max_hold: Option<Duration>,
}

impl LockOptions {
    pub fn checked_names(&self) -> Result<Vec<Name>> {
        if !(1..=MAX_NAMES).contains(&self.names.len()) {
            return Err(Error::bad_setting(
                "lock",
                format!("a set has from 1 to {MAX_NAMES} names"),
            ));
        }
        let mut names =
            self.names.iter().map(|name| Name::new(name)).collect::<Result<Vec<_>>>()?;
        names.sort();
        names.dedup();
        Ok(names)
    }

    pub fn plan(&self, settings: &Settings) -> Result<Plan> {
        let (names, config) = (self.checked_names()?, &settings.config);
        let (is_changelog, is_set) = (names.iter().any(Name::is_changelog), names.len() > 1);
        let is_row_lock = matches!(config.strategy, Strategy::Table | Strategy::Lease);
        let (has_slots, slots) = (self.slots.is_some(), self.slots.unwrap_or(1));
        let liquibase = self.row_left_to_liquibase;
        let named_only = "it is for named locks, not the changelog lock";
        let session_only = "it needs strategy session";
        let child_would_wait = "Liquibase takes the row itself and would wait on it; use strategy session, \
                                without no-report or ignore-table-lock";
        let refusals = [
            (is_changelog && is_set, "lock", "the changelog lock cannot be part of a set"),
            (
                is_changelog && config.strategy == Strategy::Lease,
                "strategy",
                "a lease is for named locks, not the changelog lock",
            ),
            (self.shared && is_changelog, "shared", named_only),
            (self.shared && is_row_lock, "shared", session_only),
            (has_slots && !(1..=MAX_SLOTS).contains(&slots), "slots", "it must be from 1 to 1000"),
            (has_slots && is_changelog, "slots", named_only),
            (has_slots && is_row_lock, "slots", session_only),
            (
                has_slots && (self.shared || is_set),
                "slots",
                "a semaphore cannot be shared or part of a set",
            ),
            (self.token && is_changelog, "token", named_only),
            (
                self.token && (self.shared || slots > 1 || is_set),
                "token",
                "it is for one exclusive lock",
            ),
            (
                self.token && config.no_report,
                "token",
                "tokens are kept in a table, which no-report forbids",
            ),
            (
                self.token && config.strategy == Strategy::None,
                "token",
                "strategy none has no tokens",
            ),
            (self.max_hold == Some(Duration::ZERO), "max-hold", "it must be longer than 0s"),
            (
                self.max_hold.is_some() && config.strategy == Strategy::None,
                "max-hold",
                "strategy none holds nothing",
            ),
            (liquibase && !is_changelog, "liquibase", "it is for the changelog lock"),
            (liquibase && is_row_lock, "liquibase", child_would_wait),
            (
                liquibase
                    && config.strategy == Strategy::Session
                    && (config.no_report || config.ignore_table_lock),
                "liquibase",
                child_would_wait,
            ),
        ];
        if let Some((_, setting, problem)) = refusals.into_iter().find(|(applies, ..)| *applies) {
            return Err(Error::bad_setting(setting, problem));
        }
        let mode = match (self.shared, slots) {
            (true, _) => Mode::Shared,
            (false, 1) => Mode::Exclusive,
            (false, _) => Mode::Slot,
        };
        let pid = self.pid.unwrap_or_else(std::process::id);
        Ok(Plan {
            names,
            mode,
            slots,
            token: self.token,
            has_rows: settings.reports(),
            tags_sessions: self.tags_sessions,
            sampler: self.sampler.clone(),
            row_left_to_liquibase: liquibase,
            table_left_to_liquibase: liquibase && self.table_left_to_liquibase,
            pid,
            program: self.program.as_deref().and_then(as_program),
            max_hold: self.max_hold,
        })
    }
}

/// It is only for display, so no name is a reason to refuse the lock.
fn as_program(name: &str) -> Option<String> {
    let shown = name.chars().filter(|c| !c.is_control()).take(MAX_PROGRAM_CHARS);
    Some(shown.collect::<String>()).filter(|shown| !shown.is_empty())
}

impl Plan {
    /// How messages refer to it.
    pub fn label(&self) -> String {
        match self.names.as_slice() {
            [first, _, ..] => format!("the set of {} locks from {first}", self.names.len()),
            names => names.iter().map(|name| format!("lock {name}")).collect(),
        }
    }
}
