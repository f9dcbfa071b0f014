//! Removing stale rows and, when forced, live holders.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::search::{self, Gaps};
use crate::adapter::{Fault, FaultKind, Key, log};
use crate::model::holder::{Holder, Mode, State};
use crate::model::name::Name;
use crate::model::settings::Settings;
use crate::model::strategy::Strategy;
use crate::rows::holders;
use crate::rows::layout::{Expect, Row};
use crate::rows::orphans::{self, Orphans, Reach};
use crate::rows::rule::{Beats, Outcome, RowRule};
use crate::rows::stamp::Stamp;
use crate::rows::store::{self, Store};
use crate::session::bounded::BoundedSession;
use crate::session::home::LOCKS;

const TIME_TO_END: Duration = Duration::from_secs(10);
/// Up to this many are removed one by one.
const FEW_ROWS: usize = 4;
const POLL: Duration = Duration::from_millis(5);

/// What a clear did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cleared {
    /// The rows that were removed and the holders that were ended, as they stood before.
    pub removed: Vec<Holder>,
    /// The holders and rows that are there now.
    pub remaining: Vec<Holder>,
}

/// Whose lock is taken away although it is not known to be dead.
#[derive(PartialEq, Eq)]
pub(crate) enum Force {
    Nobody,
    Everyone,
    /// The holder that goes by this id. Nothing of any other is touched.
    Holder(String),
}

pub(crate) async fn clear(
    session: &mut BoundedSession,
    settings: Arc<Settings>,
    names: Option<&[Name]>,
    force: Force,
) -> Result<Cleared, Fault> {
    let mut gaps = Gaps::new(&settings, names).only_own();
    let mut stores = search::stores(session, &settings, names, &mut gaps).await?;
    let gap = match gaps.require_none() {
        Err(gap) if force != Force::Nobody => return Err(gap),
        outcome => outcome.err(),
    };
    if force == Force::Everyone {
        stores.retain(|store| store.foreign_schema(session).is_none());
    }
    let names = &search::names_in(&stores, names);
    let mut sweep = Sweep {
        rule: RowRule::new(settings.clone(), Beats::default()),
        stores,
        force: force != Force::Nobody,
        only: if let Force::Holder(id) = force { Some(id) } else { None },
        cleared: Cleared::default(),
        refusals: Vec::from_iter(gap),
    };
    let outcome = sweep.clear_all(session, names).await;
    let place = HashMap::<_, _>::from_iter(names.iter().map(Name::as_str).zip(0..));
    for holders in [&mut sweep.cleared.removed, &mut sweep.cleared.remaining] {
        holders.sort_by_key(|holder| place.get(&*holder.lock).copied());
    }
    let mut faults = outcome.err().into_iter().chain(sweep.refusals);
    let Some(fault) = faults.next() else { return Ok(sweep.cleared) };
    // The caller gets one error, and nothing else would tell of the rest.
    for holder in sweep.cleared.removed {
        log::warn(format!("cleared lock {:?}, {holder}", holder.lock));
    }
    faults.for_each(|other| log::warn(other.to_string()));
    Err(fault)
}

struct Sweep {
    rule: RowRule,
    stores: Vec<Store>,
    force: bool,
    only: Option<String>,
    cleared: Cleared,
    /// What the account may not do, at most one for each lock.
    refusals: Vec<Fault>,
}

impl Sweep {
    async fn clear_all(
        &mut self,
        session: &mut BoundedSession,
        names: &[Name],
    ) -> Result<(), Fault> {
        for name in self.clear_deserted(session, names).await? {
            let mut refusal = None;
            let outcome = self.clear_lock(session, name, &mut refusal).await;
            let outcome = set_refusal_aside(outcome, session, &mut refusal);
            self.refusals.extend(
                refusal.map(|fault| fault.context(format!("cannot finish clearing lock {name}"))),
            );
            outcome?;
        }
        Ok(())
    }

