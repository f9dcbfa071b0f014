//! Where holders connect from, and what their work's sessions are running.

use std::collections::{BTreeSet, HashMap};

use super::literals;
use crate::adapter::Fault;
use crate::model::holder::{Activity, Holder, State};
use crate::model::notes::Route;
use crate::rows::orphans;
use crate::session::bounded::BoundedSession;

const SESSIONS_PER_QUERY: usize = 500;

pub(super) async fn add(session: &mut BoundedSession, holders: &mut [Holder]) -> Result<(), Fault> {
    let tagged = match sessions_of_work(session, holders).await {
        Err(fault) if fault.is_retryable() => return Err(fault),
        tagged => tagged.unwrap_or_default(),
    };
    for holder in holders.iter_mut() {
        let ids = holder.tag.as_ref().and_then(|tag| tagged.get(tag)).into_iter().flatten();
        holder.tagged_sessions = ids.map(|id| Activity::new(id.clone(), None, None)).collect();
    }
    // The session id in a dead holder's row may be another's by now.
    let live_session =
        |holder: &Holder| holder.session.clone().filter(|_| holder.state == State::Held);
    let ids = holders.iter().filter_map(live_session).chain(tagged.into_values().flatten());
    let seen = look_at(session, ids.collect()).await?;
    for holder in holders {
        for activity in &mut holder.tagged_sessions {
            if let Some((found, _)) = seen.get(&activity.session) {
                *activity = found.clone();
            }
        }
        let own = live_session(holder).and_then(|id| seen.get(&id));
        let first = own.map(|(activity, _)| activity).or(holder.tagged_sessions.first());
        holder.address = first.and_then(|it| it.address.clone());
        holder.account = own.and_then(|(_, account)| account.clone());
    }
    Ok(())
}

/// For each run's tag, the ids of the sessions that are known to be its work's.
async fn sessions_of_work(
    session: &mut BoundedSession,
    holders: &[Holder],
) -> Result<HashMap<String, BTreeSet<String>>, Fault> {
    let mut found = HashMap::<_, BTreeSet<_>>::new();
    let pooled = session.server().pooled;
    let is_pooled =
        move |it: &Holder| it.notes.as_ref().map_or(pooled, |it| it.route == Route::POOLED);
    let by_tag = holders.iter().filter(|it| !is_pooled(it));
    let tags = Vec::from_iter(BTreeSet::from_iter(by_tag.filter_map(|it| it.tag.clone())));
    if !session.server().capabilities.end_sessions {
        return Ok(found);
    }
    let tagged = if tags.is_empty() { Vec::new() } else { session.tagged_sessions(&tags).await? };
    for (tag, peers) in tags.into_iter().zip(tagged) {
        found.entry(tag).or_default().extend(orphans::ids_of(peers));
    }
    let noted = holders.iter().filter_map(|it| it.tag.as_ref().zip(it.notes.as_ref()));
    let noted = Vec::from_iter(noted.filter(|(_, notes)| notes.seen().is_some()));
    if !noted.is_empty()
        && let Some(origin) = session.origin().await?
    {
        let census = session.census().await?;
        for (tag, notes) in noted.into_iter().filter(|(_, notes)| origin.is_life_of(notes)) {
            let ids = orphans::noted(notes, &census).into_iter().map(|it| it.id.clone());
            found.entry(tag.clone()).or_default().extend(ids);
        }
    }
    Ok(found)
}

/// Each session's activity and account.
async fn look_at(
    session: &mut BoundedSession,
    ids: BTreeSet<String>,
) -> Result<HashMap<String, (Activity, Option<String>)>, Fault> {
    let mut seen = HashMap::new();
    for ids in Vec::from_iter(ids.iter().map(String::as_str)).chunks(SESSIONS_PER_QUERY) {
        let Some(queries) = &session.dialect.sessions else { break };
        for row in session.query(&(queries.activity)(ids)).await? {
            if let Ok([Some(id), address, statement, account]) = <[_; 4]>::try_from(row) {
                let start =
                    statement.map(|text| literals::hidden(&text, &session.dialect.quote("")));
                seen.insert(id.clone(), (Activity::new(id, address, start), account));
            }
        }
    }
    Ok(seen)
}
