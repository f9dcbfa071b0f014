//! The journal, as people read it. Nothing here takes a lock or writes a row.

use crate::adapter::{Fault, FaultKind};
use crate::model::holder::{Holder, State};
use crate::model::name::Name;
use crate::model::run::{Outcome, Run};
use crate::rows::holders;
use crate::rows::page::Page;
use crate::rows::runs::{self, Entry};
use crate::session::bounded::BoundedSession;

/// The runs of these locks, or of all, newest first.
pub(crate) async fn newest(
    session: &mut BoundedSession,
    names: Option<&[Name]>,
    limit: usize,
) -> Result<Vec<Run>, Fault> {
    let Some(table) = runs::find(session).await?.filter(|_| limit > 0) else {
        return Ok(Vec::new());
    };
    let mut found = Vec::new();
    for entry in runs::newest(session, &table, names, limit).await? {
        let Some(name) = lock_if_left(session, &entry).await? else {
            found.push(entry.run);
            continue;
        };
        // It may have ended between the two looks.
        let again = Page::of(session, table.clone(), &name).entry(session, entry.number).await?;
        if let Some(Entry { mut run, .. }) = again.filter(|it| it.run.tag == entry.run.tag) {
            if run.outcome == Outcome::Running {
                run.outcome = Outcome::Died;
            }
            found.push(run);
        }
    }
    Ok(found)
}

/// The lock of an entry that has no end, if its run is known not to hold it.
async fn lock_if_left(session: &mut BoundedSession, entry: &Entry) -> Result<Option<Name>, Fault> {
    if entry.run.outcome != Outcome::Running {
        return Ok(None);
    }
    let is_ours = |name: &Name| runs::lock_id(session, name) == entry.lock_id;
    let Some(name) = Name::new(&entry.run.lock).ok().filter(is_ours) else { return Ok(None) };
    let holders = match holders::of_lock(session, &name, true).await {
        Err(fault) if fault.kind == FaultKind::Denied && entry.session.is_none() => {
            return Ok(None);
        }
        Err(fault) if fault.kind == FaultKind::Denied => {
            holders::of_lock(session, &name, false).await?
        }
        holders => holders?,
    };
    Ok((!holders.iter().any(|holder| may_be_run(holder, entry))).then_some(name))
}

fn may_be_run(holder: &Holder, entry: &Entry) -> bool {
    match &holder.tag {
        _ if holder.state == State::Stale => false,
        Some(tag) => *tag == entry.run.tag,
        // A holder with no row is known by its session, where the account may see that.
        None if holder.state == State::Held && entry.session.is_some() => {
            holder.session.is_none() || holder.session == entry.session
        }
        None => false,
    }
}