    /// Deals with many dead rows at once, and gives the locks that need a closer look.
    async fn clear_deserted<'a>(
        &mut self,
        session: &mut BoundedSession,
        names: &'a [Name],
    ) -> Result<Vec<&'a Name>, Fault> {
        let (mut unfinished, named): (Vec<_>, Vec<_>) =
            names.iter().partition(|n| n.is_changelog());
        let before = match self.remove_deserted(session, &named).await {
            Ok(Some(before)) => before,
            Err(fault) if fault.is_retryable() => return Err(fault),
            // Any other fault is met again for one lock, and is then told with its name.
            Ok(None) | Err(_) => return Ok(Vec::from_iter(names)),
        };
        let after = holders::of_locks(session, &named, &self.stores).await?;
        for ((name, before), after) in named.into_iter().zip(before).zip(after) {
            let is_removed = |old: &Holder| old.state == State::Stale && is_gone(old, &after);
            self.cleared.removed.extend(before.into_iter().filter(is_removed));
            let is_live = |holder: &Holder| holder.state == State::Held;
            if after.is_empty() || (!self.force && after.iter().all(is_live)) {
                self.cleared.remaining.extend(after);
            } else {
                unfinished.push(name);
            }
        }
        Ok(unfinished)
    }

    /// Gives each lock's holders as they were before, or `None` if there are too few rows to bother.
    async fn remove_deserted(
        &mut self,
        session: &mut BoundedSession,
        names: &[&Name],
    ) -> Result<Option<Vec<Vec<Holder>>>, Fault> {
        if self.only.is_some() || !session.works_in_bulk() {
            return Ok(None);
        }
        let mut rows = Vec::new();
        for (store, found) in self.stores.iter().zip(store::peek_all(session, &self.stores).await?)
        {
            if store.has_slots() && store.table == session.own_table(LOCKS) {
                rows.extend(found.into_iter().map(|row| (store.clone(), row)));
            }
        }
        if rows.len() <= FEW_ROWS {
            return Ok(None);
        }
        let before = holders::of_locks(session, names, &self.stores).await?;
        match self.rule.remove_deserted(session, &rows).await {
            Err(fault) if fault.is_retryable() => Err(fault),
            _ => Ok(Some(before)),
        }
    }

    async fn clear_lock(
        &mut self,
        session: &mut BoundedSession,
        name: &Name,
        refusal: &mut Option<Fault>,
    ) -> Result<(), Fault> {
        let stores = Vec::from_iter(self.stores.iter().filter(|it| it.name == *name).cloned());
        let mut before = holders::of_lock(session, name, &stores).await?;
        let mut rows = store::peek_all(session, &stores).await?;
        if let Some(id) = &self.only {
            before.retain(|holder| holder.goes_by(id));
            for rows in &mut rows {
                rows.retain(|row| holders::describe(name, row).goes_by(id));
            }
        }
        if self.force {
            *refusal = end_holders(session, name, &rows.concat(), &before).await?;
        }
        // A holder that could not be ended keeps its row.
        let force_rows = self.force && refusal.is_none();
        let may_be_dead = |old: &Holder| self.force || old.state == State::Stale;
        let has_dead_reader = before.iter().any(|old| old.mode == Mode::Shared && may_be_dead(old));
        for (store, rows) in stores.iter().zip(&rows) {
            for row in rows {
                let tag = row.stamp().map(|stamp| stamp.run.tag());
                let was_held = before.iter().any(|old| old.tag == tag && old.state == State::Held);
                let removed =
                    remove(session, &mut self.rule, store, row, force_rows, was_held).await;
                set_refusal_aside(removed, session, refusal)?;
            }
            if has_dead_reader {
                let left = self.rule.remove_dead_readers(session, store, rows).await;
                let removed = left.and_then(|reason| reason.map_or(Ok(()), Err));
                set_refusal_aside(removed, session, refusal)?;
            }
        }

        let after = holders::of_lock(session, name, &stores).await?;
        // Unforced, a live holder that is gone has left by itself.
        self.cleared.removed.extend(
            before
                .into_iter()
                .filter(|old| is_gone(old, &after) && (self.force || old.state != State::Held)),
        );
        self.cleared.remaining.extend(after);
        Ok(())
    }
}

/// An ended holder's row stays until its successor has replaced it.
fn is_gone(old: &Holder, after: &[Holder]) -> bool {
    !after.iter().any(|new| {
        (&new.tag, new.session_id(), &new.owner) == (&old.tag, old.session_id(), &old.owner)
            && (old.state, new.state) != (State::Held, State::Stale)
    })
}

