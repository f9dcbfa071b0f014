//! Many waiters that start together, each with a locker of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use dblock::Locker;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::wait::SLOW;
use super::{Contender, within};

const STAY: Duration = Duration::from_millis(20);

/// Each takes one turn.
pub struct Crowd(JoinSet<Result<Locker>>);

impl Crowd {
    /// Returns once every one has found the lock busy.
    pub async fn gather(contenders: impl IntoIterator<Item = Contender>) -> Result<Self> {
        let (mut crowd, mut news) = (JoinSet::new(), Vec::new());
        let inside = Arc::<AtomicUsize>::default();
        for contender in contenders {
            let ((is_waiting, heard), locker) = (watch::channel(false), contender.locker()?);
            let lock = contender.lock_from(&locker).on_wait(move |_| _ = is_waiting.send(true));
            let inside = inside.clone();
            let turn = async move {
                ensure!(inside.fetch_add(1, Ordering::SeqCst) == 0, "two holders");
                sleep(STAY).await;
                inside.fetch_sub(1, Ordering::SeqCst);
                Ok(())
            };
            crowd.spawn(async move { lock.run(turn).await?.map(|()| locker) });
            news.push(heard);
        }
        for mut heard in news {
            let is_waiting =
                within(SLOW, "a waiter", heard.wait_for(|&waits| waits)).await?.is_ok();
            ensure!(is_waiting, "a waiter has ended early: {:?}", crowd.join_next().await);
        }
        Ok(Self(crowd))
    }

    /// Gives their lockers, with whatever sessions those keep.
    pub async fn each_has_a_turn(self) -> Result<Vec<Locker>> {
        let turns = within(SLOW, "every waiter's turn", self.0.join_all()).await?;
        turns.into_iter().collect::<Result<_>>().context("a waiter has failed")
    }
}
