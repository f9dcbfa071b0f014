//! A run's entry in the journal: written once it has the lock, and ended before it lets go.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::entry::OwnEntry;
use super::recorder::{Closing, Recorder, Start};
use super::skip::SkipRule;
use crate::adapter::{Fault, FaultKind, log};
use crate::engine::handle::{Handle, LastWrite};
use crate::engine::holding::Holding;
use crate::engine::tenure::Tenure;
use crate::engine::wait_state::WaitState;
use crate::model::plan::Plan;
use crate::rows::creation::must_wait;
use crate::session::bounded::BoundedSession;
use crate::session::pool::Pool;
use crate::session::visit::{self, visit};

const RISK: &str = "the journal may lack the run's end, and then counts the run as died";

#[derive(Clone)]
pub(crate) struct Journal {
    rule: SkipRule,
    /// From before it is sent, and so perhaps of an earlier attempt.
    entry: Arc<Mutex<Option<OwnEntry>>>,
}

impl Journal {
    pub(super) fn new(rule: SkipRule) -> Self {
        Self { rule, entry: Arc::default() }
    }

    /// Records the start of a run that has the lock, unless it is to be skipped.
    pub(super) async fn begin(
        &self,
        handle: &mut Handle,
        state: WaitState,
    ) -> Result<Start, Fault> {
        self.close_with(handle, Closing::Withdraw);
        let journal = self.clone();
        let start = handle.call(move |holding| {
            async move { state.in_time(journal.write_start(holding)).await }.boxed()
        });
        let stopped = || Fault::new(FaultKind::Disconnected, "the task that kept it has stopped");
        start.await.ok_or_else(stopped)?
    }

    async fn write_start(&self, holding: &mut Holding) -> Result<Start, Fault> {
        let mut entry = self.entry.lock().await;
        let start = Recorder { holding, entry: &mut entry }.begin(&self.rule).await?;
        if entry.as_ref().is_some_and(|entry| entry.waits_with.is_some()) {
            let (pool, plan) =
                (holding.acquisition.loan.pool.clone(), holding.acquisition.plan.clone());
            let late = LateStart { pool: pool.clone(), plan, entry: None };
            pool.thread.spawn(late.watch(self.entry.clone(), holding.tenure.clone()));
        }
        Ok(start)
    }

    /// Says what the release is to do with the entry.
    pub fn close_with(&self, handle: &mut Handle, closing: Closing) {
        let entry = self.entry.clone();
        handle.last_write = Some(LastWrite {
            write: Box::new(move |holding, work| {
                async move {
                    Recorder { holding, entry: &mut *entry.lock().await }.end(work, closing).await
                }
                .boxed()
            }),
            risk: RISK,
        });
    }
}

/// Writes the start of an entry that waits for the work's first table, once that is there.
struct LateStart {
    pool: Arc<Pool>,
    plan: Arc<Plan>,
    /// `None` once it is written.
    entry: Option<OwnEntry>,
}

impl LateStart {
    async fn watch(mut self, entry: Arc<Mutex<Option<OwnEntry>>>, tenure: Arc<Tenure>) {
        // The release waits for this, or could take the entry back before it is written.
        let entry = entry.lock().await;
        self.entry.clone_from(&entry);
        let (started, pool) = (Instant::now(), self.pool.clone());
        while self.entry.is_some() {
            tokio::select! {
                biased;
                _ = tenure.over() => return,
                () = sleep(visit::pause_after(started.elapsed())) => {}
            }
            match visit(&pool, tenure.over(), &mut self, |it, session| it.look(session).boxed())
                .await
            {
                None => return,
                Some(Err(fault)) if !fault.is_retryable() => {
                    return log::info(format!("cannot record {} yet: {fault}", self.plan.label()));
                }
                Some(_) => {}
            }
        }
    }

    async fn look(&mut self, session: &mut BoundedSession) -> Result<(), Fault> {
        let Some(entry) = &self.entry else { return Ok(()) };
        if !must_wait(session, &entry.series.table).await? {
            entry.start_late(session, &self.plan, &self.pool.settings.owner).await?;
            self.entry = None;
        }
        Ok(())
    }
}
