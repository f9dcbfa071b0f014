use std::time::SystemTime;

use dblock::{Holder, State};
use humantime::{format_duration, format_rfc3339_seconds};
use serde_json::{Value, json};

use crate::output::failure::Outcome;
use crate::output::text;
use crate::settings::Settings;

pub async fn status(settings: &Settings, as_json: bool) -> Outcome {
    let locker = settings.observer()?;
    let holders = match settings.locks.as_slice() {
        [] => locker.status().await,
        names => locker.all(names).status().await,
    };
    locker.close().await;
    let holders = holders.map_err(|error| settings.blame(&error))?;
    if as_json {
        text::print_json(&holders.iter().map(to_json).collect())?;
    } else if holders.is_empty() {
        text::print("No lock is held.")?;
    } else {
        let header = [
            "LOCK", "STATE", "MODE", "STRATEGY", "OWNER", "PID", "SESSION", "FOR", "EXPIRES",
            "WAITERS",
        ];
        text::print_table(header, holders.iter().map(to_row))?;
    }
    Ok(0)
}

fn timestamp(time: SystemTime) -> String {
    format_rfc3339_seconds(time).to_string()
}

fn to_json(holder: &Holder) -> Value {
    let mut fields = json!(holder);
    // Only the library has a use for it.
    fields.as_object_mut().and_then(|fields| fields.remove("tag"));
    fields
}

fn to_row(holder: &Holder) -> [String; 10] {
    fn cell(value: Option<impl ToString>) -> String {
        value.map_or_else(|| "-".to_owned(), |value| value.to_string())
    }
    [
        holder.lock.clone(),
        holder.state.to_string(),
        holder.mode.to_string(),
        holder.strategy.to_string(),
        cell(holder.owner.as_ref()),
        cell(holder.pid),
        cell(holder.session.as_ref()),
        cell(holder.age().filter(|_| holder.state != State::Stale).map(format_duration)),
        cell(holder.expires.map(timestamp)),
        cell(holder.waiters),
    ]
}