/// What the account may not do to one holder is no reason to leave the others.
fn set_refusal_aside(
    outcome: Result<(), Fault>,
    session: &BoundedSession,
    refusal: &mut Option<Fault>,
) -> Result<(), Fault> {
    match outcome {
        Err(fault) if fault.kind == FaultKind::Denied && !session.in_doubt() => {
            refusal.get_or_insert(fault);
            Ok(())
        }
        outcome => outcome,
    }
}

/// Ends the sessions seen in `before`, and no waiter that has taken their place since. Gives the
/// server's refusal, if the account may not end one of them.
async fn end_holders(
    session: &mut BoundedSession,
    name: &Name,
    rows: &[Row],
    before: &[Holder],
) -> Result<Option<Fault>, Fault> {
    let may_be_there =
        |holder: &&Holder| holder.strategy == Strategy::Session && holder.state != State::Stale;
    let targets = before.iter().filter(may_be_there).collect::<Vec<_>>();
    let Some(first) = targets.first() else { return Ok(None) };
    if !session.server().capabilities.end_sessions {
        let message = format!(
            "{} cannot end another's session, and lock {name} is {first}",
            session.server().product
        );
        return Err(Fault::new(FaultKind::Unsupported, message)
            .with_remedy("stop that process; its lock goes with it"));
    }
    let mut keys: Vec<Key> =
        rows.iter().filter_map(|row| holders::key_named_by(session, name, row)).collect();
    keys.extend(session.keys_of(name));
    keys.dedup();
    let (deadline, mut asked) = (Instant::now() + TIME_TO_END, Vec::new());
    let (mut refusal, mut spared) = (None, Vec::new());
    for key in keys {
        loop {
            let mut peers = session.holders(&key).await?.sessions;
            peers.retain(|peer| targets.iter().any(|target| peer.may_be(target)));
            peers.retain(|peer| !spared.contains(peer));
            if peers.is_empty() {
                break;
            }
            if Instant::now() > deadline {
                return Err(Fault::new(
                    FaultKind::Contended,
                    format!("the holder of lock {name} has not ended yet"),
                ));
            }
            for peer in peers {
                if asked.contains(&peer) {
                    continue;
                }
                let ended = session.end_session(&peer).await;
                if ended.is_ok() {
                    asked.push(peer);
                } else {
                    spared.push(peer);
                }
                set_refusal_aside(ended, session, &mut refusal)?;
            }
            sleep(POLL).await;
        }
    }
    Ok(refusal)
}

async fn remove(
    session: &mut BoundedSession,
    rule: &mut RowRule,
    store: &Store,
    row: &Row,
    force: bool,
    was_held: bool,
) -> Result<(), Fault> {
    let stamp = row.stamp();
    let orphans = match rule.remove_if_dead(session, store, row).await? {
        Outcome::Removed | Outcome::Changed => return Ok(()),
        Outcome::Orphans(reason) if !force => return Err(reason),
        Outcome::Orphans(reason) => Orphans::Left(reason),
        Outcome::Live | Outcome::Foreign if !force => return Ok(()),
        // Whoever forces out a live holder has not yet seen what it leaves running.
        Outcome::Doubt(_) if !force || was_held => return Ok(()),
        // A successor has the key and will replace the row, or readers still share it.
        Outcome::Live if stamp.as_ref().is_some_and(Stamp::is_report) => return Ok(()),
        Outcome::Live | Outcome::Foreign | Outcome::Doubt(_) => match &stamp {
            Some(stamp) => orphans::end(session, stamp, Reach::ThisDatabase).await?,
            None => Orphans::Gone(Vec::new()),
        },
    };
    if let (Orphans::Left(reason), Some(stamp)) = (orphans, &stamp) {
        if session.tagged_sessions(&stamp.run.tag()).await.is_ok() {
            return Err(reason);
        }
        // Where the account may not even look for the run's sessions, the operator's word is all there is.
        log::warn(reason.to_string());
    }
    let expect = stamp.as_ref().map_or(Expect::Text(row.text.as_deref()), Expect::Stamp);
    store.vacate(session, &row.slot, expect).await.map(drop)
}
