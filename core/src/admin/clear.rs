//! Removing stale rows and, when forced, live holders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::search::{self, Gaps};
use super::slots;
use crate::adapter::{Fault, FaultKind, Key, log};
use crate::model::holder::{Holder, State};
use crate::model::name::Name;
use crate::model::settings::Settings;
use crate::model::strategy::Strategy;
use crate::rows::holders;
use crate::rows::jar::Canaries;
use crate::rows::layout::{Expect, Row};
use crate::rows::orphans::{self, Orphans, Reach};
use crate::rows::rule::{Beats, Found, RowRule, Ruling};
use crate::rows::stamp::Stamp;
use crate::rows::store;
use crate::session::bounded::BoundedSession;

const TIME_TO_END: Duration = Duration::from_secs(10);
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
    let (names, stores) = (&Vec::from_iter(names)[..], &stores[..]);
    if force == Force::Nobody && names.iter().any(|name| name.is_changelog()) {
        Canaries::default().end_deserted(session).await?;
    }
    let mut before = holders::of_locks(session, names, stores).await?;
    let slot_keys = slots::add_rowless(session, names, &mut before).await?;
    let mut rows = store::peek_all(session, stores).await?;
    if let Force::Holder(id) = &force {
        before.iter_mut().for_each(|holders| holders.retain(|holder| holder.goes_by(id)));
        for (store, rows) in stores.iter().zip(&mut rows) {
            rows.retain(|row| holders::describe(&store.name, row).goes_by(id));
        }
    }
    let found =
        stores.iter().zip(&rows).flat_map(|(store, rows)| rows.iter().map(move |row| (store, row)));
    let is_forced = force != Force::Nobody;
    let mut sweep = Sweep {
        rule: RowRule::new(settings, Beats::default()),
        is_forced,
        slot_keys,
        before: names.iter().copied().zip(&before).collect(),
        refusals: BTreeMap::new(),
    };
    let outcome = sweep.run(session, &Vec::from_iter(found)).await;
    let refusals = sweep.refusals.into_iter();
    let refusals =
        refusals.map(|(name, fault)| fault.context(format!("cannot finish clearing lock {name}")));
    let mut faults = outcome.err().into_iter().chain(gap).chain(Vec::from_iter(refusals));

    let after = async {
        let mut after = holders::of_locks(session, names, stores).await?;
        slots::add_rowless(session, names, &mut after).await.map(|_| after)
    };
    let after = after.await;
    let mut cleared = Cleared::default();
    for (before, after) in
        before.into_iter().zip(after.map_err(|fault| faults.next().unwrap_or(fault))?)
    {
        // Unforced, a live holder that is gone has left by itself.
        let is_removed =
            |old: &Holder| is_gone(old, &after) && (is_forced || old.state != State::Held);
        cleared.removed.extend(before.into_iter().filter(is_removed));
        cleared.remaining.extend(after);
    }
    let Some(fault) = faults.next() else { return Ok(cleared) };
    // The caller gets one error, and nothing else would tell of the rest.
    for holder in cleared.removed {
        log::warn(format!("cleared lock {:?}, {holder}", holder.lock));
    }
    faults.for_each(|other| log::warn(other.to_string()));
    Err(fault)
}

struct Sweep<'a> {
    rule: RowRule,
    is_forced: bool,
    /// Those that no row may name.
    slot_keys: Vec<Key>,
    before: BTreeMap<&'a Name, &'a Vec<Holder>>,
    /// What the account may not do. That is no reason to leave the other locks.
    refusals: BTreeMap<Name, Fault>,
}

