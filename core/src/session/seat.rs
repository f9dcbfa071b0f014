//! A session's *seat*: a native key, apart from its locks, that marks its place in a line of waiters.

use std::time::Duration;

use super::bounded::BoundedSession;
use crate::adapter::{Fault, Key};

pub(crate) const SEATS: usize = 54;

impl BoundedSession {
    /// The seats of the line for `key`, from the lowest. A name has no NUL, so none is a lock's key.
    pub fn seats_for(&self, key: &Key) -> Vec<Key> {
        let seat = |number| self.dialect.named_key(&self.scope, &format!("{key}\0seat {number}"));
        (0..SEATS).map(seat).collect()
    }

    pub fn seat(&self) -> Option<&Key> {
        self.seat.as_ref()
    }

    /// Waits for at most one slice for `seat`. If it is granted, the last seat is left.
    pub async fn move_to_seat(&mut self, seat: &Key, wait: Duration) -> Result<bool, Fault> {
        let is_granted = self.take_seat(seat, wait).await?;
        if is_granted && let Some(last) = self.seat.replace(seat.clone()) {
            self.free_seat(&last).await?;
        }
        Ok(is_granted)
    }

    /// Waits for at most one slice for another waiter to leave `seat`.
    pub async fn wait_behind(&mut self, seat: &Key, wait: Duration) -> Result<(), Fault> {
        if self.take_seat(seat, wait).await? {
            self.free_seat(seat).await?;
        }
        Ok(())
    }

    pub async fn leave_seat(&mut self) -> Result<(), Fault> {
        match self.seat.take() {
            Some(seat) => self.free_seat(&seat).await,
            None => Ok(()),
        }
    }

    async fn take_seat(&mut self, seat: &Key, wait: Duration) -> Result<bool, Fault> {
        let wait = self.slice_of(wait).await;
        self.calls.on_locks(wait + self.timing.patience(), self.session.take_seat(seat, wait)).await
    }

    async fn free_seat(&mut self, seat: &Key) -> Result<(), Fault> {
        self.calls.on_locks(self.timing.patience(), self.session.leave_seat(seat)).await
    }
}
