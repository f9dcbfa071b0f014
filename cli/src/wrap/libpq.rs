//! Tags the sessions of any program that connects through libpq.

use super::nesting;
use crate::settings::Settings;

pub const VARIABLE: &str = "PGAPPNAME";
/// The server cuts an application name at 63 bytes.
const MOST_TAGS: usize = 2;

pub fn applies(settings: &Settings) -> bool {
    settings.family() == "postgres" && !is_liquibases_url(settings)
}

/// Liquibase's sessions then go the lock's way, so a tag that only they have is a sure one. Any
/// other client may go through a pooler, which passes a session on with its tag.
fn is_liquibases_url(settings: &Settings) -> bool {
    settings.liquibase.is_some() && !settings.layers.is_from_flag("url")
}

/// The tags that enclosing runs have put in the variable, if this run is to add its own.
pub fn enclosing_tags(settings: &Settings) -> Option<String> {
    let name = std::env::var_os(VARIABLE).unwrap_or_default().into_string().ok()?;
    let is_ours = name.is_empty()
        || (name.starts_with("dblock-") && std::env::var_os(nesting::VARIABLE).is_some());
    let has_room = name.matches("dblock-").count() < MOST_TAGS;
    (is_ours && has_room && applies(settings)).then_some(name)
}
