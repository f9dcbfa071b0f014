use dblock::{Activity, Holder, Locker, State};
use humantime::format_rfc3339_seconds;
use serde_json::{Value, json};

use crate::output::failure::Outcome;
use crate::output::table::{Row, Table};
use crate::output::text::{self, printable, roughly, shortened};
use crate::settings::Settings;

const OTHERS_SHOWN: usize = 5;
const STATEMENT_COLUMNS: usize = 200;

#[rustfmt::skip]
const HEADER: [&str; 14] = [
    "LOCK", "SCHEMA", "STATE", "MODE", "STRATEGY", "OWNER", "ACCOUNT", "PID", "PROGRAM", "ADDRESS",
    "SESSION", "FOR", "EXPIRES", "WAITERS",
];

pub async fn status(settings: &Settings, as_json: bool) -> Outcome {
    let locker = settings.observer()?;
    let outcome = show(settings, &locker, as_json).await;
    locker.close().await;
    outcome
}

async fn show(settings: &Settings, locker: &Locker, as_json: bool) -> Outcome {
    let holders = match settings.locks.as_slice() {
        [] => locker.status().await,
        names => locker.all(names).status().await,
    };
    let holders = holders.map_err(|error| settings.blame(&error))?;
    if as_json {
        text::print_json(&holders.iter().map(to_json).collect::<Vec<_>>())?;
    } else if !holders.is_empty() {
        Table { header: HEADER, rows: holders.iter().map(to_row).collect() }.print()?;
    } else if settings.locks.is_empty() {
        text::print("No lock is held.")?;
    } else {
        text::print(&printable(&not_held(locker, &settings.locks).await))?;
    }
    Ok(0)
}

/// The name may be mistyped, so this gives the other locks too.
pub async fn not_held(locker: &Locker, names: &[String]) -> String {
    let mut line = match names {
        [name] => format!("Lock {name:?} is not held."),
        names => format!("None of the locks {} is held.", listed(names)),
    };
    let holders = locker.status().await.unwrap_or_default();
    let live = holders.into_iter().filter(|holder| holder.state != State::Stale);
    let mut others = live.map(|holder| holder.lock).collect::<Vec<_>>();
    others.retain(|other| !other.is_empty() && !names.contains(other));
    others.dedup();
    if !others.is_empty() {
        line += &format!(" Other locks that are held: {}.", listed(&others));
    }
    line
}

fn listed(names: &[String]) -> String {
    let shown = names.iter().take(OTHERS_SHOWN).map(|name| format!("{name:?}"));
    let shown = shown.collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(OTHERS_SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn to_json(holder: &Holder) -> Value {
    let mut fields = json!(holder);
    let age = holder.since.map(|since| since.elapsed().unwrap_or_default().as_secs());
    fields["age_seconds"] = json!(age);
    fields["id"] = json!(holder.id());
    // Only the library has a use for it.
    fields.as_object_mut().and_then(|fields| fields.remove("tag"));
    fields
}

fn to_row(holder: &Holder) -> Row<14> {
    // A foreign row's time has no zone.
    let about = if holder.tag.is_none() { "~" } else { "" };
    let age = holder.age().filter(|_| holder.state != State::Stale);
    let cells = [
        Some(if holder.lock.is_empty() { "(unknown)".to_owned() } else { holder.lock.clone() }),
        holder.schema.clone(),
        Some(holder.state.to_string()),
        Some(holder.mode.to_string()).filter(|_| !holder.lock.is_empty()),
        Some(holder.strategy.to_string()),
        holder.owner.clone(),
        holder.account.clone().filter(|_| holder.owner.is_none()),
        holder.pid.map(|pid| pid.to_string()),
        holder.program.clone(),
        holder.address.clone(),
        Some(holder.session.clone().unwrap_or_else(|| holder.id())),
        age.map(|age| format!("{about}{}", roughly(age))),
        holder.expires.map(|time| format_rfc3339_seconds(time).to_string()),
        holder.waiters.map(|count| count.to_string()),
    ];
    Row { cells, notes: holder.tagged_sessions.iter().map(describe).collect() }
}

fn describe(activity: &Activity) -> String {
    let Activity { session, address, statement, .. } = activity;
    let from = address.as_ref().map(|address| format!(" from {address}")).unwrap_or_default();
    let doing = match statement {
        Some(statement) => {
            let words = statement.split_whitespace().collect::<Vec<_>>().join(" ");
            format!("runs: {}", shortened(&printable(&words), STATEMENT_COLUMNS))
        }
        None if address.is_some() => "is idle".to_owned(),
        None => "is hidden from this account".to_owned(),
    };
    format!("its session {session}{from} {doing}")
}
