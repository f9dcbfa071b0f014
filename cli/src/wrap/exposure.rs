//! A killed program's statement runs on in the server. Where dblock could not end it, it says so.

use dblock::Strategy;

use super::libpq;
use crate::settings::Settings;

pub fn tags_sessions(settings: &Settings) -> bool {
    settings.liquibase.is_some() || libpq::enclosing_tags(settings).is_some()
}

/// On SQLite a statement dies with its process.
fn is_exposed(settings: &Settings) -> bool {
    let has_server = settings.config.strategy != Strategy::None && settings.family() != "sqlite";
    has_server && !tags_sessions(settings)
}

/// For what the user's own settings have caused. The library speaks for a tagged run with no row.
pub fn warn_before_run(settings: &Settings) {
    const RISK: &str = "if COMMAND is killed, a statement that it leaves running cannot be ended";
    if !is_exposed(settings) {
        return;
    }
    if libpq::applies(settings) {
        tracing::warn!("{} is set, so COMMAND's sessions get no tag: {RISK}", libpq::VARIABLE);
    } else if settings.config.no_report {
        tracing::warn!("--no-report leaves no row, so the next holder is not told: {RISK}");
    }
}

pub fn warn_after_kill(settings: &Settings) {
    if is_exposed(settings) {
        tracing::warn!(
            "COMMAND was killed or told to stop. If its database sessions have no tag, a statement of \
             its own may still be running"
        );
    }
}
