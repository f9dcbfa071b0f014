//! A `run` inside another must not wait for the lock that the outer one holds.

use dblock::Holder;

use super::grant::Grant;

/// Has a word `tag/session` for each enclosing run.
pub const VARIABLE: &str = "DBLOCK_ENCLOSING";

fn words() -> String {
    std::env::var(VARIABLE).unwrap_or_default()
}

/// The variable's value for this run's COMMAND.
pub fn with(grant: &Grant) -> String {
    let [tag, session] =
        [&grant.tag, &grant.session].map(|text| text.as_deref().unwrap_or_default());
    format!("{} {tag}/{session}", words()).trim_start().to_owned()
}

pub fn encloses(holder: &Holder) -> bool {
    holder.is_among(&words())
}