impl Sweep<'_> {
    async fn run(&mut self, session: &mut BoundedSession, rows: &[Found<'_>]) -> Result<(), Fault> {
        for (&name, before) in self.before.iter().filter(|_| self.is_forced) {
            let own = rows.iter().filter(|(store, _)| store.name == *name).map(|(_, row)| *row);
            let refusal =
                end_holders(session, name, &Vec::from_iter(own), &self.slot_keys, before).await?;
            self.refusals.extend(refusal.map(|fault| (name.clone(), fault)));
        }
        // A holder that could not be ended keeps its row.
        let spared = BTreeSet::from_iter(self.refusals.keys().cloned());
        for (&found, ruling) in rows.iter().zip(self.rule.remove_dead(session, rows).await?) {
            let name = &found.0.name;
            let is_forced = self.is_forced && !spared.contains(name);
            match self.follow(session, found, ruling, is_forced).await {
                Err(fault) if fault.kind == FaultKind::Denied && !session.in_doubt() => {
                    self.refusals.entry(name.clone()).or_insert(fault);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Does what the row rule has not, if that is forced.
    async fn follow(
        &mut self,
        session: &mut BoundedSession,
        (store, row): Found<'_>,
        ruling: Ruling,
        is_forced: bool,
    ) -> Result<(), Fault> {
        let stamp = row.stamp();
        let tag = stamp.as_ref().map(|stamp| stamp.run.tag());
        let is_it = |old: &Holder| old.tag == tag && old.state == State::Held;
        let was_held = self.before.get(&store.name).is_some_and(|all| all.iter().any(is_it));
        let orphans = match ruling {
            Ruling::Removed | Ruling::Changed => return Ok(()),
            Ruling::Refused(refusal) => return Err(refusal),
            Ruling::Orphans(reason) if !is_forced => return Err(reason),
            Ruling::Orphans(reason) => Orphans::Left(reason),
            Ruling::Live | Ruling::Foreign if !is_forced => return Ok(()),
            // Whoever forces out a live holder has not yet seen what it leaves running.
            Ruling::Doubt(reason) if !is_forced || was_held => {
                self.rule.tell_of_doubt(&store.name, &reason);
                return Ok(());
            }
            // A successor has the key and will replace the row, or readers still share it.
            Ruling::Live if stamp.as_ref().is_some_and(Stamp::is_report) => return Ok(()),
            Ruling::Live | Ruling::Foreign | Ruling::Doubt(_) => match &stamp {
                Some(stamp) => orphans::end(session, stamp, Reach::ThisDatabase).await?,
                None => Orphans::Gone(Vec::new()),
            },
        };
        if let Orphans::Left(reason) = orphans {
            if session.tagged_sessions(tag.as_slice()).await.is_ok() {
                return Err(reason);
            }
            // Where the account may not even look for the run's sessions, the operator's word is all there is.
            log::warn(reason.to_string());
        }
        let expect = stamp.as_ref().map_or(Expect::Text(row.text.as_deref()), Expect::Stamp);
        store::vacate(session, &[(store, &row.slot, expect)]).await.map(drop)
    }
}

/// An ended holder's row stays until its successor has replaced it.
fn is_gone(old: &Holder, after: &[Holder]) -> bool {
    !after.iter().any(|new| {
        (&new.tag, new.session_id(), &new.owner) == (&old.tag, old.session_id(), &old.owner)
            && (old.state, new.state) != (State::Held, State::Stale)
    })
}

/// Ends the sessions seen in `before`, and no waiter that has taken their place since. Gives the
/// server's refusal, if the account may not end one of them.
async fn end_holders(
    session: &mut BoundedSession,
    name: &Name,
    rows: &[&Row],
    slot_keys: &[Key],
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
    keys.extend_from_slice(slot_keys);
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
                match session.end_session(&peer).await {
                    Ok(()) => asked.push(peer),
                    // What the account may not do to one holder is no reason to leave the others.
                    Err(fault) if fault.kind == FaultKind::Denied && !session.in_doubt() => {
                        refusal.get_or_insert(fault);
                        spared.push(peer);
                    }
                    Err(fault) => return Err(fault),
                }
            }
            sleep(POLL).await;
        }
    }
    Ok(refusal)
}
