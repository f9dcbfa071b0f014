//! Finds out who is in a waiter's way, for its observer and for its last error.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::deadline::{OVERTIME, Refusal};
use super::queue::{LOOK_INTERVAL, Queue};
use crate::adapter::{Fault, log};
use crate::model::holder::{Holder, State};
use crate::model::plan::Plan;
use crate::model::remedy::{Remedy, RemedyPart};
use crate::model::strategy::Strategy as Setting;
use crate::rows::claim::Obstacle;
use crate::rows::holders;
use crate::rows::store::Store;
use crate::session::bounded::BoundedSession;
use crate::session::home::Subject;
use crate::strategy::contract::{Acquisition, Blocked, Strategy};

pub(super) struct Lookout {
    pub observer: Option<watch::Sender<Vec<Holder>>>,
    /// The tasks in it have no session to look with.
    queue: Arc<Queue>,
    last_look: Option<Instant>,
    last_seen: Vec<Holder>,
    may_read_rows: bool,
}

impl Lookout {
    pub fn new(
        observer: Option<watch::Sender<Vec<Holder>>>,
        queue: Arc<Queue>,
        may_read_rows: bool,
    ) -> Self {
        Self { observer, queue, last_look: None, last_seen: Vec::new(), may_read_rows }
    }

    pub async fn tell_observers(&mut self, acquisition: &mut Acquisition, blocked: &Blocked) {
        if self.last_look.is_none() {
            log::debug(format!("lock {} is busy; waiting", acquisition.plan.names[blocked.index]));
        }
        let is_due = self.last_look.is_none_or(|last| last.elapsed() >= LOOK_INTERVAL);
        if is_due {
            self.last_look = Some(Instant::now());
        }
        let observer = self.observer.clone().filter(|_| is_due);
        if observer.is_none() && !self.queue.wants_sighting() {
            return;
        }
        self.last_seen = self.look(acquisition, blocked).await;
        self.queue.note_sighting(self.last_seen.clone());
        if let Some(observer) = observer {
            observer.send_replace(self.last_seen.clone());
        }
    }

    async fn look(&mut self, acquisition: &mut Acquisition, blocked: &Blocked) -> Vec<Holder> {
        if let Some(Obstacle::Elsewhere(holder)) = &blocked.row {
            return vec![Holder::clone(holder)];
        }
        let (plan, until) = (&acquisition.plan, Instant::now() + OVERTIME);
        let Ok(session) = acquisition.loan.current() else { return self.last_seen.clone() };
        loop {
            session.only_glances = blocked.row.is_none();
            let look = holders_of(session, plan, blocked.index, self.may_read_rows);
            let found = timeout_at(until, look).await;
            session.only_glances = false;
            match found {
                Ok(Ok(holders)) => return holders,
                // Asked again each second, a refused query would fill the server's log.
                Ok(Err(fault)) if self.may_read_rows && !fault.is_retryable() => {
                    self.may_read_rows = false
                }
                _ => return Vec::new(),
            }
        }
    }

    /// For the error of a wait that has run out.
    pub async fn refusal(
        &mut self,
        acquisition: &mut Acquisition,
        strategy: &dyn Strategy,
        blocked: Blocked,
    ) -> Refusal {
        let holders = self.look(acquisition, &blocked).await;
        let name = &acquisition.plan.names[blocked.index];
        let (lock, status) =
            (name.as_str().to_owned(), RemedyPart::Status(name.as_str().to_owned()));
        // By the time that someone acts on this, the lock may have a healthy successor.
        let is_over = |it: &&Holder| it.state == State::Stale;
        let clear = match (holders.as_slice(), &blocked.row) {
            ([only], _) => RemedyPart::ForceClearHolder(lock, only.id()),
            // The others may be healthy readers, or have other slots.
            (_, Some(Obstacle::Doubt(_) | Obstacle::Orphans(_))) => {
                match holders.iter().find(is_over) {
                    Some(dead) => RemedyPart::ForceClearHolder(lock, dead.id()),
                    None => status.clone(),
                }
            }
            _ => RemedyPart::ForceClear(lock),
        };
        let has_heartbeat = holders.iter().any(|holder| holder.strategy == Setting::Table);
        let remedy = match blocked.row {
            Some(Obstacle::Foreign) => {
                let cannot_tell = "dblock cannot tell whether the row's writer is alive";
                let remedy = Remedy::new(cannot_tell)
                    .text(". If it is dead, remove the row with ")
                    .part(clear);
                if strategy.rests_on_native_lock() {
                    remedy
                        .text("; if nothing relies on the table lock any more, set ")
                        .setting("ignore-table-lock")
                } else {
                    remedy
                }
            }
            Some(Obstacle::Orphans(reason)) => {
                Remedy::new(format!("{reason}. Once they have ended, "))
                    .part(clear)
                    .text(" removes the row")
            }
            Some(Obstacle::Doubt(reason)) if !holders.iter().any(|it| is_over(&it)) => {
                Remedy::new(format!("{reason}. Wait longer with ")).setting("wait")
            }
            Some(Obstacle::Doubt(reason)) => Remedy::new(format!("{reason}. Wait longer with "))
                .setting("wait")
                .text(", or, if nothing of that run is at work, go on with ")
                .part(clear),
            Some(Obstacle::Elsewhere(holder)) => Remedy::new(format!(
                "the row is in schema {:?}, which earlier runs may have used. If its writer is dead, ",
                holder.schema.unwrap_or_default()
            ))
            .part(clear)
            .text(" removes it; if it is another lock's, give this lock's own schema as ")
            .setting("schema"),
            Some(Obstacle::Live) if has_heartbeat => {
                Remedy::new("a dead holder's row is taken over only by a ")
                    .setting("wait")
                    .text(" that is longer than the heartbeat timeout. Look with ")
                    .part(status)
                    .text("; if the holder is dead, ")
                    .part(clear)
                    .text(" removes its row at once")
            }
            Some(Obstacle::Live) | None => Remedy::new("wait longer with ")
                .setting("wait")
                .text(", or see what the holder is doing with ")
                .part(status),
        };
        let refusal = Refusal { label: format!("lock {name}"), holders, remedy };
        self.queue.note_refusal(refusal.clone());
        refusal
    }
}

async fn holders_of(
    session: &mut BoundedSession,
    plan: &Plan,
    index: usize,
    reads_rows: bool,
) -> Result<Vec<Holder>, Fault> {
    let (name, mut stores) = (&plan.names[index], Vec::new());
    if reads_rows {
        session.find_home(Subject::of(plan)).await?;
        stores.push(Store::of(session, name));
    }
    let holders = holders::of_lock(session, name, &stores).await?;
    let others = if reads_rows { Store::others(session, name) } else { Vec::new() };
    if others.is_empty() || holders.iter().all(|holder| holder.owner.is_some()) {
        return Ok(holders);
    }
    // A holder with no row here may have one from before a move.
    let found = holders::of_lock(session, name, &others).await.unwrap_or_default();
    let with_row = |holder: Holder| {
        let is_it = |it: &&Holder| it.state == State::Held && it.session == holder.session;
        found.iter().find(is_it).filter(|_| holder.owner.is_none()).cloned().unwrap_or(holder)
    };
    Ok(holders.into_iter().map(with_row).collect())
}
