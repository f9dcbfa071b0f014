//! What has kept a claimant out, who that is, and what can be done about it.

use super::holders;
use super::store::Store;
use crate::adapter::Fault;
use crate::model::config::Config;
use crate::model::holder::{Holder, State};
use crate::model::name::Name;
use crate::model::plan::Plan;
use crate::model::remedy::{Remedy, RemedyPart};
use crate::model::strategy::Strategy;
use crate::session::bounded::BoundedSession;
use crate::session::home::Subject;

#[derive(Clone)]
pub(crate) struct Blocked {
    /// Which of the plan's names.
    pub index: usize,
    /// `None` when it is the native key that is busy.
    pub row: Option<Obstacle>,
}

#[derive(Clone)]
pub(crate) enum Obstacle {
    Live,
    Foreign,
    /// The sessions of a dead run.
    Orphans(Fault),
    /// The same, where waiting is all that can be done.
    Doubt(Fault),
    /// A row in one of [`Store::others`].
    Elsewhere(Box<Holder>),
}

impl Blocked {
    pub fn by_live_row(index: usize) -> Self {
        Self { index, row: Some(Obstacle::Live) }
    }

    pub async fn holders(
        &self,
        session: &mut BoundedSession,
        plan: &Plan,
        reads_rows: bool,
    ) -> Result<Vec<Holder>, Fault> {
        if let Some(Obstacle::Elsewhere(holder)) = &self.row {
            return Ok(vec![Holder::clone(holder)]);
        }
        // While the key is held, the work is under way.
        session.only_glances = self.row.is_none();
        let holders = find_holders(session, plan, self.index, reads_rows).await;
        session.only_glances = false;
        holders
    }

    pub fn remedy(&self, name: &Name, holders: &[Holder], config: &Config) -> Remedy {
        let (lock, status) =
            (name.as_str().to_owned(), RemedyPart::Status(name.as_str().to_owned()));
        // By the time that someone acts on this, the lock may have a healthy successor.
        let is_over = |it: &&Holder| it.state == State::Stale;
        let clear = match (holders, &self.row) {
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
        let has_heartbeat = holders.iter().any(|holder| holder.strategy == Strategy::Table);
        match &self.row {
            Some(Obstacle::Foreign) => {
                let cannot_tell = "dblock cannot tell whether the row's writer is alive";
                let remedy = Remedy::new(cannot_tell)
                    .text(". If it is dead, remove the row with ")
                    .part(clear);
                if config.strategy == Strategy::Session {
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
                holder.schema.as_deref().unwrap_or_default()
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
        }
    }
}

async fn find_holders(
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
