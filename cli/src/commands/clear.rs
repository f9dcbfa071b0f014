use dblock::{Cleared, Holder, Lock, Locker, State};

use super::status::not_held;
use crate::output::advice;
use crate::output::failure::Outcome;
use crate::output::text::{self, printable};
use crate::settings::Settings;

/// What `clear` is asked to do.
pub struct Request<'a> {
    pub force: bool,
    /// The one holder to act on.
    pub session: Option<&'a str>,
    pub dry_run: bool,
}

pub async fn clear(settings: &Settings, request: Request<'_>) -> Outcome {
    let locker = settings.observer()?;
    let lines = act(settings, &locker, &request).await;
    locker.close().await;
    let lines = lines.map_err(|error| settings.blame(&error))?;
    if !settings.quiet || request.dry_run {
        lines.iter().try_for_each(|line| text::print(&printable(line)))?;
    }
    Ok(0)
}

/// Gives the account of what was done.
async fn act(
    settings: &Settings,
    locker: &Locker,
    request: &Request<'_>,
) -> dblock::Result<Vec<String>> {
    let names = names(settings, locker, request).await?;
    let lock = (!names.is_empty()).then(|| locker.all(&names));
    let Cleared { removed, remaining, .. } = match (&lock, request.session) {
        _ if request.dry_run => rehearse(locker, lock.as_ref(), request).await?,
        (Some(lock), Some(id)) => lock.force_clear_holder(id).await?,
        (None, Some(_)) => outcome(Vec::new(), locker.status().await?),
        (Some(lock), None) if request.force => lock.force_clear().await?,
        (Some(lock), None) => lock.clear().await?,
        (None, None) => locker.clear().await?,
    };
    let is_unknown = |id: &&str| !removed.iter().chain(&remaining).any(|holder| holder.goes_by(id));
    let mut lines = Vec::from_iter(removed.iter().map(|holder| of_removed(holder, request)));
    if let Some(id) = request.session.filter(is_unknown) {
        lines.push(format!("Nothing to clear: no holder goes by {id:?}."));
    } else if removed.is_empty() && remaining.is_empty() {
        let why = if names.is_empty() { String::new() } else { not_held(locker, &names).await };
        lines.push(format!("Nothing to clear. {why}").trim_end().to_owned());
    }
    for holder in &remaining {
        let needs_force = !request.force && holder.state != State::Stale;
        let hint = if needs_force { " Only --force clears it." } else { "" };
        lines.push(format!("Lock {:?} is {holder}.{hint}", holder.lock));
    }
    Ok(lines)
}

/// The locks to act on. With none, it is all that need no force.
async fn names(
    settings: &Settings,
    locker: &Locker,
    request: &Request<'_>,
) -> dblock::Result<Vec<String>> {
    Ok(match request.session {
        _ if !settings.locks.is_empty() => settings.locks.clone(),
        Some(id) => {
            let holders = locker.status().await?.into_iter().filter(|holder| holder.goes_by(id));
            holders.map(|holder| holder.lock).collect()
        }
        // Ending every holder in the database is never meant.
        None if request.force => vec![settings.first_lock().to_owned()],
        None => Vec::new(),
    })
}

/// What a clear would do, if the account has the rights.
async fn rehearse(
    locker: &Locker,
    lock: Option<&Lock>,
    request: &Request<'_>,
) -> dblock::Result<Cleared> {
    let holders = match lock {
        Some(lock) => lock.status().await?,
        None => locker.status().await?,
    };
    let would_go = |holder: &Holder| match request.session {
        Some(id) => holder.goes_by(id),
        None => request.force || holder.state == State::Stale,
    };
    let (removed, remaining) = holders.into_iter().partition(would_go);
    Ok(outcome(removed, remaining))
}

fn outcome(removed: Vec<Holder>, remaining: Vec<Holder>) -> Cleared {
    let mut cleared = Cleared::default();
    cleared.removed = removed;
    cleared.remaining = remaining;
    cleared
}

fn of_removed(holder: &Holder, request: &Request<'_>) -> String {
    let (lock, may_be_alive) = (&holder.lock, holder.state != State::Stale);
    if request.dry_run && may_be_alive {
        let guarded = advice::clear_holder(lock, &holder.id());
        let what = if holder.session == Some(holder.id()) { "session" } else { "holder" };
        return format!(
            "Would clear lock {lock:?}, {holder}. To clear no other {what}, run {guarded}."
        );
    }
    if request.dry_run {
        return format!("Would clear lock {lock:?}, {holder}.");
    }
    if may_be_alive {
        tracing::warn!(
            "lock {lock:?} was not known to be dead; if its holder is alive, it works on until it notices"
        );
    }
    format!("Cleared lock {lock:?}, {holder}.")
}
