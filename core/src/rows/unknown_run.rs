//! With no table, no row says how the last run ended: it may have been the first, or have dropped the
//! table. So what is running may be its, unless a live holder is there to account for that.

use tokio::time::Instant;

use super::holders;
use super::orphans::Reach;
use super::own::OwnRow;
use super::sql::or_if;
use super::stamp::Stamp;
use super::suspects::{self, Among};
use crate::adapter::{Fault, FaultKind};
use crate::model::notes::Notes;
use crate::session::bounded::BoundedSession;

/// Stands in for the row that a killed run could not write, or dropped.
#[derive(Default)]
pub(super) struct UnknownRun(Option<Stamp>);

impl UnknownRun {
    /// Gives the reason to wait. This comes before the table is made, or a claimant that gave up
    /// would hide it from the next.
    pub async fn look(
        &mut self,
        session: &mut BoundedSession,
        wanted: &OwnRow,
        may_lack_table: bool,
    ) -> Result<Option<Fault>, Fault> {
        if self.0.is_none()
            && may_lack_table
            && !session.leftovers().await?.is_empty()
            && !or_if(FaultKind::Denied, session.has_table(&wanted.store.table).await, true)?
            && holders::present(session).await?.is_none_or(|live| live.sessions.is_empty())
        {
            let notes = wanted.stamp.notes.clone().map(|notes| Notes { since: 0, ..notes });
            self.0 = Some(Stamp { notes, ..wanted.stamp.clone() });
        }
        let Some(stamp) = &mut self.0 else { return Ok(None) };
        suspects::look(session, stamp, Reach::ThisDatabase, Among::Leftovers, Instant::now()).await
    }
}
