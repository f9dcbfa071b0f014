//! A semaphore's holders that have no row. Their lock's name leads only to the first slot's key.

use crate::adapter::{Fault, Key};
use crate::model::holder::{Holder, Mode};
use crate::model::name::Name;
use crate::model::plan::MAX_SLOTS;
use crate::rows::holders;
use crate::session::bounded::BoundedSession;

/// Each takes a look at a thousand keys. A longer list of names is a set, and no semaphore is in one.
const MOST_NAMES: usize = 10;

/// Adds them to `all`, which has the holders of each name, and gives the keys that they hold.
pub(super) async fn add_rowless(
    session: &mut BoundedSession,
    names: &[&Name],
    all: &mut [Vec<Holder>],
) -> Result<Vec<Key>, Fault> {
    let mut held = Vec::new();
    if names.len() > MOST_NAMES || names.iter().all(|name| name.is_changelog()) {
        return Ok(held);
    }
    let present = holders::present(session).await?.unwrap_or_default();
    if holders::not_among(session, &all.concat(), "", present).is_empty() {
        return Ok(held);
    }
    for (name, known) in names.iter().zip(all).filter(|(name, _)| !name.is_changelog()) {
        let keys = Vec::from_iter((2..=MAX_SLOTS).map(|slot| session.key(name, slot)));
        let in_use = match session.keys_in_use(&keys).await {
            Err(fault) if !fault.is_retryable() => return Ok(held),
            in_use => in_use?,
        };
        for (key, _) in keys.into_iter().zip(in_use).filter(|(_, is_in_use)| *is_in_use) {
            let native = session.holders(&key).await?;
            let rowless = holders::not_among(session, known, name.as_str(), native);
            known.extend(rowless.into_iter().map(|holder| Holder { mode: Mode::Slot, ..holder }));
            held.push(key);
        }
    }
    Ok(held)
}
