//! Who holds one lock, from its rows and its native keys. Nothing here takes a lock or writes a row.

use std::collections::HashMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::layout::Row;
use super::stamp::{Stamp, Writer};
use super::store::Store;
use crate::adapter::{Fault, Holders, Key, log};
use crate::model::holder::{Holder, Mode, State};
use crate::model::name::Name;
use crate::model::strategy::Strategy;
use crate::session::bounded::BoundedSession;

/// The last second of the year 9999, which is as far as RFC 3339 goes.
const LATEST_TIME: Duration = Duration::from_secs(253_402_300_799);

pub(crate) async fn of_lock(
    session: &mut BoundedSession,
    name: &Name,
    reads_rows: bool,
) -> Result<Vec<Holder>, Fault> {
    let store = Store::of(session, name);
    let rows = if reads_rows { store.peek(session).await? } else { Vec::new() };
    let (own_keys, mut natives) = (session.spellings_of_key(name), HashMap::new());
    for key in &own_keys {
        natives.insert(key.clone(), native_holders(session, key).await?);
    }
    let mut entries = Vec::new();
    for row in rows {
        let mut holder = describe(name, &row);
        if let Some(key) = key_named_by(session, name, &row) {
            if !natives.contains_key(&key) {
                natives.insert(key.clone(), native_holders(session, &key).await?);
            }
            if let Some(Some(native)) = natives.get(&key) {
                let is_there = native
                    .sessions
                    .iter()
                    .any(|peer| peer.id.is_none() || peer.id == holder.session);
                holder.state = if is_there { State::Held } else { State::Stale };
                holder.waiters = native.waiters;
            }
        }
        entries.push((holder, row));
    }
    if entries.iter().any(|(holder, _)| holder.state == State::Stale) {
        // A holder that released between the two looks has left nothing behind.
        let rows_now = store.read(session).await?;
        entries.retain(|(holder, row)| holder.state != State::Stale || rows_now.contains(row));
    }
    let mut holders = entries.into_iter().map(|(holder, _)| holder).collect::<Vec<_>>();
    for native in own_keys.iter().filter_map(|key| natives.remove(key).flatten()) {
        add_rowless(&mut holders, name, native);
    }
    Ok(holders)
}

fn add_rowless(holders: &mut Vec<Holder>, name: &Name, native: Holders) {
    for peer in native.sessions {
        let reports_it = |holder: &Holder| {
            holder.state == State::Held && (peer.id.is_none() || holder.session == peer.id)
        };
        if !holders.iter().any(reports_it) {
            let mode = if peer.shared { Mode::Shared } else { Mode::Exclusive };
            let (state, strategy) = (State::Held, Strategy::Session);
            holders.push(Holder {
                state,
                strategy,
                mode,
                session: peer.id,
                waiters: native.waiters,
                ..unknown(name)
            });
        }
    }
}

/// The native key of a `session` row, where it can be told.
pub(crate) fn key_named_by(session: &BoundedSession, name: &Name, row: &Row) -> Option<Key> {
    let Writer::Session { key, .. } = row.stamp()?.writer else { return None };
    key.resolve(session.key(name, 1))
}

/// `None` where the server will not say.
async fn native_holders(session: &mut BoundedSession, key: &Key) -> Result<Option<Holders>, Fault> {
    match session.holders(key).await {
        Err(fault) if !fault.is_passing() => {
            log::info(format!("cannot see who holds the native lock: {fault}"));
            Ok(None)
        }
        holders => holders.map(Some),
    }
}

/// What a row says of itself.
pub(crate) fn describe(name: &Name, row: &Row) -> Holder {
    let Some((owner, stamp)) = row.text.as_deref().and_then(Stamp::parse) else {
        return Holder { owner: row.text.clone(), ..unknown(name) };
    };
    let holder = Holder {
        owner: Some(owner.to_owned()),
        pid: Some(stamp.pid),
        since: time_at(Duration::from_secs(stamp.since)),
        expires: row.expires.map(Duration::from_millis).and_then(time_at),
        tag: Some(stamp.run.tag()),
        ..unknown(name)
    };
    match stamp.writer {
        Writer::Session { mode, session: id, .. } => {
            Holder { mode, session: Some(id), strategy: Strategy::Session, ..holder }
        }
        Writer::Lease => Holder {
            strategy: Strategy::Lease,
            state: if row.has_expired { State::Stale } else { State::Held },
            ..holder
        },
        Writer::Table | Writer::Heartbeat { .. } => holder,
    }
}

fn time_at(since_epoch: Duration) -> Option<SystemTime> {
    (since_epoch <= LATEST_TIME).then(|| UNIX_EPOCH + since_epoch)
}

fn unknown(name: &Name) -> Holder {
    Holder {
        lock: name.as_str().to_owned(),
        state: State::Unverified,
        mode: Mode::Exclusive,
        strategy: Strategy::Table,
        owner: None,
        pid: None,
        since: None,
        expires: None,
        session: None,
        tag: None,
        waiters: None,
    }
}
