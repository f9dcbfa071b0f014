//! Tags the sessions of any program that connects through libpq.

use super::nesting;
use crate::settings::Settings;

pub const VARIABLE: &str = "PGAPPNAME";

pub fn applies(settings: &Settings) -> bool {
    settings.scheme().starts_with("postgres")
}

/// The tags that enclosing runs have put in the variable, if this run is to add its own.
pub fn enclosing_tags(settings: &Settings) -> Option<String> {
    let name = std::env::var_os(VARIABLE).unwrap_or_default().into_string().ok()?;
    let is_ours = name.is_empty()
        || (name.starts_with("dblock-") && std::env::var_os(nesting::VARIABLE).is_some());
    (is_ours && applies(settings)).then_some(name)
}
