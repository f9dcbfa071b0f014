//! One task's use of the pool.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::bounded::BoundedSession;
use super::calls::LastAnswer;
use super::pool::Pool;
use crate::adapter::{Fault, FaultKind};

/// At most one session at a time, which goes back to the pool when this is dropped.
pub(crate) struct Loan {
    pub pool: Arc<Pool>,
    session: Option<BoundedSession>,
    /// It outlasts a session, so that a holder can always replace a broken one.
    room: Option<OwnedSemaphorePermit>,
    pub last_answer: LastAnswer,
    /// The session is to be closed in the end, and not kept for reuse.
    pub keeps_no_session: bool,
}

impl Loan {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self {
            pool,
            session: None,
            room: None,
            last_answer: LastAnswer::default(),
            keeps_no_session: false,
        }
    }

    /// Starts with an idle session, if there is one. The server may have ended it since.
    pub fn reuse_idle(&mut self) -> bool {
        let Some(room) = self.room.take().or_else(|| self.pool.try_room()) else { return false };
        let Some(session) = self.pool.reuse() else { return false };
        self.room = Some(room);
        self.insert(session);
        true
    }

    /// The session in hand, even if it is in doubt.
    pub fn current(&mut self) -> Result<&mut BoundedSession, Fault> {
        let closed = || Fault::new(FaultKind::Disconnected, "the session is closed");
        self.session.as_mut().ok_or_else(closed)
    }

    /// The session in hand if it is sound, or else a new one.
    pub async fn connected(&mut self) -> Result<&mut BoundedSession, Fault> {
        if self.session.as_ref().is_none_or(BoundedSession::in_doubt) {
            self.discard();
            if self.room.is_none() {
                self.room = Some(self.pool.room().await?);
            }
            let session = self.pool.open().await?;
            self.last_answer.set_to_now();
            self.insert(session);
        }
        self.current()
    }

    /// A session that has just answered.
    pub async fn proven(&mut self) -> Result<&mut BoundedSession, Fault> {
        if self.reuse_idle() {
            // A failure puts it in doubt, and it is replaced.
            let _ = self.current()?.ping().await;
        }
        self.connected().await
    }

    fn insert(&mut self, mut session: BoundedSession) {
        session.report_answers_to(self.last_answer.clone());
        self.session = Some(session);
    }

    /// Closes the session, which frees its locks.
    pub fn discard(&mut self) {
        if let Some(session) = self.session.take() {
            self.pool.discard(session);
        }
    }

    pub fn give_back(&mut self) {
        if self.keeps_no_session {
            self.discard();
        }
        if let Some(session) = self.session.take() {
            self.pool.put(session);
        }
        self.room = None;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.give_back();
    }
}
