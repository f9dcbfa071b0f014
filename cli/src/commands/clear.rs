use dblock::State;

use crate::output::failure::Outcome;
use crate::output::text::{self, printable};
use crate::settings::Settings;

pub async fn clear(settings: &Settings, force: bool) -> Outcome {
    let locker = settings.observer()?;
    let cleared = match force {
        // Ending every holder in the database is never meant.
        true => settings.lock_on(&locker).force_clear().await,
        false if settings.locks.is_empty() => locker.clear().await,
        false => settings.lock_on(&locker).clear().await,
    };
    locker.close().await;
    let cleared = cleared.map_err(|error| settings.blame(&error))?;
    let mut lines = Vec::new();
    for holder in &cleared.removed {
        if holder.state != State::Stale {
            tracing::warn!(
                "lock {:?} was not known to be dead; if its holder is alive, it works on until it notices",
                holder.lock
            );
        }
        lines.push(format!("Cleared lock {:?}, {holder}.", holder.lock));
    }
    for holder in &cleared.remaining {
        let needs_force = !force && holder.state != State::Stale;
        let hint = if needs_force { " Only --force clears it." } else { "" };
        lines.push(format!("Lock {:?} is {holder}.{hint}", holder.lock));
    }
    if lines.is_empty() {
        lines.push("Nothing to clear.".to_owned());
    }
    if !settings.quiet {
        lines.iter().try_for_each(|line| text::print(&printable(line)))?;
    }
    Ok(0)
}
